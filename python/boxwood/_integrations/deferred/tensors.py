"""Stacks of images that are not computed until something needs their pixels.

The few operations that have a shortcut are methods named `_on_<operation>`, which give None if they do not apply. Any
other operation computes the whole stack and runs on that, so it is right, and only as slow as it was.
"""

import math
import operator
import threading
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from boxwood import RleMasks, ops
from boxwood._torch import private
from boxwood._torch.nesting import flatten, map_tensors

Size = tuple[int, int]

_METADATA = {"shape", "dtype", "device", "ndim", "is_cpu", "is_cuda", "size", "dim", "numel", "__len__"}
_RESHAPING = {"flatten", "reshape", "squeeze", "unsqueeze"}
_WHOLE = slice(None)


class _Thread(threading.local):
    wants_runs = False
    """Whether a comparison gives an `Encoded`, because the running function ends with runs on the host."""
    deferred = 0
    """The number of resizings that have been put off, less those that were done after all."""


thread = _Thread()


class Deferred(Tensor):
    """`source` has the same leading axes, so whatever touches only those is done to it."""

    source: Tensor
    computed: Tensor | None = None
    view_of: "tuple[Deferred, Callable[[Tensor], Tensor]] | None" = None
    """What this is a view of, and how. They are computed together, so each sees what is written to the other."""

    @classmethod
    def _shell(cls, source: Tensor, size: Sequence[int], dtype: torch.dtype) -> Any:
        shell = private.tensor_without_data(cls, (*source.shape[:-2], *size), dtype=dtype, device=source.device)
        shell.source = source
        return shell

    def _with_source(self, source: Tensor) -> "Deferred":
        raise NotImplementedError

    def _compute(self) -> Tensor:
        raise NotImplementedError

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func.__self__ if func.__name__ == "__get__" else func, "__name__", "")
        if name in _METADATA:
            return Tensor.__torch_function__(func, (Tensor,), args, kwargs)  # type: ignore[no-untyped-call]
        result, kwargs = None, kwargs or {}
        if name == "cat" and args:
            result = Resized.joined(*args, **kwargs)
        elif args and is_pending(args[0]):
            if name in _RESHAPING:
                result = args[0]._reshaped(func(torch.empty(args[0].shape, device="meta"), *args[1:], **kwargs).shape)
            elif shortcut := getattr(args[0], f"_on_{name.strip('_')}", None):
                result = shortcut(*args[1:], **kwargs)
            if isinstance(result, Deferred) and _gives_view(name, args):
                result.view_of = args[0], lambda base: func(base, *args[1:], **kwargs)
        return cls.__torch_dispatch__(func, types, args, kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """It is also reached by the functions that do not ask `__torch_function__`, such as `as_tensor`."""
        named = {name: map_tensors(computed, value) for name, value in (kwargs or {}).items()}
        return func(*map_tensors(computed, args), **named)

    def _reshaped(self, shape: torch.Size) -> "Deferred | None":
        if shape[-2:] != self.shape[-2:]:
            return None
        return self._with_source(self.source.reshape(*shape[:-2], *self.source.shape[-2:]))

    def _on_getitem(self, index: Any) -> "Deferred | None":
        items = index if type(index) is tuple else (index,)
        if not all(item is None or item is ... or type(item) in (int, slice, Tensor) for item in items):
            return None
        axes = sum(
            item.ndim if isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8) else item is not None
            for item in items
            if item is not ...
        )
        has_ellipsis = any(item is ... for item in items)
        if axes <= self.ndim - 2 and not has_ellipsis:
            return self._with_source(self.source[index])
        ends_in_slices = len(items) >= 2 and all(type(item) is slice for item in items[-2:])
        if ends_in_slices and (has_ellipsis or axes == self.ndim):
            return self._with_source(self.source[(*items[:-2], _WHOLE, _WHOLE)])._cut(*items[-2:])
        return None

    def _cut(self, rows: slice, columns: slice) -> "Deferred | None":
        return None


def _gives_view(name: str, args: Sequence[Any]) -> bool:
    if name == "__getitem__":
        return not any(isinstance(item, Tensor) and item.ndim for item in flatten(args[1:]))
    return name in _RESHAPING or (name == "float" and args[0].dtype == torch.float32)


def is_pending(value: object) -> bool:
    """Once it is computed, the pixels may have been written to."""
    if not isinstance(value, Deferred) or value.computed is not None:
        return False
    return value.view_of is None or is_pending(value.view_of[0])


def computed(tensor: Tensor) -> Tensor:
    if not isinstance(tensor, Deferred):
        return tensor
    if tensor.computed is None:
        tensor.computed = tensor.view_of[1](computed(tensor.view_of[0])) if tensor.view_of else tensor._compute()
    return tensor.computed


class Steps(NamedTuple):
    """As `resize_masks` takes them. The last one is not there until a second resizing follows a cut."""

    via: Size | None = None
    window: tuple[int, int, int, int] | None = None
    size: Size | None = None


