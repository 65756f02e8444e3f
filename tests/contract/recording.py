"""Watches which registered operators a function calls, and with what."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.contract.case import map_tensors
from tests.contract.oracle import evaluate


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.results = [], []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if operator.namespace == "boxwood":
            self.calls.append((operator, args, kwargs or {}))
            self.results.append(result)
        return result


def recorded_calls(function, arguments, wanted):
    """The calls of registered operators that `function` makes, forward and backward."""
    with Recorder() as recorder:
        evaluate(function, arguments, wanted)
    return recorder.calls


def registered_calls(case, arguments):
    """By name, the arguments of each registered operator that a call reaches, in inference and in training."""
    calls = recorded_calls(case.function, arguments, ())
    calls += recorded_calls(case.function, arguments, case.differentiable)
    return {
        operator.name().removeprefix("boxwood::"): map_tensors(torch.Tensor.detach, args) for operator, args, _ in calls
    }
