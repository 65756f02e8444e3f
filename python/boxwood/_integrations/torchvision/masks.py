"""torchvision's `paste_masks_in_image` and `masks_to_boxes`, each as one operator."""

from collections.abc import Iterator

import torch
from torch import Tensor

from boxwood import ops
from boxwood._decompositions import mask_bits, paste_masks
from boxwood._integrations.boxes import records_gradients
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, ForExport, Row
from boxwood._integrations.torchvision.export import are_dynamic


def _paste(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int) -> Tensor:
    if records_gradients(masks):  # The boxes may: they are rounded.
        raise Declined("it wants a gradient")
    height, width = img_shape
    return ops.paste_masks(*_padded(masks, boxes, padding), (height, width), padding="border")[:, None]


def _paste_by_gathers(masks: Tensor, boxes: Tensor, img_shape: tuple[int, int], padding: int) -> Tensor:
    """torchvision loops over the detections, and reads each box as Python numbers."""
    return paste_masks.paste_masks(*_padded(masks, boxes, padding), None, img_shape, None, "border")[:, None]


def _padded(masks: Tensor, boxes: Tensor, padding: int) -> tuple[Tensor, Tensor]:
    """Grows boxes about their centres, as padding grows the masks, and then out to the pixels that hold their corners.

    The arithmetic stays in the dtype of the boxes, because its rounding decides which pixels those are.
    """
    if masks.ndim != 4 or boxes.ndim != 2 or boxes.shape[1] != 4:
        raise Declined("its shapes are unusual")
    padded = torch.nn.functional.pad(masks.detach(), [padding] * 4)
    near, far = boxes[:, :2], boxes[:, 2:]
    centres, reaches = (near + far) * 0.5, (far - near) * 0.5 * (padded.shape[-1] / masks.shape[-1])
    return padded, torch.cat([(centres - reaches).long(), (centres + reaches).long() + 1], 1)


def _pasting_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"masks": trial.uniform(generator, 3, 1, 4, 4), "boxes": trial.boxes(generator, 3), "img_shape": (18, 24)}


def _masks_to_boxes(masks: Tensor) -> Tensor:
    # For masks without pixels torchvision gives no rows, however many masks there are.
    if masks.ndim != 3 or masks.shape[1] == 0 or masks.shape[2] == 0:
        raise Declined("its shapes are unusual")
    # Unlike the public function, this takes any value but 0 as inside.
    boxes: Tensor = torch.ops.boxwood.masks_to_boxes(masks)
    return boxes


def _bounds_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"masks": trial.uniform(generator, 3, 9, 11) < 0.08}


ROWS = [
    Row(
        "torchvision.models.detection.roi_heads:paste_masks_in_image",
        _paste,
        _pasting_trial,
        bypasses=("expand_masks", "expand_boxes", "paste_mask_in_image", "torch.nn.functional:interpolate"),
        works_with=("autocast", "gradients", "torch.compile"),
        for_export=ForExport(_paste_by_gathers, lambda *_: True),
    ),
    Row(
        "torchvision.ops.boxes:masks_to_boxes",
        _masks_to_boxes,
        _bounds_trial,
        works_with=("autocast", "gradients", "torch.compile"),
        for_export=ForExport(lambda masks: mask_bits.masks_to_boxes(masks), lambda masks: are_dynamic(masks.shape[0])),
    ),
]
