import torch
from torchvision.ops import box_convert

from tests.references import nms


def multiclass_nms(
    boxes,
    scores,
    iou_threshold,
    max_output,
    score_threshold=None,
    class_agnostic=False,
    fmt="xyxy",
    best_class=False,
    batched_nms=nms.batched_nms,
):
    images, count, classes = scores.shape
    boxes = box_convert(boxes if boxes.dtype == torch.float64 else boxes.float(), fmt, "xyxy")
    boxes = boxes if boxes.ndim == 4 else boxes[:, :, None].expand(-1, -1, classes, -1)
    indices, labels = torch.full((2, images, max_output), -1)
    for image in range(images):
        if class_agnostic or best_class:
            rows, columns = torch.arange(count), scores[image].argmax(1)
        else:
            rows, columns = torch.cartesian_prod(torch.arange(count), torch.arange(classes)).T
        groups = columns * (not class_agnostic)
        candidates = boxes[image, rows, columns], scores[image, rows, columns], groups
        kept = batched_nms(*candidates, iou_threshold, score_threshold, max_output)
        indices[image, : len(kept)], labels[image, : len(kept)] = rows[kept], columns[kept]
    return indices, labels, (indices >= 0).sum(1)
