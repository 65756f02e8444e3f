//! Every allocation that grows with the input is fallible. One that is not ends this whole test program.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Mutex;

use boxwood::*;

/// Smaller allocations are left alone. The inputs below have so many of each thing that a list of any is larger.
const LARGE: usize = 2048;
const MANY: usize = 600;

/// Refuses each large size once, and at most one allocation in each call.
struct Refusals {
    sizes: Vec<usize>,
    has_refused: bool,
}

thread_local! {
    /// Set on the threads of a pool that is under test.
    static REFUSALS: Cell<Option<&'static Mutex<Refusals>>> = const { Cell::new(None) };
}

struct FailingOnDemand;

// SAFETY: it passes each call on to the system's allocator, or reports a failure.
unsafe impl GlobalAlloc for FailingOnDemand {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if is_refused(layout) { std::ptr::null_mut() } else { unsafe { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        if is_refused(layout) { std::ptr::null_mut() } else { unsafe { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(address, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: FailingOnDemand = FailingOnDemand;

fn is_refused(layout: Layout) -> bool {
    let Some(refusals) = REFUSALS.get().filter(|_| layout.size() > LARGE) else { return false };
    let Refusals { sizes, has_refused } = &mut *refusals.lock().unwrap();
    let refuses = !*has_refused && !sizes.contains(&layout.size()) && sizes.len() < sizes.capacity();
    if refuses {
        sizes.push(layout.size());
        *has_refused = true;
    }
    refuses
}

/// Repeats `call` until it has no size left to be refused. Each time it has new threads, which have kept no scratch.
/// Returns the number of refusals.
#[track_caller]
fn survives<T>(call: impl Fn() -> Result<T> + Sync) -> usize {
    // A process asks once whether it has room for threads, and does without them if that is refused.
    assert_eq!(call().map(drop), Ok(()));
    let refusals = Refusals { sizes: Vec::with_capacity(10_000), has_refused: false };
    let refusals = &*Box::leak(Box::new(Mutex::new(refusals)));
    loop {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        pool.broadcast(|_| REFUSALS.set(Some(refusals)));
        let result = pool.install(|| call().map(drop));
        pool.broadcast(|_| REFUSALS.set(None));
        if !std::mem::take(&mut refusals.lock().unwrap().has_refused) {
            assert_eq!(result, Ok(()));
            return refusals.lock().unwrap().sizes.len();
        }
        assert!(matches!(result, Err(Error::OutOfMemory { .. })), "{result:?}");
    }
}

#[test]
fn only_large_allocations_are_refused() {
    // Each call allocates a result of this many bytes.
    let boxes = |bytes: usize| owned::masks_to_boxes::<f64>(View::new(&[0u8; 0], &[bytes / 32, 0, 0])?);
    assert_eq!(survives(|| boxes(32)), 0);
    assert!(survives(|| boxes(2 * LARGE)) > 0);
}

/// Numbers from 0 to 1.
struct Noise(Vec<f32>);

impl Noise {
    fn new() -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        Self((0..1 << 18).map(|_| rng.f32()).collect())
    }

    fn view(&self, shape: &[usize]) -> View<'_> {
        View::new(&self.0[..shape.iter().product()], shape).unwrap()
    }
}

/// `[count, 6]`: image 0, corners and an angle. Each box spans a fair part of `width` by `height`.
fn rois(count: usize, [height, width]: [usize; 2]) -> Vec<f32> {
    let (mut rng, height, width) = (fastrand::Rng::with_seed(1), height as f32, width as f32);
    let row = |_| {
        let (x, y) = (rng.f32() * width / 2.0, rng.f32() * height / 2.0);
        [0.0, x, y, x + width / 2.0, y + height / 2.0, rng.f32()]
    };
    (0..count).flat_map(row).collect()
}

/// [`survives`], for a call that writes to a tensor of this `shape`.
#[track_caller]
fn survives_writing(shape: &[usize], call: impl Fn(ViewMut) -> Result<()> + Sync) {
    let target = Mutex::new(vec![0.0f32; shape.iter().product()]);
    survives(|| call(ViewMut::new(&mut target.lock().unwrap(), shape)?));
}

#[test]
fn pooling_and_cropping() -> Result<()> {
    let noise = Noise::new();
    // Many boxes, many bins and a wide map, each with few channels and with more.
    let jobs =
        [(MANY, [6, 6], [1, 2]), (1, [4, 9], [1, MANY]), (1, [2, 4 * MANY], [1, 2]), (1, [2, 4 * MANY], [1, MANY])];
    for ((count, size, bins), channels) in jobs.into_iter().flat_map(|job| [(job, 1), (job, 16)]) {
        let (numbers, shape) = (rois(count, size), [1, channels, size[0], size[1]]);
        let (turned, map) = (View::new(&numbers, &[count, 6])?, noise.view(&shape));
        let (rois, grad) = (turned.slice_axis(1, ..5)?, noise.view(&[count, channels, bins[0], bins[1]]));
        for ratio in [0, 1] {
            let options = &RoiAlignOptions::default().sampling_ratio(ratio);
            survives(|| owned::roi_align::<f32>(map, rois, bins, options));
            survives_writing(&shape, |to| roi_align_backward(grad, rois, options, to));
            let options = &RoiAlignRotatedOptions::default().sampling_ratio(ratio);
            survives(|| owned::roi_align_rotated::<f32>(map, turned, bins, options));
            survives_writing(&shape, |to| roi_align_rotated_backward(grad, turned, options, to));
        }
        let (image, options) = (map.permute_axes([0, 2, 3, 1])?, CropBoxesOptions::default().channels_first(false));
        for (boxes, options) in [(rois, options.clone()), (turned, options.rotated(true))] {
            survives(|| owned::crop_boxes::<f32>(image, boxes, bins, &options));
        }
        let (options, argmax) = (&RoiPoolOptions::default(), vec![0i32; grad.shape().iter().product()]);
        survives(|| owned::roi_pool::<f32>(map, rois, bins, options));
        survives_writing(&shape, |to| roi_pool_backward(grad, rois, View::new(&argmax, grad.shape())?, options, to));
    }
    Ok(())
}

#[test]
fn position_sensitive_pooling_and_pyramids() -> Result<()> {
    let noise = Noise::new();
    for (count, size, bins, channels) in
        [(MANY, [6, 6], [2, 2], 1), (MANY, [6, 6], [2, 2], 8), (1, [3, 9], [1, MANY], 1)]
    {
        let (numbers, shape) = (rois(count, size), [1, channels * bins[0] * bins[1], size[0], size[1]]);
        let (rois, map) = (View::new(&numbers, &[count, 6])?.slice_axis(1, ..5)?, noise.view(&shape));
        let (grad, sampled, means) =
            (noise.view(&[count, channels, bins[0], bins[1]]), &Default::default(), &Default::default());
        survives(|| owned::ps_roi_align::<f32>(map, rois, bins, sampled));
        survives_writing(&shape, |to| ps_roi_align_backward(grad, rois, sampled, to));
        survives(|| owned::ps_roi_pool::<f32>(map, rois, bins, means));
        survives_writing(&shape, |to| ps_roi_pool_backward(grad, rois, means, to));
        let pyramid = MultiScaleRoiAlignOptions::new(&[1.0, 0.5]).canonical(3.0, 1);
        survives(|| owned::multi_scale_roi_align::<f32>(&[map, map], rois, [2, 2], &pyramid));
    }
    Ok(())
}

/// `[count, 5]`: small boxes, few of which meet, and an angle.
fn scattered(count: usize) -> Vec<f32> {
    let (mut rng, side) = (fastrand::Rng::with_seed(2), 20.0 * (count as f32).sqrt());
    let row = |_| {
        let (x, y) = (rng.f32() * side, rng.f32() * side);
        [x, y, x + 5.0 + 20.0 * rng.f32(), y + 5.0 + 20.0 * rng.f32(), 90.0 * rng.f32()]
    };
    (0..count).flat_map(row).collect()
}

#[test]
fn suppression_and_merging() -> Result<()> {
    let (noise, count) = (Noise::new(), 2 * MANY);
    let (numbers, scores, options) = (scattered(16 * MANY), noise.view(&[count]), NmsOptions::new(0.3));
    let all = View::new(&numbers, &[16 * MANY, 5])?;
    // So many are cut into strips.
    survives(|| nms(all.slice_axis(1, ..4)?, noise.view(&[16 * MANY]), &options));
    let (turned, boxes) = (all.slice_axis(0, ..count)?, all.slice_axis(0, ..count)?.slice_axis(1, ..4)?);
    let labels: Vec<u32> = (0..count as u32).map(|nth| nth / 2).collect();
    for idxs in [None, Some(View::new(&labels, &[count])?)] {
        survives(|| {
            idxs.map_or_else(|| nms(boxes, scores, &options), |idxs| batched_nms(boxes, scores, idxs, &options))
        });
        survives(|| nms_rotated(turned.slice_axis(0, ..MANY / 2)?, scores.slice_axis(0, ..MANY / 2)?, None, &options));
        survives(|| soft_nms(boxes, scores, idxs, &SoftNmsOptions::gaussian(0.5)));
        for method in [MergeMethod::Union, MergeMethod::Weighted] {
            survives(|| merge_boxes(boxes, scores, idxs, &MergeBoxesOptions::new(0.3).method(method)));
        }
    }
    let batch = View::with_strides(&numbers, &[1, count, 4], &[0, 5, 1])?;
    survives(|| owned::multiclass_nms(batch, noise.view(&[1, count, 2]), usize::MAX, &MulticlassNmsOptions::new(0.3)));
    survives(|| yolo_detections(noise.view(&[1, 6, count]), &YoloOptions::default()));
    Ok(())
}

#[test]
fn overlaps() -> Result<()> {
    let (noise, numbers) = (Noise::new(), scattered(MANY));
    let all = View::new(&numbers, &[MANY, 5])?;
    for (first, second) in [(all, all.slice_axis(0, ..2)?), (all.slice_axis(0, ..2)?, all)] {
        let ([rows, columns], options) = ([first.shape()[0], second.shape()[0]], &Default::default());
        let grad = noise.view(&[rows, columns]);
        survives(|| owned::box_iou_rotated::<f32>(first, second, options));
        survives_writing(&[rows, 5], |to| box_iou_rotated_backward(grad, first, second, options, [Some(to), None]));
        let (first, second, options) = (first.slice_axis(1, ..4)?, second.slice_axis(1, ..4)?, &Default::default());
        survives(|| owned::box_iou::<f32>(first, second, options));
        survives_writing(&[rows, 4], |to| box_iou_backward(grad, first, second, options, [Some(to), None]));
    }
    Ok(())
}

#[test]
fn masks() -> Result<()> {
    let noise = Noise::new();
    for shape @ [count, height, width] in [[MANY, 3, 3], [2, 70, MANY]] {
        let (masks, numbers) = (noise.view(&shape), rois(count, [height, width]));
        let boxes = View::new(&numbers, &[count, 6])?.slice_axis(1, 1..5)?;
        survives(|| owned::paste_masks::<f32>(masks, boxes, None, [height, width], &Default::default()));
        survives(|| owned::masks_to_boxes_above::<f32>(masks, 0.5));
        survives(|| {
            owned::mask_iou::<f32>(masks, masks.slice_axis(0, ..2)?, &MaskIouOptions::default().threshold(0.5))
        });
        survives(|| mask_nms(masks, noise.view(&[count]), None, &MaskNmsOptions::new(0.5).threshold(0.5)));
    }
    Ok(())
}

#[test]
fn deformable_operators() -> Result<()> {
    let noise = Noise::new();
    for (channels, width) in [(2, MANY), (MANY, 2)] {
        let (shape, offset) = ([1, channels, 1, width], noise.view(&[1, 2, 1, width]));
        let (input, weight) = (noise.view(&shape), noise.view(&[2, channels, 1, 1]));
        let (inputs, options) =
            (DeformConv2dInputs { input, offset, weight, bias: None, mask: None }, &Default::default());
        survives(|| owned::deform_conv2d::<f32>(inputs, options));
        survives_writing(&shape, |to| {
            deform_conv2d_backward(
                offset,
                inputs,
                options,
                DeformConv2dGradients { input: Some(to), ..Default::default() },
            )
        });
    }
    for (pixels, queries) in [(4, MANY), (4 * MANY, 2), (MANY, MANY)] {
        let (shape, levels, options) = ([1, pixels, 1, 4], [2, pixels as u32 / 2], &Default::default());
        let inputs = MsDeformAttnInputs {
            value: noise.view(&shape),
            spatial_shapes: View::new(&levels, &[1, 2])?,
            sampling_locations: noise.view(&[1, queries, 1, 1, 2, 2]),
            attention_weights: noise.view(&[1, queries, 1, 1, 2]),
        };
        survives(|| owned::ms_deform_attn::<f32>(inputs, options));
        survives_writing(&shape, |to| {
            let gradients = MsDeformAttnGradients { value: Some(to), ..Default::default() };
            ms_deform_attn_backward(noise.view(&[1, queries, 4]), inputs, options, gradients)
        });
    }
    Ok(())
}
