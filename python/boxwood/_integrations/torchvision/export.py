"""What keeps torchvision's detectors from passing `torch.export`, in forms that never branch on a size.

None of these acts outside an export. Those for the image's size act only where that is dynamic.
"""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true
from torch.nn import functional
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import poolers

from boxwood._errors import refusal
from boxwood._integrations.exporting import is_exporting
from boxwood._integrations.patch import Undo
from boxwood._integrations.trial import parameters
from boxwood._torch import private

_Function: TypeAlias = Callable[..., Any]

_POWERS_OF_TWO = [1 << exponent for exponent in range(9)]


def _decode(_original: _Function, self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    """torchvision asks whether there are any boxes, which only the run can tell."""
    return self.decode_single(rel_codes.flatten(1), torch.cat(list(boxes))).unflatten(1, (-1, 4))


def _head(original: _Function, self: Any, input: Tensor) -> Any:
    """Batch norm asks whether there are any boxes. With a spare one, there are."""
    has_batch_norm = any(isinstance(layer, torch.nn.BatchNorm2d) for layer in self.modules())
    if not has_batch_norm or self.training or has_static_value(input.shape[0]):
        return original(self, input)
    return original(self, torch.cat([input.new_zeros(1, *input.shape[1:]), input]))[1:]


def _resize(original: _Function, self: Any, image: Tensor, target: Any = None) -> Any:
    """torchvision's choice between the two limits would tie the program to the example's proportions."""
    if _are_fixed(image.shape) or self.fixed_size is not None or self.training or target is not None:
        return original(self, image, target)
    # A size can come out one pixel short, as Python's floats decide. ONNX would compute symbolic floats in float32.
    sides = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[1:]]).double()
    limits = sides.new_tensor([self.min_size[-1], self.max_size])
    size = (sides * (limits / torch.stack([sides.min(), sides.max()])).min()).long().tolist()
    for side in size:
        private.assume(side > self.size_divisible)  # Layers ask whether a map is empty, or a single pixel.
    return functional.interpolate(image[None], size, mode="bilinear")[0], None


def _batch_images(original: _Function, self: Any, images: list[Tensor], size_divisible: int = 32) -> Any:
    """torchvision rounds sizes up as Python floats, which fixes them."""
    if all(_are_fixed(image.shape) for image in images):
        return original(self, images, size_divisible)
    height, width = (_padded([image.shape[axis] for image in images], size_divisible) for axis in (1, 2))
    margins = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
    return torch.stack([functional.pad(image, margin) for image, margin in zip(images, margins, strict=True)])


def _pyramid_scales(_is_covered: object, original: _Function) -> _Function:
    """A pooler that has never run estimates its scales from the values of sizes, which dynamic ones do not have."""

    def setup_scales(
        features: list[Tensor], image_shapes: list[tuple[int, int]], canonical_scale: int, canonical_level: int
    ) -> Any:
        if not is_exporting() or all(_are_fixed(shape) for shape in image_shapes):
            return original(features, image_shapes, canonical_scale, canonical_level)
        heights = [height for height, _ in image_shapes]
        strides = [_stride(maps.shape[-2], heights) for maps in features]
        finest, coarsest = int(math.log2(strides[0])), int(math.log2(strides[-1]))
        return [1 / stride for stride in strides], poolers.LevelMapper(
            finest, coarsest, canonical_scale, canonical_level
        )

    return setup_scales


def _stride(rows: int, heights: list[int]) -> int:
    """Of a map whose number of rows is, as a formula, a fraction of the padded height."""
    for multiple in _POWERS_OF_TWO:
        padded = _padded(heights, multiple)
        for stride in _POWERS_OF_TWO:
            if statically_known_true(rows * stride == padded):
                return stride
    raise refusal(
        "MultiScaleRoIAlign", "one call of the model before an export with a dynamic size, to find its scales", "none"
    )


def _padded(sides: list[int], multiple: int) -> int:
    """The least multiple that holds all the sides."""
    larger: _Function = torch.sym_max
    longest: int = functools.reduce(larger, sides)
    return (longest + multiple - 1) // multiple * multiple


def _are_fixed(sizes: Sequence[int]) -> bool:
    return all(has_static_value(size) for size in sizes)


class _WhileExporting:
    """A method that is torchvision's own function to all but an export. So TorchScript and pickle never meet ours."""

    def __init__(self, original: _Function, replacement: _Function) -> None:
        self._original, self._replacement = original, replacement

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self._original
        if not torch.compiler.is_compiling():
            return self._original.__get__(instance, owner)
        # Older compilers cannot trace the binding of a method.
        if is_exporting():
            return functools.partial(self._replacement, self._original, instance)
        return functools.partial(self._original, instance)


_METHODS: list[tuple[type, str, _Function]] = [
    (BoxCoder, "decode", _decode),
    (FastRCNNConvFCHead, "forward", _head),
    (MaskRCNNHeads, "forward", _head),
    (GeneralizedRCNNTransform, "resize", _resize),
    (GeneralizedRCNNTransform, "batch_images", _batch_images),
]


def steps(replace: Callable[[ModuleType, str, _Function], Undo]) -> dict[str, Callable[[], Undo]]:
    """One for each function that is as we know it. `replace` is how the patch wraps a function of a module."""
    found: dict[str, Callable[[], Undo]] = {
        f"For export: {owner.__name__}.{name}": functools.partial(_replace_method, owner, name, replacement)
        for owner, name, replacement in _METHODS
        if _is_own(owner, name) and parameters(getattr(owner, name)) == parameters(replacement)[1:]
    }
    original = getattr(poolers, "_setup_scales", None)
    if original and parameters(original) == parameters(_pyramid_scales(None, original)):
        found["For export: the scales of MultiScaleRoIAlign"] = functools.partial(
            replace, poolers, "_setup_scales", _pyramid_scales
        )
    return found


def _is_own(owner: type, name: str) -> bool:
    """Someone else's version of a method may compute something else, which ours would pass over."""
    method = getattr(owner, name, None)
    return inspect.isfunction(method) and method.__globals__.get("__name__") in {
        base.__module__ for base in owner.mro()
    }


def _replace_method(owner: type, name: str, replacement: _Function) -> Undo:
    original, is_inherited = getattr(owner, name), name not in vars(owner)
    switch = _WhileExporting(original, replacement)
    setattr(owner, name, switch)

    def undo() -> None:
        if vars(owner).get(name) is not switch:  # `getattr` never shows it.
            return
        if is_inherited:
            delattr(owner, name)
        else:
            setattr(owner, name, original)

    return undo
