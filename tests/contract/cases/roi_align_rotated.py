import dataclasses

import torch

from boxwood import ops
from tests.contract.case import ModuleExample, map_tensors
from tests.contract.cases import roi_align
from tests.contract.roi_family import like_roi_align
from tests.references.roi_align_rotated import roi_align_rotated


def rotated(boxes, degrees):
    """Upright RoIs, with or without an image index, turned about their centres."""
    near, far = boxes[:, -4:-2], boxes[:, -2:]
    return torch.column_stack([boxes[:, :-4], (near + far) / 2, far - near, boxes.new_zeros(len(boxes)) + degrees])


def turned(arguments):
    return arguments | {"boxes": map_tensors(lambda b: rotated(b, 720 * torch.rand(len(b)) - 360), arguments["boxes"])}


def rotated_inputs(step):
    features, upright = roi_align.roi_inputs(step)
    return features, [rotated(table, 30) for table in upright]


def unturned(input, boxes, output_size, **options):
    return ops.roi_align_rotated(
        input, map_tensors(lambda table: rotated(table.float(), 0), boxes), output_size, **options
    )


CASE = like_roi_align(
    roi_align_rotated,
    None,
    turned,
    module=ModuleExample(lambda: ops.RoIAlignRotated(3, 0.5, -1), rotated_inputs),
    upright_forms={"roi_align_rotated": unturned},
    empty={name: (turned(changes), shapes) for name, (changes, shapes) in roi_align.CASE.empty.items()},
    bad={
        "boxes": [torch.zeros(7, 5), torch.zeros(7, 7), torch.zeros(6), [torch.zeros(7, 4)] * 2, [torch.zeros(5)] * 2],
        "sampling_ratio": [257, 2**40],
    },
)
# Adaptive sampling cannot be decomposed in a graph.
CASE = dataclasses.replace(CASE, typical=lambda step, draw=CASE.typical: draw(step) | {"sampling_ratio": 2})
