"""`masks_to_boxes` and `mask_iou` in ONNX, on the dtypes and metrics that their contract cases leave out."""

import pytest
import torch

from boxwood import ops
from tests.contract.cases.masks_to_boxes import blobs, with_values
from tests.integrations.onnx.exported import Exported
from tests.ops.masks.test_bits import Measures
from tests.support.accuracy import assert_identical


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32], ids=str)
def test_same_bits_at_a_fixed_size(dtype):
    masks = with_values(blobs(9, 20, 31), dtype)
    masks[2] = 0
    assert_identical(*Exported(Measures(), {"masks": masks}).both(masks=masks))


def test_thresholds_and_floats_that_need_one():
    def function(soft, hard):
        return [
            *(ops.masks_to_boxes(masks, 0.1) for masks in (soft, soft.half(), hard.byte())),
            ops.mask_iou(soft, hard, threshold=0.1),
            ops.masks_to_boxes(torch.cat([hard, soft[:1, 0]])),
            ops.mask_iou(hard, torch.cat([hard, soft[:1, 0]])),
        ]

    soft = (torch.rand(3, 1, 6, 7) ** 30).index_fill(2, torch.tensor(0), 0.1)
    hard = (soft[:, 0] > 0.01).float()
    *cut, boxes, overlaps = Exported(function, {"soft": soft, "hard": hard})(soft=soft, hard=hard)
    expected = [
        *(ops.masks_to_boxes(masks > 0.1) for masks in (soft, soft.half(), hard)),
        ops.mask_iou(soft > 0.1, hard),
    ]
    torch.testing.assert_close(cut, expected)
    torch.testing.assert_close((boxes[:3], overlaps[:, :3]), (ops.masks_to_boxes(hard), ops.mask_iou(hard, hard)))
    assert boxes[3].isnan().all()
    assert overlaps[:, 3].isnan().all()
