"""Small programs of users who have never heard of boxwood. Each must give the same with and without `boxwood run`.

A program is a function whose name starts with `program_`, and which returns tensors and plain values. All run in one
process, so each leaves the libraries as it found them. Every replacement needs a program that reaches it.
"""

import torch


def boxes(count, extent=100.0):
    corners = extent * torch.rand(count, 2)
    return torch.cat([corners, corners + extent * (0.05 + 0.4 * torch.rand(count, 2))], 1)


def with_gradients(function, *tensors):
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    output = function(*leaves)
    return [output, *torch.autograd.grad(output, leaves, torch.rand_like(output))]


def changing_afterwards(function, *tensors, changed):
    """The gradients, if the arguments at these places and the result are written to before backward."""
    leaves = [tensor.clone().requires_grad_() for tensor in tensors]
    arguments = [leaf.clone() for leaf in leaves]
    output = function(*arguments).mul_(2)
    for place in changed:
        arguments[place].add_(0.1)
    return torch.autograd.grad(output.sum(), leaves, allow_unused=True)


def jacobians(function, tensor):
    """In each of the ways that torch has."""
    strategies = "reverse-mode", "forward-mode"
    older = [torch.autograd.functional.jacobian(function, tensor, vectorize=True, strategy=way) for way in strategies]
    return [*older, torch.func.jacrev(function)(tensor), torch.func.jacfwd(function)(tensor)]


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *inputs, strict=False):
    """The operators of the exported program, and its result."""
    program = torch.export.export(Module(function), inputs, strict=strict)
    operators = [str(node.target) for node in program.graph.nodes if node.op == "call_function"]
    return operators, program.module()(*inputs)


def attention_inputs(points=(2, 3)):
    """The value, the shapes of two levels, the locations and the weights."""
    locations = 1.2 * torch.rand(1, 3, 2, *points, 2) - 0.1
    return torch.randn(1, 16, 2, 4), [(3, 4), (2, 2)], locations, torch.rand(1, 3, 2, *points)
