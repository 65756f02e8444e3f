"""Derivatives are true under every transform."""

from functools import partial

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils._pytree import tree_flatten, tree_map, tree_unflatten

from tests.contract.case import cast, float_names, map_tensors, moved, tensors
from tests.contract.cases import cases_with, every_case
from tests.contract.oracle import evaluate
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.stand_in import also_on_stand_in

pytestmark = pytest.mark.usefixtures("same_bits")
differentiable = cases_with("differentiable")


def positional(case, function, arguments):
    """`function` as one of its differentiable tensors alone, and those tensors, all in float64."""
    arguments = cast(arguments, torch.float64)
    primals, tree = tree_flatten({name: arguments[name] for name in case.differentiable if tensors(arguments[name])})
    return lambda *inputs: function(**arguments | tree_unflatten(inputs, tree)), tuple(primals)


def loss(function):
    return lambda *inputs: sum(output.sin().sum() for output in tensors(function(*inputs)))


def grad(function, inputs):
    return torch.func.grad(loss(function), tuple(range(len(inputs))))(*inputs)


def jvp(function, inputs):
    return torch.func.jvp(function, inputs, tuple(input.cos() for input in inputs))


def hessian_vector_product(function, inputs):
    return jvp(lambda *inputs: grad(function, inputs), inputs)


def grad_of_grad(function, inputs):
    return grad(lambda *inputs: grad(function, inputs), inputs)


def vmap(transform, function, inputs):
    batches = [torch.stack([input, input / 2]) for input in inputs]
    return torch.func.vmap(lambda *inputs: transform(function, inputs))(*batches)


def check_transform(case, arguments, transform):
    actual = transform(*positional(case, case.function, arguments))
    expected = transform(*positional(case, case.reference, moved(arguments, "cpu")))
    for ours, truth in zip(tensors(actual), tensors(expected), strict=True):
        assert_accurate(ours, truth)


@differentiable
@pytest.mark.parametrize(
    "check",
    [partial(gradcheck, check_forward_ad=True), partial(gradgradcheck, check_fwd_over_rev=True)],
    ids=["gradcheck", "gradgradcheck"],
)
def test_finite_differences(case, arguments, check):
    function, inputs = positional(case, case.function, arguments)
    assert check(function, [input.requires_grad_() for input in inputs], fast_mode=True)


@differentiable
@pytest.mark.parametrize("transform", [grad, jvp, hessian_vector_product, grad_of_grad])
def test_transforms(case, arguments, transform):
    check_transform(case, arguments, transform)


@differentiable
@pytest.mark.parametrize("inner", [lambda function, inputs: function(*inputs), grad, jvp], ids=["call", "grad", "jvp"])
def test_vmap(case, arguments, inner):
    check_transform(case, arguments, partial(vmap, inner))


@differentiable
@pytest.mark.parametrize("size", [0, 3])
def test_vmap_over_each_argument_alone(case, arguments, size):
    for name in float_names(arguments):

        def call(value, name=name):
            return case.function(**arguments | {name: value})

        items = [map_tensors(lambda t, nth=nth: t.roll(nth, 0), arguments[name]) for nth in range(3)]
        batch = tree_map(lambda *parts: torch.stack(parts, 1)[:, :size], *items)
        assert_identical(torch.func.vmap(call, 1)(batch), torch.stack([call(item) for item in items])[:size])


@differentiable
def test_jacobians_of_both_modes_agree(case, arguments):
    function, inputs = positional(case, case.function, arguments)

    def reduced(factors):
        return function(*(input * factor for input, factor in zip(inputs, factors, strict=True))).sin().flatten()[:7]

    factors = inputs[0].new_ones(len(inputs))
    assert_accurate(torch.func.jacrev(reduced)(factors), torch.func.jacfwd(reduced)(factors).cpu())


@also_on_stand_in
@differentiable
def test_each_gradient_alone(case, arguments):
    together = evaluate(case.function, arguments, case.differentiable)[1]
    assert_identical([evaluate(case.function, arguments, [name])[1] for name in case.differentiable], together)


@every_case
def test_other_arguments_get_no_gradient(case, arguments):
    names = float_names(arguments)
    for tensor in tensors([arguments[name] for name in names]):
        tensor.requires_grad_()
    for output in tensors(case.function(**arguments)):
        if output.requires_grad:
            output.sum().backward(retain_graph=True)
    assert {name for name in names if tensors(arguments[name])[0].grad is not None} == {*case.differentiable} & {*names}


@every_case
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_autograd(case, arguments, mode):
    expected = case.function(**arguments)
    with mode():
        fresh = map_tensors(lambda tensor: tensor.clone().requires_grad_(tensor.is_floating_point()), arguments)
        outputs = tensors(case.function(**fresh))
    assert not any(output.requires_grad for output in outputs)
    assert_identical(outputs, expected)


@cases_with("differentiable")
def test_autocast_leaves_every_derivative_in_float32(case):
    arguments = case.typical(0)
    leaves = {name: arguments[name] for name in case.differentiable}

    def loss(leaves):
        return case.function(**arguments | leaves).square().sum()

    def second_derivative():
        own = map_tensors(lambda tensor: tensor.clone().requires_grad_(), leaves)
        first = torch.autograd.grad(loss(own), tensors(own), create_graph=True)
        return torch.autograd.grad(sum(gradient.square().sum() for gradient in first), tensors(own))

    derivatives = {
        "jvp": lambda: torch.func.jvp(lambda leaves: case.function(**arguments | leaves), (leaves,), (leaves,)),
        "jvp of grad": lambda: torch.func.jvp(torch.func.grad(loss), (leaves,), (leaves,)),
        "grad of grad": lambda: torch.func.grad(
            lambda x: sum(g.square().sum() for g in tensors(torch.func.grad(loss)(x)))
        )(leaves),
        "double backward": second_derivative,
    }
    for name, derivative in derivatives.items():
        with torch.autocast("cpu", torch.bfloat16):
            actual = tensors(derivative())
        for ours, expected in zip(actual, tensors(derivative()), strict=True):
            assert ours.dtype == torch.float32
            assert (ours - expected).norm() <= 1e-5 * expected.norm(), name
