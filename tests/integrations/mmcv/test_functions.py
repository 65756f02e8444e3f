"""Each function that is supplied, called as mmcv calls it."""

import io
import itertools
import math
from importlib import import_module
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.nn.functional import conv2d, one_hot
from torchvision.ops import deform_conv2d, sigmoid_focal_loss

from boxwood import InputError
from tests.integrations.mmcv.calls import CALLS, Draw, assert_agree, attention_inputs, with_gradients
from tests.integrations.mmcv.compare import RECORD
from tests.references.box_iou_rotated import box_iou_rotated
from tests.references.ms_deform_attn import ms_deform_attn
from tests.support.accuracy import assert_accurate, assert_identical


@pytest.mark.parametrize("name", CALLS)
def test_results_and_gradients_are_the_compiled_mmcvs(ops, name, device):
    with np.load(RECORD) as record:
        theirs = [torch.from_numpy(record[key]) for key in record if key.startswith(f"{name}#")]
    assert_agree(CALLS[name](ops, Draw(0, device)), theirs)


# A compiled mmcv has the next functions only for CUDA, so they are compared with their definitions.


def assert_matches(function, reference, *tensors):
    """In value and in gradients."""
    ours = with_gradients(Draw(1, tensors[0].device), function, *(each.clone() for each in tensors))
    truth = with_gradients(
        lambda *shape: Draw(1)(*shape).double(), reference, *(each.cpu().double() for each in tensors)
    )
    for actual, expected in zip(ours, truth, strict=True):
        assert actual.dtype == tensors[0].dtype
        assert_accurate(actual, expected)


def assert_is_attention(function, device):
    value, shapes, starts, locations, weights = attention_inputs(Draw(0, device))
    assert_matches(
        lambda value, *rest: function(value, shapes, starts, *rest, 64),
        lambda value, *rest: ms_deform_attn(value, shapes, *rest),
        value,
        locations,
        weights,
    )


def test_attention(ops, device):
    assert_is_attention(ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply, device)


def test_attention_extension_of_research_repositories(ops, device):
    extension = import_module("MultiScaleDeformableAttention")

    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(context, *args):
            context.save_for_backward(*args[:5])
            return extension.ms_deform_attn_forward(*args)

        @staticmethod
        def backward(context, grad):
            value, locations, weights = extension.ms_deform_attn_backward(*context.saved_tensors, grad, 64)
            return value, None, None, locations, weights, None

    assert_is_attention(Attention.apply, device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (1.5, 0.7), (0.0, 0.5)])
def test_focal_loss(ops, gamma, alpha, dtype, device):
    logits, target = (6 * Draw(0, device)(5, 3)).to(dtype), torch.tensor([0, 3, 2, 1, 3])  # 3 is the background.
    hot = one_hot(target)[:, :3].double()
    assert_matches(
        lambda logits: ops.sigmoid_focal_loss(logits, target.to(device), gamma, alpha, None, "none"),
        lambda logits: sigmoid_focal_loss(logits, hot, alpha, gamma),
        logits,
    )


def test_focal_loss_in_half_precision_is_rounded_once(ops):
    logits, target = (6 * Draw(0)(50, 3)).half(), torch.arange(50) % 4
    truth = sigmoid_focal_loss(logits.double(), one_hot(target)[:, :3].double())
    assert_accurate(ops.sigmoid_focal_loss(logits, target, 2.0, 0.25, None, "none"), truth)


def test_focal_loss_weighs_each_row_by_its_target(ops):
    target, weight = torch.tensor([0, 3, 2, 1]), torch.tensor([0.5, 2, 3])
    rows = torch.tensor([[0.5], [1], [3], [2]])
    assert_matches(
        lambda logits: ops.sigmoid_focal_loss(logits, target, 2.0, 0.25, weight, "mean"),
        lambda logits: (sigmoid_focal_loss(logits, one_hot(target)[:, :3].double()) * rows).sum() / 4,
        Draw(0)(4, 3),
    )


@pytest.mark.parametrize("gamma", [2.0, 0.5, 0.0])
@pytest.mark.parametrize("weight", [None, torch.tensor([0.5, 2, 3])], ids=["plain", "weighted"])
def test_softmax_focal_loss(ops, gamma, weight):
    target = torch.tensor([0, 2, -1, 1, 2])  # A negative one is ignored.

    def reference(logits):
        hit = logits.softmax(1)[range(5), target]
        factors = 0.3 * (target >= 0).double() * (1 if weight is None else weight[target])
        return (-factors * (1 - hit) ** gamma * hit.log()).mean()

    assert_matches(
        lambda logits: ops.softmax_focal_loss(logits, target, gamma, 0.3, weight, "mean"), reference, Draw(0)(5, 3)
    )
    certain = torch.tensor([[200.0, 0, 0]], requires_grad=True)
    loss = ops.softmax_focal_loss(certain, target[:1], gamma, 0.3, weight, "sum")
    assert (loss.item(), torch.autograd.grad(loss, certain)[0].tolist()) == (0, [[0, 0, 0]])


