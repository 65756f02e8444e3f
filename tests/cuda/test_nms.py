"""The edges of NMS on the stand-in device."""

import pytest
import torch

import boxwood.numpy
from boxwood import ops
from tests.contract.cases.nms import clustered
from tests.cuda.adoption import adopt
from tests.ops.nms import test_nms
from tests.support.accuracy import assert_identical

adopt(
    globals(),
    test_nms,
    without=[
        "_each_simd_level",
        "survivors",
        "test_max_output_is_a_prefix_of_the_full_result",
        "test_recorded_detections",
        "test_every_scene_at_every_threshold",
        "test_arbitrary_floats",
    ],
)

survivors = pytest.fixture(params=[0, 70], ids=["alone", "in the second word"])(test_nms.survivors.__wrapped__)


@pytest.fixture
def _each_simd_level():
    """A GPU has none."""


@pytest.mark.parametrize(
    ("count", "dtype", "options"),
    [
        (2048, torch.float32, {}),
        (2049, torch.float32, {}),
        (4097, torch.float64, {}),
        (8300, torch.float32, {}),
        (4500, torch.float32, {"max_output": 100}),
        (5000, torch.float32, {"max_output": 2700}),
        (5000, torch.float32, {"score_threshold": 0.1}),
    ],
    ids=str,
)
def test_same_indices_as_the_cpu_across_runs_and_chunks(count, dtype, options):
    """Scores are sorted in runs of 2,048, between which there are ties here, and suppressed in chunks of 4,096."""
    arguments = clustered(count).to(dtype), torch.randint(500, (count,)) / 500, torch.randint(2, (count,))
    expected = boxwood.numpy.batched_nms(*(tensor.numpy() for tensor in arguments), 0.4, **options)
    assert_identical(ops.batched_nms(*arguments, 0.4, **options), torch.from_numpy(expected))
