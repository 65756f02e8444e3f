"""torch's older batching of gradients, on which `jacobian(vectorize=True)` rests."""

import torch

from tests.contract.cases import cases_with
from tests.contract.test_autograd import positional


@cases_with("differentiable")
def test_a_batch_of_gradients_gives_what_each_gives(case):
    function, primals = positional(case, case.function, case.typical(0))
    leaves = [primal.clone().requires_grad_() for primal in primals]
    output = function(*leaves)
    grads = torch.randn(2, *output.shape, dtype=output.dtype)
    expected = zip(*(torch.autograd.grad(output, leaves, grad, retain_graph=True) for grad in grads), strict=True)
    actual = torch.autograd.grad(output, leaves, grads, is_grads_batched=True)
    torch.testing.assert_close(list(actual), list(map(torch.stack, expected)))
