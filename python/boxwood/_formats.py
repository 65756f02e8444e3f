"""Holds boxes to the format that they state, as torchvision's `BoundingBoxes` and frames with named columns do."""

import re
from typing import Any

from boxwood._errors import refusal

ROTATED = "cxcywhr"
ON_IMAGE = "XYXY"
"""Corners that are placed on an image. Those that are only compared with each other may have y before x."""

_PATTERNS = {
    "width": r"\b(w|width)\b",
    "height": r"\b(h|height)\b",
    "score": r"\b(score|conf|confidence|prob|class|cls|label)\b",
    "centre x": r"\b(c ?x|x ?c|x ?cent(er|re)|cent(er|re) x)\b",
    "centre y": r"\b(c ?y|y ?c|y ?cent(er|re)|cent(er|re) y)\b",
    "left": r"\b(left|x ?min|min ?x)\b",
    "top": r"\b(top|y ?min|min ?y)\b",
    "right": r"\b(right|x ?max|max ?x|x ?2)\b",
    "bottom": r"\b(bottom|y ?max|max ?y|y ?2)\b",
    "x": r"\bx\d?\b",
    "y": r"\by\d?\b",
}
"""The first that is found in the words of a column's name says what the column holds."""
_CORNERS, _CENTRE = (
    [("left", "x"), ("top", "y"), ("right", "x"), ("bottom", "y")],
    [("centre x", "x"), ("centre y", "y")],
)
_SIZE = [("width",), ("height",)]
_COLUMNS: dict[str, list[list[Any]]] = {
    ON_IMAGE: [_CORNERS],
    "xyxy": [_CORNERS, [_CORNERS[nth] for nth in (1, 0, 3, 2)]],
    "xywh": [[*_CORNERS[:2], *_SIZE]],
    "cxcywh": [[*_CENTRE, *_SIZE]],
    ROTATED: [[*_CENTRE, *_SIZE, ("angle",)]],
}
"""For each format, the orders in which its columns may come."""


def expect(name: str, boxes: Any, fmt: str) -> None:
    """`fmt` is how the operator is going to read them."""
    stated = getattr(getattr(boxes, "format", None), "name", None)
    if isinstance(stated, str) and stated != fmt.upper():
        raise refusal(name, f"the format {fmt.upper()}", f"{stated}. Convert them with `convert_bounding_box_format`")
    if not (hasattr(boxes, "columns") or hasattr(boxes, "keys")):
        return
    columns = list(getattr(boxes, "column_names", None) or (boxes.keys() if hasattr(boxes, "keys") else boxes.columns))
    orders = _COLUMNS[fmt]
    # A table of RoIs has an image index first.
    meanings = [_meaning(column) for column in columns[-len(orders[0]) :]]
    if not any(all(held in (None, *wanted) for held, wanted in zip(meanings, order, strict=False)) for order in orders):
        expected = f"columns that hold ({', '.join(wanted[0] for wanted in orders[0])})"
        raise refusal(name, expected, f"the columns {columns}. Convert or reorder them")


def _meaning(column: object) -> str | None:
    words = " ".join(re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])\d*", str(column))).lower()
    return next((meaning for meaning, pattern in _PATTERNS.items() if re.search(pattern, words)), None)


def of_rois(numbers: int) -> str:
    return ON_IMAGE if numbers == 4 else ROTATED
