//! Every public item that is new in 0.2.0, with the types that its callers could rely on.
#![expect(dead_code, reason = "compiling is the test")]

use std::fmt::Debug;
use std::hash::Hash;
use std::str::FromStr;

use boxwood::*;

fn traits() {
    fn readable<T: Readable>() {}
    fn options<T: Debug + Copy + PartialEq + Send + Sync + 'static>() {}
    fn result<T: Debug + Clone + PartialEq + Send + Sync + 'static>() {}
    fn default<T: Default>() {}
    fn word<T: FromStr<Err = Error> + Eq + Hash>() {}
    macro_rules! each {
        ($($check:ident: $($type:ty),*;)*) => { $($($check::<$type>();)*)* };
    }
    each! {
        readable: bool, f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64;
        options: BoxIouOptions, MaskIouOptions, MaskNmsOptions, MergeBoxesOptions;
        options: PasteMasksOptions, YoloOptions, BoxFormat, MaskPadding, MergeMethod, OverlapMetric, Detection;
        result: CropBoxesOptions, MergedBoxes, Tensor<f32>;
        default: BoxFormat, MaskPadding, MergeMethod, OverlapMetric, Detection, MergedBoxes;
        word: BoxFormat, MaskPadding, MergeMethod, OverlapMetric;
    }
}

fn variants() {
    use OverlapMetric::*;
    let _ = [Iou, Ios, Iof, Giou, Diou, Ciou, ProbIou];
    let _ = [BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh];
    let _ = ([MaskPadding::Zeros, MaskPadding::Border], [MergeMethod::Union, MergeMethod::Weighted]);
}

fn views<T: Readable>(data: &[T], mut target: ViewMut, sizes: &[usize], at: usize) -> Result<()> {
    let _: View = View::with_strides::<T>(data, sizes, sizes)?;
    let view: View = View::new::<T>(data, sizes)?.slice_axis(at, ..at)?.slice_axis(at, at..=at)?.index_axis(at, at)?;
    let _: View = view.insert_axis(at)?.transpose(at, at)?.permute_axes([at; 3])?;
    let _: ViewMut = target.reborrow().slice_axis(at, at..)?.index_axis(at, at)?;
    let _: ViewMut = target.insert_axis(at)?.transpose(at, at)?.permute_axes([at; 3])?;
    Ok(())
}

fn tensors<T: Element>(tensor: Tensor<T>) -> Vec<T> {
    let _: (&[usize], &[T], View) = (tensor.shape(), tensor.as_slice(), tensor.view());
    tensor.into_vec()
}

fn suppression(view: View, real: f64, metric: OverlapMetric, method: MergeMethod) -> Result<()> {
    let _: NmsOptions = NmsOptions::new(real).metric(metric).greedy(false);
    let _: Vec<usize> = mask_nms(view, view, Some(view), &MaskNmsOptions::new(real).metric(metric))?;
    let options = MergeBoxesOptions::new(real).metric(metric).method(method);
    let MergedBoxes { boxes, scores, keep, groups, .. } = merge_boxes(view, view, Some(view), &options)?;
    let _: (Vec<[f64; 4]>, Vec<f64>, [Vec<usize>; 2]) = (boxes, scores, [keep, groups]);
    Ok(())
}

fn detections(view: View, real: f64, count: usize, format: BoxFormat) -> Result<()> {
    let options = MulticlassNmsOptions::new(real).format(format).best_class(true);
    let _: Vec<Detection> = owned::multiclass_nms(view, view, count, &options)?;
    let options = YoloOptions::default().iou_threshold(real).score_threshold(real).max_output(count);
    let options = options.class_count(count).format(format).best_class(true).class_agnostic(true);
    let found: Vec<Detection> = yolo_detections(view, &options)?;
    let Detection { corners, score, label, image, index, .. } = found[0];
    let _: ([f32; 4], f32, [usize; 3]) = (corners, score, [label, image, index]);
    Ok(())
}

fn overlap<'a, T: Element>(view: View, target: impl Fn() -> ViewMut<'a>, metric: OverlapMetric) -> Result<()> {
    let options = BoxIouOptions::default().format(BoxFormat::Xywh).aligned(true).metric(metric);
    let () = box_iou(view, view, &options, target())?;
    let () = box_iou_backward(view, view, view, &options, [Some(target()), None])?;
    let _: Vec<usize> = box_iou_output_shape(view.shape(), view.shape(), &options)?;
    let _: Tensor<T> = owned::box_iou::<T>(view, view, &options)?;
    let options = BoxIouRotatedOptions::default().metric(metric);
    let _: Vec<usize> = box_iou_rotated_output_shape(view.shape(), view.shape(), &options)?;
    let _: Tensor<T> = owned::box_iou_rotated::<T>(view, view, &options)?;
    Ok(())
}

