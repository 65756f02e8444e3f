//! Every public item that is new in 0.3.0, with the types that its callers could rely on.
#![expect(dead_code, reason = "compiling is the test")]

use std::fmt::Debug;
use std::hash::Hash;
use std::str::FromStr;

use boxwood::*;

fn traits() {
    fn options<T: Debug + Copy + PartialEq + Default + Send + Sync + 'static>() {}
    fn result<T: Debug + Clone + PartialEq + Send + Sync + 'static>() {}
    fn borrowed<T: Debug + Copy + Send + Sync>() {}
    fn equal<T: Eq>() {}
    fn word<T: Debug + Copy + FromStr<Err = Error> + Eq + Hash>() {}
    macro_rules! each {
        ($($check:ident: $($type:ty),*;)*) => { $($($check::<$type>();)*)* };
    }
    each! {
        options: AssignTaskAlignedOptions, ConnectedComponentsOptions, ResizeArgmaxOptions, ResizeMasksOptions;
        result: FrameDetections, LetterboxOptions, RleMasks;
        borrowed: AssignTaskAlignedInputs, CocoCounts;
        equal: RleMasks;
        word: YoloLayout, YoloTask;
    }
}

fn variants() {
    let _ = [YoloLayout::V5, YoloLayout::V8, YoloLayout::EndToEnd];
    let _ = [YoloTask::Detect, YoloTask::Segment, YoloTask::Pose, YoloTask::Obb];
}

fn assignment<T: Element>(view: View, targets: [ViewMut; 2], real: f64, count: usize) -> Result<()> {
    let inputs = AssignTaskAlignedInputs::new(view, view, view, view, view).regions(view).pairs(view, view);
    let options = AssignTaskAlignedOptions::default().top_k(count).final_k(count).alpha(real).beta(real);
    let options = options.eps(real).metric(OverlapMetric::Ciou).positive_only(true);
    let () = assign_task_aligned(inputs, &options, targets)?;
    let _: (Tensor<i64>, Tensor<T>) = owned::assign_task_aligned::<T>(inputs, &options)?;
    Ok(())
}

fn frames<T: Element>(view: View, target: ViewMut, reals: &[f64], size: [usize; 2], task: YoloTask) -> Result<()> {
    let _: CropBoxesOptions = CropBoxesOptions::default().rotated(true).channels_first(true);
    let options = LetterboxOptions::default().fill(reals).normalize(reals, reals);
    let options = options.reverse_channels(true).channels_first(true);
    let () = letterbox(&[view][..], &options, target)?;
    let _: Tensor<T> = owned::letterbox::<T>(&[view][..], size, &options)?;
    let options = YoloOptions::default().layout(YoloLayout::V8).keypoint_shape(size);
    let mut found: Vec<FrameDetections> = yolo_frames(&[view][..], size, &[size][..], task, &options)?;
    let FrameDetections { detections, masks, keypoints, rotated_boxes, .. } = found.remove(0);
    let _: (Vec<Detection>, Option<RleMasks>) = (detections, masks);
    let _: (Option<Tensor<f32>>, Option<Vec<[f32; 5]>>) = (keypoints, rotated_boxes);
    Ok(())
}

fn dense_masks<'a, T: Element>(
    view: View,
    target: impl Fn() -> ViewMut<'a>,
    real: f64,
    size: [usize; 2],
) -> Result<()> {
    let _: MaskIouOptions = MaskIouOptions::default().threshold(real);
    let _: MaskNmsOptions = MaskNmsOptions::new(real).threshold(real);
    let () = masks_to_boxes_above(view, real, target())?;
    let _: Tensor<T> = owned::masks_to_boxes_above::<T>(view, real)?;
    let options = ConnectedComponentsOptions::default().connectivity(size[0]).output_is_zeroed(true);
    let () = connected_components(view, &options, [target(), target()])?;
    let _: [Tensor<i32>; 2] = owned::connected_components(view, &options)?;
    let options = ResizeMasksOptions::default().threshold(real).via(size).window([size[0]; 4]).output_is_zeroed(true);
    let () = resize_masks(view, Some(view), &options, target())?;
    let _: Tensor<T> = owned::resize_masks::<T>(view, Some(view), size, &options)?;
    let options = ResizeArgmaxOptions::default().via(size).window([size[0]; 4]);
    let () = resize_argmax(view, Some(view), &options, target())?;
    let _: Tensor<i64> = owned::resize_argmax(view, Some(view), size, &options)?;
    Ok(())
}

fn making_runs(masks: &RleMasks, view: View, real: f64, size: [usize; 2], shift: i64, text: &[u8]) -> Result<()> {
    let lengths: Vec<Vec<u32>> = masks.to_lengths()?;
    let _: [RleMasks; 9] = [
        RleMasks::from_coco(size, &[CocoCounts::Compressed(text), CocoCounts::Lengths(&lengths[0][..])][..])?,
        RleMasks::from_dense(view, Some(real))?,
        RleMasks::from_resized(view, Some(view), size, &ResizeMasksOptions::default())?,
        RleMasks::from_pasted(view, view, Some(view), size, &PasteMasksOptions::default())?,
        RleMasks::concatenate(&[masks][..])?,
        masks.select(&size[..])?,
        masks.placed(shift, shift, size)?,
        masks.united(&size[..])?,
        masks.without_small_regions(size[0], size[1])?,
    ];
    Ok(())
}

fn reading_runs(masks: &RleMasks, view: View, real: f64, colors: &[[u8; 3]]) -> Result<()> {
    let _: (usize, bool, [usize; 2]) = (masks.len(), masks.is_empty(), masks.image_size());
    let _: (usize, Vec<usize>) = (masks.areas().len(), masks.areas().collect());
    let _: (Vec<[f32; 4]>, Vec<String>) = (masks.boxes()?, masks.to_coco()?);
    let _: Tensor<f32> = masks.iou(masks, &MaskIouOptions::default())?;
    let _: Vec<usize> = masks.nms(view, Some(view), &MaskNmsOptions::new(real))?;
    let _: [Tensor<u8>; 2] = [masks.to_dense()?, masks.draw(view, colors, real)?];
    let polygons: Vec<Vec<Polygon>> = masks.to_polygons(real)?;
    let rings: &Vec<Ring> = &polygons[0][0];
    let _: &Vec<[i32; 2]> = &rings[0];
    Ok(())
}
