"""`masks_to_boxes` and `mask_iou` in ONNX, on the dtypes and metrics that their contract cases leave out."""

import pytest
import torch

from tests.contract.cases.masks_to_boxes import blobs, with_values
from tests.integrations.onnx.exported import Exported
from tests.ops.masks.test_bits import Measures
from tests.support.accuracy import assert_identical


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.float32], ids=str)
def test_same_bits_at_a_fixed_size(dtype):
    masks = with_values(blobs(9, 20, 31), dtype)
    masks[2] = 0
    assert_identical(*Exported(Measures(), {"masks": masks}).both(masks=masks))
