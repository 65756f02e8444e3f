"""Repeat `python -m boxwood check` on a side stream, and from replayed CUDA graphs."""

import sys

import torch
from torch import Tensor

from boxwood._check import cases, table
from boxwood._check.trial import Step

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


def main() -> None:
    everything = cases.all_cases()
    print("On a side stream")
    streamed = table.check(everything, ["cuda"], on_side_stream)
    print("\nFrom a CUDA graph, without the operators that select, which may synchronise to learn their length")
    replayed = table.check([case for case in everything if case.features], ["cuda"], from_graph)
    sys.exit(0 if streamed and replayed else 1)


if __name__ == "__main__":
    main()
