//! Every public item of 0.1.0, with the types that its callers could rely on.
#![expect(dead_code, reason = "compiling is the test")]

use std::fmt::Debug;

use boxwood::*;

/// A struct with public fields can be built, and taken apart, by naming them all.
fn fields<'a>(view: View<'a>, [indices, labels, counts]: [ViewMut<'a>; 3]) {
    let Detections { indices: _, labels: _, counts: _ } = Detections { indices, labels, counts };
    let _ = DeformConv2dInputs { input: view, offset: view, weight: view, bias: Some(view), mask: Some(view) };
    let none = || None::<ViewMut>;
    let _ = DeformConv2dGradients { input: none(), offset: none(), weight: none(), bias: none(), mask: none() };
    let _ = MsDeformAttnInputs { value: view, spatial_shapes: view, sampling_locations: view, attention_weights: view };
    let _ = MsDeformAttnGradients { value: none(), sampling_locations: none(), attention_weights: none() };
}

fn errors(result: Result<()>) {
    match result {
        Err(Error::Input { argument, expected, got, .. }) => {
            drop::<(&'static str, String, String)>((argument, expected, got))
        }
        Err(Error::OutOfMemory { bytes, .. }) => assert!(bytes > 0usize),
        Err(Error::Device { message, .. }) => drop::<String>(message),
        other => drop::<std::result::Result<(), Error>>(other),
    }
}

fn views<T: Element>(data: &[T], target: &mut [T], sizes: &[usize]) -> Result<()> {
    let _: &[usize] = View::new::<T>(data, sizes)?.shape();
    let _: View = View::with_strides::<T>(data, sizes, sizes)?;
    let _: &[usize] = ViewMut::new::<T>(target, sizes)?.shape();
    let _: ViewMut = ViewMut::with_strides::<T>(target, sizes, sizes)?;
    Ok(())
}

fn traits() {
    fn element<T: Element>() {}
    fn options<T: Debug + Clone + PartialEq + Send + Sync + 'static>() {}
    fn copyable<T: Debug + Copy + Send + Sync>() {}
    fn output<T: Debug + Send + Sync>() {}
    fn default<T: Default>() {}
    fn eq<T: Eq>() {}
    fn error<T: std::error::Error + Clone + Eq + Send + Sync + 'static>() {}
    macro_rules! each {
        ($($check:ident: $($type:ty),*;)*) => { $($($check::<$type>();)*)* };
    }
    each! {
        element: f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64;
        options: NmsOptions, MulticlassNmsOptions, SoftNmsOptions, BoxIouRotatedOptions, RoiAlignOptions;
        options: RoiAlignRotatedOptions, PsRoiAlignOptions, RoiPoolOptions, MultiScaleRoiAlignOptions;
        options: DeformConv2dOptions, MsDeformAttnOptions;
        copyable: NmsOptions, MulticlassNmsOptions, SoftNmsOptions, BoxIouRotatedOptions, RoiAlignOptions;
        copyable: RoiAlignRotatedOptions, PsRoiAlignOptions, RoiPoolOptions, DeformConv2dOptions;
        copyable: View, DeformConv2dInputs, MsDeformAttnInputs;
        output: ViewMut, Detections, DeformConv2dGradients, MsDeformAttnGradients;
        default: DeformConv2dGradients, MsDeformAttnGradients;
        eq: DeformConv2dOptions;
        error: Error;
    }
}

fn suppression(view: View, real: f64, count: usize, detections: Detections) -> Result<()> {
    let options: NmsOptions = NmsOptions::new(real).score_threshold(real).max_output(count);
    let _: Vec<usize> = nms(view, view, &options)?;
    let _: Vec<usize> = batched_nms(view, view, view, &options)?;
    let _: Vec<usize> = nms_rotated(view, view, Some(view), &options)?;
    let _: Vec<(usize, f64)> = soft_nms(view, view, None, &SoftNmsOptions::linear(real).score_threshold(real))?;
    let _: SoftNmsOptions = SoftNmsOptions::gaussian(real);
    multiclass_nms(view, view, &MulticlassNmsOptions::new(real).score_threshold(real).class_agnostic(true), detections)
}

fn pooling<'a>(view: View, target: impl Fn() -> ViewMut<'a>, real: f64, ratio: u32, level: i32) -> Result<()> {
    let options = RoiAlignOptions::default().spatial_scale(real).sampling_ratio(ratio).aligned(true);
    let () = roi_align(view, view, &options, target())?;
    let () = roi_align_backward(view, view, &options, target())?;
    let options = RoiAlignRotatedOptions::default().spatial_scale(real).sampling_ratio(ratio);
    let () = roi_align_rotated(view, view, &options, target())?;
    let () = roi_align_rotated_backward(view, view, &options, target())?;
    let options = PsRoiAlignOptions::default().spatial_scale(real).sampling_ratio(ratio);
    let () = ps_roi_align(view, view, &options, target())?;
    let () = ps_roi_align_backward(view, view, &options, target())?;
    let options = RoiPoolOptions::default().spatial_scale(real);
    let () = ps_roi_pool(view, view, &options, target())?;
    let () = ps_roi_pool_backward(view, view, &options, target())?;
    let () = roi_pool(view, view, &options, target(), Some(target()))?;
    let () = roi_pool_backward(view, view, view, &options, target())?;
    let options = MultiScaleRoiAlignOptions::new(&[real]).sampling_ratio(ratio).aligned(true).canonical(real, level);
    let () = multi_scale_roi_align(&[view][..], view, &options, target())?;
    multi_scale_roi_align_backward(view, view, &options, vec![target()])
}

