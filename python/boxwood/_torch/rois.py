"""What the RoI operators share: their boxes, results and derivatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Generic

import torch
from torch import Tensor

from boxwood import _formats, _native, _shapes
from boxwood._errors import refusal
from boxwood._torch import tensors
from boxwood._torch.autograd import ByRule, Derivatives
from boxwood._torch.operator import FixedShape, Params

INPUTS = {"input": "Tensor", "boxes": "Tensor"}
OUTPUT_SIZE = {"output_size": "SymInt[2]"}
INPUT_LAYOUT = {"input_size": "SymInt[4]", "channels_last": "bool"}
"""What backward is told of the input, whose gradient it makes."""


def table(boxes: Tensor | list[Tensor], features: Tensor, name: str = "input", numbers: int = 4) -> Tensor:
    """A `[K, 1 + numbers]` table, from one or from a list with an `[L, numbers]` for each image of `features`."""
    if not torch.jit.is_scripting():
        _check(boxes, features, name, numbers)
    if isinstance(boxes, Tensor):
        return boxes if boxes.ndim == 2 else tensors.table(boxes, 1 + numbers)
    # At least float32, which holds every image index that half types would round. Large integers need their own type.
    dtype = torch.int64 if len(boxes) > 0 else torch.float32
    for entry in boxes:
        if entry.dtype == torch.float64:
            dtype = torch.float64
        elif dtype == torch.int64 and entry.ndim == 2 and entry.dtype != torch.int64 and entry.dtype != torch.int32:
            dtype = torch.float32
    rows = [
        torch.constant_pad_nd(
            tensors.table(entry if entry.dtype == dtype else entry.to(dtype), numbers), [1, 0], float(image)
        )
        for image, entry in enumerate(boxes)
    ]
    if len(rows) == 0:
        return torch.empty([0, 1 + numbers], dtype=dtype, device=features.device)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def expect_list(boxes: object) -> None:
    if not isinstance(boxes, (list, tuple)):
        raise refusal("boxes", "a tensor or a list of tensors", type(boxes).__name__)


def _check(boxes: Tensor | list[Tensor], features: Tensor, name: str, numbers: int) -> None:
    tensors.expect(name, features)
    if isinstance(boxes, Tensor):
        return tensors.expect_boxes("boxes", boxes, _formats.of_rois(numbers))
    expect_list(boxes)
    for image, entry in enumerate(boxes):
        tensors.expect_real(f"boxes[{image}]", entry)
        tensors.expect_boxes(f"boxes[{image}]", entry, _formats.of_rois(numbers))
        if entry.device != features.device:
            raise refusal(f"boxes[{image}]", f"a tensor on {features.device}, like {name}", entry.device)
    _shapes.check_box_list([tensors.table(entry, numbers).shape for entry in boxes], features.shape, name, numbers)


def allocate_pooled(
    input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: object, numbers: int = 4
) -> Tensor:
    tensors.expect_features("input", input)
    return tensors.like(input, _shapes.pooled(input.shape, boxes.shape, output_size, "input", numbers))


def allocate_position_sensitive(input: Tensor, boxes: Tensor, output_size: Sequence[int], *_settings: object) -> Tensor:
    tensors.expect_features("input", input)
    return tensors.like(input, _shapes.position_sensitive(input.shape, boxes.shape, output_size))


def allocate_gradient(
    grad_output: Tensor, boxes: Tensor, input_size: Sequence[int], channels_last: bool, *_settings: object
) -> Tensor:
    tensors.expect_features("grad_output", grad_output)
    _shapes.expect_axes("input_size", input_size, "[N, C, H, W]")
    if any(side < 0 for side in input_size):
        raise refusal("input_size", "sizes of 0 or more", list(input_size))
    return tensors.empty(input_size, grad_output.dtype, grad_output.device, channels_last)


def check_grad_output(grad_output: Sequence[int], output_shape: Callable[[Sequence[int]], Sequence[int]]) -> None:
    """`output_shape` gives the shape of the forward result from its `output_size`."""
    _shapes.expect_axes("grad_output", grad_output, "[K, C, rows, columns]")
    _shapes.expect_shape("grad_output", grad_output, output_shape(grad_output[2:]))


def linear(saved: Sequence[Tensor], same: Callable[..., object], transpose: Callable[..., Tensor]) -> Derivatives:
    """The derivatives of `same(tensor, *saved)`, which is linear in `tensor`."""
    return Derivatives(
        saved=saved,
        backward=lambda grads, _wanted, *saved: [transpose(grads[0], *saved)],
        tangent=lambda tangents, *saved: same(tangents[0], *saved),
    )


class Linear(Generic[Params]):
    """Registers a RoI operator that is linear in its features, and its transpose, `<name>_backward`.

    Each is its own tangent and the other's backward, so derivatives of every order come from the two kernels.
    `settings` is the end of both schemas. These native functions do the work:

    - `<name>(input, boxes, settings, output)`
    - `<name>_backward(grad_output, boxes, settings, grad_input)`
    - `<name>_shape(input, boxes, output_size)`
    """

    def __init__(
        self,
        *,
        name: str,
        settings: Mapping[str, str],
        allocate: Callable[..., Tensor],
        decomposition: Callable[Params, Tensor],
    ) -> None:
        self._name, self._backward_name = name, f"{name}_backward"
        forward: FixedShape[..., Tensor] = FixedShape(
            name=name,
            tensors=INPUTS,
            settings={**OUTPUT_SIZE, **settings},
            allocate=allocate,
            fill=self._fill,
            check_shapes=self._output_shape,
            decomposition=decomposition,
            derivative=ByRule(inputs=1, rule=self._forward_rule),
        )
        backward: FixedShape[..., Tensor] = FixedShape(
            name=self._backward_name,
            tensors={"grad_output": "Tensor", "boxes": "Tensor"},
            settings={**INPUT_LAYOUT, **settings},
            allocate=allocate_gradient,
            fill=self._fill_gradient,
            check_shapes=self._check_backward,
            derivative=ByRule(inputs=1, rule=self._backward_rule),
        )
        self._forward, self._backward = forward.register(), backward.register()
        self.forward: Callable[Params, Tensor] = self._forward

    def _fill(self, output: Tensor, input: Tensor, boxes: Tensor, _size: Sequence[int], *settings: object) -> None:
        getattr(_native, self._name)(input, boxes, settings, output)

    def _fill_gradient(
        self,
        grad_input: Tensor,
        grad_output: Tensor,
        boxes: Tensor,
        _size: Sequence[int],
        _channels_last: bool,
        *settings: object,
    ) -> None:
        getattr(_native, self._backward_name)(grad_output, boxes, settings, grad_input)

    def _output_shape(self, input: Sequence[int], boxes: Sequence[int], size: Sequence[int], *_: object) -> list[int]:
        return list(getattr(_native, f"{self._name}_shape")(input, boxes, size))

    def _check_backward(
        self, grad_output: Sequence[int], boxes: Sequence[int], input: Sequence[int], *_: object
    ) -> None:
        check_grad_output(grad_output, lambda size: self._output_shape(input, boxes, size))

    def _forward_rule(
        self, _output: Tensor, input: Tensor, boxes: Tensor, output_size: Sequence[int], *settings: object
    ) -> Derivatives:
        input_size, channels_last = input.shape, tensors.is_channels_last(input)
        return linear(
            [boxes],
            same=lambda tangent, boxes: self._forward(tangent, boxes, output_size, *settings),
            transpose=lambda grad, boxes: self._backward(grad, boxes, input_size, channels_last, *settings),
        )

    def _backward_rule(
        self,
        _grad_input: Tensor,
        grad_output: Tensor,
        boxes: Tensor,
        input_size: Sequence[int],
        channels_last: bool,
        *settings: object,
    ) -> Derivatives:
        output_size = grad_output.shape[2:]
        return linear(
            [boxes],
            same=lambda tangent, boxes: self._backward(tangent, boxes, input_size, channels_last, *settings),
            transpose=lambda grad, boxes: self._forward(grad, boxes, output_size, *settings),
        )
