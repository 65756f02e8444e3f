import torch

from tests.references import roi_align, roi_align_rotated
from tests.references.rois import each_roi, pair


def crop_boxes(images, boxes, output_size, sampling_ratio=-1, mean=0.0, std=1.0, rotated=False, channels_first=None):
    def crop(image, box):
        if min(box[2:4] if rotated else [box[2] - box[0], box[3] - box[1]]) <= 0:
            return image.new_zeros(len(image), *pair(output_size))
        if rotated:
            return roi_align_rotated.crop(image, box, pair(output_size), 1.0, sampling_ratio, 0.5)
        return roi_align.crop(image, box, output_size, 1.0, sampling_ratio, True, 0.5)

    crops = each_roi(as_maps(images, channels_first), boxes if isinstance(boxes, list) else [boxes], crop)
    return (crops - per_channel(mean)) / per_channel(std)


def as_maps(images, channels_first):
    batch = images if images.ndim == 4 else images[None]
    return batch if channels_first else batch.permute(0, 3, 1, 2)


def per_channel(values):
    return torch.tensor(values, dtype=torch.float64).reshape(-1, 1, 1)