class Resized(Deferred):
    """`source`, after up to two bilinear resizings and a cut between them."""

    steps: Steps

    @staticmethod
    def of(source: Tensor, steps: Steps = Steps(), dtype: torch.dtype | None = None) -> "Resized":  # noqa: B008
        size = steps.size or (steps.window[2:] if steps.window else source.shape[-2:])
        resized: Resized = Resized._shell(source, size, dtype or source.dtype)
        resized.steps = steps
        return resized

    @staticmethod
    def joined(parts: Any, dim: Any = 0, **others: Any) -> "Resized | None":
        if others or dim != 0 or not all(type(part) is Resized and is_pending(part) for part in parts):
            return None
        kinds = {(part.steps, part.dtype, part.source.dtype, part.source.shape[1:]) for part in parts}
        if len(kinds) != 1 or parts[0].ndim < 3:
            return None
        return Resized.of(torch.cat([part.source for part in parts]), parts[0].steps, parts[0].dtype)

    def _with_source(self, source: Tensor) -> "Resized":
        return Resized.of(source, self.steps, self.dtype)

    def _settings(self) -> dict[str, Any]:
        return {"size": tuple(self.shape[-2:]), "via": self.steps.via, "window": self.steps.window}

    def _compute(self) -> Tensor:
        """By torch's own kernel, so that floats which reach the program have the bits that they had."""
        values, (via, window, size) = self.source.to(self.dtype), self.steps
        if self.steps == Steps():
            return values
        thread.deferred -= bool(via) + bool(size)
        if values.ndim != 4 or values.numel() == 0:
            values = values.reshape(-1, 1, *values.shape[-2:])
        if via:
            values = torch.ops.aten.upsample_bilinear2d(values, via, False)
        if window:
            values = values.narrow(2, window[0], window[2]).narrow(3, window[1], window[3])
        if size:
            values = torch.ops.aten.upsample_bilinear2d(values, size, False)
        return values.reshape(self.shape)

    def runs(self, *thresholds: float) -> list[RleMasks]:
        """The pixels above each threshold, with the leading axes as one."""
        source, clip = self.source.detach().cpu().reshape(-1, *self.source.shape[-2:]), None
        if not source.dtype.is_signed and self.steps.via is None and min(thresholds) >= 0:
            # Finding the bounds of bytes is many times as fast as converting them.
            (height, width), (rows, columns) = self.shape[-2:], source.shape[1:]
            reach = ops.masks_to_boxes(source[:, None]) + torch.tensor([-1, -1, 2, 2], device="cpu")
            clip = reach * torch.tensor([width / columns, height / rows] * 2, device="cpu")
        return [RleMasks.from_resized(source, threshold=each, clip=clip, **self._settings()) for each in thresholds]

    def _cut(self, rows: slice, columns: slice) -> "Resized | None":
        down, across = range(self.shape[-2])[rows], range(self.shape[-1])[columns]
        if self.steps.via or not (down and across and down.step == across.step == 1):
            return None
        if self.steps.size is None:
            return self._with_source(self.source[..., rows, columns])
        return Resized.of(
            self.source, Steps(self.steps.size, (down.start, across.start, len(down), len(across))), self.dtype
        )

    def _on_float(self, **others: Any) -> "Resized | None":
        return None if others else Resized.of(self.source, self.steps, torch.float32)

    def _on_sigmoid(self, **others: Any) -> Tensor | None:
        """In place, since fresh memory costs more than the arithmetic."""
        return None if others or self.steps.size is None else self._compute().sigmoid_()

    def _on_interpolate(self, size: Any, mode: str, antialias: bool, **others: Any) -> "Resized | None":
        """torch passes all of these by name."""
        try:
            height, width = map(operator.index, size)
        except (TypeError, ValueError):
            return None
        if mode != "bilinear" or any(others.values()) or self.dtype != torch.float32 or self.ndim != 4:
            return None
        if min(height, width, *self.shape) < 1 or (antialias and (height < self.shape[2] or width < self.shape[3])):
            return None
        via, window, last = self.steps
        if via and last:
            return None
        thread.deferred += 1
        return Resized.of(self.source, Steps(via or last, window, (height, width)), self.dtype)

    def _on_gt(self, other: Any, out: Tensor | None = None) -> Tensor | None:
        if not isinstance(other, Real) or not math.isfinite(other):
            return None
        if thread.wants_runs and out is None:
            return Encoded.of(self.runs(float(other))[0], self.shape[:-2], self.device)
        if not self.is_cpu or (out is not None and out.shape != self.shape):
            return None
        above = ops.resize_masks(self.source, threshold=float(other), **self._settings())
        return above if out is None else out.copy_(above)

    def _on_argmax(self, dim: Any = None, keepdim: bool = False, **others: Any) -> Tensor | None:
        if others or not self.is_cpu or self.ndim < 3 or dim not in (-3, self.ndim - 3):
            return None
        winners = ops.resize_argmax(self.source, **self._settings())
        return winners.unsqueeze(-3) if keepdim else winners


class Encoded(Deferred):
    """Masks of 0 and 1, as runs. `source` has the number of each in `_runs`."""

    _runs: RleMasks

    @staticmethod
    def of(runs: RleMasks, leading: Sequence[int], device: torch.device, dtype: torch.dtype = torch.bool) -> "Encoded":
        return Encoded._numbered(runs, torch.arange(len(runs), device=device).view(*leading, 1, 1), dtype)

    @staticmethod
    def _numbered(runs: RleMasks, numbers: Tensor, dtype: torch.dtype) -> "Encoded":
        encoded: Encoded = Encoded._shell(numbers, runs.image_size, dtype)
        encoded._runs = runs
        return encoded

    def _with_source(self, source: Tensor) -> "Encoded":
        return Encoded._numbered(self._runs, source, self.dtype)

    def runs(self) -> RleMasks:
        """With the leading axes as one."""
        return self._runs[self.source.flatten()]

    def _compute(self) -> Tensor:
        return torch.from_numpy(self.runs().to_dense()).view(self.dtype).view(self.shape).to(self.device)

    def _on_pad(self, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> "Encoded | None":
        if len(pad) != 4 or mode != "constant" or value:
            return None
        left, right, top, bottom = pad
        runs = self.runs().placed(left, top, (top + self.shape[-2] + bottom, left + self.shape[-1] + right))
        return Encoded.of(runs, self.shape[:-2], self.device, self.dtype)
