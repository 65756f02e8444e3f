"""What an operator tells the contract suite about itself, and tools for its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import boxwood.numpy
import boxwood.ops
from tests.support.settings import reseed

# Keyword arguments: tensors, lists of tensors, None and plain options. A result is a tensor or a tuple of them.
Arguments = dict[str, object]


class ModuleExample(NamedTuple):
    build: Callable[[], torch.nn.Module]
    # The positional arguments of a call, features first. Their sizes grow with the parameter.
    draw: Callable[[int], tuple]


@dataclass(frozen=True, kw_only=True)
class Case:
    """Makers of arguments draw from the global generators of `torch` and `random`, in float32, on the CPU."""

    name: str
    reference: Callable
    # Another library's version, if one is at hand and right.
    peer: Callable | None = None
    # Small enough for gradcheck. Dynamic sizes grow with the parameter, from 0 up; options stay the same.
    typical: Callable[[int], Arguments]
    # Enough work to be split between threads.
    large: Callable[[], Arguments]
    # Families of random input that, between them, reach every path of the kernels.
    awkward: dict[str, Callable[[], Arguments]]
    # Changes to typical arguments that give an empty result, each with the shapes of that result.
    empty: dict[str, tuple[Arguments, list[tuple[int, ...]]]]
    # Values that are refused in place of a typical argument, with an error that names it.
    bad: dict[str, list]
    # The argument whose dtype and layout the result takes.
    features: str | None = None
    # From the arguments, if the result's dtype is another.
    result_dtype: Callable | None = None
    differentiable: tuple[str, ...] = ()
    may_be_integer: tuple[str, ...] = ()
    # What autocast casts to the dtype of the features, if that is a half type.
    follows_features_in_autocast: tuple[str, ...] = ()
    # The `torch.nn.Module` that wraps the operator, if there is one.
    module: ModuleExample | None = None
    # If not, the operator goes through the CPU, and is left off the stand-in GPU.
    has_cuda_kernel: bool = True
    # If so, a GPU is waited for once, to learn the length of the result.
    length_depends_on_data: bool = False
    # TorchScript cannot compile a function that has keyword-only parameters, or any number of leading axes.
    is_scriptable: bool = True
    # If so, one more axis makes no call wrong.
    takes_any_axes: bool = False

    def __str__(self):
        return self.name

    @property
    def function(self):
        return getattr(boxwood.ops, self.name)

    @property
    def numpy_function(self):
        return getattr(boxwood.numpy, self.name)

    def awkward_draw(self, key, seed):
        """One draw of a family. Seeds 0, 1 and 2 are in float16, bfloat16 and float64, and the rest in float32."""
        reseed(1000 * list(self.awkward).index(key) + seed)
        arguments = self.awkward[key]()
        dtype = [torch.float16, torch.bfloat16, torch.float64, torch.float32][min(seed, 3)]
        # Half types are for the features: boxes would lose what makes them awkward.
        names = float_names(arguments) if dtype == torch.float64 else self.differentiable
        return arguments | {name: cast(arguments[name], dtype) for name in names}

    def tensor_arguments(self, step):
        return {name: value for name, value in self.typical(step).items() if tensors(value)}

    def model(self, **changes):
        """A module that takes a dictionary of the tensor arguments, and supplies typical options but for `changes`."""
        function, options = (
            self.function,
            {name: value for name, value in self.typical(0).items() if not tensors(value)} | changes,
        )

        class Model(torch.nn.Module):
            def forward(self, inputs):
                return function(**options, **inputs)

        return Model()

    def exported(self, device="cpu"):
        """`model`, with every size dynamic that can be."""
        example = moved(self.tensor_arguments(1), device)
        shapes = map_tensors(lambda tensor: [torch.export.Dim.AUTO] * tensor.ndim, example)
        return torch.export.export(self.model(), (example,), dynamic_shapes=(shapes,))

    def through_numpy(self, arguments, prepare=np.asarray):
        """Calls `boxwood.numpy`, with tensors in and a list of tensors out."""
        result = self.numpy_function(**map_tensors(lambda tensor: prepare(tensor.numpy()), arguments))
        return [torch.from_numpy(array) for array in tree_leaves(result)]


@dataclass(frozen=True, kw_only=True)
class RoiCase(Case):
    """An operator that also joins the tests of the edges that the RoI family shares."""

    # Ways to call it as `(input, boxes, output_size, **options)` on upright boxes, by name.
    upright_forms: dict[str, Callable]
    # Whether it samples each axis on its own, so that the map bounds its cost at any `sampling_ratio`.
    samples_each_axis: bool


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def map_tensors(function, tree):
    return tree_map_only(torch.Tensor, function, tree)


def moved(tree, device):
    return map_tensors(lambda tensor: tensor.to(device), tree)


def cast(tree, dtype):
    return map_tensors(lambda tensor: tensor.to(dtype) if tensor.is_floating_point() else tensor, tree)


def float_names(arguments):
    return [name for name, value in arguments.items() if any(t.is_floating_point() for t in tensors(value))]


def has_images(arguments):
    """Whether channels-last would change any of them."""
    return any(tensor.ndim == 4 for tensor in tensors(arguments))


def zeros(*shapes):
    return [torch.zeros(shape) for shape in shapes]
