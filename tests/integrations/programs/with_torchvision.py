import functools
import inspect
import pickle
from types import SimpleNamespace
from unittest import mock

import onnxruntime
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional
from torchvision import ops, tv_tensors
from torchvision.models.detection import roi_heads
from torchvision.ops import poolers

from tests.integrations.programs import Module, boxes, changing_afterwards, exported, jacobians, with_gradients

OVERLAPS = ops.box_iou, ops.generalized_box_iou, ops.distance_box_iou, ops.complete_box_iou
LOSSES = ops.generalized_box_iou_loss, ops.distance_box_iou_loss, ops.complete_box_iou_loss


def pyramid(strides=(4, 8, 16)):
    """A function of the finest map and the boxes, and that map."""
    finest, *others = (torch.randn(1, 2, 128 // stride, 128 // stride) for stride in strides)
    pooler = ops.MultiScaleRoIAlign(list("abc"), 2, 2, canonical_scale=24, canonical_level=3)
    return lambda maps, table: pooler(dict(zip("abc", [maps, *others], strict=True)), [table], [(128, 128)]), finest


def head():
    pool, maps = pyramid()

    def run(maps, table, scores, labels):
        return ops.batched_nms(table, scores, labels, 0.3), ops.box_iou(table, table), pool(maps, table)

    inputs = maps, boxes(12), torch.rand(12), torch.randint(2, (12,))
    run(*inputs)
    return run, inputs


def program_every_operator():
    maps, rois = torch.randn(1, 8, 12, 12), [boxes(3, 6)]
    pooling = ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool
    return [
        *(with_gradients(lambda maps, pool=pool: pool(maps, rois, 2), maps) for pool in pooling),
        with_gradients(ops.deform_conv2d, maps, torch.randn(1, 2, 12, 12), torch.randn(2, 8, 1, 1) / 4),
        *(with_gradients(overlap, boxes(5), boxes(7)) for overlap in OVERLAPS),
        *(ops.nms(boxes(30), torch.rand(30), threshold) for threshold in (0.3, torch.nan)),
        ops.masks_to_boxes(torch.rand(3, 9, 9) < 0.05),
        roi_heads.paste_masks_in_image(torch.rand(3, 1, 5, 5), boxes(3, 20), (30, 30)),
    ]


def program_losses():
    """On pixels, on normalised boxes where `eps` shows, and on inverted ones."""
    pairs = [(boxes(6, extent).double(), boxes(6, extent).double()) for extent in (1, 0.01)]
    pairs += [(boxes(6), boxes(6)), (boxes(6).flip(1), boxes(6)), (boxes(1)[0], boxes(1)[0]), (boxes(0), boxes(0))]
    options = {}, {"reduction": "mean"}, {"reduction": "sum", "eps": 0.01}
    results = [
        with_gradients(lambda *pair, loss=loss, chosen=chosen: loss(*pair, **chosen), *pair)
        for loss in LOSSES
        for pair in pairs
        for chosen in options
    ]
    return results, [loss(boxes(3).long(), boxes(3).half()) for loss in LOSSES]


def program_pyramids_with_a_gap_or_a_repeat():
    table = torch.cat([boxes(20), torch.tensor([[0.0, 0, 120, 120]])])
    return [pool(maps, table) for pool, maps in map(pyramid, [(4, 16, 32), (4, 8, 32), (8, 8, 16)])]


def program_boxes_on_no_level():
    pool, maps = pyramid()
    table = torch.tensor([[30.0, 10, 10, 40], [30, 40, 10, 10], [5, 5, 5, 5], [torch.nan, 1, 2, 3]])
    return with_gradients(lambda maps: pool(maps, table), maps)


def program_subclasses_of_tensors():
    table = tv_tensors.BoundingBoxes(boxes(3, 20), format="XYXY", canvas_size=(30, 30))
    masks, results = tv_tensors.Mask(torch.rand(3, 1, 5, 5)), []
    for kind in ("Tensor", "TVTensor"):
        with tv_tensors.set_return_type(kind):
            results += [ops.box_iou(table, table), ops.masks_to_boxes(masks[:, 0] > 0.8)]
    results.append(roi_heads.paste_masks_in_image(masks.data, table, (30, 30)))
    return [(type(result).__name__, result.as_subclass(torch.Tensor)) for result in results]


def program_jacobians():
    first, second = boxes(3), boxes(3)
    results = [jacobians(lambda table, overlap=overlap: overlap(table, second), first) for overlap in OVERLAPS]
    pool, maps = pyramid((16, 32, 64))
    for function, tensor in [
        (lambda maps: pool(maps, first), maps),
        (lambda maps: ops.roi_align(maps, [first], 2, 1 / 16), maps),
        (lambda offset: ops.deform_conv2d(maps, offset, torch.ones(1, 2, 1, 1)), torch.rand(1, 2, 8, 8)),
        (lambda table: ops.generalized_box_iou_loss(table, second), first),
    ]:
        results.append(torch.autograd.functional.jacobian(function, tensor, vectorize=True))
    return results


def program_overrides():
    run, inputs = head()
    results = []
    for owner, name, override in [
        (ops.boxes, "nms", lambda table, scores, threshold: scores.argsort()),
        (ops.boxes, "box_area", lambda table, fmt: table[..., 2] * table[..., 3]),
        (poolers, "roi_align", lambda maps, rois, output_size, **_: ops.roi_pool(maps, rois, output_size, 0.1)),
        (torch.ops.torchvision, "nms", lambda table, scores, threshold: scores.argsort()),
        (torch.ops.torchvision, "roi_align", lambda maps, rois, *_: ops.roi_pool(maps, rois, 2, 0.1)),
        (poolers.LevelMapper, "__call__", lambda self, tables: torch.zeros(12).long()),
    ]:
        with mock.patch.object(owner, name, override):
            results.append(run(*inputs))
    nearest = SimpleNamespace(pad=functional.pad, interpolate=lambda x, size, **_: functional.interpolate(x, size))
    for name, override in [("expand_boxes", lambda table, scale: table), ("F", nearest)]:
        with mock.patch.object(roi_heads, name, override):
            results.append(roi_heads.paste_masks_in_image(torch.rand(3, 1, 5, 5), boxes(3, 20), (30, 30)))
    return results, run(*inputs)


def program_writing_before_backward():
    pool, maps = pyramid()
    centred = functools.partial(ops.box_iou, fmt="cxcywh")
    target, turned = boxes(3), boxes(3)
    overlaps = centred(turned.requires_grad_(), target)
    target += 1
    return [
        torch.autograd.grad(overlaps.sum(), turned),
        changing_afterwards(pool, maps, boxes(5), changed=[0, 1]),
        *(changing_afterwards(each, boxes(3), boxes(3), changed=[]) for each in (ops.complete_box_iou, *LOSSES)),
    ]


def program_introspection():
    functions = ops.batched_nms, ops.box_iou, ops.masks_to_boxes, ops.complete_box_iou_loss
    return [
        (pickle.dumps(each), inspect.getsource(each), str(inspect.signature(each)), each.__doc__, list(vars(each)))
        for each in functions
    ]


def program_exports():
    run, inputs = head()
    traced = make_fx(lambda table: ops.generalized_box_iou(table, table))(inputs[1])
    strict = exported(lambda table: ops.box_iou(table, table), inputs[1], strict=True)
    return exported(run, *inputs), strict, traced.code


def program_onnx():
    run, inputs = head()
    model = torch.onnx.export(Module(run).eval(), inputs, verbose=False).model_proto
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {each.name: tensor.numpy() for each, tensor in zip(session.get_inputs(), inputs, strict=True)}
    return list(map(torch.from_numpy, session.run(None, feed)))
