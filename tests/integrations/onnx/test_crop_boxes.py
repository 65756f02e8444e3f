"""Crops end at the frame's edge, which `RoiAlign` does not."""

import pytest
import torch

from boxwood import ops
from tests.integrations.onnx.exported import Exported

# No sample lies within rounding of an edge, where the two may decide differently.
BOXES = [[-2, 0, 2, 1], [0, 0, 5, 3.9], [-1.3, -0.8, 0.9, 1.1], [3.2, 2.9, 6.1, 4.7], [-7, -6, 13, 11]]
NO_AREA = [[3, 1, 1, 3], [1, 3, 3, 1], [2, 1, 2, 3]]


@pytest.mark.parametrize("ratio", [-1, 1, 3])
def test_edges_and_boxes_without_area(ratio):
    def function(images, boxes):
        return [ops.crop_boxes(each, boxes, (3, 4), ratio, 2.0, 3.0) for each in images]

    frames = torch.randint(-999, 999, (2, 4, 5, 3), dtype=torch.int16)
    tables = [torch.tensor(BOXES), torch.tensor(BOXES + NO_AREA)]
    arguments = {"images": [frames, frames[:, :1, :1].clone()], "boxes": tables}
    torch.testing.assert_close(Exported(function, arguments)(**arguments), function(**arguments), rtol=0, atol=1e-3)
