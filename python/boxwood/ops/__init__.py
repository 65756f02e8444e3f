"""The operators on torch tensors. They are registered as `torch.ops.boxwood.*` when this is imported."""

from boxwood._errors import requiring as _requiring

with _requiring(
    "torch",
    "boxwood.ops needs torch 2.9 or later: install boxwood with its extra, as in `pip install '.[torch]'` in a "
    "clone, or run `pip install torch`. boxwood.numpy works without it.",
):
    import torch  # noqa: F401

from boxwood._torch import attach as _attach  # noqa: F401
from boxwood.ops.assign_task_aligned import assign_task_aligned
from boxwood.ops.box_iou import box_iou
from boxwood.ops.box_iou_rotated import box_iou_rotated
from boxwood.ops.connected_components import connected_components
from boxwood.ops.crop_boxes import crop_boxes
from boxwood.ops.deform_conv2d import DeformConv2d, deform_conv2d
from boxwood.ops.letterbox import letterbox
from boxwood.ops.mask_iou import mask_iou
from boxwood.ops.mask_nms import mask_nms
from boxwood.ops.masks_to_boxes import masks_to_boxes
from boxwood.ops.merge_boxes import merge_boxes
from boxwood.ops.ms_deform_attn import ms_deform_attn
from boxwood.ops.multi_scale_roi_align import MultiScaleRoIAlign, multi_scale_roi_align
from boxwood.ops.multiclass_nms import multiclass_nms
from boxwood.ops.nms import batched_nms, nms, nms_rotated
from boxwood.ops.paste_masks import paste_masks
from boxwood.ops.ps_roi_align import PSRoIAlign, ps_roi_align
from boxwood.ops.ps_roi_pool import PSRoIPool, ps_roi_pool
from boxwood.ops.resize_argmax import resize_argmax
from boxwood.ops.resize_masks import resize_masks
from boxwood.ops.roi_align import RoIAlign, roi_align
from boxwood.ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from boxwood.ops.roi_pool import RoIPool, roi_pool
from boxwood.ops.soft_nms import soft_nms

__all__ = [
    "DeformConv2d",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIAlignRotated",
    "RoIPool",
    "assign_task_aligned",
    "batched_nms",
    "box_iou",
    "box_iou_rotated",
    "connected_components",
    "crop_boxes",
    "deform_conv2d",
    "letterbox",
    "mask_iou",
    "mask_nms",
    "masks_to_boxes",
    "merge_boxes",
    "ms_deform_attn",
    "multi_scale_roi_align",
    "multiclass_nms",
    "nms",
    "nms_rotated",
    "paste_masks",
    "ps_roi_align",
    "ps_roi_pool",
    "resize_argmax",
    "resize_masks",
    "roi_align",
    "roi_align_rotated",
    "roi_pool",
    "soft_nms",
]
