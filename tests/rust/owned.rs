//! The forms that allocate, against those that write into a view.

use boxwood::*;

use crate::roi::noise;
use crate::views::blamed;

#[track_caller]
fn assert_same(result: Result<Tensor<f32>>, shape: &[usize], write: impl FnOnce(ViewMut) -> Result<()>) {
    let (result, mut expected) = (result.unwrap(), vec![f32::NAN; shape.iter().product()]);
    write(ViewMut::new(&mut expected, shape).unwrap()).unwrap();
    assert!(expected.iter().any(|&value| value != 0.0));
    assert_eq!((result.shape(), result.as_slice()), (shape, &expected[..]));
}

const MAP: [usize; 4] = [2, 12, 9, 11];
/// An image index and corners. With the last number, they also make rotated boxes.
const ROIS: [[f32; 6]; 3] = [[0., 1., 2., 9., 8., 30.], [1., 3., 1., 7., 6., -10.], [1., 2., 2., 14., 12., 0.]];

#[test]
fn pooled_features_and_crops() -> Result<()> {
    let numbers = noise(&mut fastrand::Rng::with_seed(0), &MAP);
    let (map, turned) = (View::new(&numbers, &MAP)?, View::new(ROIS.as_flattened(), &[3, 6])?);
    let (rois, bins, pooled, parted) = (turned.slice_axis(1, ..5)?, [2, 3], &[3, 12, 2, 3], &[3, 2, 2, 3]);

    let options = &RoiAlignOptions::default().spatial_scale(0.5);
    assert_same(owned::roi_align(map, rois, bins, options), pooled, |to| roi_align(map, rois, options, to));
    let options = &RoiAlignRotatedOptions::default().spatial_scale(0.5);
    assert_same(owned::roi_align_rotated(map, turned, bins, options), pooled, |to| {
        roi_align_rotated(map, turned, options, to)
    });
    let options = &PsRoiAlignOptions::default().spatial_scale(0.5);
    assert_same(owned::ps_roi_align(map, rois, bins, options), parted, |to| ps_roi_align(map, rois, options, to));
    let options = &RoiPoolOptions::default().spatial_scale(0.5);
    assert_same(owned::roi_pool(map, rois, bins, options), pooled, |to| roi_pool(map, rois, options, to, None));
    assert_same(owned::ps_roi_pool(map, rois, bins, options), parted, |to| ps_roi_pool(map, rois, options, to));
    let (maps, options) =
        (&[map, map.slice_axis(2, ..5)?], &MultiScaleRoiAlignOptions::new(&[1.0, 0.5]).canonical(8.0, 1));
    assert_same(owned::multi_scale_roi_align(maps, rois, bins, options), pooled, |to| {
        multi_scale_roi_align(maps, rois, options, to)
    });
    let (images, options) = (map.permute_axes([0, 2, 3, 1])?, &CropBoxesOptions::default().reverse_channels(true));
    assert_same(owned::crop_boxes(images, rois, bins, options), pooled, |to| crop_boxes(images, rois, options, to));
    Ok(())
}

#[test]
fn overlaps_and_masks() -> Result<()> {
    let turned = View::new(ROIS.as_flattened(), &[3, 6])?.slice_axis(1, 1..)?;
    let (two, options) = (turned.slice_axis(0, 1..)?, &BoxIouRotatedOptions::default().metric(OverlapMetric::Iof));
    assert_same(owned::box_iou_rotated(turned, two, options), &[3, 2], |to| box_iou_rotated(turned, two, options, to));
    let (boxes, two) = (turned.slice_axis(1, ..4)?, two.slice_axis(1, ..4)?);
    let options = &BoxIouOptions::default().metric(OverlapMetric::Iof);
    assert_same(owned::box_iou(boxes, two, options), &[3, 2], |to| box_iou(boxes, two, options, to));

    let numbers = noise(&mut fastrand::Rng::with_seed(0), &[3, 4, 5]);
    let (small, options) = (View::new(&numbers, &[3, 4, 5])?, &PasteMasksOptions::default());
    let clip = Some(View::with_strides(&[0, 0, 8, 7], &[3, 4], &[0, 1])?);
    assert_same(owned::paste_masks(small, boxes, clip, [10, 16], options), &[3, 10, 16], |to| {
        paste_masks(small, boxes, clip, options, to)
    });

    let pasted: Tensor<u8> = owned::paste_masks(small, boxes, None, [10, 16], &options.threshold(0.0))?;
    let (masks, two) = (pasted.view(), pasted.view().slice_axis(0, 1..)?);
    assert_same(owned::masks_to_boxes(masks), &[3, 4], |to| masks_to_boxes(masks, to));
    let options = &MaskIouOptions::default().metric(OverlapMetric::Iof);
    assert_same(owned::mask_iou(masks, two, options), &[3, 2], |to| mask_iou(masks, two, options, to));
    Ok(())
}

