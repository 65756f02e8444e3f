import itertools

import torch

from tests.references.rois import pair


def margins(padding, kernel, dilation):
    """The padding before and after the map, for rows and then for columns."""
    if padding == "same":
        totals = [spacing * (size - 1) for size, spacing in zip(kernel, pair(dilation), strict=True)]
        return [(total // 2, total - total // 2) for total in totals]
    return [(side, side) for side in pair(0 if padding == "valid" else padding)]


def deform_conv2d(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    """Samples the whole column matrix, then multiplies it by each group's weights."""
    kernel, (rows, columns) = weight.shape[2:], offset.shape[2:]
    (top, _), (left, _) = margins(padding, kernel, dilation)
    (stride_y, stride_x), (dilation_y, dilation_x) = pair(stride), pair(dilation)
    # Positions are [batch, offset group, kernel row, kernel column, row, column].
    dy, dx = offset.double().unflatten(1, (-1, *kernel, 2)).unbind(4)
    i, j, row, column = torch.meshgrid([torch.arange(size) for size in (*kernel, rows, columns)], indexing="ij")
    y = row * stride_y - top + i * dilation_y + dy
    x = column * stride_x - left + j * dilation_x + dx
    samples = _bilinear(
        input.double().unflatten(1, (y.shape[1], -1)), y.flatten(2)[:, :, None], x.flatten(2)[:, :, None]
    )
    if mask is not None:
        samples = samples * mask.double().reshape(y.shape).flatten(2)[:, :, None]
    groups = input.shape[1] // weight.shape[1]
    filters = weight.double().flatten(1).unflatten(0, (groups, -1))
    output = filters @ samples.reshape(len(input), groups, filters.shape[2], rows * columns)
    output = output.flatten(1, 2).unflatten(2, (rows, columns))
    return output if bias is None else output + bias.double()[:, None, None]


def _bilinear(maps, y, x):
    """Samples of `maps [..., H, W]` at positions `[..., P]`."""
    height, width = maps.shape[-2:]
    total = 0
    for (row, share_y), (column, share_x) in itertools.product(_neighbours(y, height), _neighbours(x, width)):
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = torch.where(inside, row * width + column, 0).long()
        pixels = maps.flatten(-2).gather(-1, index.expand(*maps.shape[:-2], -1))
        total = total + share_y * share_x * torch.where(inside, pixels, 0)
    return total


def _neighbours(position, size):
    """The pixels on either side, with their shares. Flooring makes the derivative the right-hand one."""
    position = position.clamp(-2, size + 1)  # an infinite position is outside
    low = position.detach().floor()
    return [(low, 1 - (position - low)), (low + 1, position - low)]
