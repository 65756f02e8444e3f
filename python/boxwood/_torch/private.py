"""Every private name of torch that boxwood uses, and what stands in for it if a release of torch lacks it.

Without any one of them, forward and plain backward still work. What cannot work without it raises.
"""

import pkgutil
from collections.abc import Callable, Container
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NoReturn

import torch
from torch.autograd import forward_ad

NAMES: list[str] = []
"""All that are looked up below, as `module:attribute`."""

_missing: set[str] = set()


def _find(name: str, otherwise: Any = None) -> Any:
    NAMES.append(name)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        _missing.add(name)
        return otherwise


def _refuse(feature: str, name: str, *_args: object) -> NoReturn:
    missing = name.replace(":", ".")
    raise NotImplementedError(f"boxwood cannot support {feature} on torch {torch.__version__}, which lacks {missing}")


def _needed_for(feature: str, name: str) -> Any:
    """A function that is `name`, or raises."""
    return _find(name, partial(_refuse, feature, name))


def _always() -> bool:
    return True


# Loading the native module.

EXTENSION_PATH: str | None = _find("torch._C:__file__")

# Sharing a process with the library for libtorch.

schema_of: Callable[[str, str], object] = _needed_for("loading libboxwood.so first", "torch._C:_get_schema")
parse_schema: Callable[[str], object] = _needed_for("loading libboxwood.so first", "torch._C:parse_schema")

# Skipping the dispatcher. A watcher that cannot be asked is taken to be there.

_transforms_are_active = _find("torch._C:_are_functorch_transforms_active")
_may_be_transformed: Callable[[], bool] = _transforms_are_active or _always
_count_dispatch_modes: Callable[[], int] = _find("torch._C:_len_torch_dispatch_stack", _always)
_has_function_mode: Callable[[], bool] = _find("torch._C:_is_torch_function_mode_enabled", _always)
_is_tracing: Callable[[], bool] = _find("torch._C:_is_tracing", _always)
_is_profiling: Callable[[], bool] = _find("torch._C._autograd:_profiler_enabled", _always)
_is_excluded = _find("torch._C:_dispatch_tls_is_dispatch_key_excluded")
_AUTOGRAD = torch.DispatchKey.AutogradFunctionality


def is_watched() -> bool:
    """Whether a mode, a transform, a tracer or the profiler may want to see each call of an operator."""
    return (
        _count_dispatch_modes() > 0 or _may_be_transformed() or _has_function_mode() or _is_tracing() or _is_profiling()
    )


def dispatcher_would_run_autograd() -> bool:
    """It would not in inference mode, or inside another operator's kernel. False too if torch does not tell."""
    return _is_excluded is not None and not _is_excluded(_AUTOGRAD)


register_builtin: Callable[[object, str], None] = _find("torch.jit._builtins:_register_builtin", lambda *_: None)
"""Makes TorchScript compile calls of a function into calls of the named operator."""

# Autograd.

Function: Any = _find("torch.autograd.function:_SingleLevelFunction", torch.autograd.Function)
"""An `autograd.Function` that records at the current level of `torch.func` only. The public one refuses there."""

compiled_autograd_key: Callable[..., object] | None = _find("torch.autograd:Function._compiled_autograd_key")
below_autograd: Callable[[], AbstractContextManager[object]] = _find("torch._C:_AutoDispatchBelowAutograd", nullcontext)
_keys_after_autograd = _find("torch._C:_after_autograd_keyset")
allow_function_in_transform: Callable[[], AbstractContextManager[object]] = _needed_for(
    "torch.func", "torch._functorch.utils:enable_single_level_autograd_function"
)
set_forward_mode_enabled: Callable[[bool], AbstractContextManager[object]] = _needed_for(
    "torch.func", "torch.autograd.forward_ad:_set_fwd_grad_enabled"
)
transforms_are_active: Callable[[], bool] = _transforms_are_active or (lambda: False)
"""If this is wrongly false, torch refuses the `Function`."""

is_batched_gradient: Callable[[torch.Tensor], bool] = _find(
    "torch._C._functorch:is_legacy_batchedtensor", lambda _: False
)
"""Whether a gradient is one of `is_grads_batched=True`, whose older kind of `vmap` refuses lists of tensors."""

NAMES.append("torch.autograd.forward_ad:_current_level")


def in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", -1) >= 0


def may_be_in_forward_mode() -> bool:
    return getattr(forward_ad, "_current_level", 0) >= 0


def after_autograd(keys: torch.DispatchKeySet) -> torch.DispatchKeySet:
    """What is left of `keys` once the autograd kernel, which they lead to, has run."""
    if _keys_after_autograd is None:
        return keys.remove(keys.highestPriorityTypeId())
    return keys & _keys_after_autograd  # type: ignore[no-any-return]


# Exporting.

assume: Callable[[bool], None] = _needed_for("exporting a dynamic image size", "torch:_check")
"""Tells the tracer a fact about a size that it cannot know. The exported program checks it."""

# Patching another library's functions.

tensor_without_data: Callable[..., Any] = _needed_for("putting off a resizing", "torch:Tensor._make_wrapper_subclass")

# Patching another library's operators.

_FOR_PATCHING = (
    "torch._C:_dispatch_has_kernel_for_dispatch_key",
    "torch._C:_ExcludeDispatchKeyGuard",
)
has_kernel: Callable[[str, str], bool] = _find(_FOR_PATCHING[0])
excluding: Callable[[torch.DispatchKeySet], AbstractContextManager[object]] = _find(_FOR_PATCHING[1])
python_kernels: Container[str] = _find("torch.library:_impls", ())
"""Those that were registered from Python, as `namespace/operator/key`."""


def expect_patching() -> None:
    """Raises unless `has_kernel` and `excluding` are there."""
    for name in _missing.intersection(_FOR_PATCHING):
        _refuse("patching operators", name)
