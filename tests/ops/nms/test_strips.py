"""NMS of so many small boxes that the scene is cut into strips, whose borders must not show in the result."""

import itertools
import math

import numpy as np
import pytest
import shapely
import torch

from boxwood import ops
from tests.contract.cases.nms import clustered
from tests.references import box_iou_rotated, nms, nms_rotated
from tests.support.accuracy import assert_identical
from tests.support.settings import SIMD_LEVELS, simd_level, torch_threads

COUNT = 18_000
SIDE = 12_000


@pytest.fixture(autouse=True)
def _several_threads():
    """There is a strip for each."""
    with torch_threads(4):
        yield


def suppress(bounds, scores, is_too_close, greedy=True):
    """Suppression among the pairs whose `bounds` meet, which shapely finds. `is_too_close` takes two lists of rows."""
    outlines = shapely.box(*bounds.double().numpy().T)
    outlines[~bounds.isfinite().all(1).numpy()] = None
    first, second = shapely.STRtree(outlines).query(outlines)
    first, second = first[first < second], second[first < second]
    rivals = [[] for _ in scores]
    for a, b in np.column_stack([first, second])[is_too_close(first, second)].tolist():
        rivals[a].append(b)
        rivals[b].append(a)
    kept, seen = {}, set()
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not any(rival in (kept if greedy else seen) for rival in rivals[index]):
            kept[index] = None
        seen.add(index)
    return torch.tensor(list(kept))


def chains():
    """Rows of boxes that each overlap the next, best on the left: each fate hangs on all those before, across cuts."""
    x, y = torch.cartesian_prod(3.0 * torch.arange(COUNT // 4), 20.0 * torch.arange(4)).T
    return torch.stack([x, y, x + 10, y + 10], 1), -x


def with_others(others):
    boxes = torch.cat([clustered(COUNT, SIDE), others])
    return boxes, torch.rand(len(boxes))


def lattice():
    """Boxes touch the cuts, and IoUs land exactly on thresholds."""
    corners = torch.randint(300, (COUNT, 2))
    return torch.cat([corners, corners + torch.randint(1, 4, (COUNT, 2))], 1).float(), torch.randint(9, (COUNT,))


SCENES = {
    "chains": chains,
    "lattice": lattice,
    "one column": lambda: (
        clustered(COUNT, 40 * SIDE) * torch.tensor([0, 1, 0, 1]) + torch.tensor([0, 0, 9, 0]),
        torch.rand(COUNT),
    ),
    "a few that span the scene": lambda: with_others(clustered(30, SIDE, SIDE / 4, 2 * SIDE)),
    "degenerate": lambda: with_others(
        torch.tensor([math.nan, math.inf, -math.inf, 0, SIDE])[torch.randint(5, (99, 4))]
    ),
}


@pytest.mark.parametrize("scene", SCENES)
@pytest.mark.parametrize(("threshold", "dtype"), [(0.0, torch.float64), (0.5, torch.float32)], ids=str)
def test_upright(scene, threshold, dtype):
    boxes, scores = SCENES[scene]()
    boxes = boxes.to(dtype)
    table = boxes.numpy()
    expected = suppress(boxes, scores, lambda a, b: nms.iou(table[a].T, table[b]).astype(np.float64) > threshold)
    for level, threads in zip(SIMD_LEVELS, itertools.cycle([2, 3])):
        with simd_level(level), torch_threads(threads):
            assert_identical(ops.nms(boxes, scores, threshold), expected, f"{level}, {threads} threads")
    for count in (len(expected) - 1, COUNT // 3):
        assert_identical(ops.nms(boxes, scores, threshold, max_output=count), expected[:count], f"the first {count}")
    least = float(scores.double().quantile(0.2).to(scores.dtype))
    assert_identical(ops.nms(boxes, scores, threshold, least), expected[scores[expected] > least], "above a score")


def test_rotated():
    near, far = clustered(COUNT, SIDE).double().chunk(2, 1)
    boxes, scores = torch.column_stack([(near + far) / 2, far - near, 60 * torch.rand(COUNT)]), torch.rand(COUNT)
    bounds = torch.cat(box_iou_rotated.corners(boxes).aminmax(dim=1), 1)
    expected = suppress(bounds, scores, lambda a, b: box_iou_rotated.clipped(boxes[a], boxes[b], True).numpy() > 0.3)
    assert_identical(ops.nms_rotated(boxes, scores, 0.3), expected)


def test_by_the_smaller_area():
    boxes, scores = with_others(clustered(30, SIDE, SIDE / 40, SIDE / 4))
    table = boxes.numpy()
    expected = suppress(boxes, scores, lambda a, b: nms.ios(table[a].T, table[b]) > 0.5)
    assert_identical(ops.nms(boxes, scores, 0.5, metric="ios"), expected)


@pytest.mark.parametrize("greedy", [True, False])
def test_by_probiou(greedy):
    near, far = clustered(COUNT, SIDE).double().chunk(2, 1)
    boxes, scores = torch.column_stack([(near + far) / 2, far - near, 60 * torch.rand(COUNT)]), torch.rand(COUNT)
    reach = boxes[:, 2:4].amax(1, keepdim=True)
    bounds = torch.cat([boxes[:, :2] - reach, boxes[:, :2] + reach], 1)
    expected = suppress(bounds, scores, lambda a, b: nms_rotated.probiou(boxes[a], boxes[b]).numpy() > 0.1, greedy)
    assert_identical(ops.nms_rotated(boxes, scores, 0.1, metric="probiou", greedy=greedy), expected)
