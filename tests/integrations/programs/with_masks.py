"""Masks after the network. Resizing to these sizes rounds little or nothing, so every pixel can be compared."""

from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image
from rfdetr.models.postprocess import PostProcess
from segment_anything import SamAutomaticMaskGenerator, SamPredictor
from transformers import MaskGenerationPipeline
from transformers.models.sam3_video import modeling_sam3_video

from tests.support import segmenters
from tests.support.segmenters import post_process, processors

IMAGE = np.zeros((96, 128, 3), np.uint8)
SIZES = [(128, 128), (64, 128)]
LENIENT = {"pred_iou_thresh": 0.6, "stability_score_thresh": 0.7}


def program_generation_in_transformers():
    results = []
    for processor in processors("filter_masks"):
        kind = type(processor)
        processor = (
            segmenters.sam_processor(kind) if "SamI" in kind.__name__ else kind(size={"height": 64, "width": 64})
        )
        generate = MaskGenerationPipeline(model=segmenters.sam(), image_processor=processor, device="cpu")
        for options in LENIENT | {"output_rle_mask": True, "output_bboxes_mask": True}, {"pred_iou_thresh": 2}:
            with segmenters.recorded_sam():
                results.append(generate(Image.fromarray(IMAGE), points_per_crop=3, points_per_batch=5, **options))
        assert len(results[-2]["masks"]) > 2
    return results


def program_generation_in_the_packages():
    options = LENIENT | {"points_per_side": 3, "points_per_batch": 5}
    generators = [
        SamAutomaticMaskGenerator(segmenters.first_package_sam(), **options, **more)
        for more in ({}, {"min_mask_region_area": 40, "output_mode": "coco_rle"}, {"min_mask_region_area": 900})
    ]
    generators += [segmenters.second_package_generator(**options, use_m2m=refines) for refines in (False, True)]
    results = [generator.generate(IMAGE) for generator in generators]
    assert all(results)
    return results


def program_prompts_in_the_packages():
    results = []
    for predictor in SamPredictor(segmenters.first_package_sam()), segmenters.second_package_generator().predictor:
        predictor.set_image(IMAGE)
        results += [predictor.predict(np.ones((1, 2)), np.ones(1), return_logits=logits) for logits in (False, True)]
    return results


def program_post_process_masks():
    choices = {}, {"binarize": False}, {"mask_threshold": 1.5, "apply_non_overlapping_constraints": True}
    method = "post_process_masks"
    return [
        post_process(each, method, [(96, 128), (128, 64)], **chosen)
        for each in processors(method)
        for chosen in choices
    ]


def program_semantic():
    method = "post_process_semantic_segmentation"
    return [post_process(each, method, SIZES) for each in processors(method)]


def program_panoptic():
    method, fused = "post_process_panoptic_segmentation", {"label_ids_to_fuse": {0, 2}, "stuff_classes": [0, 2]}
    choices = {"overlap_mask_area_threshold": 0.2}, {"threshold": 1}
    return [post_process(each, method, SIZES, **fused, **chosen) for each in processors(method) for chosen in choices]


def program_instances():
    method, lenient = "post_process_instance_segmentation", {"overlap_mask_area_threshold": 0.2}
    choices = {}, {"return_coco_annotation": True}, {"return_binary_maps": True}, {"threshold": 1}
    return [post_process(each, method, SIZES, **lenient, **chosen) for each in processors(method) for chosen in choices]


def program_masks_of_rfdetr():
    outputs = segmenters.outputs_for(SimpleNamespace())
    named = {
        "pred_logits": outputs.class_queries_logits,
        "pred_boxes": torch.rand(2, 12, 4),
        "pred_masks": outputs.pred_masks,
    }
    return PostProcess(num_select=40)(named, torch.tensor(SIZES))


def program_overlaps_in_the_tracker():
    masks = segmenters.recording()(5)[0] > 0
    return modeling_sam3_video.mask_iou(masks, masks), modeling_sam3_video.mask_iou(masks[:2], masks[:0])
