"""The trial of an operator's first use on a card: its cases there, beside the same calls on the CPU."""

from functools import cache

import torch
from torch import Tensor

from boxwood._check import cases, comparison
from boxwood._check.case import Case

_all_cases = cache(cases.all_cases)


def failure(operator: str, device: str, dtype: torch.dtype) -> str:
    """How the card's kernels differ from the CPU's, if they do."""
    for case in _all_cases():
        if case.name.split()[0] != operator:
            continue
        expected = _results(case, "cpu", dtype, torch.contiguous_format)
        for layout in case.layouts:
            for nth, pair in enumerate(zip(_results(case, device, dtype, layout), expected, strict=True)):
                # Both sides have their rounding, where a reference has none.
                if comparison.error(*pair, pair[1].dtype, comparison.slack(case, device)) > 2:
                    return f"its {'gradient' if nth else 'result'} on a trial input in {dtype} is not the CPU's"
    return ""


def _results(case: Case, device: str, dtype: torch.dtype, layout: torch.memory_format) -> list[Tensor]:
    features, others = ([comparison.placed(each, device, layout) for each in part] for part in case.tensors(dtype))
    output = case.operator(*(each.detach().requires_grad_() for each in features), *others)
    gradients = []
    if features:
        # The operator's own node is called, and not autograd's engine. That would start threads, which forbid autograd
        # in a forked child, and its thread for this card may be the one that is waiting for the trial.
        with torch.no_grad():
            incoming = comparison.placed(comparison.incoming_gradient(output, dtype), device, layout)
            gradients = output.grad_fn.apply(incoming)  # type: ignore[union-attr]
    return [each.detach().cpu() for each in (output, *gradients) if each is not None]