def test_roi_pool_does_not_round_its_corners(ops, device):
    assert ops.RoIPool(1)(torch.arange(16.0).view(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]])).item() == 10
    inside, beyond, inverted, tiny = (
        [1, 2.3, 1.1, 13.7, 9.9],
        [0, -9, 4.2, 30, 41],
        [1, 9, 2, 3, 8],
        [0, 4.1, 4.1, 4.2, 4.2],
    )
    rois = torch.tensor([inside, beyond, inverted, tiny])

    def reference(maps):
        pooled = maps.new_zeros(len(rois), 3, 2, 3)
        for nth, (image, x1, y1, x2, y2) in enumerate(rois.tolist()):
            for row, column in itertools.product(range(2), range(3)) if x2 + 1 > x1 else ():
                ys, xs = (
                    slice(
                        max(math.floor(start / 2 + size * place), 0), max(math.ceil(start / 2 + size * (place + 1)), 0)
                    )
                    for start, size, place in [(y1, (y2 + 1 - y1) / 4, row), (x1, (x2 + 1 - x1) / 6, column)]
                )
                if (pixels := maps[int(image), :, ys, xs]).numel():
                    pooled[nth, :, row, column] = pixels.amax((1, 2))
        return pooled

    assert_matches(lambda maps: ops.RoIPool((2, 3), 0.5)(maps, rois.to(device)), reference, Draw(0, device)(2, 3, 7, 9))
    assert ops.RoIPool(2)(torch.ones(1, 3, 4, 4), rois[:0]).shape == (0, 3, 2, 2)


def test_focal_loss_of_extreme_logits(ops):
    logits = torch.tensor([[-200.0, 200], [200, -200]], requires_grad=True)
    loss = ops.sigmoid_focal_loss(logits, torch.tensor([0, 0]), 2.0, 0.25, None, "none")
    assert loss.tolist() == [[50, 150], [0, 0]]
    assert torch.autograd.grad(loss.sum(), logits)[0].tolist() == [[-0.25, 0.75], [0, 0]]


@pytest.mark.parametrize(("kernel", "padding"), [((3, 3), (1, 1)), ((1, 1), (0, 0)), ((3, 5), (1, 2))])
def test_masked_convolution(ops, kernel, padding, device):
    draw = Draw(0, device)
    maps, mask, weight, bias = draw(1, 3, 6, 7), draw(1, 6, 7), draw(4, 3, *kernel), draw(4)
    whole = conv2d(*(each.cpu().double() for each in (maps, weight, bias)), padding=padding)
    assert_accurate(ops.masked_conv2d(maps, mask, weight, bias, padding), whole * (mask.cpu() > 0))


def test_differentiable_rotated_iou(ops, device):
    draw = Draw(0, device)
    first = draw.rotated(8).view(2, 4, 5)
    second = first + 0.4 * draw(2, 4, 5)
    factors = torch.tensor([1, 1, 1, 1, -180 / math.pi], dtype=torch.float64)
    assert_matches(
        ops.diff_iou_rotated_2d, lambda *both: box_iou_rotated(*(each * factors for each in both), True), first, second
    )
    # Which way angles turn is mmcv's to say, and this function's results are recorded from it.
    plain = ops.box_iou_rotated(first.flatten(0, 1), second.flatten(0, 1), aligned=True)
    assert_identical(ops.diff_iou_rotated_2d(first, second).flatten(), plain)


# Unusual input


def test_no_boxes(ops):
    boxes, scores, maps = torch.empty(0, 4), torch.empty(0), torch.ones(1, 2, 4, 4, requires_grad=True)
    for method in ("naive", "linear"):
        assert ops.soft_nms(boxes, scores, method=method)[0].shape == (0, 5)
    assert ops.nms(boxes, scores, 0.5, offset=1)[0].shape == (0, 5)
    assert ops.box_iou_rotated(torch.empty(0, 5), torch.ones(3, 5)).shape == (0, 3)
    for pooled in ops.RoIAlign(2)(maps, torch.empty(0, 5)), ops.RoIAlignRotated(2, 1)(maps, torch.empty(0, 6)):
        assert pooled.shape == (0, 2, 2, 2)
        assert not torch.autograd.grad(pooled.sum(), maps)[0].any()


@pytest.mark.parametrize("name", [name for name in CALLS if name.startswith(("roi_align", "deform", "modulated"))])
def test_channels_last(ops, name):
    """mmcv makes gradients in the layout of their tensors."""

    class ChannelsLast(Draw):
        def __call__(self, *shape, **limits):
            tensor = super().__call__(*shape, **limits)
            return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor

    assert_agree(CALLS[name](ops, ChannelsLast(0)), CALLS[name](ops, Draw(0)))


