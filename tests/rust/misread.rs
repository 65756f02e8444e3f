//! Input that could be taken for something else is read rightly, or refused.

use boxwood::*;

use crate::views::blamed;

#[test]
fn crops_ask_where_the_channels_are_and_what_a_fifth_number_is() -> Result<()> {
    let planes: Vec<u8> = (0..3).flat_map(|channel| [10 * channel; 64]).collect();
    let (image, row) = (View::new(&planes, &[3, 8, 8])?, View::new(&[4.0f32, 4.0, 6.0, 6.0, 0.9], &[1, 5])?);
    let crop = |boxes, options: &CropBoxesOptions| owned::crop_boxes::<f32>(image, boxes, [1, 1], options);
    let (corners, planar) = (row.slice_axis(1, ..4)?, CropBoxesOptions::default().channels_first(true));
    assert_eq!(blamed(crop(corners, &Default::default())), "images");
    assert_eq!(crop(corners, &planar)?.as_slice(), [0.0, 10.0, 20.0]);
    assert_eq!(crop(corners, &planar.clone().channels_first(false))?.shape(), [1, 8, 1, 1]);

    assert_eq!(blamed(crop(corners, &planar.clone().normalize(&[0.485], &[0.229]))), "mean");
    assert_eq!(blamed(crop(row, &planar)), "boxes");
    assert_eq!(blamed(crop(corners, &planar.clone().rotated(true))), "boxes");
    assert_eq!(crop(row, &planar.rotated(true))?.shape(), [1, 3, 1, 1]);
    Ok(())
}

#[test]
fn soft_masks_need_a_threshold() -> Result<()> {
    let (masks, scores) = (View::new(&[0.9f32, 0.1, 0.2, 0.8], &[2, 1, 1, 2])?, View::new(&[2, 1], &[2])?);
    let (overlap, suppression) = (MaskIouOptions::default(), MaskNmsOptions::new(0.5));
    assert_eq!(blamed(owned::masks_to_boxes::<f32>(masks)), "masks");
    assert_eq!(blamed(owned::mask_iou::<f32>(masks, masks, &overlap)), "masks1");
    assert_eq!(blamed(mask_nms(masks, scores, None, &suppression)), "masks");

    assert_eq!(owned::masks_to_boxes_above::<f32>(masks, 0.5)?.as_slice(), [0., 0., 0., 0., 1., 0., 1., 0.]);
    assert_eq!(owned::mask_iou::<f32>(masks, masks, &overlap.threshold(0.5))?.as_slice(), [1.0, 0.0, 0.0, 1.0]);
    assert_eq!(mask_nms(masks, scores, None, &suppression.threshold(0.5))?, [0, 1]);
    Ok(())
}

#[test]
fn an_image_index_is_whole_and_a_sampling_ratio_is_small() -> Result<()> {
    let map = View::new(&[1.0f32; 4], &[1, 1, 2, 2])?;
    let pool = |index: f32, ratio| {
        let options = RoiAlignOptions::default().sampling_ratio(ratio);
        owned::roi_align::<f32>(map, View::new(&[index, 0.0, 0.0, 1.0, 1.0], &[1, 5])?, [1, 1], &options)
    };
    assert_eq!(pool(0.0, 32)?.as_slice(), [1.0]);
    assert_eq!(blamed(pool(0.3, 2)), "boxes");
    assert_eq!(blamed(pool(0.0, 33)), "sampling_ratio");
    Ok(())
}
