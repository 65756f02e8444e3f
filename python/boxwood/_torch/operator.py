"""Registers an operator that the crate declares with torch: its kernels, fake kernel, derivatives and eager shortcut.

The kernels take any mix of dtypes and sum in float32 or better. So unless it declares an autocast rule, an operator
does under autocast just what it does outside: nothing is cast, and nothing is copied.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, ParamSpec, TypeVar

import torch
from torch import Tensor

from boxwood import _native
from boxwood._errors import refusal
from boxwood._torch import devices, eager, private, results, vmap
from boxwood._torch.autograd import ByReplacement, ByRule, Recorder
from boxwood._torch.declaration import Declaration
from boxwood._torch.nesting import Arguments, flatten, map_nested, map_tensors

Params = ParamSpec("Params")
Result = TypeVar("Result")

OPERATORS: dict[str, "Operator[..., Any]"] = {}
"""All that are registered, by name."""

_library = torch.library.Library("boxwood", "DEF")


@dataclass(frozen=True, kw_only=True)
class Operator(ABC, Generic[Params, Result]):
    """What `FixedShape` and `Selection` share. Their functions take the tensors and then the settings, by position.

    mypy checks that they agree with each other, and with each use of what `register` returns.
    """

    name: str
    """That of its declaration in the crate, which gives the schema, checks each call and runs it."""
    decomposition: Callable[Params, Result] | None = None
    """The operator in plain ATen."""
    derivative: ByRule | ByReplacement | None = None
    may_be_on_cpu: Collection[str] = ()
    """The tensors that need not be on the device of the others."""
    autocast: Callable[..., Arguments] | None = None
    """From the arguments of a call under CPU or CUDA autocast, to those that it runs with. It may be applied twice."""

    tags: ClassVar[list[torch.Tag]] = []
    vmap_rule: ClassVar[Callable[..., object]]

    @cached_property
    def declaration(self) -> Declaration:
        return Declaration.of(self.name)

    def kernel(self, *args: Any) -> Result:
        """Runs on the devices that have kernels of ours."""
        if not (self.declaration.has_cuda_kernel or devices.is_on_cpu(args[0])):
            return self.without_kernel(*args)
        return _native.run(self.name, args, results.allocate)  # type: ignore[no-any-return]

    @abstractmethod
    def fake_kernel(self, *args: Any) -> Result: ...

    def without_kernel(self, *args: Any) -> Result:
        """Runs on the other devices."""
        return devices.through_cpu(self.kernel, *args)

    def with_defaults(self, function: Callable[..., Any], leading: int = 0) -> Callable[..., Any]:
        """`function` for torch to call, which drops the last settings from a call if they have their default values.

        `leading` is the number of arguments that come before the operator's own.
        """
        values = self.declaration.defaults
        if not values:
            return function
        required = leading + len(self.declaration.parameters) - len(values)
        return lambda *args: function(*args, *values[len(args) - required :])

    def register(self) -> Callable[Params, Result]:
        """Defines `torch.ops.boxwood.<name>`, and returns the fastest way to call it. TorchScript can call that too."""
        schema = self.declaration.schema
        if hasattr(torch.ops.boxwood, self.name):
            self._take_over(schema)
        else:
            # A result's layout follows its input's, so a compiler must pass the strides that it traced with.
            _library.define(schema, tags=[torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides, *self.tags])
        operator = getattr(torch.ops.boxwood, self.name)
        _library.impl(self.name, self.with_defaults(self._on_any_device), "CompositeExplicitAutograd")
        torch.library.register_fake(operator.default, self.with_defaults(self.fake_kernel), lib=_library)
        torch.library.register_vmap(operator.default, partial(type(self).vmap_rule, operator), lib=_library)
        if self.derivative is None:
            recorder = None
            _library.impl(self.name, torch.library.fallthrough_kernel, "Autograd")
        else:
            recorder = Recorder(self.name, self.derivative, schema.endswith("Tensor[]"), self.decomposition)
            dispatch = self.with_defaults(partial(recorder.dispatch, operator.default.redispatch), leading=1)
            _library.impl(self.name, dispatch, "Autograd", with_keyset=True)
        if self.autocast is not None:
            for key in (torch.DispatchKey.AutocastCPU, torch.DispatchKey.AutocastCUDA):
                cast = partial(_after_autocast, operator.default.redispatch, self.with_defaults(self.autocast), key)
                _library.impl(self.name, cast, key.name, with_keyset=True)
        call = eager.entry(self.name, self.declaration, operator, self.kernel, recorder, self.autocast)
        private.register_builtin(call, operator.default.name())
        OPERATORS[self.name] = self
        return call

    def _take_over(self, schema: str) -> None:
        """The library for libtorch has defined the operator. Its kernels give way, as they raise no `InputError`."""
        found = private.schema_of(f"boxwood::{self.name}", "")
        if str(found) != str(private.parse_schema(f"boxwood::{schema}")):
            raise ImportError(
                f"this process has already defined {found}, but boxwood {_native.VERSION} defines {schema}. "
                "Build libboxwood.so from the same release as the Python package."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for key in ("CPU", "CUDA"):
                _library.impl(self.name, self.with_defaults(self._on_any_device), key)

    def _on_any_device(self, *args: Any) -> Result:
        return self.kernel(*args) if devices.has_kernels(self.name, args[0]) else self.without_kernel(*args)

    def _refuse_partly_meta(self, args: Arguments) -> None:
        """One meta tensor sends a call to the fake kernel, whose result would be memory that nothing wrote."""
        given = [
            (name, tensor)
            for name, value in zip(self.declaration.tensors, args, strict=False)
            for tensor in flatten([value])
            if tensor is not None
        ]
        placed = [(name, tensor.device) for name, tensor in given if not (name in self.may_be_on_cpu and tensor.is_cpu)]
        meta = [name for name, device in placed if device.type == "meta"]
        real = [(name, device) for name, device in placed if device.type != "meta"]
        if meta and real:
            raise refusal(meta[0], "a tensor on the same device as {}, {}".format(*real[0]), "one on meta")

    def _check_example(self, args: Arguments) -> None:
        """Checks the sizes that the call is being traced with, which adds no guard on them.

        A size that depends on data has no value yet. Such a call is checked by the real kernel, when it runs.
        """
        symbolic = map_tensors(lambda tensor: tuple(tensor.shape), args)
        if all(_example(value) is not None for value in flatten(flatten(symbolic)) if value is not None):
            _native.check_shapes(self.name, map_nested(_example, symbolic))


def _after_autocast(
    redispatch: Callable[..., object],
    rule: Callable[..., Arguments],
    key: torch.DispatchKey,
    keys: torch.DispatchKeySet,
    *args: object,
) -> object:
    """Goes on below `key`. Autocast stays on meanwhile, because decompositions have to know of it."""
    while keys.has(key):  # Under a compiler, keys that have run already come first.
        keys = keys.remove(keys.highestPriorityTypeId())
    return redispatch(keys, *rule(*args))


def _example(value: object) -> object:
    return value.node.hint if isinstance(value, torch.SymInt) else value


@dataclass(frozen=True, kw_only=True)
class FixedShape(Operator[Params, Result]):
    """An operator whose result has a shape that follows from the shapes and settings of the call."""

    fake: Callable[Params, Result]
    """Makes an empty result with the declared shape, dtype and strides, from sizes that may be symbolic."""
    fill_in_parts: Callable[..., None] | None = None
    """Takes that result and the arguments, and runs the decomposition in parts, so that memory stays bounded."""

    vmap_rule = vmap.looping

    def fake_kernel(self, *args: Any) -> Result:
        self._refuse_partly_meta(args)
        result = self.fake(*args)  # type: ignore[call-arg]
        self._check_example(args)
        return result

    def without_kernel(self, *args: Any) -> Result:
        if self.decomposition is None:
            return super().without_kernel(*args)
        result = self.fake_kernel(*args)
        if self.fill_in_parts is None:
            map_nested(Tensor.copy_, result, self.decomposition(*args))  # type: ignore[call-arg]
        else:
            self.fill_in_parts(result, *args)
        return result


@dataclass(frozen=True, kw_only=True)
class Selection(Operator[..., Result]):
    """An operator whose result has a length that depends on the data."""

    fake: Callable[[Arguments, int], Result]
    """Makes an empty result of that symbolic length for a call with these arguments."""

    # It waits for the GPU, which a CUDA graph cannot.
    tags: ClassVar[list[torch.Tag]] = [torch.Tag.cudagraph_unsafe]
    vmap_rule = vmap.refusing

    def fake_kernel(self, *args: Any) -> Result:
        self._refuse_partly_meta(args)
        self._check_example(args)
        length: Any = torch.library.get_ctx().new_dynamic_size()
        return self.fake(args, length)


def fake_indices(args: Arguments, count: int) -> Tensor:
    """For a `Selection` whose result is one vector of indices."""
    first: Tensor = args[0]
    return first.new_empty(count, dtype=torch.int64)
