from tests.references.rois import each_roi, sampled_weights


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    return each_roi(input, boxes, lambda *roi: crop(*roi, output_size, spatial_scale, sampling_ratio, aligned))


def crop(image, box, *options):
    along_y, along_x = sampled_weights(image, box, *options)
    return along_y @ (image @ along_x.T)
