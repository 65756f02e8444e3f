"""The rows for transformers' processors of images and videos, each of which has its own copy of some functions."""

import functools
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from boxwood._integrations.deferred import rows
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Function, Row, parameters
from boxwood._integrations.sam import helpers
from boxwood._integrations.transformers import segments, unwrapped

_SAM_HELPERS = "_compute_stability_score", "_batched_mask_to_box", "_mask_to_rle", "_rle_to_mask"
_RESIZING_LOGITS = "eomt", "videomt"
"""These take the sigmoid at full size, in a way of their own."""
_SIZE = (17, 22)


def _semantic(original: Function, /, *args: Any) -> Any:
    named = dict(zip(parameters(original), args, strict=True))
    if named.get("return_segmentation_scores"):
        raise Declined("it wants the scores at full size")
    return rows.resize_late(original, *args)


def _of_confident_queries(original: Function, /, *args: Any) -> Any:
    """The original enlarges every query's mask, and only then drops those whose class is below the threshold."""
    named = dict(zip(parameters(original), args, strict=True))
    classes, masks = named["outputs"].class_queries_logits, named["outputs"].masks_queries_logits
    segments.expect_usual(classes)
    may_pass = (classes.softmax(-1)[..., :-1] >= named["threshold"]).any(2).any(0)
    may_pass[0] |= not may_pass.any()
    named["outputs"] = SimpleNamespace(
        class_queries_logits=classes[:, may_pass], masks_queries_logits=masks[:, may_pass]
    )
    return original(*named.values())


def _outputs(generator: torch.Generator, has_queries: bool) -> SimpleNamespace:
    """With the fields of every architecture."""
    masks = 8 * trial.uniform(generator, 1, 5, 6, 6) - 5
    classes = 9 * torch.eye(4)[None, [0, 3, 1, 0, 2]] * trial.uniform(generator, 1, 5, 1).add(0.4) - 2
    return SimpleNamespace(
        class_queries_logits=classes,
        masks_queries_logits=masks,
        logits=classes if has_queries else masks,
        pred_masks=masks,
        pred_logits=classes[..., 0],
        pred_boxes=trial.uniform(generator, 1, 5, 4),
        semantic_seg=masks[:, :1],
        presence_logits=None,
        patch_offsets=None,
    )


def _method_trial(owner: type, method: FunctionType, has_queries: bool, generator: torch.Generator) -> Iterator[Call]:
    # Some constructors download a file.
    size = {"height": 12, "width": 12, "shortest_edge": 12, "longest_edge": 12}
    processor = trial.blank(owner, size=size, pad_size=size)
    outputs = _outputs(generator, has_queries)
    call = {"self": processor, "outputs": outputs, "target_sizes": [_SIZE], "overlap_mask_area_threshold": 0.3}
    call |= {"masks": [outputs.pred_masks], "original_sizes": [_SIZE], "reshaped_input_sizes": [(9, 12)]}
    yield call | {"label_ids_to_fuse": {0}}
    if "return_binary_maps" in parameters(method):
        yield call | {"return_binary_maps": True}


def _method_row(owner: type, name: str, method: FunctionType) -> Row | None:
    where, model = f"{owner.__module__}:{owner.__name__}.{name}", owner.__module__.split(".")[2]
    calls = functools.partial(_method_trial, owner, method, "detr" in model)
    callees = "self.unpad_image", "self.merge_image_patches", "self._resize_mask_logits"
    if name == "post_process_masks":
        return rows.resizing(where, calls, bypasses=("self._apply_non_overlapping_constraints",))
    if name == "post_process_semantic_segmentation" and model != "seggpt":  # That one takes the nearest cell.
        return rows.resizing(where, calls, _semantic, callees)
    ours = None
    if name == "post_process_panoptic_segmentation" and model in ("mask2former", *_RESIZING_LOGITS):
        ours = _of_confident_queries
    if name == "post_process_instance_segmentation":
        if model == "sam3":
            return rows.resizing(where, calls)
        ours = _of_confident_queries if model in _RESIZING_LOGITS else segments.INSTANCES.get(model)
    if ours is not None:
        bypasses = rows.INTERPOLATE, "remove_low_and_no_objects", *callees
        return Row(where, ours, calls, bypasses, ("gradients",), takes_original=True, reads=rows.tensors_in)
    return None


def _segments_trial(size: tuple[int, int], generator: torch.Generator) -> Iterator[Call]:
    masks: Tensor = _outputs(generator, has_queries=True).pred_masks[0]
    call = {"pred_scores": trial.uniform(generator, 5) / 5 + 0.8, "pred_labels": torch.tensor([0, 1, 0, 2, 1])}
    call |= {"label_ids_to_fuse": {0}, "stuff_classes": [0]}  # type: ignore[dict-item]
    for probabilities, least in (masks, 0.8), (masks.sigmoid(), 0.3):
        yield call | {"mask_probs": probabilities, "overlap_mask_area_threshold": least, "target_size": size}


def _encoding_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"segmentation": (4 * trial.uniform(generator, 3, 5)).floor() - 1}


def rows_in(module: ModuleType) -> Iterator[Row]:
    name, defined = module.__name__, vars(module)
    for owner in list(defined.values()):
        if isinstance(owner, type) and owner.__module__ == name:
            for key, value in list(vars(owner).items()):
                if (method := unwrapped(value)) and (row := _method_row(owner, key, method)):
                    yield row
    if _SAM_HELPERS[0] in defined:
        yield from helpers.helper_rows(name, *_SAM_HELPERS)
    if "compute_segments" in defined:
        is_resized = name.split(".")[2] in _RESIZING_LOGITS
        ours = segments.of_logits if is_resized else segments.of_probabilities
        calls = functools.partial(_segments_trial, (6, 6) if is_resized else _SIZE)
        bypasses = "check_segment_validity", rows.INTERPOLATE, "torchvision.transforms.v2.functional:resize"
        yield Row(f"{name}:compute_segments", ours, calls, bypasses, ("gradients",), takes_original=True)
    if "convert_segmentation_to_rle" in defined:
        where = f"{name}:convert_segmentation_to_rle"
        yield Row(where, segments.encoded, _encoding_trial, ("binary_mask_to_rle",), takes_original=True)


_SAM_MODULES = (
    "sam.image_processing_sam",
    "sam.image_processing_pil_sam",
    "sam2.image_processing_sam2",
    "sam3.image_processing_sam3",
)

GENERATION = rows.caller(
    "transformers.pipelines.mask_generation:MaskGenerationPipeline._forward",
    (
        "self.image_processor.post_process_masks",
        "self.image_processor.filter_masks",
        *(
            f"transformers.models.{module}:{name}"
            for module in _SAM_MODULES
            for name in (*_SAM_HELPERS[:3], "_pad_masks")
        ),
    ),
    wants_runs=True,
)
