"""The operators that torchvision's Python code expects its extension to define."""

_BINS = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_POOL = f"Tensor input, Tensor rois, {_BINS}"
_INPUT_SIZE = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_SAMPLING = "int sampling_ratio, bool aligned"
_SENSITIVE = f"Tensor grad, Tensor rois, Tensor channel_mapping, {_BINS}"
_QUANTIZATION = "float input_scale, int input_zero_point, float rois_scale, int rois_zero_point"
_NMS = "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor"
_CONVOLUTION = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w, "
    "SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
    "bool use_mask"
)

SCHEMAS = {
    "nms": _NMS,
    "box_iou_rotated": "(Tensor boxes1, Tensor boxes2) -> Tensor",
    "roi_align": f"({_POOL}, {_SAMPLING}) -> Tensor",
    "_roi_align_backward": f"(Tensor grad, Tensor rois, {_BINS}, {_INPUT_SIZE}, {_SAMPLING}) -> Tensor",
    "roi_pool": f"({_POOL}) -> (Tensor, Tensor)",
    "_roi_pool_backward": f"(Tensor grad, Tensor rois, Tensor argmax, {_BINS}, {_INPUT_SIZE}) -> Tensor",
    "ps_roi_align": f"({_POOL}, int sampling_ratio) -> (Tensor, Tensor)",
    "_ps_roi_align_backward": f"({_SENSITIVE}, int sampling_ratio, {_INPUT_SIZE}) -> Tensor",
    "ps_roi_pool": f"({_POOL}) -> (Tensor, Tensor)",
    "_ps_roi_pool_backward": f"({_SENSITIVE}, {_INPUT_SIZE}) -> Tensor",
    "deform_conv2d": f"({_CONVOLUTION}) -> Tensor",
    "_deform_conv2d_backward": f"(Tensor grad, {_CONVOLUTION}) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
    # These two get no kernel, but the import needs them.
    "qnms": _NMS,
    "qroi_align": f"(Tensor input, Tensor rois, {_QUANTIZATION}, {_BINS}, {_SAMPLING}) -> Tensor",
}
