"""An operator's first use on a card is a trial, and a program goes on working whatever comes of it."""

import logging
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
import torchvision
from torch.utils._pytree import tree_map_only

import boxwood
from boxwood import ops
from boxwood._check import cases, comparison, first_use
from boxwood._torch import trust
from boxwood._torch.operator import OPERATORS
from tests.cuda import standin
from tests.cuda.card import cards
from tests.cuda.host import DeviceTensor
from tests.support.processes import python
from tests.support.settings import changed

pytestmark = pytest.mark.stand_in

CASES = {case.name: case for case in cases.all_cases()}
WITH_KERNELS = [name for name, operator in OPERATORS.items() if operator.declaration.has_cuda_kernel]
MAPS, ROIS = torch.arange(96.0).view(1, 2, 6, 8).sin(), torch.tensor([[0, 1.0, 1, 6, 5]])


@contextmanager
def told():
    messages = []
    with mock.patch.object(logging.getLogger("boxwood"), "handle", lambda record: messages.append(record.getMessage())):
        yield messages


def planted(kernel):
    """Floats are off by a thousandth, and anything else is in the wrong order."""

    def wrong(result):
        return result * 1.001 if result.is_floating_point() else result.flip(-1)

    return lambda name, results: tree_map_only(torch.Tensor, wrong, results) if name == kernel else results


def launches(call):
    with standin.recorded() as calls:
        call()
    return sum(call.kernel is not None for call in calls)


def pooled(device="cuda:0", dtype=torch.float32, function=ops.roi_align):
    return function(MAPS.to(dtype).to(device), ROIS.to(dtype).to(device), 2)


def both_passes(case, device):
    features, others = ([each.to(device) for each in part] for part in case.tensors(torch.float32))
    if not features:
        return [case.operator(*others)]
    leaves = [each.detach().requires_grad_() for each in features]
    output = case.operator(*leaves, *others)
    return [
        output,
        *torch.autograd.grad(output, leaves, comparison.incoming_gradient(output, torch.float32).to(device)),
    ]


@pytest.mark.parametrize("kernel", [name for name in WITH_KERNELS if name != "roi_pool"])
def test_a_wrong_kernel_is_found_and_the_answer_is_still_right(kernel):
    """`roi_pool` is the kernel of `roi_pool_with_argmax`, without its second result."""
    case = CASES[next(name for name in CASES if name.split()[0] == kernel.split("_backward")[0].split("_with")[0])]
    expected = both_passes(case, "cpu")
    with cards(planted(kernel)), told() as messages:
        torch.testing.assert_close(both_passes(case, "cuda:0"), expected, rtol=1e-4, atol=1e-4)
        assert launches(partial(both_passes, case, "cuda:0")) == 0
    (message,) = messages
    assert f"{case.name.split()[0]} does without its kernels on cuda:0" in message
    assert f"its {'gradient' if kernel.endswith('backward') else 'result'} on a trial input" in message


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("operator", sorted({name.split()[0] for name in CASES}.intersection(WITH_KERNELS)))
def test_right_kernels_pass(operator, dtype):
    with cards(), trust.waived():
        assert first_use.failure(operator, "cuda:0", dtype) == ""


def test_a_trial_runs_once_for_each_card_and_dtype():
    with cards(), told() as messages:
        for call in (pooled, partial(pooled, "cuda:1"), partial(pooled, dtype=torch.float16)):
            assert launches(call) > launches(call) == 1
    assert not messages


def test_one_card_or_operator_does_not_answer_for_another():
    def on_second_card(name, results):
        return planted("roi_align")(name, results) if host.ordinal == 1 else results

    with cards(on_second_card) as host, told():
        calls = [pooled, partial(pooled, "cuda:1"), partial(pooled, "cuda:1", function=ops.roi_pool)]
        assert [(call(), launches(call))[1] for call in calls] == [1, 0, 1]


@pytest.mark.parametrize(
    "mode",
    [
        torch.inference_mode,
        torch.no_grad,
        partial(torch.autocast, "cpu"),
        partial(changed, torch.get_default_dtype, torch.set_default_dtype, torch.bfloat16),
        partial(torch.autograd.graph.saved_tensors_hooks, lambda _: 1 / 0, lambda _: 1 / 0),
    ],
)
def test_a_trial_and_the_program_leave_each_other_alone(mode):
    state = torch.get_rng_state()
    first_use._all_cases.cache_clear()
    with cards(), told() as messages, mock.patch.object(torch.autograd, "grad", None), mode():
        assert launches(pooled) > launches(pooled) == 1
    assert not messages
    assert torch.equal(torch.get_rng_state(), state)


def test_no_trial_runs_while_a_graph_is_captured():
    with cards(), told() as messages:
        with mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=True):
            assert launches(lambda: torch.testing.assert_close(pooled(), pooled("cpu"))) == 0
        assert launches(pooled) > 1
        with mock.patch.object(torch.cuda, "is_current_stream_capturing", return_value=True):
            assert launches(pooled) == 1
    assert not messages


def test_a_full_card_is_tried_again():
    with cards() as host, told() as messages:
        with mock.patch.object(host, "run", side_effect=torch.OutOfMemoryError):
            torch.testing.assert_close(pooled(), pooled("cpu"))
        assert launches(pooled) > launches(pooled) == 1
    assert not messages


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("roi_align", partial(pooled, function=torchvision.ops.roi_align)),
        ("box_iou", lambda device: torchvision.ops.box_iou(*[ROIS[:, 1:].to(device)] * 2)),
    ],
)
def test_a_patch_passes_the_call_on_from_the_first(name, call):
    expected = call("cpu")
    with cards(planted(name)), told(), boxwood.patch_torchvision(cuda=True) as handle:
        assert torch.equal(call("cuda:0"), expected)
        assert f"boxwood's {name} has not passed its trial on cuda:0" in str(handle)


def test_the_check_sees_the_kernel_and_not_its_substitute():
    with cards(planted("roi_align")), told():
        pooled()
        errors = comparison.errors(
            CASES["roi_align"], "cuda:0", torch.float32, torch.contiguous_format, comparison.directly
        )
    assert errors[0] > 1


def test_products_in_tf32_pass_only_if_they_were_asked_for(monkeypatch):
    def rounded(tensor, download=DeviceTensor.download):
        values = download(tensor)
        is_factor = values.ndim == 3 and values.dtype == torch.float32
        return ((values.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32) if is_factor else values

    monkeypatch.setattr(DeviceTensor, "download", rounded)
    check = partial(comparison.errors, CASES["deform_conv2d"], "cuda:0", torch.float32, torch.contiguous_format)
    with cards(), trust.waived():
        assert max(check(comparison.directly)) > 1
        with changed(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "high"):
            assert max(check(comparison.directly)) < 1
            assert first_use.failure("deform_conv2d", "cuda:0", torch.float32) == ""


OLD = """
import warnings, torch, torchvision, boxwood
from tests.cuda import standin
from tests.cuda.card import cards
from tests.cuda.test_trust import pooled

warnings.simplefilter("error")
for card, setting in enumerate([("version", 11080), ("capability", 70)]):
    with cards(), standin.setting(*setting), boxwood.patch_torchvision(cuda=True):
        for function in [boxwood.ops.roi_align, torchvision.ops.roi_align] * 2:
            torch.testing.assert_close(pooled(f"cuda:{card}", function=function), pooled("cpu"))
"""


def test_an_old_driver_or_card_stops_nothing():
    driver, card = python("-c", OLD).stderr.splitlines()
    assert "roi_align does without its kernels on cuda:0" in driver
    assert "driver is too old" in driver
    assert "compute capability 7.0" in card
