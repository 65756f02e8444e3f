"""However the work is cut into tasks, and whichever way the pixels come in and go out, the result is the same."""

from functools import partial

import pytest
import torch

from benches import workloads
from boxwood import _native, ops
from tests.support.settings import on_threads

OPERATORS = ["roi_align", "roi_pool", "roi_align_rotated", "ps_roi_align"]


def scene(operator, channels, height, width, count):
    """Small RoIs all over a map, and a few that read nothing."""
    boxes = workloads.scattered_boxes(count, width, height, 1, 20)
    boxes[:3] += 10_000
    if operator == "roi_align_rotated":
        near, far = boxes.chunk(2, 1)
        boxes = torch.column_stack([(near + far) / 2, far - near, 360 * torch.rand(count)])
    channels *= 6 if operator == "ps_roi_align" else 1
    return torch.randn(1, channels, height, width), torch.column_stack([torch.zeros(count), boxes])


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize(("channels", "height", "width"), [(40, 203, 37), (32, 90, 530)])
def test_rows_that_pass_through_a_ring_are_those_of_the_map(operator, channels, height, width):
    features, rois = scene(operator, channels, height, width, 1_500)
    pool = partial(getattr(ops, operator), features, output_size=(2, 3))
    # A RoI on its own has a window too small for a ring.
    alone = torch.cat([pool(roi[None]) for roi in rois[::7]])
    torch.testing.assert_close(pool(rois)[::7], alone)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("route", ["Interleaved", "Planar"])
def test_a_window_for_each_roi_holds_what_a_shared_one_does(operator, route):
    """A few RoIs that lie far apart each get a window, and a crowd shares one. bfloat16 is never read in place."""
    features, rois = scene(operator, 5, 200, 200, 1_500)
    pool = partial(getattr(ops, operator), features.bfloat16(), output_size=(2, 3))
    few, crowd = (_native.with_routes(partial(pool, own), [route])[0] for own in (rois[:10], rois))
    torch.testing.assert_close(few, crowd[:10])


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("channels", [2, 40])
def test_the_cut_for_many_threads_changes_no_bit(operator, channels):
    features, rois = scene(operator, channels, 120, 50, 1_500)
    forward = partial(getattr(ops, operator), features.requires_grad_(), rois, (2, 3))
    output = forward()
    backward = partial(torch.autograd.grad, output, features, torch.randn_like(output), retain_graph=True)
    assert torch.equal(on_threads(64, forward), on_threads(1, forward))
    assert torch.equal(*on_threads(64, backward), *on_threads(1, backward))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("channels", "size"), [(32, (5, 7)), (49, (1, 3)), (33, (1, 1)), (64, (4, 1))])
def test_a_streamed_result_is_the_same(dtype, channels, size):
    features, rois = scene("roi_align", channels, 20, 30, 40)
    pool = partial(ops.roi_align, features.to(dtype), rois, size)
    streamed, choices = _native.with_routes(pool, ["Interleaved", "streamed"])
    assert [taken for _, taken in choices] == ["Interleaved", "streamed"]
    assert torch.equal(streamed, _native.with_routes(pool, ["Interleaved"])[0])