def test_the_offset_is_not_rounded_away_in_half_precision(ops):
    boxes = torch.tensor([[4096.0, 0, 4096, 9]] * 2, dtype=torch.float16)
    assert ops.nms(boxes, torch.tensor([0.5, 0.9]), 0.5, offset=1)[1].tolist() == [1]


@pytest.mark.parametrize("split_thr", [2, 10000])
@pytest.mark.parametrize("kind", [{}, {"type": "soft_nms", "method": "naive"}, {"class_agnostic": True}], ids=str)
@pytest.mark.parametrize("box_dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_batched_nms_in_half_precision(ops, box_dtype, kind, split_thr):
    boxes = torch.tensor([[0, 0, 1000, 800], [100, 100, 130, 130], [102, 100, 132, 130]], dtype=box_dtype)
    scores, config = torch.tensor([0.9, 0.8, 0.7]).half(), {"iou_threshold": 0.5, "split_thr": split_thr, **kind}
    detections, keep = ops.batched_nms(boxes, scores, torch.tensor([0, 79, 79]), config)
    assert keep.tolist() == [0, 1]
    assert_identical(detections, torch.cat([boxes, scores[:, None]], 1)[:2])


@pytest.mark.parametrize("split_thr", [2, 100])
@pytest.mark.parametrize("dtypes", [(torch.float64, torch.float32), (torch.float32, torch.float64)])
def test_batched_soft_nms_of_mixed_dtypes(ops, dtypes, split_thr):
    boxes, scores = torch.tensor([[0, 0, 4, 4], [0, 0, 4, 3]], dtype=dtypes[0]), torch.tensor([1, 0.5], dtype=dtypes[1])
    config = {"type": "soft_nms", "iou_threshold": 0.5, "split_thr": split_thr}
    detections, _ = ops.batched_nms(boxes, scores, torch.zeros(2), config)
    assert_identical(detections, torch.tensor([[0, 0, 4, 4, 1], [0, 0, 4, 3, 0.125]], dtype=torch.float64))


def test_batched_nms_calls_the_programs_own_apply(ops):
    arguments = torch.tensor([[0.0, 0, 4, 4]] * 2), torch.tensor([0.9, 0.8]), torch.zeros(2), {"iou_threshold": 0.5}
    compiled = torch.compile(lambda: ops.batched_nms(*arguments), backend="eager", fullgraph=True)
    assert ops.batched_nms(*arguments)[1].tolist() == compiled()[1].tolist() == [0]
    with mock.patch.object(import_module("mmcv.ops.nms").NMSop, "apply", return_value=torch.arange(2)):
        assert ops.batched_nms(*arguments)[1].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore")
def test_the_older_onnx_exporter_gets_a_word_of_advice(ops):
    with pytest.warns(UserWarning, match="roi_align_forward to ONNX.*Pass dynamo=True"):
        torch.onnx.export(ops.RoIAlign(2), (torch.ones(1, 1, 4, 4), torch.zeros(1, 5)), io.BytesIO(), dynamo=False)


@pytest.mark.parametrize("kind", ["nms", "soft_nms", "nms_rotated"])
def test_batched_nms_keeps_labels_apart_at_negative_coordinates(ops, kind):
    box = [-40.0, -40, 30, 30, 0] if kind == "nms_rotated" else [-40.0, -40, 6, 6]
    boxes, scores = torch.tensor([box] * 2), torch.tensor([0.9, 0.8])
    detections, _ = ops.batched_nms(boxes, scores, torch.arange(2), {"type": kind, "iou_threshold": 0.1})
    assert_identical(detections, torch.column_stack([boxes, scores]))


def test_deformable_convolution_of_a_batch_that_the_step_does_not_divide(ops):
    draw = Draw(0)
    assert_matches(ops.deform_conv2d, deform_conv2d, draw(40, 2, 4, 4), draw(40, 18, 2, 2), draw(2, 2, 3, 3))


@pytest.mark.parametrize(("starts", "pixels"), [([4, 0], 16), ([1, 15], 20), ([0, 12], 19)])
@pytest.mark.parametrize("may_read", [True, False])
def test_attention_reads_each_level_from_its_start(ops, starts, pixels, may_read, device, monkeypatch):
    """In a graph the starts are handled as on a GPU, without being read."""
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: not may_read)
    _, shapes, _, locations, weights = attention_inputs(Draw(0, device))
    attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply

    def reference(value, *rest):
        return ms_deform_attn(
            torch.cat([value[:, starts[0] :][:, :12], value[:, starts[1] :][:, :4]], 1), shapes, *rest
        )

    value, table = Draw(1, device)(2, pixels, 2, 3), torch.tensor(starts, device=device)
    assert_matches(lambda value, *rest: attend(value, shapes, table, *rest, 64), reference, value, locations, weights)


