"""What the RoI operators do only on a GPU."""

from math import inf, nan

import pytest
import torch
import torchvision

from boxwood import ops
from tests.cuda import standin
from tests.ops.roi.test_edges import every_operator, on_maps, pooled
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


@on_maps(index=[-1, 2, 0.3, nan, inf, -inf, 2**32, 1e30])
def test_bad_image_index_spoils_only_its_row(pool, features, rois, index):
    rois[3, 0] = index
    others = torch.arange(len(rois)) != 3
    output, gradient = pooled(pool, features, rois)
    assert output[3].isnan().all()
    assert_identical((output[others], gradient), pooled(pool, features, rois[others]))


@every_operator
def test_boxes_on_a_zero_batch_give_nan(pool, features, rois):
    output, _ = pooled(pool, features[:0], rois)
    assert len(output) == len(rois)
    assert output.isnan().all()


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_gradients_are_summed_in_float32(pool, dtype):
    """In the half types, a sum of equal terms stops growing by the 2,049th."""
    features, rois = torch.ones(1, 4, 4, 4, dtype=dtype), torch.tensor([[0.0, 0, 0, 2, 2]])
    once = pooled(pool, features.double(), rois)[1]
    assert_accurate(pooled(pool, features, rois.repeat(2500, 1))[1], 2500 * once)


@pytest.mark.parametrize(
    ("name", "settings"),
    [("roi_align", (1.0, 2, False)), ("roi_pool", (1.0,)), ("ps_roi_align", (1.0, 2)), ("ps_roi_pool", (1.0,))],
)
def test_offsets_past_2_to_the_31(host, name, settings):
    features, rois = torch.randn(2, 8, 9, 9).half(), torch.tensor([[0.0, 1, 2, 7, 6], [1, 2, 1, 8, 8]])
    expected = getattr(ops, name)(features, rois, 2, *settings)
    assert_identical(host.run(name, (host.far_apart(features), rois, (2, 2), *settings)), expected)


def test_backward_of_roi_align_clears_memory_once():
    with standin.recorded() as calls:
        gradient_of("roi_align", torch.randn(2, 4, 9, 9), shuffled_rois(5, 9, 9), torch.randn(5, 4, 2, 2))
    assert [call.name for call in calls].count("cuMemsetD8Async") == 1


def shuffled_rois(count, height, width, images=2):
    """In no order."""
    corners = (torch.rand(count, 2, 2) * torch.tensor([width, height])).sort(1).values
    return torch.column_stack([torch.randint(images, (count,)), corners.flatten(1)])


def gradient_of(name, features, rois, grad, *settings, library=ops):
    features = features.detach().requires_grad_()
    return torch.autograd.grad(getattr(library, name)(features, rois, grad.shape[2:], *settings), features, grad)[0]


