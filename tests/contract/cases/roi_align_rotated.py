import dataclasses

import torch

from tests.contract.case import map_tensors
from tests.contract.cases import roi_align
from tests.contract.roi_family import like_roi_align
from tests.references.roi_align_rotated import roi_align_rotated


def rotated(boxes, degrees):
    """Upright RoIs, with or without an image index, turned about their centres."""
    near, far = boxes[:, -4:-2], boxes[:, -2:]
    return torch.column_stack([boxes[:, :-4], (near + far) / 2, far - near, boxes.new_zeros(len(boxes)) + degrees])


def turned(arguments):
    return arguments | {"boxes": map_tensors(lambda b: rotated(b, 720 * torch.rand(len(b)) - 360), arguments["boxes"])}


CASE = like_roi_align(
    roi_align_rotated,
    None,
    turned,
    empty={name: (turned(changes), shapes) for name, (changes, shapes) in roi_align.CASE.empty.items()},
    bad={
        "boxes": [torch.zeros(7, 5), torch.zeros(7, 7), torch.zeros(6), [torch.zeros(7, 4)] * 2, [torch.zeros(5)] * 2],
        "sampling_ratio": [257, 2**40],
    },
)
# Adaptive sampling cannot be decomposed in a graph.
CASE = dataclasses.replace(CASE, typical=lambda step, draw=CASE.typical: draw(step) | {"sampling_ratio": 2})
