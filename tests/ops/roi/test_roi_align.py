"""Where `roi_align` samples, by hand and on the sizes of real models."""

import pytest
import torch

from benches import workloads
from boxwood import ops
from tests.contract.cases.roi_align import CASE
from tests.contract.oracle import Oracle
from tests.references.roi_align import roi_align as reference
from tests.support.accuracy import assert_accurate
from tests.support.stand_in import also_on_stand_in, with_reference


@also_on_stand_in
@with_reference("roi_align", ops.roi_align, reference)
@pytest.mark.parametrize("axis", ["x", "y"])
@pytest.mark.parametrize(
    ("start", "end", "options", "expected"),
    [
        pytest.param(0, 2, {}, [1.5, 3], id="centres of the bins"),
        pytest.param(0, 8, {"spatial_scale": 0.25}, [1.5, 3], id="scaled"),
        pytest.param(0, 2, {"aligned": True}, [1, 2], id="aligned is half a pixel less"),
        pytest.param(1, 1, {}, [2.5, 3.5], id="a side is at least 1"),
        pytest.param(1, 1, {"aligned": True, "sampling_ratio": 1}, [1.5, 1.5], id="unless aligned"),
        pytest.param(1, 1, {"aligned": True}, [0, 0], id="no samples"),
        pytest.param(3, 1, {"aligned": True, "sampling_ratio": 1}, [4, 2], id="inverted"),
        pytest.param(0, 4, {"sampling_ratio": 1}, [2, 8], id="one sample"),
        pytest.param(0, 4, {"sampling_ratio": 0}, [2.25, 7], id="adaptive"),
        pytest.param(-1.5, 0.5, {}, [1, 1], id="-1 is clamped"),
        pytest.param(-1.5 - 2**-10, 0.5 - 2**-10, {}, [0, 1], id="before -1 is outside"),
        pytest.param(2.5, 4.5, {}, [8, 8], id="size is clamped"),
        pytest.param(2.5 + 2**-10, 4.5 + 2**-10, {}, [8, 0], id="after size is outside"),
        pytest.param(3, 7, {}, [4, 0], id="samples outside count as 0"),
    ],
)
def test_samples_along_one_axis(roi_align, axis, start, end, options, expected):
    ramp = torch.tensor([1.0, 2, 4, 8]).reshape(1, 1, 1, 4)
    if axis == "x":
        output = roi_align(ramp, torch.tensor([[0.0, start, 0, end, 1]]), (1, 2), **options)
    else:
        output = roi_align(ramp.mT, torch.tensor([[0.0, 0, start, 1, end]]), (2, 1), **options)
    assert_accurate(output.flatten(), torch.tensor(expected).double())


@also_on_stand_in
@pytest.mark.parametrize("start", [0, -30_000, -65_530])
@pytest.mark.parametrize("channels", [1, 20])
def test_65536_pixel_box_on_a_6x6_map(start, channels):
    features = torch.rand(1, channels, 6, 6)
    rois = torch.tensor([[0.0, start, start, start + 65_536, start + 65_536]])
    assert_accurate(ops.roi_align(features, rois, 2), reference(features, rois, 2))


@pytest.mark.parametrize("name", ["box_head", "mask_head", "c4", "few"])
def test_workloads_with_fewer_channels_and_rois(name):
    features, rois, *options = workloads.roi(name)
    names = ["input", "boxes", "output_size", "spatial_scale", "sampling_ratio"]
    Oracle(CASE, dict(zip(names, [features[:, :20].clone(), rois[:60], *options], strict=True))).check()
