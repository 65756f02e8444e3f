"""The operators in standard ONNX, for `torch.onnx.export`.

A translation takes the arguments of its operator's schema, with graph values in place of tensors, and records nodes.
An operator that is not in `TRANSLATIONS` is thereby declared to have no standard form, and the exporter says so.
"""

from collections.abc import Callable
from typing import Any, NoReturn

from boxwood._errors import requiring

with requiring(
    "onnxscript",
    "boxwood.onnx_translations() needs onnxscript: install boxwood with its extra, as in `pip install '.[onnx]'` "
    "in a clone, or run `pip install onnxscript`.",
):
    import onnxscript  # noqa: F401

import boxwood.ops  # noqa: F401 (registers the operators)

# isort: split
import torch

from boxwood._integrations.onnx import (
    deform_conv2d,
    ms_deform_attn,
    multiclass_nms,
    nms,
    position_sensitive,
    roi_align,
    roi_pool,
)

TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "batched_nms": nms.batched_nms,
    "deform_conv2d": deform_conv2d.deform_conv2d,
    "ms_deform_attn": ms_deform_attn.ms_deform_attn,
    "multi_scale_roi_align": roi_align.multi_scale_roi_align,
    "multiclass_nms": multiclass_nms.multiclass_nms,
    "nms": nms.nms,
    "ps_roi_align": position_sensitive.ps_roi_align,
    "ps_roi_pool": position_sensitive.ps_roi_pool,
    "roi_align": roi_align.roi_align,
    "roi_pool": roi_pool.roi_pool,
    "roi_pool_with_argmax": roi_pool.roi_pool_with_argmax,
}


def translations() -> dict[Any, Callable[..., Any]]:
    operators = torch.ops.boxwood
    return {getattr(operators, name).default: TRANSLATIONS.get(name) or _refusal(name) for name in operators}


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: Any) -> NoReturn:
        raise NotImplementedError(f"boxwood's {name} has no standard ONNX form: keep it out of the exported model")

    return refuse
