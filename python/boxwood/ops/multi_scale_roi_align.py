"""RoIAlign over a feature pyramid."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn

from boxwood import _arguments, _shapes
from boxwood._decompositions import roi_align as decompositions
from boxwood._errors import refusal
from boxwood._torch import fx, pairs, pooling, private, rois, tensors
from boxwood._torch.autograd import ByRule, Derivatives
from boxwood._torch.operator import FixedShape


def _fake(features: Sequence[Tensor], boxes: Tensor, output_size: Sequence[int], *settings: object) -> Tensor:
    _shapes.expect_levels(features)
    tensors.expect_features("features", features[0])
    return tensors.like(features[0], _shapes.pooled(features[0].shape, boxes.shape, output_size, "features"))


def _level_shape(sizes: Sequence[int], level: int) -> Sequence[int]:
    """Backward's `feature_sizes` has four numbers for each level."""
    return sizes[4 * level : 4 * level + 4]


def _fake_gradients(
    grad: Tensor, boxes: Tensor, sizes: Sequence[int], channels_last: Sequence[bool], *settings: object
) -> list[Tensor]:
    return [
        pooling.fake_gradient(grad, boxes, _level_shape(sizes, level), flag) for level, flag in enumerate(channels_last)
    ]


def _decomposed_backward(grad: Tensor, boxes: Tensor, sizes: Sequence[int], *settings: Any) -> list[Tensor]:
    """The operator is linear, so its derivative is the same at any features."""
    shapes = [_level_shape(sizes, level) for level in range(len(sizes) // 4)]
    zeros = [torch.zeros(shape, dtype=grad.dtype, device=grad.device) for shape in shapes]
    pull = torch.func.vjp(
        lambda maps: decompositions.multi_scale_roi_align(maps, boxes, grad.shape[2:], *settings), zeros
    )[1]
    return list(pull(grad)[0])


def _forward_rule(
    _output: Tensor, features: Sequence[Tensor], boxes: Tensor, output_size: Sequence[int], *settings: object
) -> Derivatives:
    sizes = [side for level in features for side in level.shape]
    channels_last = list(map(tensors.is_channels_last, features))
    # If the levels' dtypes differ, autograd rounds each gradient down from this one.
    dtype = reduce(torch.promote_types, (level.dtype for level in features))

    def backward(grads: Sequence[Tensor], _wanted: Sequence[bool], boxes: Tensor) -> list[Tensor]:
        grad = grads[0] if grads[0].dtype == dtype else grads[0].to(dtype)
        if private.is_batched_gradient(grad):
            return _decomposed_backward(grad, boxes, sizes, *settings)
        return _backward(grad, boxes, sizes, channels_last, *settings)

    return Derivatives(
        saved=[boxes],
        backward=backward,
        tangent=lambda tangents, boxes: _forward(tangents, boxes, output_size, *settings),
    )


def _backward_rule(
    _results: list[Tensor],
    grad: Tensor,
    boxes: Tensor,
    sizes: Sequence[int],
    channels_last: Sequence[bool],
    *settings: object,
) -> Derivatives:
    output_size = grad.shape[2:]
    return Derivatives(
        saved=[boxes],
        backward=lambda grads, _wanted, boxes: [_forward(grads, boxes, output_size, *settings)],
        tangent=lambda tangents, boxes: _backward(tangents[0], boxes, sizes, channels_last, *settings),
    )


_declaration: FixedShape[..., Tensor] = FixedShape(
    name="multi_scale_roi_align",
    fake=_fake,
    decomposition=decompositions.multi_scale_roi_align,
    derivative=ByRule(inputs=1, rule=_forward_rule),
)
_forward = _declaration.register()
_backward = FixedShape(
    name="multi_scale_roi_align_backward",
    fake=_fake_gradients,
    derivative=ByRule(inputs=1, rule=_backward_rule),
).register()


def multi_scale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: pairs.Pair,
    spatial_scales: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
) -> Tensor:
    """`roi_align` in which each box reads the level of a feature pyramid that suits its size.

    A box wants level `floor(canonical_level + log2(sqrt(area) / canonical_scale) + 1e-6)`, where level k has a scale
    of 2⁻ᵏ. It gets the nearest level present, and the finer one on a tie.

    Args:
        features: `[N, C, H, W]` maps, finest first.
        boxes: As for `roi_align`.
        output_size: As for `roi_align`.
        spatial_scales: The factor from box coordinates to the pixels of each map.
        sampling_ratio: As for `roi_align`.
        aligned: As for `roi_align`.
        canonical_scale: The side of a box that belongs on `canonical_level`.
        canonical_level: See above.

    Returns:
        `[K, C, *output_size]` in the order of `boxes`, with the dtype and the memory format of the first map.
    """
    if not torch.jit.is_scripting():
        if fx.is_traced(features, boxes):
            return fx.record(multi_scale_roi_align, locals())
        _shapes.expect_levels(features)
        for level in features:
            tensors.expect("features", level)
        spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level = _arguments.multi_scale_roi_align(
            spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level
        )
    table, size = rois.table(boxes, features[0], "features"), pairs.read("output_size", output_size)
    return _forward(features, table, size, spatial_scales, sampling_ratio, aligned, canonical_scale, canonical_level)


def _nearest_power_of_two(numerator: int, denominator: int) -> float:
    """By comparisons alone, so that a compiled graph holds for a range of sizes."""
    power = 1.0
    while numerator < 0.7071067811865476 * power * denominator and numerator > 0:
        power /= 2
    while numerator > 1.4142135623730951 * power * denominator and denominator > 0:
        power *= 2
    return power


def _infer_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    """Each map's size over the largest image's, to the nearest power of two."""
    if not torch.jit.is_scripting():
        if len(image_shapes) == 0:
            raise refusal("image_shapes", "the size of at least one image", "none")
        for level in features:
            tensors.expect("features", level)
            _shapes.expect_axes("features", level.shape, "[N, C, H, W]")
    tallest, widest = max([shape[0] for shape in image_shapes]), max([shape[1] for shape in image_shapes])
    down = [_nearest_power_of_two(level.shape[2], tallest) for level in features]
    across = [_nearest_power_of_two(level.shape[3], widest) for level in features]
    # At its true scale a map covers the image, but for the few pixels that convolutions without padding lose.
    covers = features[0].shape[2] + 8 >= down[0] * tallest and features[0].shape[3] + 8 >= down[0] * widest
    if down != across or not covers:
        if torch.jit.is_scripting():
            raise ValueError("spatial_scales: expected the scale of each map, because the images seem to be padded")
        else:
            expected = "the scale of each map, because the images seem to be padded"
            got = f"none, for images of up to {tallest} x {widest} and a first map of {list(features[0].shape[2:])}"
            raise refusal("spatial_scales", expected, got)
    return down


def _levels(
    x: dict[str, Tensor], names: list[str], image_shapes: list[tuple[int, int]], scales: list[float] | None
) -> tuple[list[Tensor], list[float]]:
    """The maps with these names, and their scales."""
    if not torch.jit.is_scripting():
        if not (fx.is_traced(x) or isinstance(x, Mapping)):
            raise refusal("x", "a dictionary of maps", type(x).__name__)
        if fx.is_traced(x) or fx.is_traced(*x.values()) or (scales is None and fx.is_traced(image_shapes)):
            traced = fx.record(_levels, locals())
            return traced[0], traced[1]
        if not any(name in names for name in x):
            raise refusal("x", f"a map named in featmap_names, {names}", list(x))
    features: list[Tensor] = []
    for name, level in x.items():
        if name in names:
            features.append(level)
    return features, _infer_scales(features, image_shapes) if scales is None else scales


class MultiScaleRoIAlign(nn.Module):
    """`multi_scale_roi_align` on the maps of a dictionary that are named in `featmap_names`, in the dictionary's order.

    Without `spatial_scales`, the first call infers them from the sizes of maps and images, and keeps them in `scales`.
    It refuses to guess if their heights and widths disagree, as they do for an image that is padded to a square.
    """

    scales: list[float] | None

    def __init__(
        self,
        featmap_names: list[str],
        output_size: pairs.Pair,
        sampling_ratio: int,
        *,
        canonical_scale: float = 224,
        canonical_level: int = 4,
        spatial_scales: Sequence[float] | None = None,
        aligned: bool = False,
    ) -> None:
        super().__init__()
        self.featmap_names = list(featmap_names)
        self.output_size = _arguments.pair("output_size", output_size)
        scales, self.sampling_ratio, self.aligned, self.canonical_scale, self.canonical_level = (
            _arguments.multi_scale_roi_align(
                [] if spatial_scales is None else spatial_scales,
                sampling_ratio,
                aligned,
                canonical_scale,
                canonical_level,
            )
        )
        self.scales = None if spatial_scales is None else scales

    def forward(self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]) -> Tensor:
        features, scales = _levels(x, self.featmap_names, image_shapes, self.scales)
        output = multi_scale_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            self.aligned,
            self.canonical_scale,
            self.canonical_level,
        )
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a block that is guarded by this alone)
            if not isinstance(scales, list):  # It is being traced.
                return output
        if self.scales is None:
            self.scales = scales
        return output

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, sampling_ratio={self.sampling_ratio}"
        )
