"""Masks after the network, at sizes that round, and in the cases that the programs in `programs/` do not show."""

from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage
from segment_anything import SamAutomaticMaskGenerator, SamPredictor, automatic_mask_generator
from transformers import MaskGenerationPipeline, SamImageProcessor
from transformers.models.sam3_video import modeling_sam3_video
from ultralytics.models.yolo.segment import SegmentationValidator
from ultralytics.utils import ops, patches
from ultralytics.utils.plotting import Annotator

import boxwood
from benches import workloads
from boxwood._integrations.replacing import devices
from boxwood._integrations.sam.packages import ROWS as SAM_ROWS
from boxwood._integrations.transformers import segmentation
from tests.support import segmenters
from tests.support.calls import TAKEN, counted, unlisted_helpers

Image.open = patches._image_open  # Importing Ultralytics replaced it, which other tests would notice.

MASKS = (workloads.sam()[0][:, :192:2, ::2] > 0).byte()
IMAGE = np.zeros((301, 433, 3), np.uint8)


def with_and_without(function):
    """Also returns the calls."""
    with boxwood.patch_all(), counted() as calls:
        actual = function()
    return actual, function(), calls


def assert_same_but_for_edges(actual, expected):
    """A value within rounding of its threshold, or of the runner-up, can fall on either side."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert len(np.unique(expected)) > 1
    assert (actual != expected).sum() <= 2e-5 * expected.size


@pytest.mark.parametrize("task", ["semantic", "panoptic", "instance"])
@pytest.mark.parametrize("size", [(301, 433), (500, 23)], ids=str)
def test_maps_at_odd_sizes(task, size):
    method = f"post_process_{task}_segmentation"
    for processor in segmenters.processors(method):
        if "Pil" not in type(processor).__name__:
            actual, expected, _ = with_and_without(
                lambda each=processor: segmenters.post_process(
                    each, method, [size] * 2, overlap_mask_area_threshold=0.2
                )
            )
            ours, theirs = actual[0], expected[0]
            if task != "semantic":
                if "segments_info" in theirs:
                    assert ours["segments_info"] == [pytest.approx(each, abs=1e-5) for each in theirs["segments_info"]]
                ours, theirs = (each.get("segmentation", each.get("masks")) for each in (ours, theirs))
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            assert (ours != theirs).sum() <= 1e-4 * theirs.numel(), type(processor)


@pytest.mark.parametrize("task", ["panoptic", "instance"])
def test_outputs_that_need_a_gradient_are_taken(task):
    method = f"post_process_{task}_segmentation"
    for processor in segmenters.processors(method):
        outputs = segmenters.outputs_for(processor)
        outputs.class_queries_logits.requires_grad_(), outputs.masks_queries_logits.requires_grad_()
        actual, expected, calls = with_and_without(
            partial(segmenters.post_process, processor, method, [(64, 64)] * 2, outputs)
        )
        assert all(set(reasons) == {TAKEN} for reasons in calls.values()), calls
        key = "masks" if "masks" in expected[0] else "segmentation"
        assert torch.equal(actual[0][key], expected[0][key])


def test_scores_at_full_size_and_half_types_stay_with_the_library():
    method = "post_process_semantic_segmentation"
    processor = next(segmenters.processors(method))
    half = SimpleNamespace(logits=torch.randn(2, 3, 8, 8).bfloat16())
    with boxwood.patch_transformers(), counted() as calls:
        results = segmenters.post_process(processor, method, [(20, 20)] * 2, return_segmentation_scores=True)
        segmenters.post_process(
            processor, method, [(20, 20)] * 2, SimpleNamespace(**vars(half), pred_masks=torch.ones(2, 3, 1, 1))
        )
    assert type(results[0].segmentation_scores) is torch.Tensor
    assert (len(calls[method]), calls[method][TAKEN]) == (2, 0)


def test_a_row_lists_every_helper_that_it_bypasses():
    rows = [*SAM_ROWS, *(row for module in segmenters.processor_modules() for row in segmentation.rows_in(module))]
    import sam2.automatic_mask_generator  # noqa: F401

    # Ours reads and writes the fields of SAM's container less often.
    assert {row.name: names for row in rows if row.trial and (names := unlisted_helpers(row) - {"__setitem__"})} == {}


def generate(**options):
    model = segmenters.first_package_sam()
    return SamAutomaticMaskGenerator(model, 3, pred_iou_thresh=0.6, stability_score_thresh=0.7, **options).generate(
        IMAGE
    )


@pytest.mark.parametrize("options", [{}, {"crop_n_layers": 1}, {"min_mask_region_area": 2500.5}], ids=str)
def test_automatic_masks_at_an_odd_size(options):
    actual, expected, calls = with_and_without(lambda: generate(**options))
    assert all(set(reasons) == {TAKEN} for reasons in calls.values())
    assert_same_but_for_edges(*([each.pop("segmentation") for each in result] for result in (actual, expected)))
    for ours, theirs in zip(actual, expected, strict=True):
        for counted_in_pixels in "area", "stability_score":
            assert ours.pop(counted_in_pixels) == pytest.approx(theirs.pop(counted_in_pixels), rel=1e-3)
        assert ours == theirs


def test_the_programs_own_helper_gets_plain_tensors():
    seen = []

    def stability(masks, *_settings):
        seen.append(type(masks))
        return torch.ones(len(masks))

    with boxwood.patch_all(), mock.patch.object(automatic_mask_generator, "calculate_stability_score", stability):
        assert {each["stability_score"] for each in generate()} == {1}
    assert seen == [torch.Tensor]


def test_the_programs_own_subclasses_get_plain_tensors():
    seen = []

    class Processor(SamImageProcessor):
        def filter_masks(self, masks, *args):
            seen.append(type(masks))
            return super().filter_masks(masks, *args)

    class Predictor(SamPredictor):
        def predict_torch(self, *args, **kwargs):
            results = super().predict_torch(*args, **kwargs)
            seen.append(type(results[0]))
            return results

    pipeline = MaskGenerationPipeline(
        model=segmenters.sam(), image_processor=segmenters.sam_processor(Processor), device="cpu"
    )
    generator = SamAutomaticMaskGenerator(segmenters.first_package_sam(), 2)
    generator.predictor = Predictor(generator.predictor.model)
    with boxwood.patch_all():
        pipeline(Image.fromarray(IMAGE), points_per_crop=2)
        generator.generate(IMAGE)
    assert seen == [torch.Tensor] * 2


def test_an_error_in_the_network_reaches_the_program_and_nothing_runs_twice():
    pipeline = MaskGenerationPipeline(model=segmenters.sam(), image_processor=segmenters.sam_processor(), device="cpu")
    pipeline.model.forward = mock.Mock(side_effect=ZeroDivisionError)
    with boxwood.patch_transformers(), pytest.raises(ZeroDivisionError):
        pipeline(Image.fromarray(IMAGE), points_per_crop=2)
    assert pipeline.model.forward.call_count == 1


def test_masks_that_end_on_the_host_are_taken_from_a_card_unasked(monkeypatch):
    """Every tensor passes for one on a card."""
    monkeypatch.setattr(devices, "is_ours", lambda _tensor, asked_for: "cuda" in asked_for)
    processor = segmenters.sam_processor()
    with boxwood.patch_all(), counted() as calls:
        generate()
        ops.masks2segments(MASKS)
        Annotator(IMAGE.copy()).masks(MASKS[:1], [(1, 2, 3)])
        segmenters.post_process(processor, "post_process_masks", [(9, 9)] * 2)
    taken = {name for name, reasons in calls.items() if reasons[TAKEN]}
    assert {"postprocess_masks", "mask_to_rle_pytorch", "masks2segments", "masks"} <= taken
    assert "post_process_masks" in calls.keys() - taken


def test_the_tracker_suppresses_duplicates():
    logits = workloads.sam()[0][:, ::4, ::4]
    scores = torch.rand(len(logits))
    overlaps, expected = (
        modeling_sam3_video.mask_iou(logits > 0, logits > 0),
        torch.zeros(len(logits), dtype=torch.bool),
    )
    for nth in scores.argsort(descending=True):
        expected[nth] = scores[nth] > 0.2 and not (overlaps[nth, expected] > 0.3).any()
    with boxwood.patch_transformers():
        assert torch.equal(modeling_sam3_video.nms_masks(scores, logits, 0.2, 0.3), expected)
        assert not modeling_sam3_video.nms_masks(scores, logits, 1, 0.3).any()
    assert 0 < expected.sum() < (scores > 0.2).sum()


def test_the_tracker_fills_holes():
    logits = torch.randn(2, 1, 15, 21) + 0.5
    expected = logits.clone()
    for plane in expected[:, 0].numpy():
        regions = ndimage.label(plane <= 0, np.ones((3, 3)))[0]
        plane[(regions > 0) & (np.bincount(regions.ravel())[regions] <= 4)] = 0.1
    with boxwood.patch_transformers():
        assert torch.equal(modeling_sam3_video.fill_holes_in_mask_scores(logits, 4, remove_sprinkles=False), expected)
    assert not torch.equal(logits, expected)


@pytest.mark.parametrize("size", [(270, 384), (333, 517), (96, 128), (81, 107)], ids=str)
def test_validation_truncates_its_enlarged_masks(size):
    validator = object.__new__(SegmentationValidator)
    found = {"masks": MASKS, "bboxes": torch.ones(len(MASKS), 4)}
    image = {"imgsz": (96, 128), "ori_shape": size, "ratio_pad": None}
    actual, expected, calls = with_and_without(lambda: validator.scale_preds(found, image)["masks"])
    assert (type(actual), calls["scale_preds"]) == (torch.Tensor, {TAKEN: 1})
    assert_same_but_for_edges(actual, expected)


def test_validation_leaves_no_holes_in_a_full_mask():
    """For a small image, torch's weights can add up to just below 1, which Ultralytics truncates to 0."""
    found, image = (
        {"masks": torch.ones_like(MASKS), "bboxes": torch.ones(1, 4)},
        {"imgsz": (96, 128), "ratio_pad": None},
    )
    with boxwood.patch_ultralytics():
        assert object.__new__(SegmentationValidator).scale_preds(found, image | {"ori_shape": (41, 67)})["masks"].all()


