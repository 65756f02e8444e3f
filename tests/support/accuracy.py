"""What it means for two results to agree."""

import torch
from torch.linalg import vector_norm
from torch.utils._pytree import tree_leaves

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def assert_accurate(actual, truth, peer=None, what="result"):
    """Integers, infinities and NaN are equal. Other floats are near `truth`, the float64 answer, in norm.

    The relative error allowed is 2e-6 or twice that of `peer`, the incumbent's float32 answer, whichever is larger,
    plus one rounding to the dtype of `actual`. In float64 it is 1e-12.
    """
    actual = actual.detach().cpu()
    assert actual.shape == truth.shape, what
    if not truth.is_floating_point():
        assert_identical(actual, truth, what)
        return
    if not (is_finite := truth.isfinite()).all():
        torch.testing.assert_close(actual[~is_finite].double(), truth[~is_finite].double(), equal_nan=True, msg=what)
        actual, truth, peer = actual[is_finite], truth[is_finite], None if peer is None else peer[is_finite]
    if actual.dtype == torch.float64:
        allowed = 1e-12 * vector_norm(truth)
    else:
        info = torch.finfo(actual.dtype)
        rounding = info.eps / 2 * vector_norm(truth[truth != 0].abs().clamp(min=info.smallest_normal))
        peer_error = 0 if peer is None else vector_norm(peer.double() - truth)
        allowed = max(2e-6 * vector_norm(truth), 2 * peer_error) + rounding
    error = vector_norm(actual.double() - truth)
    assert float(error) <= float(allowed), f"{what}, of norm {vector_norm(truth):.3g}"


def assert_identical(actual, expected, what="result"):
    """The same dtypes, shapes and bits, in tensors or collections of them."""
    for left, right in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert (left.dtype, left.shape) == (right.dtype, right.shape), what
        differing = int((_bits(left) != _bits(right)).sum())
        assert differing == 0, what


def _bits(tensor):
    integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor.detach().cpu().view(integer).numpy()