fn masks<'a, T: Element>(view: View, target: impl Fn() -> ViewMut<'a>, real: f64, size: [usize; 2]) -> Result<()> {
    let shape = view.shape();
    let () = masks_to_boxes(view, target())?;
    let _: ([usize; 2], Tensor<T>) = (masks_to_boxes_output_shape(shape)?, owned::masks_to_boxes::<T>(view)?);
    let options = MaskIouOptions::default().metric(OverlapMetric::Ios);
    let () = mask_iou(view, view, &options, target())?;
    let _: ([usize; 2], Tensor<T>) =
        (mask_iou_output_shape(shape, shape)?, owned::mask_iou::<T>(view, view, &options)?);
    let options = PasteMasksOptions::default().threshold(real).padding(MaskPadding::Border).output_is_zeroed(true);
    let () = paste_masks(view, view, Some(view), &options, target())?;
    let _: [usize; 3] = paste_masks_output_shape(shape, shape, Some(shape), size)?;
    let _: Tensor<T> = owned::paste_masks::<T>(view, view, Some(view), size, &options)?;
    Ok(())
}

fn pooling<T: Element>(view: View, target: ViewMut, reals: &[f64], ratio: u32, size: [usize; 2]) -> Result<()> {
    let crop = CropBoxesOptions::default().sampling_ratio(ratio).normalize(reals, reals).reverse_channels(true);
    let (pyramid, shape) = (MultiScaleRoiAlignOptions::new(reals), view.shape());
    let () = crop_boxes(view, view, &crop, target)?;
    let _: [[usize; 4]; 7] = [
        crop_boxes_output_shape(shape, shape, size)?,
        multi_scale_roi_align_output_shape(&[shape][..], shape, size, &pyramid)?,
        ps_roi_align_output_shape(shape, shape, size)?,
        ps_roi_pool_output_shape(shape, shape, size)?,
        roi_align_output_shape(shape, shape, size)?,
        roi_align_rotated_output_shape(shape, shape, size)?,
        roi_pool_output_shape(shape, shape, size)?,
    ];
    let _: [Tensor<T>; 7] = [
        owned::crop_boxes::<T>(view, view, size, &crop)?,
        owned::multi_scale_roi_align::<T>(&[view][..], view, size, &pyramid)?,
        owned::ps_roi_align::<T>(view, view, size, &PsRoiAlignOptions::default())?,
        owned::ps_roi_pool::<T>(view, view, size, &RoiPoolOptions::default())?,
        owned::roi_align::<T>(view, view, size, &RoiAlignOptions::default())?,
        owned::roi_align_rotated::<T>(view, view, size, &RoiAlignRotatedOptions::default())?,
        owned::roi_pool::<T>(view, view, size, &RoiPoolOptions::default())?,
    ];
    Ok(())
}

fn other_shapes(shape: &[usize], count: usize) -> Result<()> {
    let _: [usize; 2] = multiclass_nms_output_shape(shape, shape, count)?;
    let _: [usize; 4] = deform_conv2d_output_shape(shape, shape, &DeformConv2dOptions::default())?;
    let _: [usize; 3] = ms_deform_attn_output_shape(shape, shape, shape, shape, &MsDeformAttnOptions::default())?;
    Ok(())
}

fn deformable<T: Element>(convolution: DeformConv2dInputs, attention: MsDeformAttnInputs) -> Result<[Tensor<T>; 2]> {
    Ok([
        owned::deform_conv2d::<T>(convolution, &DeformConv2dOptions::default())?,
        owned::ms_deform_attn::<T>(attention, &MsDeformAttnOptions::default())?,
    ])
}

#[cfg(feature = "ndarray")]
fn arrays(masks: &ndarray::Array3<bool>, tensor: Tensor<f32>) -> Result<ndarray::Array4<f32>> {
    let _: View = View::try_from(masks.view())?;
    ndarray::Array4::try_from(tensor)
}

#[cfg(feature = "image")]
fn images<'a>(buffer: &'a image::RgbImage, any: &'a image::DynamicImage) -> Result<[View<'a>; 2]> {
    Ok([View::try_from(buffer)?, View::try_from(any)?])
}

#[cfg(feature = "cuda")]
fn gpu_masks(gpu: &cuda::Gpu, masks: &cuda::cudarc::driver::CudaSlice<bool>) {
    let _: cuda::Reading = gpu.read(masks);
}
