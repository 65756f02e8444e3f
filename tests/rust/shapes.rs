//! The functions that give the shape of an output. The Python tests hold them against the fake kernels.

use boxwood::*;

use crate::views::blamed;

#[test]
fn a_wrong_shape_is_blamed_on_its_argument() {
    let map = [2, 6, 9, 9];
    assert_eq!(blamed(roi_align_output_shape(&map[1..], &[3, 5], [2, 2])), "input");
    assert_eq!(blamed(roi_align_rotated_output_shape(&map, &[3, 5], [2, 2])), "boxes");
    assert_eq!(blamed(roi_pool_output_shape(&map, &[3, 5], [0, 2])), "output_size");
    assert_eq!(blamed(ps_roi_pool_output_shape(&map, &[3, 5], [2, 2])), "input");
    assert_eq!(blamed(paste_masks_output_shape(&map, &[2, 4], None, [5, 5])), "masks");
    assert_eq!(blamed(paste_masks_output_shape(&map[1..], &[6, 4], Some(&[5, 4]), [5, 5])), "clip");
    let two_scales = MultiScaleRoiAlignOptions::new(&[1.0, 0.5]);
    assert_eq!(blamed(multi_scale_roi_align_output_shape(&[&map], &[3, 5], [2, 2], &two_scales)), "spatial_scales");
    assert_eq!(blamed(deform_conv2d_output_shape(&map, &[4, 4, 3, 3], &Default::default())), "weight");
    assert_eq!(blamed(multiclass_nms_output_shape(&[2, 7, 4], &[2, 8, 3], 10)), "boxes");
    assert_eq!(blamed(masks_to_boxes_output_shape(&map)), "masks");
    assert_eq!(blamed(mask_iou_output_shape(&[2, 9, 8], &[3, 8, 9])), "masks2");
}

#[test]
fn no_shape_panics_and_every_result_can_be_multiplied_out() {
    const SIZES: [usize; 10] = [0, 1, 1, 2, 4, 5, 6, 1 << 20, 1 << 31, usize::MAX];
    let (rng, mut accepted) = (&mut fastrand::Rng::with_seed(0), 0);
    for _ in 0..50_000 {
        let mut size = || SIZES[rng.usize(..SIZES.len())];
        let [a, b, c, d, e, f] = [(); 6].map(|()| size());
        let (map, other, rois, bins) = ([a, b, c, d], [size(), b, e, f], [size(), size()], [e, f]);
        let (value, points) = (&map, [a, size(), c, 1, e, 2]);
        let convolution = DeformConv2dOptions::default().stride([size(), 1]).padding([size(), 1]).dilation([1, size()]);
        let pyramid = MultiScaleRoiAlignOptions::new(&[1.0, 0.5]);
        let shapes = [
            roi_align_output_shape(&map, &rois, bins).map(Vec::from),
            roi_align_rotated_output_shape(&map, &rois, bins).map(Vec::from),
            crop_boxes_output_shape(&map[a % 2..], &rois, bins).map(Vec::from),
            roi_pool_output_shape(&map, &rois, bins).map(Vec::from),
            ps_roi_align_output_shape(&map, &rois, bins).map(Vec::from),
            ps_roi_pool_output_shape(&map, &rois, bins).map(Vec::from),
            multi_scale_roi_align_output_shape(&[&map, &other], &rois, bins, &pyramid).map(Vec::from),
            paste_masks_output_shape(&[a, b, c], &[a, 4], None, bins).map(Vec::from),
            deform_conv2d_output_shape(&map, &other, &convolution).map(Vec::from),
            ms_deform_attn_output_shape(value, &[1, 2], &points, &points[..5], &Default::default()).map(Vec::from),
            masks_to_boxes_output_shape(&[a, b, c]).map(Vec::from),
            mask_iou_output_shape(&[a, b, c], &[d, b, c]).map(Vec::from),
            box_iou_output_shape(&[a, b, 4], &[a, c, 4], &Default::default()),
            box_iou_rotated_output_shape(&[a, b, 5], &[a, c, 5], &Default::default()),
            multiclass_nms_output_shape(&[a, b, 4], &[a, b, c], d).map(Vec::from),
        ];
        for shape in shapes.into_iter().flatten() {
            assert!(shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size)).is_some(), "{shape:?}");
            accepted += 1;
        }
    }
    assert!(accepted > 50_000);
}
