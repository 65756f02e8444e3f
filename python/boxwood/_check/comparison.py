"""One case on one device, in one dtype and layout, judged against its reference on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from boxwood._check.case import Case, Draw
from boxwood._decompositions.precision import working_dtype
from boxwood._torch import trust

Step = Callable[[list[Tensor]], list[Tensor]]
Launch = Callable[[Step, list[Tensor]], list[Tensor]]
"""A way to get `step(tensors)` done, such as on another stream."""


def directly(step: Step, tensors: list[Tensor]) -> list[Tensor]:
    return step(tensors)


def errors(case: Case, device: str, dtype: torch.dtype, layout: torch.memory_format, launch: Launch) -> list[float]:
    """The error of the result and then of each gradient, as fractions of what is allowed."""
    features, others = case.tensors(dtype)
    with _one_thread():
        leaves = [tensor.detach().to(working_dtype(tensor)).requires_grad_() for tensor in features]
        expected, incoming = [case.reference(*leaves, *others)], []
        if leaves:
            incoming = [incoming_gradient(expected[0], dtype)]
            expected += torch.autograd.grad(expected, leaves, incoming[0].to(expected[0].dtype))
    tensors = [placed(tensor, device, layout) for tensor in (*features, *others, *incoming)]
    with trust.waived():
        actual = launch(partial(_both_passes, case), tensors)
    # With features the reference runs in a wider dtype. Without, it gives the right one, such as float32 for bytes.
    return [
        error(got.cpu(), truth.detach(), dtype if features else truth.dtype, slack(case, device))
        for got, truth in zip(actual, expected, strict=True)
    ]


def placed(tensor: Tensor, device: str, layout: torch.memory_format) -> Tensor:
    return tensor.to(device, memory_format=layout if tensor.ndim == 4 else torch.contiguous_format)


def incoming_gradient(output: Tensor, dtype: torch.dtype) -> Tensor:
    return Draw(seed=1).normal(*output.shape).to(dtype)


def slack(case: Case, device: str) -> float:
    """The error that the program has asked for. NVIDIA's containers have torch round factors to TF32's eleven bits."""
    follows_torch = case.name.startswith("deform_conv2d") and device.startswith("cuda")
    return 2**-10 if follows_torch and torch.backends.cuda.matmul.fp32_precision == "tf32" else 0


@contextmanager
def _one_thread() -> Iterator[None]:
    """The references are many small operations, which threads slow down severalfold on a busy machine."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _both_passes(case: Case, tensors: list[Tensor]) -> list[Tensor]:
    """`tensors` are the case's arguments and then, if it has features, the gradient of its result."""
    if not case.features:
        return [case.operator(*tensors)]
    leaves = [tensor.detach().requires_grad_() for tensor in tensors[: len(case.features)]]
    output = case.operator(*leaves, *tensors[len(leaves) : -1])
    return [output.detach(), *torch.autograd.grad(output, leaves, tensors[-1])]


def error(actual: Tensor, truth: Tensor, dtype: torch.dtype, slack: float) -> float:
    """Indices must be equal. Floats may be off, in norm, by 2e-6, one rounding and `slack`, or by 1e-12 in float64."""
    if (actual.shape, actual.dtype) != (truth.shape, dtype if truth.is_floating_point() else truth.dtype):
        return torch.inf
    if not truth.is_floating_point():
        return 0 if torch.equal(actual, truth) else torch.inf
    allowed = 1e-12 if dtype == torch.float64 else 2e-6 + torch.finfo(dtype).eps / 2 + slack
    relative = torch.dist(actual.double(), truth.double()) / torch.linalg.vector_norm(truth.double())
    return float((relative / allowed).nan_to_num(torch.inf, torch.inf))
