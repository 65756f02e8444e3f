"""What keeps torchvision's detectors from passing `torch.export`, in forms that never branch on a size.

None of these acts outside an export, or where the sizes in question are fixed.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import has_static_value, statically_known_true
from torch.nn import functional
from torchvision.models.detection._utils import BoxCoder
from torchvision.models.detection.faster_rcnn import FastRCNNConvFCHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import poolers

from boxwood._integrations.patch import Undo
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.redirect import copy_of
from boxwood._integrations.replacing.row import Call, Declined, ForExport, Function, Row
from boxwood._torch import private

_POWERS_OF_TWO = [1 << exponent for exponent in range(9)]


def are_dynamic(*sizes: int) -> bool:
    return not all(has_static_value(size) for size in sizes)


def _decode(self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    """torchvision asks whether there are any boxes, which only the run can tell."""
    return self.decode_single(rel_codes.flatten(1), torch.cat(list(boxes))).unflatten(1, (-1, 4))


def _needs_decode(_self: Any, rel_codes: Tensor, boxes: Sequence[Tensor]) -> bool:
    return are_dynamic(*[table.shape[0] for table in boxes])


def _head(original: Function, self: Any, input: Tensor) -> Any:
    """Batch norm asks whether there are any boxes. With a spare one, there are."""
    return original(self, torch.cat([input.new_zeros(1, *input.shape[1:]), input]))[1:]


def _needs_head(self: Any, input: Tensor) -> bool:
    has_batch_norm = any(isinstance(layer, torch.nn.BatchNorm2d) for layer in self.modules())
    return has_batch_norm and not self.training and are_dynamic(input.shape[0])


def _needs_resize(self: Any, image: Tensor, target: Any) -> bool:
    return are_dynamic(*image.shape) and self.fixed_size is None and not self.training and target is None


def _resize(self: Any, image: Tensor, target: Any) -> Any:
    """torchvision's choice between the two limits would tie the program to the example's proportions."""
    # A size can come out one pixel short, as Python's floats decide. ONNX would compute symbolic floats in float32.
    sides = torch.stack([torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[1:]]).double()
    limits = sides.new_tensor([self.min_size[-1], self.max_size])
    size = (sides * (limits / torch.stack([sides.min(), sides.max()])).min()).long().tolist()
    for side in size:
        private.assume(side > self.size_divisible)  # Layers ask whether a map is empty, or a single pixel.
    return functional.interpolate(image[None], size, mode="bilinear")[0], None


def _needs_batching(_self: Any, images: list[Tensor], _size_divisible: int) -> bool:
    return any(are_dynamic(*image.shape) for image in images)


def _batch_images(self: Any, images: list[Tensor], size_divisible: int) -> Any:
    """torchvision rounds sizes up as Python floats, which fixes them."""
    height, width = (_padded([image.shape[axis] for image in images], size_divisible) for axis in (1, 2))
    margins = [(0, width - image.shape[2], 0, height - image.shape[1]) for image in images]
    return torch.stack([functional.pad(image, margin) for image, margin in zip(images, margins, strict=True)])


def _needs_scales(_features: list[Tensor], image_shapes: list[tuple[int, int]], *_canonical: int) -> bool:
    return any(are_dynamic(*shape) for shape in image_shapes)


def _setup_scales(
    features: list[Tensor], image_shapes: list[tuple[int, int]], canonical_scale: int, canonical_level: int
) -> Any:
    """A pooler that has never run estimates its scales from the values of sizes, which dynamic ones do not have."""
    heights = [height for height, _ in image_shapes]
    strides = [_stride(maps.shape[-2], heights) for maps in features]
    finest, coarsest = int(math.log2(strides[0])), int(math.log2(strides[-1]))
    return [1 / stride for stride in strides], poolers.LevelMapper(finest, coarsest, canonical_scale, canonical_level)


def _stride(rows: int, heights: list[int]) -> int:
    """Of a map whose number of rows is, as a formula, a fraction of the padded height."""
    for multiple in _POWERS_OF_TWO:
        padded = _padded(heights, multiple)
        for stride in _POWERS_OF_TWO:
            if statically_known_true(rows * stride == padded):
                return stride
    raise Declined("its strides cannot be worked out: call the model once before the export")


def _padded(sides: list[int], multiple: int) -> int:
    """The least multiple that holds all the sides."""
    larger: Function = torch.sym_max
    longest: int = functools.reduce(larger, sides)
    return (longest + multiple - 1) // multiple * multiple


def _decoding_trial(generator: torch.Generator) -> Iterator[Call]:
    codes, tables = trial.uniform(generator, 5, 8), trial.boxes(generator, 5).split([2, 3])
    yield {"self": BoxCoder((9.0, 8.0, 5.0, 4.0)), "rel_codes": codes, "boxes": tables}


def _transform() -> Any:
    return GeneralizedRCNNTransform(12, 20, [0.5], [0.2], size_divisible=4).eval()


def _resizing_trial(generator: torch.Generator) -> Iterator[Call]:
    for size in [(9, 10), (21, 8)]:
        yield {"self": _transform(), "image": trial.uniform(generator, 1, *size)}


def _batching_trial(generator: torch.Generator) -> Iterator[Call]:
    images = [trial.uniform(generator, 1, *size) for size in [(5, 9), (7, 3)]]
    yield {"self": _transform(), "images": images, "size_divisible": 4}


def _scales_trial(_generator: torch.Generator) -> Iterator[Call]:
    features = [torch.zeros(1, 1, side, side) for side in (16, 8)]
    yield {"features": features, "image_shapes": [(64, 64)], "canonical_scale": 200, "canonical_level": 3}


_HEADS = FastRCNNConvFCHead, MaskRCNNHeads
_FORWARDS = {head: copy_of(head.forward, vars(import_module(head.__module__))) for head in _HEADS}


def give_heads_their_own_forward() -> Undo:
    """They inherit that of `nn.Sequential`, which is not ours to replace."""
    heirs = [head for head in _HEADS if "forward" not in vars(head)]
    for head in heirs:
        head.forward = _FORWARDS[head]

    def undo() -> None:
        for head in heirs:
            if vars(head).get("forward") is _FORWARDS[head]:
                del head.forward

    return undo


_DETECTION = "torchvision.models.detection"

ROWS = [
    Row(f"{_DETECTION}._utils:BoxCoder.decode", None, _decoding_trial, for_export=ForExport(_decode, _needs_decode)),
    Row(
        f"{_DETECTION}.transform:GeneralizedRCNNTransform.resize",
        None,
        _resizing_trial,
        bypasses=("_resize_image_and_masks",),
        for_export=ForExport(_resize, _needs_resize),
    ),
    Row(
        f"{_DETECTION}.transform:GeneralizedRCNNTransform.batch_images",
        None,
        _batching_trial,
        bypasses=("self.max_by_axis",),
        for_export=ForExport(_batch_images, _needs_batching),
    ),
    Row(
        "torchvision.ops.poolers:_setup_scales",
        None,
        _scales_trial,
        bypasses=("_infer_scale", "initLevelMapper"),
        for_export=ForExport(_setup_scales, _needs_scales),
    ),
    *(
        Row(
            f"{head.__module__}:{head.__name__}.forward",
            None,
            None,
            for_export=ForExport(_head, _needs_head),
            takes_original=True,
        )
        for head in _HEADS
    ),
]
