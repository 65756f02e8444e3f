"""What the operators that measure masks share."""

SETTINGS = {"threshold": "float?", "strict": "bool"}
"""Without a threshold any value but 0 is inside, and `strict` refuses floats that are negative or not whole.

The public functions are strict. torchvision's `masks_to_boxes` is not, and nor are programs exported with 0.2.
"""
DEFAULTS: dict[str, bool | None] = {"threshold": None, "strict": False}
