"""Sends one model's deformable attention to our operator, reversibly.

transformers has a copy of the sampling code for each architecture. A copy is found by its parameters' names and tried
on a small input, so this file names no model and does not import transformers.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

from torch import Tensor, nn

from boxwood import ops
from boxwood._errors import refusal
from boxwood._integrations.attention_trial import agrees_with_our_operator
from boxwood._integrations.patch import LOCK, Patch, Undo, no_change
from boxwood._integrations.trial import failure, parameters

_Function: TypeAlias = Callable[..., Any]
_Shapes: TypeAlias = Tensor | list[tuple[int, int]]

_handles: weakref.WeakKeyDictionary[nn.Module, Patch] = weakref.WeakKeyDictionary()


def patch(model: nn.Module) -> Patch:
    with LOCK:
        return _patch(model)


def _patch(model: nn.Module) -> Patch:
    if not isinstance(model, nn.Module):
        raise refusal("model", "a torch.nn.Module (of a pipeline, pass its `.model`)", type(model).__name__)
    kept: dict[str, Callable[[], Undo]] = {}
    inherited: dict[str, Callable[[], Undo]] = {}
    new: dict[str, Callable[[], Undo]] = {}
    for path, module in model.named_modules():
        name = path or type(module).__name__
        if _is_switched(module):
            inherited[name] = functools.partial(_restorer, module)
        elif copies := _copies_used_by(module):
            if obstacle := _obstacle(module, copies):
                kept[f"{name} keeps its own code: {obstacle}"] = no_change
            else:
                new[name] = functools.partial(_switch, module)
    if not (kept or inherited or new):
        raise refusal(
            "model",
            "a model with transformers' multi-scale deformable attention, such as Deformable DETR or RT-DETR",
            f"{type(model).__name__}, in which there is nothing to replace",
        )
    handle = _handles.setdefault(model, Patch(type(model).__name__))
    # A layer on the list may since have been exchanged, or restored through the handle of a part of the model.
    handle._forget_all_but(inherited.keys() | kept.keys())
    # In two calls, so that a `with` block leaves what was patched before it, as a copy of a patched model is.
    return handle._apply(inherited)._apply(new | kept)


# The replacements. Their parameters have transformers' names, by which its copies are recognised.


def _layer_forward(
    self: nn.Module,
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_spatial_shapes_list: _Shapes,
    level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Tensor:
    # The list is what the original reads, and it can be checked without waiting for a GPU.
    return ops.ms_deform_attn(value, value_spatial_shapes_list, sampling_locations, attention_weights)


def _equal_points(
    original: _Function,
    value: Tensor,
    value_spatial_shapes: _Shapes,
    sampling_locations: Tensor,
    attention_weights: Tensor,
) -> Tensor:
    return ops.ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights)


def _listed_points(
    original: _Function,
    value: Tensor,
    value_spatial_shapes: _Shapes,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    num_points_list: list[int],
    method: str = "default",
) -> Any:
    # A layer's method can be changed after patching.
    if method != "default":
        return original(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list, method)
    return ops.ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights, num_points_list)


# Finding the copies


_FUNCTIONS: dict[tuple[str, ...], _Function] = {
    parameters(function)[1:]: function for function in (_equal_points, _listed_points)
}


def _copies_among(namespace: dict[str, Any]) -> dict[str, _Function]:
    return {name: value for name, value in namespace.items() if parameters(value) in _FUNCTIONS}


def _global_copies(forward: object) -> dict[str, _Function]:
    if not isinstance(forward, FunctionType):
        return {}
    return _copies_among({name: forward.__globals__.get(name) for name in forward.__code__.co_names})


def _is_sampling_layer(layer_class: type[nn.Module]) -> bool:
    return parameters(inspect.getattr_static(layer_class, "forward")) == parameters(_layer_forward)


def _copies_used_by(module: nn.Module) -> list[_Function]:
    """The module's own forward, a function that it holds, or a global one that a forward of its classes names."""
    if _is_sampling_layer(type(module)):
        return [functools.partial(type(module).forward, module)]
    copies = list(_copies_among(vars(module)).values())
    for base in type(module).__mro__:
        if isinstance(forward := vars(base).get("forward"), FunctionType):
            copies += _global_copies(inspect.unwrap(forward)).values()
    return copies


def _obstacle(module: nn.Module, copies: list[_Function]) -> str | None:
    for name, setting in vars(module).items():
        if name.endswith("method") and isinstance(setting, str) and setting != "default":
            return f"{name}={setting!r} is not bilinear sampling"
    if not _copies_among(vars(module)):
        if "forward" in vars(module):
            return "something else has replaced its forward"
        if not (_is_sampling_layer(type(module)) or _global_copies(type(module).forward)):
            return "its forward is wrapped or overridden"
    return failure(copies, lambda copies: all(map(agrees_with_our_operator, copies)))


# Switching and restoring. Pickles of patched models name `_blank` and the replacements.


def _replacement(copy: _Function) -> _Function:
    return functools.partial(_FUNCTIONS[parameters(copy)], copy)


def _is_replacement(value: object) -> bool:
    return isinstance(value, functools.partial) and value.func in _FUNCTIONS.values()


def _with_replaced_globals(forward: Any) -> _Function:
    """The same bytecode in a namespace of its own, since every model of the architecture shares the original's."""
    namespace = forward.__globals__ | {name: _replacement(copy) for name, copy in _global_copies(forward).items()}
    # torch.compile would look globals up in the module of this name. It also keeps its graphs on the code object.
    namespace.pop("__name__", None)
    rebound = FunctionType(forward.__code__.replace(), namespace, None, forward.__defaults__, forward.__closure__)
    rebound.__kwdefaults__ = forward.__kwdefaults__
    return rebound


@functools.cache
def _switched_class(original: type[nn.Module]) -> type[nn.Module]:
    """A forward bound to the instance would keep using that instance's weights in shallow copies and replicas."""

    def reduce(self: nn.Module, _protocol: int) -> tuple[Any, ...]:
        return _blank, (original,), self.__getstate__()

    forward = _layer_forward if _is_sampling_layer(original) else _with_replaced_globals(original.forward)
    # transformers matches some layers by the name of their class.
    return type(original.__name__, (original,), {"forward": forward, "__reduce_ex__": reduce, "_unpatched": original})


def _blank(original: type) -> nn.Module:
    return object.__new__(_switched_class(original))


def _is_switched(module: nn.Module) -> bool:
    return "_unpatched" in vars(type(module)) or any(map(_is_replacement, vars(module).values()))


def _switch(module: nn.Module) -> Undo:
    if held := _copies_among(vars(module)):
        vars(module).update({name: _replacement(copy) for name, copy in held.items()})
    else:
        original: type = type(module)
        module.__class__ = _switched_class(original)
    return _restorer(module)


def _restorer(module: nn.Module) -> Undo:
    """The handle lives as long as the model, so it must not keep any part of the model alive."""
    reference = weakref.ref(module)

    def restore() -> None:
        if (alive := reference()) is not None:
            alive.__class__ = vars(type(alive)).get("_unpatched", type(alive))
            vars(alive).update({name: held.args[0] for name, held in vars(alive).items() if _is_replacement(held)})

    return restore
