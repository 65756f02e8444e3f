from tests.references.rois import each_roi, position_sensitive, sampled_weights


def ps_roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    def crop(image, box):
        weights = sampled_weights(image, box, output_size, spatial_scale, sampling_ratio, aligned=True)
        return position_sensitive(image, *weights)

    return each_roi(input, boxes, crop)
