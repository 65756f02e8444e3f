//! cudarc buffers through the public interface. `make test` runs this on the stand-in driver.

use boxwood::cuda::Gpu;
use boxwood::cuda::cudarc::driver::CudaContext;
use boxwood::{NmsOptions, RoiAlignOptions, View, ViewMut, batched_nms, roi_align, roi_align_backward};

use crate::roi::noise;
use crate::views::blamed;

#[test]
fn device_buffers_give_the_cpus_results() -> Result<(), Box<dyn std::error::Error>> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let (gpu, rng) = (Gpu::new(stream.clone()), &mut fastrand::Rng::with_seed(0));

    let (map, pooled) = ([2, 5, 9, 11], [2, 5, 3, 4]);
    let boxes = [1.0f32, -1.0, 2.0, 8.5, 12.0, 0.0, 3.0, 1.0, 4.0, 6.0];
    let (device_boxes, options) = (stream.clone_htod(&boxes)?, RoiAlignOptions::default());
    type Operator = fn(View, View, &RoiAlignOptions, ViewMut) -> boxwood::Result<()>;
    for (operator, from, to) in [(roi_align as Operator, map, pooled), (roi_align_backward, pooled, map)] {
        let (source, mut expected) = (noise(rng, &from), noise(rng, &to));
        operator(View::new(&source, &from)?, View::new(&boxes, &[2, 5])?, &options, ViewMut::new(&mut expected, &to)?)?;
        let (source, mut target) = (stream.clone_htod(&source)?, stream.alloc_zeros::<f64>(expected.len())?);
        operator(
            gpu.read(&source).view(&from)?,
            gpu.read(&device_boxes).view(&[2, 5])?,
            &options,
            gpu.write(&mut target).view(&to)?,
        )?;
        assert!(stream.clone_dtoh(&target)?.iter().zip(&expected).all(|(ours, cpus)| (ours - cpus).abs() < 1e-12));
    }

    let boxes: Vec<i32> = (0..4 * 300).map(|at| rng.i32(0..20) + if at % 4 < 2 { 0 } else { 20 }).collect();
    let (scores, labels): (_, Vec<u8>) = (noise(rng, &[300]), (0..300).map(|_| rng.u8(..3)).collect());
    let options = NmsOptions::new(0.5);
    let expected =
        batched_nms(View::new(&boxes, &[300, 4])?, View::new(&scores, &[300])?, View::new(&labels, &[300])?, &options)?;
    let (boxes, scores, device_labels) =
        (stream.clone_htod(&boxes)?, stream.clone_htod(&scores)?, stream.clone_htod(&labels)?);
    let (boxes, scores, device_labels) = (gpu.read(&boxes), gpu.read(&scores), gpu.read(&device_labels));
    let (boxes, scores) = (boxes.view(&[300, 4])?, scores.view(&[300])?);
    assert_eq!(batched_nms(boxes, scores, device_labels.view(&[300])?, &options)?, expected);
    assert_eq!(blamed(batched_nms(boxes, scores, View::new(&labels, &[300])?, &options)), "idxs");
    Ok(())
}

#[test]
fn a_view_stays_within_its_buffer_and_its_stream() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let (stream, other) = (context.new_stream()?, context.new_stream()?);
    let buffer = stream.alloc_zeros::<f32>(6)?;
    assert_eq!(blamed(Gpu::new(stream).read(&buffer).view(&[7])), "data");
    assert_eq!(blamed(Gpu::new(other).read(&buffer).view(&[6])), "buffer");
    Ok(())
}

#[test]
fn a_view_on_a_gpu_can_be_sliced_but_gets_no_allocated_result() -> Result<(), Box<dyn std::error::Error>> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let table = stream.clone_htod(&[0.0f32, 0.0, 9.0, 9.0, 0.6, 1.0, 1.0, 9.0, 9.0, 0.9])?;
    let gpu = Gpu::new(stream);
    let table = gpu.read(&table);
    let table = table.view(&[2, 5])?;
    let (boxes, on_cpu) = (table.slice_axis(1, ..4)?, View::new(&[0, 0, 1, 1], &[1, 4])?);
    assert_eq!(boxwood::nms(boxes, table.index_axis(1, 4)?, &NmsOptions::new(0.5))?, [1]);

    assert_eq!(blamed(boxwood::owned::box_iou::<f32>(boxes, boxes, &Default::default())), "boxes1");
    assert_eq!(blamed(boxwood::owned::box_iou::<f32>(on_cpu, boxes, &Default::default())), "boxes2");
    assert_eq!(blamed(boxwood::yolo_detections(table.transpose(0, 1)?, &Default::default())), "head");
    Ok(())
}
