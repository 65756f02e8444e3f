"""What NMS does only on a GPU."""

import pytest
import torch

import boxwood.numpy
from boxwood import InputError, ops
from tests.contract.cases.nms import clustered
from tests.cuda.host import native_run
from tests.support.accuracy import assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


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


def test_dropped_boxes_of_earlier_chunks_have_a_say_unless_the_search_is_greedy():
    near, far = clustered(4400, side=900).chunk(2, 1)
    boxes, scores = torch.column_stack([(near + far) / 2, far - near, 20 * torch.rand(4400)]), torch.rand(4400)
    # With many labels the stand-in has few pairs to work out. Neighbours share theirs.
    arguments = boxes, scores, 0.4, (boxes[:, 0] / 30).long(), None, None, "probiou", False
    expected = boxwood.numpy.nms_rotated(*(each.numpy() if torch.is_tensor(each) else each for each in arguments))
    assert_identical(ops.nms_rotated(*arguments), torch.from_numpy(expected))


@pytest.mark.parametrize(
    ("count", "classes", "options"),
    [
        (900, 3, {"max_output": 2700}),  # Several shortlists, and the last is not full.
        (1025, 1, {"max_output": 1025, "iou_threshold": 1.0}),
        (1024, 1, {"max_output": 1025, "iou_threshold": 1.0}),
        (700, 95, {"max_output": 1100, "iou_threshold": 1.0}),  # More pass than the list holds.
        (700, 100, {"max_output": 50, "score_threshold": 0.01}),
        (66_000, 2, {"max_output": 50, "best_class": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize("levels", [1, 7, 2**24])
def test_multiclass_gives_what_the_cpu_does_across_shortlists(count, classes, options, levels):
    """With few levels of scores, a shortlist ends among equal ones."""
    scores = (1 + torch.randint(levels, (1, count, classes))) / levels
    arguments, options = (clustered(count, 300)[None], scores), {"iou_threshold": 0.4} | options
    expected = boxwood.numpy.multiclass_nms(*(tensor.numpy() for tensor in arguments), **options)
    assert_identical(ops.multiclass_nms(*arguments, **options), tuple(map(torch.from_numpy, expected)))


def test_the_largest_integer_is_found_to_its_last_bit():
    """Only the lower word of its float64 tells that float32 would make these boxes equal."""
    boxes = torch.tensor([[2**24 - 1, 0, 2**24 + 1, 1], [2**24 - 1, 0, 2**24, 1]])
    assert ops.nms(boxes, torch.tensor([0.9, 0.8]), 0.6).tolist() == [0, 1]


def test_native_soft_nms_refuses_the_device(host):
    boxes, scores = host.upload([torch.ones(1, 4), torch.ones(1)])
    with pytest.raises(InputError, match="on the CPU"):
        native_run("soft_nms", (boxes, scores, None, 0.3, 0.5, 0.0, "linear"), None)
