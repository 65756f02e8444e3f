"""Fast, safe operators for object detectors.

`boxwood.ops` has them for torch and `boxwood.numpy` for NumPy. Importing `boxwood` itself imports neither library.
"""

from boxwood._errors import InputError
from boxwood._native import VERSION as __version__
from boxwood._native import simd_level

__all__ = ["InputError", "__version__", "simd_level"]
