"""What it means for two results to agree."""

import math

import torch
from torch.linalg import vector_norm
from torch.utils._pytree import tree_leaves

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def assert_accurate(actual, truth, peer=None, what="result"):
    """Integers, infinities and NaN are equal. Other floats are near `truth`, the float64 answer, in norm.

    The relative error allowed is 2e-6 or twice that of `peer`, the incumbent's float32 answer, whichever is larger,
    plus one rounding to the dtype of `actual`. In float64 it is 1e-12. `peer` may be a function that gives that answer.
    """
    actual = actual.detach().cpu()
    assert actual.shape == truth.shape, what
    if not truth.is_floating_point():
        assert_identical(actual, truth, what)
        return
    norm, compared = float(vector_norm(truth)), ...
    if not math.isfinite(norm) and not (is_finite := truth.isfinite()).all():
        torch.testing.assert_close(actual[~is_finite].double(), truth[~is_finite].double(), equal_nan=True, msg=what)
        actual, truth, compared = actual[is_finite], truth[is_finite], is_finite
        norm = float(vector_norm(truth))
    error, info = float(vector_norm(actual.double() - truth)), torch.finfo(actual.dtype)
    allowed = norm * (1e-12 if actual.dtype == torch.float64 else 2e-6 + info.eps / 2)
    # The whole allowance is never less, and takes several more passes over the tensors.
    if error > allowed and actual.dtype != torch.float64:
        rounding = info.eps / 2 * vector_norm(truth[truth != 0].abs().clamp(min=info.smallest_normal))
        peer = peer() if callable(peer) else peer
        peer_error = 0 if peer is None else vector_norm(peer[compared].double() - truth)
        allowed = float(max(2e-6 * norm, 2 * peer_error) + rounding)
    assert error <= allowed, f"{what}, of norm {norm:.3g}"


def assert_identical(actual, expected, what="result"):
    """The same dtypes, shapes and bits, in tensors or collections of them."""
    for left, right in zip(tree_leaves(actual), tree_leaves(expected), strict=True):
        assert (left.dtype, left.shape) == (right.dtype, right.shape), what
        differing = int((_bits(left) != _bits(right)).sum())
        assert differing == 0, what


def _bits(tensor):
    integer = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()]
    return tensor.detach().cpu().view(integer).numpy()
