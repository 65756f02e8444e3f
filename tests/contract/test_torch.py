"""The registered operators behave under opcheck, autocast, compile and export."""

import pytest
import torch
from torch.fx.experimental import _config as shape_config

from tests.contract.case import cast, map_tensors, moved, tensors
from tests.contract.cases import CASE_AXIS, each_entry, every_case
from tests.contract.oracle import Oracle, evaluate
from tests.contract.recording import recorded_calls
from tests.support.accuracy import assert_identical
from tests.support.layouts import channels_last
from tests.support.pairwise import pairwise


def opcheck(case, arguments, **options):
    calls = recorded_calls(case.function, arguments, case.differentiable)
    assert len(calls) >= (2 if case.differentiable else 1)
    for nth, (operator, args, kwargs) in enumerate(calls):
        args = map_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad), args)
        if nth > 0 and not options:
            torch.library.opcheck(operator, args, kwargs, test_utils="test_autograd_registration")
            # A compiler never differentiates a backward pass, and tracing that takes up to a minute.
            args = map_tensors(torch.Tensor.detach, args)
        torch.library.opcheck(operator, args, kwargs, **options)


@every_case
def test_forward_is_one_operator(case, arguments):
    assert len(recorded_calls(case.function, arguments, ())) == 1


@every_case
@pytest.mark.parametrize(("dtype", "layout"), [(torch.float32, torch.clone), (torch.bfloat16, channels_last)])
@pytest.mark.usefixtures("same_bits")
def test_opcheck(case, arguments, dtype, layout):
    opcheck(case, map_tensors(layout, arguments | {name: cast(arguments[name], dtype) for name in case.differentiable}))


@each_entry("empty")
def test_fake_kernel_on_empty_input(case, key, arguments, device):
    opcheck(case, arguments | moved(case.empty[key][0], device), test_utils="test_faketensor")


@pairwise(
    case=CASE_AXIS, low=[torch.float16, torch.bfloat16], lowered=["nothing", "features", "differentiable", "everything"]
)
def test_autocast_casts_only_what_follows_half_features(case, arguments, device, low, lowered):
    features = [case.features] if case.features else []
    names = {"nothing": (), "features": features, "differentiable": case.differentiable, "everything": arguments}
    arguments = arguments | {name: cast(arguments[name], low) for name in names[lowered]}
    followers = () if lowered == "nothing" else case.follows_features_in_autocast

    def by_hand(**given):
        return case.function(**given | {name: given[name].to(low) for name in followers})

    def observe(function):
        calls = recorded_calls(function, arguments, case.differentiable)
        return evaluate(function, arguments, case.differentiable), tensors(calls)

    assert_identical(observe(torch.autocast(device, low)(case.function)), observe(by_hand))


@every_case
@shape_config.patch(use_duck_shape=False)  # sizes that are equal by chance are not tied together
def test_compiles_once_for_every_size(case, device):
    torch.compiler.reset()
    compiled = torch.compile(case.function, fullgraph=True, dynamic=True)
    for step in (1, 2, 3):
        oracle = Oracle(case, moved(case.typical(step), device))
        with torch.compiler.set_stance("default" if step == 1 else "fail_on_recompile"):
            oracle.check(compiled)


@every_case
def test_export(case, device):
    inputs = moved(case.tensor_arguments(2), device)
    assert_identical(case.exported(device).module()(inputs), case.model()(inputs))


@every_case
def test_fx_leaf(case):
    inputs, model = case.tensor_arguments(0), case.model()
    traced = torch.fx.symbolic_trace(model, {"inputs": map_tensors(lambda _: torch.fx.PH, inputs)})
    assert [node.target for node in traced.graph.nodes if node.op == "call_function"] == [case.function]
    assert_identical(traced(inputs), model(inputs))