@pytest.mark.parametrize("pil", [False, True])
@pytest.mark.parametrize(("size", "alpha"), [((270, 384), 0.5), ((96, 128), 0.3), ((384, 512), 1), ((192, 200), 0.85)])
@pytest.mark.parametrize("convert", [torch.Tensor.byte, torch.Tensor.bool, lambda masks: 0.7 * masks])
def test_a_picture_differs_by_at_most_one_level(pil, size, alpha, convert):
    generator = np.random.default_rng(0)
    image, colors = generator.integers(256, size=(*size, 3), dtype=np.uint8), generator.integers(256, size=(36, 3))

    def draw():
        annotator = Annotator(image.copy())
        if pil:  # Asking for that at the start would download a font.
            annotator.pil, annotator.im = True, Image.fromarray(image)
        annotator.masks(convert(MASKS), colors.tolist(), alpha)
        return np.asarray(annotator.im).astype(int)

    actual, expected, calls = with_and_without(draw)
    assert calls["masks"] == {TAKEN: 1}
    assert abs(actual - expected).max() <= 1
    assert abs(image - expected).max() > 50


@pytest.mark.parametrize("strategy", ["all", "largest"])
@pytest.mark.parametrize(
    "convert",
    [torch.Tensor.bool, torch.Tensor.numpy, lambda masks: 1.5 * masks.mT, lambda masks: masks.numpy()[:, ::-1]],
)
def test_outlines_have_the_same_points(strategy, convert):
    masks = convert(torch.cat([MASKS, torch.zeros_like(MASKS[:1]), torch.ones_like(MASKS[:1])]))
    actual, expected, calls = with_and_without(lambda: ops.masks2segments(masks, strategy))
    assert calls["masks2segments"] == {TAKEN: 1}
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
