"""Letterboxing, pixel by pixel, in float64."""

import torch

from tests.references.crop_boxes import per_channel


def resized(planes, axis, count):
    side = planes.shape[axis]
    places = ((torch.arange(count, dtype=torch.float64) + 0.5) * side / count - 0.5).clamp(0, side - 1)
    before, after = (planes.movedim(axis, -1)[..., ends.long()] for ends in (places.floor(), places.ceil()))
    return (before + (after - before) * places.frac()).movedim(-1, axis)


def letterbox(images, size, fill=114, mean=0.0, std=255.0, channels_first=None):
    (height, width), inputs = (size, size) if isinstance(size, int) else size, []
    for frames in images if isinstance(images, list) else [images]:
        frames = frames[None] if frames.ndim == 2 else frames if channels_first else frames.movedim(-1, -3)
        frames = (frames if frames.ndim == 4 else frames[None]).double()
        scale = min(height / frames.shape[2], width / frames.shape[3])
        rows, columns = (max(round(side * scale), 1) for side in frames.shape[2:])
        top, left = (height - rows) // 2, (width - columns) // 2
        inputs.append(frames.new_zeros(*frames.shape[:2], height, width) + per_channel(fill))
        inputs[-1][..., top : top + rows, left : left + columns] = resized(resized(frames, 2, rows), 3, columns)
    return (torch.cat(inputs) - per_channel(mean)) / per_channel(std)
