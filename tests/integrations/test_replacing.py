"""The mechanism that replaces functions, on a library that is made up here, and `patch_all` on top of it."""

import inspect
import sys
import threading
from importlib import import_module
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torchvision
from torch.utils.checkpoint import checkpoint

import boxwood
from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.redirect import Redirect
from boxwood._integrations.replacing.row import Declined, Row
from boxwood._integrations.torchvision import patching
from tests.support.calls import TAKEN, counted, unlisted_helpers
from tests.support.processes import python

SOURCE = """
def helper(x):
    return x + x

def twice(x, shift=0):
    return helper(x) + shift
"""
X = torch.tensor([1.0, 2])


def ours(x, shift):
    if shift < 0:
        raise Declined("the shift is negative")
    return torch.add(2 * x, shift)


@pytest.fixture
def made_up(tmp_path, monkeypatch, request):
    """From changes to the source and to the row, to the patched module and its handle."""
    monkeypatch.syspath_prepend(tmp_path)

    def make(source=SOURCE, **changes):
        (tmp_path / "made_up.py").write_text(source)
        settings = {"ours": ours, "trial": lambda _: [{"x": X.clone(), "shift": 1}], "bypasses": ("helper",)}
        row = Row("made_up:twice", **settings | changes)
        handle = Library(request.node.name, ["made_up"], lambda _: [row]).patch(cuda=False)
        request.addfinalizer(handle.undo)
        return import_module("made_up"), handle

    yield make
    del sys.modules["made_up"]


def test_any_kind_of_parameter_and_closure_comes_through_a_redirect():
    free = 5

    def function(a, /, b=2, *rest, c, d=4, **more):
        return a, b, rest, c, d, more, free

    seen, source, signature = [], inspect.getsource(function), inspect.signature(function)
    Redirect(function, lambda *args, **kwargs: seen.append((args, kwargs)) or ()).switch(True)
    assert function(1, c=3, a=6) == (1, 2, (), 3, 4, {"a": 6}, 5)
    assert function(1, 7, 8, c=3)[:3] == (1, 7, (8,))
    assert seen[0] == ((1, 2), {"c": 3, "d": 4, "a": 6})
    assert (inspect.getsource(function), inspect.signature(function)) == (source, signature)


def test_each_call_is_counted_with_its_reason(made_up):
    module, handle = made_up()
    module.twice(X), module.twice(X, -1), module.twice(3), module.twice(X.clone().requires_grad_())
    module.twice(X.as_subclass(type("Tagged", (torch.Tensor,), {}))), torch.func.vmap(module.twice)(X)
    torch.compile(module.twice, backend="eager", fullgraph=True)(X)
    with torch.autocast("cpu"):
        module.twice(X)
    with pytest.raises(TypeError, match="unsupported operand"):
        module.twice(X, None)
    assert [line.strip() for line in str(handle).splitlines()[2:]] == [
        "made_up.twice: took 1, passed on 8",
        "1 because the shift is negative",
        "1 because its arguments are not tensors",
        "1 because it wants a gradient",
        "1 because a tensor is of a subclass",
        "1 because it is under torch.func or forward-mode differentiation",
        "1 because it is being compiled",
        "1 because it is under autocast",
        "1 because boxwood raised TypeError",
    ]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("x + x", "x + 1", "its result on a trial input is not boxwood's"),
        ("x + x", "(x + x).double()", "its result on a trial input is not boxwood's"),
        ("x + x", "x.mul_(2)", "its result on a trial input is not boxwood's"),
        ("x + x", "1 / 0", "its trial raised ZeroDivisionError"),
        ("shift=0", "shift=0, scale=1", "its parameters are not those that boxwood knows"),
        ("def twice", "def other", "this version does not have it"),
        ("+ shift", "+ shift\nfrom operator import neg as twice", "something else has replaced it"),
        ("+ shift", "+ shift\nfrom torch import relu as helper", "the program has its own made_up.helper"),
    ],
)
def test_another_version_keeps_its_own_code(made_up, old, new, reason):
    assert f"made_up.twice keeps its own code: {reason}" in str(made_up(SOURCE.replace(old, new))[1])


def test_the_trial_runs_once_at_first_use_and_apart_from_the_callers_modes(made_up):
    trial = mock.Mock(return_value=[{"x": X}])
    module, _ = made_up(trial=trial, works_with=("autocast",))
    trial.assert_not_called()
    with torch.device("meta"), torch.autocast("cpu"), torch.inference_mode(), counted() as calls:
        module.twice(X)
        during = trial.call_count
        module.twice(X)
    assert trial.call_count == during > 0
    assert calls == {"twice": {TAKEN: 2}}


def test_a_trial_that_cannot_start_leaves_the_original(made_up):
    module, _ = made_up()
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError), counted() as calls:
        assert module.twice(X).tolist() == [2, 4]
    assert calls == {"twice": {"its trial could not be run": 1}}


