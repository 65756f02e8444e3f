"""Makes stored calls of `boxwood.numpy` in a process that has nothing else.

Usage: python replay.py CALLS RESULTS
"""

import pickle
import sys
from pathlib import Path

import boxwood
import boxwood.numpy

source, target = map(Path, sys.argv[1:])
calls = pickle.loads(source.read_bytes())
results = {key: getattr(boxwood.numpy, key[0])(**arguments) for key, arguments in calls.items()}
target.write_bytes(pickle.dumps((boxwood.simd_level(), results)))