def test_attention_refuses_a_level_beyond_the_value(ops):
    value, shapes, starts, *rest = attention_inputs(Draw(0))
    with pytest.raises(InputError, match=r"level_start_index: expected levels within the 16 pixels .* got \[1, 13\]"):
        ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply(value, shapes, starts + 1, *rest, 64)


@pytest.mark.filterwarnings("ignore")
def test_onnx_export_finds_our_translations(ops):
    draw = Draw(0)

    class Head(torch.nn.Module):
        def forward(self, maps, offset, weight, boxes, scores, labels, *attention):
            _, keep = ops.batched_nms(boxes, scores, labels, {"iou_threshold": 0.3})
            rois = torch.nn.functional.pad(boxes[keep], [1, 0])
            attend = ops.multi_scale_deform_attn.MultiScaleDeformableAttnFunction.apply
            return (
                ops.roi_align(ops.deform_conv2d(maps, offset, weight), rois, 2, 0.5, 2),
                ops.nms(boxes, scores, 0.3)[0],
                attend(*attention, 64),
            )

    inputs = draw(1, 2, 9, 9), draw(1, 18, 7, 7), draw(2, 2, 3, 3), draw.boxes(9), draw.scores(9), draw.labels(9)
    inputs += attention_inputs(draw)
    exported = torch.onnx.export(Head().eval(), inputs, verbose=False).model_proto
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    outputs = session.run(None, {each.name: x.numpy() for each, x in zip(session.get_inputs(), inputs, strict=True)})
    torch.testing.assert_close(tuple(map(torch.from_numpy, outputs)), Head()(*inputs))


def test_arguments_are_not_changed(ops):
    rois = torch.tensor([[0, 2, 2, 0.5, 3, 1]])
    ops.RoIAlignRotated(2, 0.5, aligned=False)(torch.ones(1, 1, 4, 4), rois)
    assert rois.tolist() == [[0, 2, 2, 0.5, 3, 1]]


def test_offsets_and_masks_that_do_not_fit_are_refused(ops):
    maps, weight = torch.ones(1, 2, 4, 4), torch.ones(2, 2, 1, 1)
    with pytest.raises(InputError, match=r"offset: expected shape \[1, 2, 4, 4\]"):
        ops.modulated_deform_conv2d(maps, torch.ones(1, 2, 3, 4), torch.ones(1, 1, 4, 4), weight)
    with pytest.raises(InputError, match=r"mask: expected shape \[1, 1, 4, 4\]"):
        ops.modulated_deform_conv2d(maps, torch.ones(1, 2, 4, 4), torch.ones(2, 1, 4, 4), weight)
    with pytest.raises(InputError, match="offset: expected 2 channels"):
        ops.deform_conv2d(maps, torch.ones(1, 4, 4, 4), weight)
    with pytest.raises(InputError, match="offset"):
        ops.deform_conv2d(maps, torch.ones(1, 2, 5, 5), weight)


def test_what_is_lacking_fails_with_its_name(ops):
    maps, rois = torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]])
    with pytest.raises(NotImplementedError, match=r"mmcv\._ext\.prroi_pool_forward\."):
        ops.PrRoIPool(2)(maps, rois)
    with pytest.raises(NotImplementedError, match="roi_align_forward with pool_mode='max'"):
        ops.RoIAlign(2, pool_mode="max")(maps, rois)


def test_mmcv_and_mmengine_see_an_extension(ops):
    assert import_module("mmengine.utils.dl_utils").mmcv_full_available()
    assert "boxwood" in ops.get_compiler_version()
    assert ops.get_compiling_cuda_version() == "not available"


def test_cuda_tensors_are_taken(ops):
    inputs = attention_inputs(Draw(0))
    with FakeTensorMode():
        fakes = [torch.empty(each.shape, dtype=each.dtype, device="cuda") for each in inputs]
        assert ops.multi_scale_deform_attn.ext_module.ms_deform_attn_forward(*fakes, 64).is_cuda


def test_exported_attention_does_not_depend_on_boxwood(ops):
    value, shapes, _, locations, weights = attention_inputs(Draw(0))
    levels = shapes.tolist()

    class Attention(torch.nn.Module):
        def forward(self, value, *rest):
            return ops.multi_scale_deform_attn.multi_scale_deformable_attn_pytorch(value, levels, *rest)

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        Attention()(value, locations, weights)
    assert not any("grid_sample" in event.name for event in profile.events())
    graph = str(torch.export.export(Attention(), (value, locations, weights)).graph)
    assert "grid_sample" in graph
    assert "boxwood" not in graph
