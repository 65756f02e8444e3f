import torch


def inside(masks, threshold):
    """`[N, H, W]` of bool. The threshold of floats is rounded to their dtype."""
    values = masks.double().reshape(len(masks), *masks.shape[-2:])
    if threshold is None or masks.dtype == torch.bool:
        return values != 0
    return values > (
        torch.tensor(threshold, dtype=torch.float64).to(masks.dtype) if masks.is_floating_point() else threshold
    )


def masks_to_boxes(masks, threshold=None):
    boxes = torch.zeros(len(masks), 4, dtype=torch.float64)
    for box, mask in zip(boxes, inside(masks, threshold), strict=True):
        y, x = mask.nonzero().T
        if len(x):
            box[:] = torch.stack([x.min(), y.min(), x.max(), y.max()])
    return boxes
