"""What a row of the benchmark is made of: contestants, a way to compare their results, and targets."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

BOXWOOD = "boxwood"
TORCHVISION = "torchvision"
MMCV = "mmcv"
ULTRALYTICS = "Ultralytics"
GRID_SAMPLE = "grid_sample"
PLAIN = "plain kernels"
BEST_PEER = "best peer"
TENFOLD = "boxwood at 10x"

Call = Callable[[], Any]
# For the sweep: boxwood's call and its peer's on the same input, and a function that draws one at random.
Pair = tuple[Call, Call]
Draw = Callable[[], Pair]
Role = Literal["ours", "peer", "yardstick"]


@dataclass(frozen=True)
class Cliff:
    """For the sweep: a call whose input tempts an algorithm into far more work than an `ordinary` one of its size."""

    hard: Call
    ordinary: Call
    operands: Sequence[Tensor]
    most: float
    """How many times as long as the ordinary call it may take."""


# Builds one at a multiple of its smallest size.
MakeCliff = Callable[[int], Cliff]


@dataclass(frozen=True)
class Contestant:
    """One way to do a row's job. `prepare` does the untimed set-up and returns the call to time.

    A result that differs from the first peer's is an error in "ours" and is flagged in a "peer".
    A "yardstick", such as a plain convolution, does another job: it is only timed.
    One that is `cpu_only` or `gpu_only` sits out elsewhere, as does one that `needs` a package which is not installed.
    """

    name: str
    role: Role
    prepare: Callable[[], Call]
    cpu_only: bool = False
    needs: Sequence[str] = ()
    gpu_only: bool = False

    def runs_on(self, device: str) -> bool:
        return not (self.gpu_only if device == "cpu" else self.cpu_only) and all(map(find_spec, self.needs))


def cpu_peer(name: str, prepare: Callable[[], Call], *needs: str) -> Contestant:
    return Contestant(name, "peer", prepare, cpu_only=True, needs=needs)


def plain_peer(prepare: Callable[[], Call]) -> Contestant:
    return Contestant(PLAIN, "peer", prepare, gpu_only=True)


def mmcv_peer(prepare: Callable[[Any], Call]) -> Contestant:
    """`prepare` is given `mmcv.ops`. It is compiled only in the environment of `make bench-mmcv`."""
    return cpu_peer(MMCV, lambda: prepare(import_module("mmcv.ops")), "mmcv", "mmcv._ext")


def bound(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[[], Call]:
    """The `prepare` of a plain function call."""
    return lambda: partial(function, *args, **kwargs)


def backward(function: Callable[..., Tensor], *args: Any) -> Callable[[], Call]:
    """The `prepare` of a backward pass alone, to every argument that requires a gradient."""

    def prepare() -> Call:
        output = function(*args)
        # Drawn in logical order from a seed of its own, so that it is the same for every contestant and layout.
        gradient = torch.empty_like(output).copy_(torch.randn(output.shape, generator=torch.Generator().manual_seed(0)))
        leaves = [arg for arg in tree_leaves(args) if isinstance(arg, Tensor) and arg.requires_grad]
        return partial(torch.autograd.grad, output, leaves, gradient, retain_graph=True)

    return prepare


def tensors(result: Any) -> list[Tensor]:
    """A call's result, be it one tensor or array or several, as a list of tensors."""
    return [torch.as_tensor(part) for part in (result if isinstance(result, tuple | list) else [result])]


def float_difference(result: Any, expected: Any) -> str | None:
    """How two results differ, or None if rounding to the result's coarsest dtype explains it."""
    allowed = max(1e-4, *(2 * torch.finfo(got.dtype).eps for got in tensors(result)))
    for got, wanted in zip(tensors(result), tensors(expected), strict=True):
        if got.shape != wanted.shape:
            return f"shape {list(got.shape)}, not {list(wanted.shape)}"
        error, norm = (got - wanted.to(got.device)).detach().norm().item(), wanted.detach().norm().item()
        # The gradient of a level that no RoI chose is all zeros.
        if not error <= allowed * norm:
            return f"relative error {error / norm if norm else torch.inf:.1e}"
    return None


@dataclass(frozen=True)
class Contest:
    """A row's contestants on one draw of its inputs. The `operands` set the memory allowance.

    On a GPU, `on_cpu` gives the right result where the first peer's may be wrong.
    """

    operands: Sequence[Tensor]
    contestants: Sequence[Contestant]
    difference: Callable[[Any, Any], str | None] = float_difference
    on_cpu: Call | None = None


@dataclass(frozen=True)
class Target:
    """`subject` is `factor` times as fast as `rival` or, with `at_most`, costs at most that multiple of it."""

    rival: str
    factor: float
    subject: str = BOXWOOD
    at_most: Literal["time", "memory"] | None = None


# For a scaling row: ten times the input costs about ten times as much.
IN_PROPORTION = {cost: Target(BOXWOOD, 12, TENFOLD, at_most=cost) for cost in ("time", "memory")}


@dataclass(frozen=True)
class Row:
    """`build` draws the inputs, and runs only if the row is chosen. One contestant is named `BOXWOOD`.

    `targets` are for the CPU. On a GPU, boxwood is to be `gpu_factor` times as fast as torchvision. A row that
    `is_training` has a size for a GPU: its `targets` hold there, and on the CPU it runs only when asked for.
    """

    name: str
    build: Callable[[], Contest]
    targets: Sequence[Target]
    gpu_factor: float = 2
    headline: str | None = None
    is_training: bool = False

    def with_headline(self, description: str) -> "Row":
        """The same row, shown in the first table and the chart. `description` is for a reader new to the benchmark."""
        return replace(self, headline=description)


def scaling_row(
    name: str, at_scale: Callable[[int], tuple[Sequence[Tensor], Callable[[], Call]]], targets: Sequence[Target] = ()
) -> Row:
    """boxwood against itself on ten times the input. `at_scale` gives the operands and `prepare` for a multiple."""

    def build() -> Contest:
        (operands, small), (_, large) = at_scale(1), at_scale(10)
        return Contest(operands, [Contestant(BOXWOOD, "ours", small), Contestant(TENFOLD, "yardstick", large)])

    return Row(name, build, targets)
