"""Holds boxes to the format that they state, as torchvision's `BoundingBoxes` and frames with named columns do."""

from typing import Any

from boxwood._errors import refusal

ROTATED = "cxcywhr"
_SIZE_COLUMNS = (["w", "h"], ["width", "height"])


def expect(name: str, boxes: Any, fmt: str) -> None:
    """`fmt` is how the operator is going to read them."""
    stated = getattr(getattr(boxes, "format", None), "name", None)
    if isinstance(stated, str) and stated.lower() != fmt:
        raise refusal(name, f"the format {fmt.upper()}", f"{stated}. Convert them with `convert_bounding_box_format`")
    if fmt == "xyxy" and hasattr(boxes, "columns"):
        columns = [str(column).lower() for column in getattr(boxes, "column_names", boxes.columns)]
        if columns[-2:] in _SIZE_COLUMNS:
            raise refusal(name, "corners, as (x1, y1, x2, y2)", f"the columns {columns}. Convert the sizes to corners")


def of_rois(numbers: int) -> str:
    return "xyxy" if numbers == 4 else ROTATED
