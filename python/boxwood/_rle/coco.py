"""Takes COCO's records apart. The native class reads their counts."""

import reprlib
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from boxwood import _native
from boxwood._errors import InputError, refusal
from boxwood._rle import inputs

_MOST_PIXELS = 2**32 - 1
_LONGEST_SIDE = 2**20
_RECORD = "dicts with `size` and `counts`"


def read(records: Any, image_size: tuple[int, int] | None) -> _native.Runs:
    if isinstance(records, Mapping):
        records = [records]
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise refusal("records", f"a list of {_RECORD}", type(records).__name__)
    counts = []
    for nth, record in enumerate(records):
        try:
            image_size = _size(record, image_size)
            counts.append(_counts(record["counts"]))
        except InputError as error:
            raise InputError(f"{error} in record {nth}") from None
    return _native.Runs.from_coco(image_size or (0, 0), counts)


def _size(record: Any, expected: tuple[int, int] | None) -> tuple[int, int]:
    if isinstance(record, list | tuple | Real):
        raise refusal("records", f"{_RECORD}, and not polygons", reprlib.repr(record))
    if not isinstance(record, Mapping):
        raise refusal("records", _RECORD, type(record).__name__)
    if "size" not in record or "counts" not in record:
        hint = ", such as an annotation's `segmentation`" if "segmentation" in record else ""
        raise refusal("records", _RECORD + hint, f"the keys {reprlib.repr(list(record))}")
    sides = inputs.whole_numbers("records", record["size"], _MOST_PIXELS)
    if sides.shape != (2,):
        raise refusal("records", "a size of [height, width]", reprlib.repr(record["size"]))
    height, width = sides.tolist()
    if max(height, width) > _LONGEST_SIDE or height * width > _MOST_PIXELS:
        raise refusal("records", "sides of at most 2^20, and fewer than 2^32 pixels", f"{height} x {width}")
    if expected not in (None, (height, width)):
        raise refusal("records", "masks of one size, {} x {}".format(*expected or ()), f"{height} x {width}")
    return height, width


def _counts(counts: Any) -> bytes | list[int]:
    if isinstance(counts, str):
        return counts.encode(errors="surrogatepass")
    if isinstance(counts, bytes | bytearray):
        return bytes(counts)
    lengths = inputs.whole_numbers("records", counts, _MOST_PIXELS)
    if lengths.ndim != 1:
        raise refusal("records", "counts that are a string or a list of numbers", reprlib.repr(counts))
    return lengths.tolist()  # type: ignore[no-any-return]
