"""Prints what each kernel moves through global memory, on reduced versions of the benchmark's workloads.

Sectors are 32 bytes, counted for each request of a warp, as if there were no cache. A kernel's least is what it would
move if it touched no byte twice and wasted none. A job's least is reading each argument and writing each result once.
The caller's matrix products are not counted.
"""

from functools import partial
from itertools import product

import torch

from benches import workloads
from boxwood import ops
from tests.contract.case import map_tensors, tensors
from tests.cuda import standin
from tests.cuda.host import Host
from tests.support.layouts import channels_last

SECTOR = 32
LAYOUTS = {"NCHW": torch.clone, "NHWC": channels_last}


def roi(function, name, channels, shrink, options=3):
    """The RoIs that start in a corner of the map, so that they are as large and as crowded as in the whole."""
    features, rois, *rest = workloads.roi(name)
    height, width = (side // shrink for side in features.shape[2:])
    rois = rois[(rois[:, 1:3] * rest[1] < torch.tensor([width, height])).all(1)]
    return lambda input, rois: function(input, rois, *rest[:options]), [features[:, :channels, :height, :width]], [rois]


def pyramid():
    features, (boxes,), image_shapes = workloads.pyramid()
    maps = {name: map[:, :32, : map.shape[2] // 2, : map.shape[3] // 2] for name, map in features.items()}
    pool, sizes = ops.MultiScaleRoIAlign(list(maps), 7, 2), [(h // 2, w // 2) for h, w in image_shapes]
    return lambda *t: pool(dict(zip(maps, t, strict=False)), [t[-1]], sizes), list(maps.values()), [boxes[:250] / 2]


def deform_conv(name):
    input, offset, weight, bias, mask = workloads.deform_conv(name)
    input, offset, mask = (tensor[:1, :, :24, :32] for tensor in (input, offset, mask))
    return lambda *t: ops.deform_conv2d(*t[:4], padding=1, mask=t[4]), [input, offset, weight, bias, mask], []


def nms(name):
    *arguments, threshold = workloads.nms(name)
    return partial(ops.nms, iou_threshold=threshold), [], arguments


def rotated_roi():
    features, rois, *settings = workloads.rotated_roi("box_head")
    rois = rois[(rois[:, 1:3] < torch.tensor([304, 200])).all(1)]
    return lambda input, rois: ops.roi_align_rotated(input, rois, *settings), [features[:, :64, :50, :76]], [rois]


def attention():
    value, shapes, *rest = workloads.attention("encoder", [(16, 24), (8, 12), (4, 6), (2, 3)])
    return lambda value, *rest: ops.ms_deform_attn(value, shapes, *rest), [value, *rest], []


def multiclass():
    head = workloads.detector_head(1)
    return (
        partial(ops.multiclass_nms, iou_threshold=0.5, max_output=300, score_threshold=0.25),
        [],
        [head[..., :4], head[..., 4:]],
    )


# Each gives a function, its differentiable arguments and then its others.
JOBS = {
    "roi_align box_head": partial(roi, ops.roi_align, "box_head", 64, 4),
    "roi_align mask_head": partial(roi, ops.roi_align, "mask_head", 64, 2),
    "multi_scale_roi_align": pyramid,
    "roi_pool vgg": partial(roi, ops.roi_pool, "vgg", 64, 2, options=2),
    "ps_roi_align rfcn": partial(roi, ops.ps_roi_align, "rfcn", 4 * 49, 2),
    "deform_conv2d res3": partial(deform_conv, "res3"),
    "roi_align_rotated box_head": rotated_roi,
    "ms_deform_attn encoder": attention,
    "nms proposals": partial(nms, "proposals"),
    "multiclass_nms": multiclass,
}


def measured(job, function, arguments):
    """Prints the rows of one call, and returns its result."""
    with standin.recorded() as calls:
        result = function()
    outputs = sum(tensor.numel() for tensor in tensors(result))

    def row(kernel, calls, least_bytes):
        sectors, atomics = sum(call.sectors for call in calls), sum(call.atomics for call in calls)
        counts = [f"{count / outputs:.3g}" for count in (sectors, least_bytes / SECTOR, atomics)]
        print("|", " | ".join([job, kernel, *counts, f"{sectors * SECTOR / least_bytes:.1f}"]), "|")

    kernels = dict.fromkeys(call.kernel for call in calls if call.kernel)
    for kernel in kernels:
        launches = [call for call in calls if call.kernel == kernel]
        row(kernel, launches, sum(call.distinct_bytes for call in launches))
    if len(kernels) > 2:
        row("whole job", calls, sum(tensor.nbytes for tensor in tensors([arguments, result])))
    return result


def report(job, layout):
    torch.manual_seed(0)
    function, inputs, others = JOBS[job]()
    if (not inputs or job.startswith("ms_")) and layout != "NCHW":
        return
    inputs = map_tensors(lambda tensor: LAYOUTS[layout](tensor.contiguous()).requires_grad_(), inputs)
    name, arguments = f"{job}, {layout}" if inputs else job, [*inputs, *others]
    output = measured(name, partial(function, *arguments), arguments)
    if inputs:
        grad = torch.randn_like(output)
        measured(f"{name}, backward", partial(torch.autograd.grad, output, inputs, grad), [grad, arguments])


if __name__ == "__main__":
    print("| Job | Kernel | Sectors per output | Least | Atomics per output | Sectors / least |")
    print("|---" * 6 + "|")
    with Host().diverting():
        for job, layout in product(JOBS, LAYOUTS):
            report(job, layout)
