"""Patches the deformable attention of one model, and of no other.

All models of an architecture share its code. So that is replaced for good, and takes only the calls of layers that
bear a mark. The mark is plain data, which copies of a model inherit and which needs no boxwood in a pickle.
"""

import functools
import weakref
from types import FunctionType
from typing import Any

from torch import nn

from boxwood._errors import refusal
from boxwood._integrations import transformers
from boxwood._integrations.patch import LOCK, Patch, Steps, Undo
from boxwood._integrations.replacing.library import device_types
from boxwood._integrations.replacing.redirect import Redirect
from boxwood._integrations.replacing.replacement import Replacement
from boxwood._integrations.replacing.row import Function
from boxwood._integrations.transformers import MARK, library, row_for, thread, unwrapped

_Sampling = list[Replacement | str]
"""For each copy of the sampling code that a layer uses, its replacement, or why it keeps its own code."""


class _Handle(Patch):
    def __init__(self, target: str) -> None:
        super().__init__(target, lambda steps: list(map(self._describe_step, steps)))
        self.layers: dict[str, _Sampling] = {}

    def _describe_step(self, step: str) -> str:
        obstacles = (found if isinstance(found, str) else found.obstacle() for found in self.layers.get(step, []))
        obstacle = next(filter(None, obstacles), None)
        return f"{step} keeps its own code: {obstacle}" if obstacle else step


_handles: weakref.WeakKeyDictionary[nn.Module, _Handle] = weakref.WeakKeyDictionary()
_callers: dict[FunctionType, Redirect] = {}


def patch(model: nn.Module, cuda: bool) -> Patch:
    devices = device_types(cuda)
    if not isinstance(model, nn.Module):
        raise refusal("model", "a torch.nn.Module (of a pipeline, pass its `.model`)", type(model).__name__)
    layers: dict[str, _Sampling] = {}
    inherited: Steps = {}
    new: Steps = {}
    for path, layer in model.named_modules():
        _unwrap_stored(layer)
        if sampling := _prepare(layer):
            name, marked = path or type(model).__name__, vars(layer).get(MARK, ())
            layers[name] = sampling
            for device in (*marked, *devices):
                step = name if device == "cpu" else f"{name}, for {device.upper()} tensors"
                (inherited if device in marked else new)[step] = functools.partial(_mark, layer, device)
    if not layers:
        raise refusal(
            "model",
            "a model with transformers' multi-scale deformable attention, such as Deformable DETR or RT-DETR",
            f"{type(model).__name__}, in which there is nothing to replace",
        )
    with LOCK:
        handle = _handles.setdefault(model, _Handle(type(model).__name__))
        handle.layers = layers
        # A layer on the list may since have been exchanged, or restored through the handle of a part of the model.
        handle._forget_all_but(inherited)
        # In two calls, so that a `with` block leaves what was patched before it, as a copy of a patched model is.
        return handle._apply(inherited)._apply(new)


def _prepare(layer: nn.Module) -> _Sampling:
    """Replaces the layer's own forward, a function that it holds, or a global one that one of its forwards names."""
    forwards = list(filter(None, (unwrapped(vars(base).get("forward")) for base in type(layer).__mro__)))
    held = list(filter(None, map(unwrapped, vars(layer).values())))
    sampling: _Sampling = []
    for forward in forwards:
        if row := row_for(forward):
            sampling.append(library().replace(row, forward, lasting=True))
            continue
        code = (_callers[forward].original if forward in _callers else forward).__code__
        named = filter(None, (unwrapped(forward.__globals__.get(name)) for name in code.co_names))
        for function in [*named, *(held if forward is forwards[0] else [])]:
            if row := row_for(function):
                if row.module.startswith("transformers.") or any(
                    function.__globals__ is each.__globals__ for each in forwards
                ):
                    sampling.append(library().replace(row, function, lasting=True))
                    _announce_mark(forward)
                else:
                    sampling.append("something else has replaced its sampling code")
    for name, setting in vars(layer).items():
        if sampling and name.endswith("method") and isinstance(setting, str) and setting != "default":
            sampling.append(f"{name}={setting!r} is not bilinear sampling")
    return sampling


def _announce_mark(forward: FunctionType) -> None:
    """A function does not know which layer calls it, so the layer's forward tells the thread."""

    def attempt(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        devices = getattr(args[0], MARK, ())
        return (_call_with(devices, redirect.original, *args, **kwargs),) if devices else ()

    with LOCK:
        if forward not in _callers:
            _callers[forward] = redirect = Redirect(forward, attempt)
            redirect.switch(True)


def _call_with(devices: tuple[str, ...], function: Function, /, *args: Any, **kwargs: Any) -> Any:
    before, thread.devices = thread.devices, devices
    try:
        return function(*args, **kwargs)
    finally:
        thread.devices = before


def _mark(layer: nn.Module, device: str) -> Undo:
    """The handle lives as long as the model, so it must not keep any part of the model alive."""
    vars(layer)[MARK] = tuple(sorted({*vars(layer).get(MARK, ()), device}))
    reference = weakref.ref(layer)

    def unmark() -> None:
        alive = reference()
        if alive is not None and (others := tuple(other for other in vars(alive).pop(MARK, ()) if other != device)):
            vars(alive)[MARK] = others

    return unmark


# The pickles of version 0.2 make a patched layer through `blank`, and hold a patched function as a `partial`.


def blank(layer_class: type[nn.Module]) -> nn.Module:
    layer = object.__new__(layer_class)
    _prepare(layer)
    vars(layer)[MARK] = device_types(cuda=False)
    return layer


def call_patched(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if row := row_for(function):
        library().replace(row, function, lasting=True)
    return _call_with(device_types(cuda=False), function, *args, **kwargs)


def _unwrap_stored(layer: nn.Module) -> None:
    for name, held in list(vars(layer).items()):
        if isinstance(held, functools.partial) and held.func is vars(transformers)["_equal_points"]:
            vars(layer).update({name: held.args[0], MARK: device_types(cuda=False)})
