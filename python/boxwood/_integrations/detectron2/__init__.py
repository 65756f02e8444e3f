"""The patch of detectron2, which lets it run from a checkout. This file imports neither that nor torch."""

import sys
from types import ModuleType

from boxwood._integrations import counts
from boxwood._integrations.extensions import WithExtensions, is_supplied
from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.row import Row

BOXES, MASKS = "detectron2.structures.boxes", "detectron2.layers.mask_ops"
_CONVOLUTION, _EVALUATION = "detectron2.layers.deform_conv", "detectron2.evaluation.fast_eval_api"


def _complete(module: ModuleType) -> None:
    """These names are no Python functions, so they are bound anew, before anything else can import them."""
    from boxwood._integrations.detectron2 import convolution

    if module.__name__ == _CONVOLUTION:
        # detectron2's own refuse tensors on the CPU.
        vars(module).update(
            deform_conv=convolution.deform_conv, modulated_deform_conv=convolution.modulated_deform_conv
        )
    else:
        # Its evaluator then knows that there is no faster one.
        vars(module).update(COCOeval_opt=module.COCOeval)


def _rows_in(module: ModuleType) -> list[Row]:
    if module.__name__ in (_CONVOLUTION, _EVALUATION):
        if is_supplied(sys.modules.get("detectron2._C")):
            _complete(module)
        elif "detectron2._C" not in sys.modules:
            # By now it has spread its placeholders, which nothing can take back.
            counts.tell(
                "boxwood: detectron2 was imported without its extension. Restart, and patch before importing it."
            )
        return []
    from boxwood._integrations.detectron2.rows import ROWS

    return ROWS


_LIBRARY = WithExtensions(
    "detectron2", [BOXES, MASKS, _CONVOLUTION, _EVALUATION], _rows_in, {"detectron2._C": "detectron2.extension"}
)


def library() -> Library:
    return _LIBRARY