fn overlap<'a>(view: View, target: impl Fn() -> ViewMut<'a>) -> Result<()> {
    let options = BoxIouRotatedOptions::default().aligned(true);
    let () = box_iou_rotated(view, view, &options, target())?;
    box_iou_rotated_backward(view, view, view, &options, [Some(target()), None])
}

fn convolution(inputs: DeformConv2dInputs, output: ViewMut, pair: [usize; 2], sides: [usize; 4]) -> Result<()> {
    let options = DeformConv2dOptions::default().stride(pair).padding(pair).uneven_padding(sides).dilation(pair);
    let () = deform_conv2d(inputs, &options, output)?;
    deform_conv2d_backward(inputs.input, inputs, &options, DeformConv2dGradients::default())
}

fn attention(inputs: MsDeformAttnInputs, output: ViewMut, counts: &[usize]) -> Result<()> {
    let options = MsDeformAttnOptions::default().points_per_level(counts);
    let () = ms_deform_attn(inputs, &options, output)?;
    ms_deform_attn_backward(inputs.value, inputs, &options, MsDeformAttnGradients::default())
}

fn level() -> &'static str {
    simd_level()
}

#[cfg(feature = "ndarray")]
fn arrays(array: &mut ndarray::Array2<f32>) -> Result<()> {
    let _: View = View::try_from(array.view())?;
    let _: ViewMut = ViewMut::try_from(array.view_mut())?;
    Ok(())
}

#[cfg(feature = "cuda")]
mod gpu {
    use std::sync::Arc;

    use boxwood::cuda::cudarc::driver::{CudaSlice, CudaStream};
    use boxwood::cuda::{Gpu, Reading, Writing};
    use boxwood::{Result, View, ViewMut};

    fn buffers(stream: Arc<CudaStream>, buffer: &mut CudaSlice<f32>, sizes: &[usize]) -> Result<()> {
        fn shared<T: std::fmt::Debug + PartialEq + Send + Sync>(_: &T) {}
        let gpu: Gpu = Gpu::new(stream).deterministic(true);
        shared(&gpu);
        {
            let reading: Reading = gpu.read(buffer);
            let _: [View; 2] = [reading.view(sizes)?, reading.view_with_strides(sizes, sizes)?];
        }
        let mut writing: Writing = gpu.write(buffer);
        let _: ViewMut = writing.view(sizes)?;
        let _: ViewMut = writing.view_with_strides(sizes, sizes)?;
        Ok(())
    }
}
