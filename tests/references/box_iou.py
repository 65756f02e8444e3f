"""The metrics of upright boxes that have an area, from their definitions."""

import math

import torch


def corners(boxes, fmt):
    a, b, c, d = boxes.double().unbind(-1)
    return {"xyxy": (a, b, c, d), "xywh": (a, b, a + c, b + d), "cxcywh": (a - c / 2, b - d / 2, a + c / 2, b + d / 2)}[
        fmt
    ]


def box_iou(boxes1, boxes2, fmt="xyxy", aligned=False, metric="iou"):
    first, second = (boxes1, boxes2) if aligned else (boxes1[..., None, :], boxes2[..., None, :, :])
    (l1, t1, r1, b1), (l2, t2, r2, b2) = corners(first, fmt), corners(second, fmt)
    shared = (r1.minimum(r2) - l1.maximum(l2)).relu() * (b1.minimum(b2) - t1.maximum(t2)).relu()
    area1, area2 = (r1 - l1) * (b1 - t1), (r2 - l2) * (b2 - t2)
    union = area1 + area2 - shared
    if metric in ("iou", "ios", "iof"):
        return shared / {"iou": union, "ios": area1.minimum(area2), "iof": area1}[metric]
    iou, width, height = shared / union, r1.maximum(r2) - l1.minimum(l2), b1.maximum(b2) - t1.minimum(t2)
    if metric == "giou":
        return iou - 1 + union / (width * height)
    diou = iou - ((l1 + r1 - l2 - r2) ** 2 + (t1 + b1 - t2 - b2) ** 2) / 4 / (width**2 + height**2 + 1e-7)
    if metric == "diou":
        return diou
    mismatch = (2 / math.pi * (torch.atan((r1 - l1) / (b1 - t1)) - torch.atan((r2 - l2) / (b2 - t2)))) ** 2
    return diou - (mismatch / (1 - iou + mismatch + 1e-7)).detach() * mismatch
