import itertools
import math

import torch


def regions(mask, connectivity):
    """A flood fill. Each region is a set of (row, column), and they come in the order of their first pixels."""
    steps = [step for step in itertools.product((-1, 0, 1), repeat=2) if connectivity == 8 or 0 in step]
    pixels = list(map(tuple, mask.nonzero().tolist()))
    waiting = set(pixels)
    for first in pixels:
        if first in waiting:
            region = [first]
            waiting.remove(first)
            for y, x in region:
                found = waiting & {(y + down, x + across) for down, across in steps}
                region += found
                waiting -= found
            yield region


def connected_components(masks, connectivity=8):
    planes = masks.reshape(math.prod(masks.shape[:-2]), *masks.shape[-2:])
    labels, areas = (torch.zeros(planes.shape, dtype=torch.int32) for _ in range(2))
    for nth, mask in enumerate(planes):
        for label, region in enumerate(regions(mask != 0, connectivity), 1):
            rows, columns = zip(*region, strict=True)
            labels.numpy()[nth, rows, columns], areas.numpy()[nth, rows, columns] = label, len(region)
    return labels.view(masks.shape), areas.view(masks.shape)
