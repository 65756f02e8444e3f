"""Eager calls skip the dispatcher only while nothing is there to see them."""

from unittest import mock

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.testing._internal.two_tensor import TwoTensor

from boxwood import InputError, ops
from boxwood._torch import private
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import cases_with, every_case
from tests.contract.oracle import evaluate
from tests.support.accuracy import assert_identical
from tests.support.calls import spying_on_kernel

pytestmark = pytest.mark.usefixtures("same_bits")


@every_case
def test_shortcut_gives_what_the_operator_gives(case, arguments):
    with mock.patch.object(torch._ops.OpOverloadPacket, "__call__", side_effect=AssertionError("dispatched")):
        actual = evaluate(case.function, arguments, case.differentiable)
        with torch.inference_mode():
            assert_identical(case.function(**arguments), actual[0])
    with mock.patch.object(private, "is_watched", return_value=True):
        assert_identical(actual, evaluate(case.function, arguments, case.differentiable))


def test_a_refused_call_is_not_made_again():
    with spying_on_kernel("nms") as kernel, pytest.raises(InputError, match="scores"):
        ops.nms(torch.ones(3, 4), torch.ones(2), 0.5)
    assert kernel.call_count == 1


def test_part_of_a_lazy_zero_tensor():
    boxes = torch.tensor([[0.0, 0, 1, 1], [2, 2, 3, 3]])
    assert ops.nms(boxes, torch._efficientzerotensor(9)[7:], 0.5).tolist() == [0, 1]


@every_case
def test_a_function_mode_sees_the_operator(case, arguments):
    seen = []

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Watcher():
        case.function(**arguments)
    assert getattr(torch.ops.boxwood, case.name) in seen


@every_case
def test_the_profiler_sees_the_operator(case, arguments):
    with torch.autograd.profiler.profile() as profile:
        case.function(**arguments)
    assert f"boxwood::{case.name}" in {event.name for event in profile.function_events}


@cases_with("differentiable")
def test_a_tensor_subclass_sees_the_operator(case, arguments):
    twins = map_tensors(lambda tensor: TwoTensor(tensor, 2 * tensor), arguments[case.features])
    (result,) = tensors(case.function(**arguments | {case.features: twins}))
    assert_identical(result.a, case.function(**arguments))


@cases_with("differentiable")
@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_sees_the_operator(case, pre_dispatch):
    graph = make_fx(case.model(), pre_dispatch=pre_dispatch)(case.tensor_arguments(0)).graph
    assert any(f"boxwood.{case.name}" in str(node.target) for node in graph.nodes)


@cases_with("differentiable")
def test_functional_tensors(case, arguments):
    wrapped = map_tensors(torch._to_functional_tensor, arguments)
    torch._enable_functionalization(reapply_views=True)
    try:
        result = case.function(**wrapped)
    finally:
        torch._disable_functionalization()
    assert_identical(torch._from_functional_tensor(result), case.function(**arguments))


def test_batched_gradients():
    input, rois = torch.randn(1, 2, 8, 8, requires_grad=True), torch.tensor([[0.0, 1, 1, 6, 5]])
    output = ops.roi_align(input, rois, 2)
    grads = torch.randn(3, *output.shape)
    expected = torch.stack([torch.autograd.grad(output, input, grad, retain_graph=True)[0] for grad in grads])
    assert_identical(torch.autograd.grad(output, input, grads, is_grads_batched=True), expected)


def of_features(case, arguments):
    return lambda features: case.function(**arguments | {case.features: features})


@cases_with("differentiable")
def test_pullback_after_its_transform_has_ended(case, arguments):
    output, pull = torch.func.vjp(of_features(case, arguments), arguments[case.features])
    leaves = map_tensors(torch.Tensor.requires_grad_, arguments[case.features])
    assert_identical(pull(output), torch.autograd.grad(case.function(**arguments), tensors(leaves), output))


@cases_with("differentiable")
def test_lazy_zero_gradient(case, arguments):
    leaves = tensors(map_tensors(torch.Tensor.requires_grad_, arguments[case.features]))
    assert not any(grad.any() for grad in torch.autograd.grad(case.function(**arguments).sgn().sum(), leaves))


@cases_with("differentiable")
def test_inference_mode_records_nothing_even_with_gradients_enabled(case, arguments):
    map_tensors(torch.Tensor.requires_grad_, arguments[case.features])
    with torch.inference_mode(), torch.enable_grad():
        assert not case.function(**arguments).requires_grad


def test_compiled_autograd_follows_the_settings_of_each_call():
    input, rois = torch.randn(1, 2, 8, 8, requires_grad=True), torch.tensor([[0.0, 1, 1, 6, 5]])
    for scale in (1.0, 0.5):
        loss = ops.roi_align(input, rois, 2, scale).square().sum()
        expected = torch.autograd.grad(loss, input, retain_graph=True)
        with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
            assert_identical(torch.autograd.grad(loss, input), expected)