@pytest.mark.parametrize(("bins", "count"), [(7, 300), (14, 12), (19, 12)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_each_way_to_gather(bins, count, layout):
    """A whole block of channels and a part of one, with more RoIs than one scan takes or more bins than one record."""
    features, rois = torch.zeros(2, 36, 18, 21).contiguous(memory_format=layout), shuffled_rois(count, 18, 21)
    grad = torch.randn(count, 36, bins, bins).contiguous(memory_format=layout)
    truth = gradient_of("roi_align", features.double(), rois.double(), grad.double(), 1.0, 2, library=torchvision.ops)
    assert_accurate(gradient_of("roi_align", features, rois, grad, 1.0, 2), truth)


@pytest.mark.parametrize(("images", "count"), [(3, 2_100), (520, 300)])
def test_gather_from_shuffled_rois(images, count):
    """More RoIs, or more maps, than the sort has threads. Each map's RoIs are summed in the order that they came in."""
    maps, scales = [torch.zeros(images, 1, side, side, requires_grad=True) for side in (12, 6)], [1.0, 0.5]
    rois, grad = shuffled_rois(count, 12, 12, images), torch.randn(count, 1, 2, 2)
    levels = ((rois[:, 3:] - rois[:, 1:3]).prod(1) >= 4**2).long()

    def gradients(rows):
        output = ops.multi_scale_roi_align(maps, rois[rows], 2, scales, 2, canonical_scale=4, canonical_level=1)
        return torch.autograd.grad(output, maps, grad[rows])

    results = gradients(torch.arange(count))
    for level, (features, scale) in enumerate(zip(maps, scales, strict=True)):
        own = [each.double() for each in (features, rois[levels == level], grad[levels == level])]
        assert_accurate(results[level], gradient_of("roi_align", *own, scale, 2, library=torchvision.ops))
    with standin.setting("is_reversed", True):
        assert_identical(gradients((2 * rois[:, 0] + levels).argsort(stable=True)), results)


every_scatter = pytest.mark.parametrize("name", ["roi_pool", "ps_roi_align", "ps_roi_pool"])


def scatter_input(name, size, count, dtype=torch.float32, bins=2):
    """Features, RoIs and a gradient. The RoIs keep off the edges, where torchvision's `ps_roi_pool` differs."""
    features, rois = torch.randn(2, bins**2, *size), shuffled_rois(count, size[0] - 2, size[1] - 2)
    grad = torch.randn(count, bins**2 if name == "roi_pool" else 1, bins, bins)
    # On this grid, float32 and float64 place the samples alike.
    rois[:, 1:] = rois[:, 1:].mul(4).floor() / 4 + torch.tensor([0, 0, 0.25, 0.25])
    return features.to(dtype), rois.to(torch.promote_types(dtype, torch.float32)), grad.to(dtype)


def assert_scatters(name, features, rois, grad, *settings):
    truth, peer = (
        gradient_of(name, features.to(dtype), rois.to(dtype), grad.to(dtype), *settings, library=torchvision.ops)
        for dtype in (torch.float64, torch.float32)
    )
    assert_accurate(gradient_of(name, features, rois, grad, *settings), truth, peer)


@every_scatter
@pytest.mark.parametrize("size", [(70, 90), (6, 4200)], ids=str)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scatter_over_several_tiles(name, size, dtype):
    assert_scatters(name, *scatter_input(name, size, 9, dtype))


@every_scatter
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_scatter_of_more_rois_than_a_block_takes_at_once(name, layout):
    features, rois, grad = scatter_input(name, (19, 23), 1300)
    features = features.contiguous(memory_format=layout)
    assert_scatters(name, features, rois, grad)
    order = torch.randperm(len(rois))
    assert_identical(gradient_of(name, features, rois[order], grad[order]), gradient_of(name, features, rois, grad))


def test_scatter_of_more_bins_than_threads():
    features, rois = torch.randn(2, 2, 30, 30), shuffled_rois(7, 28, 28)
    assert_scatters("roi_pool", features, rois, torch.randn(7, 2, 16, 32))


@pytest.mark.parametrize("ratio", [1, 2, 4, 16, -1])
def test_scatter_with_each_number_of_taps(ratio):
    """From a part of one group of taps to more than are stored."""
    assert_scatters("ps_roi_align", *scatter_input("ps_roi_align", (66, 70), 40), 1.0, ratio)


@every_scatter
@pytest.mark.parametrize("size", [1e-42, 1e-36, 1e35])
def test_scatter_of_tiny_and_huge_gradients(name, size):
    features, rois, grad = scatter_input(name, (9, 11), 20)
    assert_scatters(name, features, rois, grad * size)


@every_scatter
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scatter_spoils_only_the_pixels_that_a_term_reaches(name, dtype):
    features, rois, grad = scatter_input(name, (70, 90), 12, dtype)
    finite = grad.clone()
    grad[:4], finite[:4] = torch.tensor([inf, -inf, inf, nan]).view(4, 1, 1, 1), 0
    expected = gradient_of(name, features, rois, finite)
    for row in range(4):
        reached = gradient_of(name, features.double(), rois[row, None], torch.ones_like(grad[row, None]).double()) != 0
        expected[reached] += grad[row, 0, 0, 0]
    torch.testing.assert_close(gradient_of(name, features, rois, grad), expected, equal_nan=True)


@pytest.mark.parametrize(("terms", "total"), [((inf, 1), inf), ((1, -inf), -inf), ((inf, -inf), nan), ((nan, 1), nan)])
def test_scatter_keeps_terms_that_are_not_finite(terms, total):
    rois = torch.tensor([[0.0, 0, 0, 0, 0], [0, 0, 0, 0, 0], [0, 1, 0, 1, 0]])
    result = gradient_of("roi_pool", torch.ones(1, 1, 1, 2), rois, torch.tensor([*terms, 3.0]).view(3, 1, 1, 1))
    torch.testing.assert_close(result.flatten(), torch.tensor([total, 3.0]), equal_nan=True)
