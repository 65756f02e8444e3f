"""The two halves of mmcv's convolution at chosen pixels of one image, in plain torch."""

import torch
from torch import Tensor


def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    """Writes the window of each chosen pixel to a column of `col`, which is `[C * kernel_h * kernel_w, pixels]`."""
    padded = torch.constant_pad_nd(im[0], [pad_w, pad_w, pad_h, pad_h])
    windows = padded.unfold(1, kernel_h, 1).unfold(2, kernel_w, 1)[:, mask_h_idx, mask_w_idx]
    col.copy_(windows.permute(0, 2, 3, 1).flatten(0, 2))


def masked_col2im_forward(
    col: Tensor, mask_h_idx: Tensor, mask_w_idx: Tensor, im: Tensor, height: int, width: int, channels: int
) -> None:
    """Writes each column of `col` to its pixel. Under autocast, the product that made `col` has another dtype."""
    im[0, :, mask_h_idx, mask_w_idx] = col.to(im.dtype)
