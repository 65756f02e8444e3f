"""Runs a case forward and backward, and judges the outcome against its reference."""

from functools import cached_property, lru_cache

import torch

from tests.contract.case import cast, map_tensors, moved, tensors
from tests.support.accuracy import assert_accurate
from tests.support.settings import float_atomics, poisoned


def evaluate(function, arguments, wanted, precision=None, layout=lambda tensor: tensor):
    """The outputs, and the gradients of the arguments named in `wanted`.

    The incoming gradients are the same on every call, rounded to `precision` and arranged by `layout`.
    """
    leaves = {name: map_tensors(lambda t: t.detach().requires_grad_(), arguments[name]) for name in wanted}
    with poisoned():
        outputs = tensors(function(**arguments | leaves))
        if not tensors(leaves):
            return outputs, []
        floats = [output for output in outputs if output.is_floating_point()]
        noise = _noise(*(output.shape for output in floats))
        incoming = [layout(n.to(precision or o.dtype, copy=True).to(o)) for n, o in zip(noise, floats, strict=True)]
        gradients = torch.autograd.grad(floats, tensors(leaves), incoming)
    return [output.detach() for output in outputs], list(gradients)


@lru_cache(maxsize=1)
def _noise(*shapes):
    """A test asks for the same many times over, and drawing it takes longer than most kernels do."""
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, dtype=torch.float64, generator=generator) for shape in shapes]


def laid_out(function, layout):
    """`function`, with each of its tensors rearranged on the way in."""
    return lambda **arguments: function(**map_tensors(layout, arguments))


class Oracle:
    """The right answer to one call, computed once."""

    def __init__(self, case, arguments):
        self.case, self.arguments = case, arguments
        self.dtype = tensors(arguments[case.features])[0].dtype if case.features else None
        if case.result_dtype:
            self.dtype = case.result_dtype(arguments)
        self.is_on_gpu = any(tensor.is_cuda for tensor in tensors(arguments))
        arguments, wanted = moved(arguments, "cpu"), case.differentiable
        widened = arguments | {name: cast(arguments[name], torch.float64) for name in wanted}
        self.truth = evaluate(case.reference, widened, wanted, self.dtype)
        # Older versions of torchvision cannot take every stride that we do.
        self._plain = map_tensors(
            lambda t: t.clone(memory_format=torch.contiguous_format), cast(arguments, torch.float32)
        )

    @cached_property
    def peer(self):
        """It can only widen the allowance, so it is computed only for a result that needs that."""
        case = self.case
        return evaluate(case.peer, self._plain, case.differentiable, self.dtype) if case.peer else self.truth

    def check(self, function=None, note="", **options):
        """Calls the operator, or a wrapper of it, and returns its outputs and gradients if they are right.

        A GPU has two backward passes. Both are checked, and the deterministic one is returned.
        """
        if self.is_on_gpu and self.case.differentiable:
            with float_atomics():
                self._check_once(function, f"{note} with float atomics", **options)
        return self._check_once(function, note, **options)

    def _check_once(self, function, note, **options):
        wanted = self.case.differentiable
        outputs, gradients = evaluate(function or self.case.function, self.arguments, wanted, **options)
        self.check_outputs(outputs, note)
        inputs = tensors([self.arguments[name] for name in wanted])
        for nth, (input, gradient, truth) in enumerate(zip(inputs, gradients, self.truth[1], strict=True)):
            assert gradient.dtype == input.dtype
            assert_accurate(gradient, truth, lambda nth=nth: self.peer[1][nth], f"gradient {note}")
        return outputs, gradients

    def check_outputs(self, outputs, note=""):
        for nth, (output, truth) in enumerate(zip(outputs, self.truth[0], strict=True)):
            if self.dtype and truth.is_floating_point():
                assert output.dtype == self.dtype
            assert_accurate(output, truth, lambda nth=nth: self.peer[0][nth], f"output {note}")
