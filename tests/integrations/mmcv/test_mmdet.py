"""Unmodified mmdet on mmcv-lite. It runs in another process, because mmengine changes settings of the whole process."""

import json

from tests.support.processes import python


def test_tiny_detectors_train_and_detect(tmp_path):
    result = python("-m", "tests.integrations.mmcv.tiny", str(tmp_path), CUDA_VISIBLE_DEVICES="")
    report = json.loads(result.stdout.splitlines()[-1])
    assert (report["steps"], report["detections"]) == (1, 20)
    assert "multi_scale_deformable_attn_pytorch: took" in report["patch"]
    assert "batched_nms: took" in report["patch"]
    # On a CPU, mmdet calls none of the others. `test_functions.py` does.
    assert set(report["called"]) == {
        *("nms", "softnms", "nms_match", "roi_align_forward", "roi_align_backward"),
        *("deform_conv_forward", "deform_conv_backward_input", "deform_conv_backward_parameters"),
        *("modulated_deform_conv_forward", "modulated_deform_conv_backward"),
        *("masked_im2col_forward", "masked_col2im_forward"),
    }
