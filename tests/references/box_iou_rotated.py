"""Rotated IoU twice: by exact polygon clipping, and in a differentiable form for boxes whose edges do not coincide."""

import numpy as np
import shapely
import torch


def corners(boxes):
    """`[..., 4, 2]`, all the same way round."""
    x, y, width, height, degrees = boxes.double()[..., None].unbind(-2)
    along, aside = width * torch.tensor([0.5, 0.5, -0.5, -0.5]), height * torch.tensor([-0.5, 0.5, 0.5, -0.5])
    cos, sin = torch.deg2rad(degrees).cos(), torch.deg2rad(degrees).sin()
    return torch.stack([x + along * cos + aside * sin, y - along * sin + aside * cos], -1)


def paired(boxes1, boxes2, aligned):
    """Both sets, moved so that the first of each pair is at the origin."""
    first, second = (boxes1, boxes2) if aligned else (boxes1[..., None, :], boxes2[..., None, :, :])
    first, second = torch.broadcast_tensors(first.double(), second.double())
    origin = first * torch.tensor([1, 1, 0, 0, 0])
    return first - origin, second - origin


def cross(a, b):
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def outline_inside(own, other):
    """The shoelace terms of the parts of one polygon's edges that are inside the other."""
    edges, walls = own.roll(-1, -2) - own, (other.roll(-1, -2) - other)[..., None, :, :]
    depth, rate = cross(walls, own[..., None, :] - other[..., None, :, :]), cross(walls, edges[..., None, :])
    crossing = -depth / torch.where(rate == 0, 1, rate)
    start = torch.where(rate > 0, crossing, 0).amax(-1).clamp(min=0)
    end = torch.where(rate < 0, crossing, 1).amin(-1).clamp(max=1)
    is_inside = (start < end) & ~((rate == 0) & (depth < 0)).any(-1)
    return (torch.where(is_inside, end - start, 0) * cross(own, edges)).sum(-1) / 2


def covariance(boxes):
    """Of a point that is uniform in the box: the sum over its two edges e of e e^T / 12."""
    points = corners(boxes)
    edges = points[..., 1:3, :] - points[..., :2, :]
    return edges.mT @ edges / 12


def determinant(matrix):
    return cross(matrix[..., 0, :], matrix[..., 1, :])


def probiou(first, second):
    own, other = (covariance(boxes * torch.tensor([0, 0, 1, 1, 1])) for boxes in (first, second))
    mean, (x, y) = (own + other) / 2, (second - first)[..., :2].unbind(-1)
    separation = (
        (mean[..., 1, 1] * x * x - 2 * mean[..., 0, 1] * x * y + mean[..., 0, 0] * y * y) / determinant(mean) / 8
    )
    distance = separation + (determinant(mean) / (determinant(own) * determinant(other)).sqrt()).log() / 2
    return 1 - (1 - (-distance).exp()).sqrt()


def box_iou_rotated(boxes1, boxes2, aligned=False, metric="iou"):
    first, second = paired(boxes1, boxes2, aligned)
    if metric == "probiou":
        return probiou(first, second)
    shared = outline_inside(corners(first), corners(second)) + outline_inside(corners(second), corners(first))
    area1, area2 = first[..., 2] * first[..., 3], second[..., 2] * second[..., 3]
    return shared / {"iou": area1 + area2 - shared, "ios": area1.minimum(area2), "iof": area1}[metric]


def clipped(boxes1, boxes2, aligned=False):
    """By shapely. Without a fixed grid, it can lose the whole overlap of polygons whose edges nearly coincide."""
    first, second = paired(boxes1, boxes2, aligned)
    is_valid = torch.stack([(b.isfinite().all(-1) & (b[..., 2:4] > 0).all(-1)) for b in (first, second)]).all(0)
    unit = torch.cat([first, second], -1)[is_valid][:, [2, 3, 7, 8]].amax(1, keepdim=True)
    first, second = (b[is_valid] / torch.cat([unit.expand(-1, 4), unit / unit], 1) for b in (first, second))
    shared = np.zeros(len(unit))
    near = (second[:, :2].norm(dim=1) < (first[:, 2:4].norm(dim=1) + second[:, 2:4].norm(dim=1)) / 2).numpy()
    own, other = (shapely.polygons(corners(boxes[near]).numpy()) for boxes in (first, second))
    meet = shapely.intersects(own, other)  # far cheaper than clipping
    shared[near.nonzero()[0][meet]] = shapely.area(shapely.intersection(own[meet], other[meet], grid_size=2.0**-44))
    shared, iou = torch.from_numpy(shared), torch.zeros(is_valid.shape, dtype=torch.float64)
    iou[is_valid] = shared / (first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared)
    return iou
