import torch


def masks_to_boxes(masks):
    boxes = torch.zeros(len(masks), 4, dtype=torch.float64)
    for box, mask in zip(boxes, masks.double(), strict=True):
        y, x = (mask != 0).nonzero().T
        if len(x):
            box[:] = torch.stack([x.min(), y.min(), x.max(), y.max()])
    return boxes
