//! The crate alone, with no Python and with outputs allocated beforehand.
#![allow(missing_docs)]

use boxwood::{
    DeformConv2dGradients, DeformConv2dInputs, DeformConv2dOptions, NmsOptions, PsRoiAlignOptions, RoiAlignOptions,
    RoiPoolOptions, View, ViewMut,
};
use criterion::{Criterion, criterion_group, criterion_main};
use fastrand::Rng;

fn noise(rng: &mut Rng, len: usize) -> Vec<f32> {
    (0..len).map(|_| rng.f32() - 0.5).collect()
}

/// A square with a log-uniform side, somewhere in an image.
fn square(rng: &mut Rng, [width, height]: [f32; 2], [smallest, largest]: [f32; 2]) -> [f32; 4] {
    let half = smallest * (largest / smallest).powf(rng.f32()) / 2.0;
    let (x, y) = (rng.f32() * width, rng.f32() * height);
    [x - half, y - half, x + half, y + half]
}

fn nms(criterion: &mut Criterion) {
    let rng = &mut Rng::with_seed(0);
    for (count, objects, side, largest) in [(1_000, 40, 640.0, 300.0), (100_000, 20_000, 20_000.0, 80.0)] {
        let objects: Vec<_> = (0..objects).map(|_| square(rng, [side; 2], [16.0, largest])).collect();
        let mut boxes = Vec::new();
        for _ in 0..count {
            let object = objects[rng.usize(..objects.len())];
            boxes.extend(object.map(|corner| corner + 0.35 * (object[2] - object[0]) * (rng.f32() - 0.5)));
        }
        let (scores, labels): (_, Vec<_>) = (noise(rng, count), (0..count).map(|_| rng.i64(0..80)).collect());
        let (boxes, scores) = (View::new(&boxes, &[count, 4]).unwrap(), View::new(&scores, &[count]).unwrap());
        let (labels, options) = (View::new(&labels, &[count]).unwrap(), NmsOptions::new(0.5));
        criterion
            .bench_function(&format!("nms/{count}"), |b| b.iter(|| boxwood::nms(boxes, scores, &options).unwrap()));
        criterion.bench_function(&format!("batched_nms/{count}"), |b| {
            b.iter(|| boxwood::batched_nms(boxes, scores, labels, &options).unwrap())
        });
    }
}

/// Times `operator` from a tensor of shape `from` to one of shape `to`.
fn time(
    criterion: &mut Criterion,
    name: &str,
    from: &[usize],
    to: &[usize],
    operator: impl Fn(View, ViewMut) -> boxwood::Result<()>,
) {
    let (source, mut target) =
        (noise(&mut Rng::with_seed(1), from.iter().product()), vec![0.0f32; to.iter().product()]);
    criterion.bench_function(name, |b| {
        b.iter(|| operator(View::new(&source, from).unwrap(), ViewMut::new(&mut target, to).unwrap()).unwrap())
    });
}

fn rois(criterion: &mut Criterion) {
    let rng = &mut Rng::with_seed(0);
    let boxes: Vec<_> =
        (0..1000).flat_map(|_| [0.0].into_iter().chain(square(rng, [1216.0, 800.0], [16.0, 112.0]))).collect();
    let boxes = View::new(&boxes, &[1000, 5]).unwrap();
    let (map, pooled) = (&[1, 256, 200, 304], &[1000, 256, 7, 7]);
    let options = &RoiAlignOptions::default().spatial_scale(0.25).sampling_ratio(2);
    time(criterion, "roi_align", map, pooled, |from, to| boxwood::roi_align(from, boxes, options, to));
    let pool = &RoiPoolOptions::default().spatial_scale(0.25);
    time(criterion, "roi_pool", map, pooled, |from, to| boxwood::roi_pool(from, boxes, pool, to, None));
    let (scores, votes) = (&[1, 21 * 49, 50, 76], &[1000, 21, 7, 7]);
    let (align, pool) = (&PsRoiAlignOptions::default().spatial_scale(0.0625), &pool.spatial_scale(0.0625));
    time(criterion, "ps_roi_align", scores, votes, |from, to| boxwood::ps_roi_align(from, boxes, align, to));
    time(criterion, "ps_roi_pool", scores, votes, |from, to| boxwood::ps_roi_pool(from, boxes, pool, to));
    time(criterion, "roi_align_backward", pooled, map, |from, to| {
        boxwood::roi_align_backward(from, boxes, options, to)
    });
}

fn deform_conv2d(criterion: &mut Criterion) {
    let rng = &mut Rng::with_seed(0);
    let (map, offset_shape, weight_shape) = (&[2, 256, 50, 76], &[2, 18, 50, 76], &[256, 256, 3, 3]);
    let [input, offset, weight] = [map, offset_shape, weight_shape].map(|shape| noise(rng, shape.iter().product()));
    let offset: Vec<f32> = offset.iter().map(|shift| 7.0 * shift).collect();
    let [input, offset, weight] = [(&input, map), (&offset, offset_shape), (&weight, weight_shape)]
        .map(|(data, shape)| View::new(data, shape).unwrap());
    let inputs = DeformConv2dInputs { input, offset, weight, bias: None, mask: None };
    let options = &DeformConv2dOptions::default().padding([1, 1]);
    time(criterion, "deform_conv2d", map, map, |_, to| boxwood::deform_conv2d(inputs, options, to));
    time(criterion, "deform_conv2d_backward/input", map, map, |from, to| {
        boxwood::deform_conv2d_backward(
            from,
            inputs,
            options,
            DeformConv2dGradients { input: Some(to), ..Default::default() },
        )
    });
}

criterion_group!(benches, nms, rois, deform_conv2d);
criterion_main!(benches);
