"""The patch of Ultralytics."""

import importlib

from boxwood._errors import requiring
from boxwood._integrations.replacing.library import Library


def library() -> Library:
    # First, since it sets torch's number of threads, and since under `boxwood run` its import calls this function.
    with requiring("ultralytics", "boxwood.patch_ultralytics() needs Ultralytics: run `pip install ultralytics`."):
        importlib.import_module("ultralytics")
    from boxwood._integrations.ultralytics import patching

    return patching.LIBRARY
