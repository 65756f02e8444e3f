"""`masks_to_boxes`, `mask_iou`, `mask_nms` and `connected_components` against other libraries."""

import cv2
import numpy as np
import pytest
import supervision
import torch
import torchvision
from pycocotools import mask as coco

import boxwood.numpy
from benches import workloads
from boxwood import ops
from tests.contract.cases.masks_to_boxes import blobs, specks
from tests.support.accuracy import assert_identical


def test_boxes_are_torchvisions():
    masks = torch.cat([blobs(40, 333, 500), specks(20, 333, 500)])
    assert_identical(ops.masks_to_boxes(masks), torchvision.ops.masks_to_boxes(masks))


@pytest.mark.parametrize(("metric", "is_crowd"), [("iou", False), ("iof", True)])
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_iou_is_pycocotools(metric, is_crowd):
    found, truth = (coco.encode(np.asfortranarray(blobs(n, 120, 161).permute(1, 2, 0).byte())) for n in (30, 11))
    actual = boxwood.numpy.mask_iou(*(coco.decode(runs).transpose(2, 0, 1) for runs in (found, truth)), metric)
    np.testing.assert_array_equal(actual, coco.iou(found, truth, [is_crowd] * 11).astype(np.float32))


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_iou_and_nms_are_supervisions(metric):
    masks, scores, labels = blobs(90, 120, 161).numpy(), torch.rand(90).numpy(), np.arange(90) % 2
    theirs = supervision.OverlapMetric(metric.upper())
    expected = supervision.mask_iou_batch(masks, masks[:20], theirs)
    np.testing.assert_array_equal(boxwood.numpy.mask_iou(masks, masks[:20], metric), expected.astype(np.float32))
    corners, rows = boxwood.numpy.masks_to_boxes(masks), {"row": np.arange(90)}
    found = supervision.Detections(corners, mask=masks, confidence=scores, class_id=labels, data=rows)
    kept = found.with_nms(0.4, overlap_metric=theirs, overlap_on="mask").data["row"].tolist()
    assert len(kept) < 90
    assert sorted(boxwood.numpy.mask_nms(masks, scores, 0.4, labels, metric)) == sorted(kept)


@pytest.mark.parametrize("connectivity", [4, 8])
def test_components_of_real_masks_are_those_of_opencv(connectivity):
    masks = workloads.sam()[0] > 0
    for mask, labels, areas in zip(masks.numpy(), *ops.connected_components(masks, connectivity), strict=True):
        count, theirs, table, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8), connectivity=connectivity)
        assert np.array_equal(areas, table[theirs, cv2.CC_STAT_AREA] * mask)
        assert len(np.unique(labels.numpy() * count + theirs)) == count == labels.max() + 1
