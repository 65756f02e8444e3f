"""The benchmark of boxwood beside its peers: see `python -m benches --help`."""

import os

# Ultralytics reads these when any row imports it. It would otherwise go online, and install packages.
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
