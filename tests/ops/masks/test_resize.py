"""Resizing beside torch's own, and on devices that have no kernel."""

from unittest import mock

import pytest
import torch

from benches import workloads
from benches.rows.resize import interpolated
from boxwood import InputError, ops
from boxwood._decompositions import resize as decompositions
from boxwood._torch import devices
from tests.contract.cases import resize_argmax, resize_masks
from tests.contract.oracle import Oracle
from tests.support.accuracy import assert_accurate
from tests.support.calls import spying_on_kernel

CHAINS = [{}, workloads.SAM_CHAIN, {"window": (10, 0, 200, 256)}, {"via": (100, 77), "window": (3, 4, 90, 70)}]


@pytest.mark.parametrize("chain", CHAINS, ids=str)
@pytest.mark.parametrize("size", [(540, 961), (64, 50)])
def test_real_logits_beside_interpolate(chain, size):
    logits, weights = (each[::3] for each in workloads.sam())
    truth = interpolated(logits.double(), size, **chain)
    assert_accurate(ops.resize_masks(logits, size, **chain), truth)
    assert (truth[ops.resize_masks(logits, size, 0, **chain) != (truth > 0)].abs() < 1e-5).all()
    weighted, winners = truth * weights[:, None, None], ops.resize_argmax(logits, size, weights=weights, **chain)
    assert (weighted.amax(0) - weighted.gather(0, winners[None])).max() < 1e-5


@pytest.mark.parametrize(
    ("case", "key"), [(case, key) for case in (resize_masks.CASE, resize_argmax.CASE) for key in case.awkward], ids=str
)
@pytest.mark.parametrize("pixels", [1, 1 << 23])
def test_other_devices_take_a_few_masks_at_a_time(case, key, pixels, monkeypatch):
    monkeypatch.setattr(decompositions, "_PIXELS_AT_ONCE", pixels)
    oracle = Oracle(case, case.awkward_draw(key, 2))
    monkeypatch.setattr(decompositions, "_resized", resized := mock.Mock(wraps=decompositions._resized))
    with mock.patch.object(devices, "has_kernels", return_value=False), spying_on_kernel(case.name) as kernel:
        oracle.check()
    assert not kernel.called
    assert pixels > 1 or all(len(call.args[0]) == 1 for call in resized.call_args_list)


def test_other_devices_refuse_what_the_kernel_does():
    with mock.patch.object(devices, "has_kernels", return_value=False), pytest.raises(InputError, match="window"):
        ops.resize_masks(torch.ones(1, 4, 4), 8, window=(0, 0, 5, 4))