#[test]
fn deformable_operators() -> Result<()> {
    let numbers = noise(&mut fastrand::Rng::with_seed(0), &[3000]);
    let view = |shape: &[usize]| View::new(&numbers[..shape.iter().product()], shape);
    let (input, offset, weight) = (view(&MAP)?, view(&[2, 18, 4, 9])?, view(&[5, 12, 3, 3])?);
    let inputs = DeformConv2dInputs { input, offset, weight, bias: Some(view(&[5])?), mask: None };
    let options = &DeformConv2dOptions::default().stride([2, 1]);
    assert_same(owned::deform_conv2d(inputs, options), &[2, 5, 4, 9], |to| deform_conv2d(inputs, options, to));

    let inputs = MsDeformAttnInputs {
        value: view(&[2, 14, 3, 4])?,
        spatial_shapes: View::new(&[3, 4, 1, 2], &[2, 2])?,
        sampling_locations: view(&[2, 7, 3, 5, 2])?,
        attention_weights: view(&[2, 7, 3, 5])?,
    };
    let options = &MsDeformAttnOptions::default().points_per_level(&[3, 2]);
    assert_same(owned::ms_deform_attn(inputs, options), &[2, 7, 12], |to| ms_deform_attn(inputs, options, to));
    Ok(())
}

#[test]
fn a_list_has_the_detections_of_the_padded_tables() -> Result<()> {
    let (rng, options) = (&mut fastrand::Rng::with_seed(0), MulticlassNmsOptions::new(0.3).score_threshold(0.2));
    let corners: Vec<i32> = (0..2 * 20 * 3 * 4).map(|at| rng.i32(0..9) + if at % 4 < 2 { 0 } else { 9 }).collect();
    let numbers = noise(rng, &[2, 20, 3]);
    let (by_class, scores) = (View::new(&corners, &[2, 20, 3, 4])?, View::new(&numbers, &[2, 20, 3])?);
    for (boxes, class_step) in [(by_class, 1), (by_class.index_axis(2, 0)?, 0)] {
        for most in [0, 3, 100] {
            let (mut indices, mut labels) = (vec![0i64; 2 * most], vec![0i64; 2 * most]);
            let (indices_view, labels_view) =
                (ViewMut::new(&mut indices, &[2, most])?, ViewMut::new(&mut labels, &[2, most])?);
            let counts = &mut [0i64; 2];
            let output = Detections { indices: indices_view, labels: labels_view, counts: ViewMut::new(counts, &[2])? };
            multiclass_nms(boxes, scores, &options, output)?;
            let expected = (0..2 * most).filter(|&at| indices[at] >= 0).map(|at| {
                let (image, index, label) = (at / most, indices[at] as usize, labels[at] as usize);
                let first = (image * 20 + index) * 3;
                let corners = corners.as_chunks::<4>().0[first + class_step * label].map(|corner| corner as f32);
                (image, index, label, numbers[first + label] as f32, corners)
            });
            let found = owned::multiclass_nms(boxes, scores, most, &options)?;
            assert_eq!(found.is_empty(), most == 0);
            assert!(found.iter().map(|it| (it.image, it.index, it.label, it.score, it.corners)).eq(expected));
        }
    }
    Ok(())
}

#[test]
fn a_result_that_cannot_be_made_is_an_error() -> Result<()> {
    let (mask, boxes) = (View::new(&[1.0f32], &[1, 1, 1])?, View::new(&[0, 0, 1, 1], &[1, 4])?);
    for side in [1 << 29, (1 << 31) - 1] {
        let result = owned::paste_masks::<f64>(mask, boxes, None, [side; 2], &Default::default());
        assert!(matches!(result, Err(Error::OutOfMemory { bytes, .. }) if bytes >= 1 << 61));
    }
    assert_eq!(blamed(owned::crop_boxes::<f32>(mask, boxes, [usize::MAX; 2], &Default::default())), "output_size");
    assert_eq!(blamed(owned::masks_to_boxes::<i32>(mask)), "output");
    assert_eq!(owned::masks_to_boxes::<f32>(mask.slice_axis(0, ..0)?)?.shape(), [0, 4]);
    Ok(())
}
