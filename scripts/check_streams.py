"""Repeat `python -m boxwood check` on a side stream, and from replayed CUDA graphs.

Each step is called once before it is captured, as any program must do: the driver compiles a kernel on its first use,
and cuBLAS sets itself up, neither of which may happen during a capture.
"""

import sys

import torch
from torch import Tensor

from boxwood._check import cases, table
from boxwood._check.case import Case
from boxwood._check.comparison import Step
from boxwood._torch.operator import OPERATORS, FixedShape

# About 50 ms: far longer than it takes to queue a step.
DELAY_CYCLES = 100_000_000


def warmed_up(step: Step, tensors: list[Tensor]) -> tuple[torch.cuda.Stream, list[Tensor]]:
    """A side stream, and zeros like `tensors`, on which the step has run: loading and allocating may synchronise."""
    stream, blanks = torch.cuda.Stream(), [torch.zeros_like(tensor) for tensor in tensors]
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(blanks)
    torch.cuda.synchronize()
    return stream, blanks


def fill(blanks: list[Tensor], tensors: list[Tensor]) -> None:
    for blank, tensor in zip(blanks, tensors, strict=True):
        blank.copy_(tensor)


def on_side_stream(step: Step, tensors: list[Tensor]) -> list[Tensor]:
    """The inputs arrive late on the stream, so a kernel launched on any other reads zeros."""
    stream, blanks = warmed_up(step, tensors)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(DELAY_CYCLES)
        fill(blanks, tensors)
        results = step(blanks)
    torch.cuda.synchronize()
    return results


def from_graph(step: Step, tensors: list[Tensor]) -> list[Tensor]:
    """Captured on zeros, so work left out of the graph shows. Replayed twice, so a sum that is not cleared does."""
    stream, blanks = warmed_up(step, tensors)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = step(blanks)
    fill(blanks, tensors)
    graph.replay()
    graph.replay()
    results = [result.clone() for result in results]
    torch.cuda.synchronize()
    return results


def can_be_captured(case: Case) -> bool:
    """An operator whose result has a length that depends on the data waits for the GPU to learn it.

    So does one that goes through the CPU, for want of both a kernel and a decomposition.
    """
    operator = OPERATORS[case.name.split()[0]]
    return isinstance(operator, FixedShape) and bool(operator.declaration.has_cuda_kernel or operator.decomposition)


def main() -> None:
    everything = cases.all_cases()
    captured = [case for case in everything if can_be_captured(case)]
    print("On a side stream")
    passed = table.check(everything, ["cuda"], on_side_stream)
    print("\nFrom a CUDA graph, after one call to warm up, without the operators that wait for the GPU")
    passed &= table.check(captured, ["cuda"], from_graph)
    print("\nFrom a CUDA graph, in deterministic mode")
    torch.set_deterministic_debug_mode("warn")
    passed &= table.check([case for case in captured if case.features], ["cuda"], from_graph)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
