"""torchvision's `paste_masks_in_image`, as one call of `paste_masks`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual
from torch.fx.experimental.symbolic_shapes import has_static_value

from boxwood import ops
from boxwood._errors import InputError
from boxwood._integrations.exporting import is_exporting


def pasting(is_covered: Callable[[object], bool], original: Callable[..., Any]) -> Callable[..., Any]:
    """What takes the place of `original`, for the tensors that the patch covers."""

    def paste_masks_in_image(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int = 1) -> Any:
        if is_covered(masks) and is_covered(boxes) and _are_usual(masks, boxes) and not _needs_derivative(masks):
            padded = torch.nn.functional.pad(masks.detach(), [padding] * 4)
            covered = _whole_pixels(boxes, padded.shape[-1] / masks.shape[-1])
            height, width = img_shape
            try:
                return ops.paste_masks(padded, covered, (height, width), padding="border")[:, None]
            except InputError:
                pass  # torchvision's code takes more, such as several channels, or more boxes than masks.
        return original(masks, boxes, img_shape, padding)

    return paste_masks_in_image


def _are_usual(masks: Tensor, boxes: Tensor) -> bool:
    return masks.ndim == 4 and boxes.ndim == 2 and boxes.shape[1] == 4


def _needs_derivative(masks: Tensor) -> bool:
    """torchvision's pasting is differentiable, and ours is not. But its loop over detections cannot be exported."""
    if is_exporting() and not has_static_value(masks.shape[0]):
        return False
    return (masks.requires_grad and torch.is_grad_enabled()) or unpack_dual(masks).tangent is not None


def _whole_pixels(boxes: Tensor, growth: float) -> Tensor:
    """Grows boxes about their centres, as padding grew the masks, and then out to the pixels that hold their corners.

    The arithmetic stays in the dtype of the boxes, because its rounding decides which pixels those are.
    """
    near, far = boxes[:, :2], boxes[:, 2:]
    centres, reaches = (near + far) * 0.5, (far - near) * 0.5 * growth
    return torch.cat([(centres - reaches).long(), (centres + reaches).long() + 1], 1)