def test_compiled_code_is_compiled_once_and_again_for_an_override(made_up):
    module, _ = made_up(works_with=("torch.compile",))
    compiled = torch.compile(module.twice, backend="eager", fullgraph=True)
    with counted() as calls:
        assert [compiled(X).tolist() for _ in range(3)] == [[2, 4]] * 3
    assert calls == {"twice": {TAKEN: 1}}
    module.helper = lambda x: -x
    assert compiled(X).tolist() == [-1, -2]


@pytest.mark.parametrize("name", ["__defaults__", "__code__", "F"])
def test_a_helper_that_is_changed_from_within_wins_for_as_long(made_up, name):
    def helper(x, slope=0):
        return 0 * x

    source = SOURCE.replace("helper(x):", "helper(x, slope=1):").replace("x + x", "F.relu(x) + slope * x")
    module, _ = made_up("import torch.nn.functional as F" + source)
    owner, change = {
        "__defaults__": (module.helper, (-1,)),
        "__code__": (module.helper, helper.__code__),
        "F": (module, SimpleNamespace(relu=torch.neg)),
    }[name]
    with counted() as calls:
        assert module.twice(X).tolist() == [2, 4]
        with pytest.MonkeyPatch.context() as changing:
            changing.setattr(owner, name, change)
            assert module.twice(X).tolist() == [0, 0]
        assert module.twice(X).tolist() == [2, 4]
    assert calls == {"twice": {TAKEN: 2, "the program has its own made_up.helper": 1}}


class Subtracting(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        return (torch.sub if function is torch.Tensor.add else function)(*args, **kwargs or {})


def test_the_users_mode_wins_but_a_default_device_is_none(made_up):
    module, _ = made_up()
    with counted() as calls:
        with torch.device("cpu"):
            assert module.twice(X).tolist() == [2, 4]
        with Subtracting(), torch.device("cpu"):
            assert module.twice(X).tolist() == [0, 0]
    assert calls == {"twice": {TAKEN: 1, "the program has its own TorchFunctionMode": 1}}


def test_a_checkpoint_under_a_mode_runs_the_same_code_twice():
    boxes = torch.tensor([[0.0, 0, 4, 4], [1, 1, 5, 6]], requires_grad=True)

    def gradient():
        with torch.overrides.BaseTorchFunctionMode():
            result = checkpoint(torchvision.ops.box_iou, boxes, boxes + 1, use_reentrant=False)
        return torch.autograd.grad(result.sum(), boxes)

    expected = gradient()
    with boxwood.patch_torchvision():
        torch.testing.assert_close(gradient(), expected)


def test_a_wrapper_of_the_users_goes_on_running(made_up):
    wrapping = "\nimport functools\ntwice = functools.wraps(twice)(lambda x, inner=twice: -inner(x))"
    module, _ = made_up(SOURCE + wrapping)
    with counted() as calls:
        assert module.twice(X).tolist() == [-2, -4]
    assert calls == {"twice": {TAKEN: 1}}


@pytest.mark.parametrize("row", [row for row in patching.ROWS if row.trial], ids=lambda row: row.name)
def test_a_row_lists_every_helper_of_torchvisions_that_it_bypasses(row):
    harmless = {"_log_api_usage_once", "_assert_has_ops", "_has_ops", "_is_tracing", "_cat", "__init__"}
    assert unlisted_helpers(row) <= harmless


def test_the_users_own_kernel_wins():
    script = """
import torch, torchvision, boxwood
boxwood.patch_torchvision()
torch.library.register_kernel("torchvision::nms", "cpu", lambda boxes, scores, threshold: scores.argsort())
boxes, scores = torch.tensor([[0.0, 0, 1, 1]] * 2), torch.tensor([0.9, 0.8])
print(torchvision.ops.nms(boxes, scores, 0.5).tolist())
print(torchvision.ops.batched_nms(boxes, scores, 0 * scores, 0.5).tolist())
"""
    assert python("-c", script).stdout == "[1, 0]\n" * 2


def is_patched():
    with counted() as calls:
        torchvision.ops.box_iou(torch.ones(1, 4), torch.ones(1, 4))
    return bool(calls)


def test_patch_all_undoes_only_its_own_share():
    with boxwood.patch_all() as handle:
        assert is_patched()
        with boxwood.patch_all(cuda=True) as again:
            assert (again, patching.LIBRARY.devices) == (handle, ("cpu", "cuda"))
        assert patching.LIBRARY.devices == ("cpu",)
        assert "torchvision.ops.boxes.box_iou: took" in str(handle)
    assert not is_patched()
    with boxwood.patch_torchvision():
        boxwood.patch_all().undo()
        assert is_patched()
    assert not is_patched()
    with pytest.raises(boxwood.InputError, match="cuda"):
        boxwood.patch_all(cuda="yes")


def test_patch_all_imports_nothing_and_patches_what_comes_later():
    script = """
import sys, boxwood
handle = boxwood.patch_all()
assert "Once they are imported: torchvision" in str(handle) and "torch" not in sys.modules
import torch, torchvision
torchvision.ops.nms(torch.ones(1, 4), torch.ones(1), 0.5)
assert "torchvision::nms: took 1, passed on 0" in str(handle)
handle.undo()
assert not [finder for finder in sys.meta_path if "boxwood" in type(finder).__module__]
"""
    python("-c", script)
