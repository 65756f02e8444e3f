use boxwood::*;

use super::call::{Operator, Outcome, call, call_owned};
use super::draw::{Draw, Kind, Tensor};

pub const OPERATORS: &[Operator] = &[
    ("roi_align", |draw| pooling(draw, Pooling::Align)),
    ("roi_align_rotated", |draw| pooling(draw, Pooling::Rotated)),
    ("roi_pool", |draw| pooling(draw, Pooling::Max)),
    ("ps_roi_align", |draw| pooling(draw, Pooling::SensitiveAlign)),
    ("ps_roi_pool", |draw| pooling(draw, Pooling::SensitiveMean)),
    ("multi_scale_roi_align", pyramid),
    ("crop_boxes", crops),
    ("letterbox", frames),
];

#[derive(Clone, Copy, PartialEq)]
enum Pooling {
    Align,
    Rotated,
    Max,
    SensitiveAlign,
    SensitiveMean,
}

fn pooling(draw: &mut Draw, kind: Pooling) -> Outcome {
    let is_sensitive = matches!(kind, Pooling::SensitiveAlign | Pooling::SensitiveMean);
    let [images, height, width, count] = [3, 40, 70, 70].map(|most| draw.size(most));
    let [channels, rows, columns] =
        if is_sensitive { [40, 3, 4] } else { draw.one_of([[140, 8, 15], [140, 8, 15], [4, 40, 40]]) }
            .map(|most| draw.size(most));
    let map = [images, channels * if is_sensitive { rows * columns } else { 1 }, height, width];
    let boxes = draw.boxes(&[count, 5 + usize::from(kind == Pooling::Rotated)], 80.0, Some(images));
    let (scale, ratio, is_forward) = (draw.setting(), draw.count(0..4) as u32, draw.rng.bool());
    // The cost of a rotated RoI is the square of its ratio, by definition.
    let ratio = if kind == Pooling::Rotated && ratio == 255 { 17 } else { ratio };
    let pooled = [count, channels, rows, columns];
    let (from, to) = if is_forward { (map, pooled) } else { (pooled, map) };
    let (source, output) = (draw.floats(&from, 1.0), draw.float_output(&to));

    let align = RoiAlignOptions::default().spatial_scale(scale).sampling_ratio(ratio).aligned(draw.rng.bool());
    let rotated = RoiAlignRotatedOptions::default().spatial_scale(scale).sampling_ratio(ratio);
    let sensitive = PsRoiAlignOptions::default().spatial_scale(scale).sampling_ratio(ratio);
    let whole = RoiPoolOptions::default().spatial_scale(scale);
    if is_forward && draw.is_owned() {
        return call_owned::<f32>(draw, &pooled, || {
            let (source, boxes, bins) = (source.view()?, boxes.view()?, [rows, columns]);
            match kind {
                Pooling::Align => owned::roi_align(source, boxes, bins, &align),
                Pooling::Rotated => owned::roi_align_rotated(source, boxes, bins, &rotated),
                Pooling::Max => owned::roi_pool(source, boxes, bins, &whole),
                Pooling::SensitiveAlign => owned::ps_roi_align(source, boxes, bins, &sensitive),
                Pooling::SensitiveMean => owned::ps_roi_pool(source, boxes, bins, &whole),
            }
        });
    }
    if kind == Pooling::Max && is_forward && draw.rng.bool() {
        return call([output, draw.output(Kind::I32, &pooled)], |[output, argmax]| {
            roi_pool(source.view()?, boxes.view()?, &whole, output.target()?, Some(argmax.target()?))
        });
    }
    call([output], |[output]| {
        let (source, boxes, output) = (source.view()?, boxes.view()?, output.target()?);
        match (kind, is_forward) {
            (Pooling::Align, true) => roi_align(source, boxes, &align, output),
            (Pooling::Align, false) => roi_align_backward(source, boxes, &align, output),
            (Pooling::Rotated, true) => roi_align_rotated(source, boxes, &rotated, output),
            (Pooling::Rotated, false) => roi_align_rotated_backward(source, boxes, &rotated, output),
            (Pooling::SensitiveAlign, true) => ps_roi_align(source, boxes, &sensitive, output),
            (Pooling::SensitiveAlign, false) => ps_roi_align_backward(source, boxes, &sensitive, output),
            (Pooling::SensitiveMean, true) => ps_roi_pool(source, boxes, &whole, output),
            (Pooling::SensitiveMean, false) => ps_roi_pool_backward(source, boxes, &whole, output),
            (Pooling::Max, true) => roi_pool(source, boxes, &whole, output, None),
            (Pooling::Max, false) => {
                let argmax = draw.tensor(Kind::I32, &pooled, |draw, _| draw.value((height * width) as f64));
                roi_pool_backward(source, boxes, argmax.view()?, &whole, output)
            }
        }
    })
}

fn crops(draw: &mut Draw) -> Outcome {
    let [images, height, channels, count, rows] = [3, 40, 10, 20, 40].map(|most| draw.size(most));
    let [width, columns] = [draw.one_of([40, 700]), draw.one_of([20, 300])].map(|most| draw.size(most));
    let (is_batch, is_rotated) = (draw.rng.bool(), draw.rng.bool());
    let kind = if draw.rng.bool() { Kind::U8 } else { draw.number() };
    let shape = [images, height, width, channels];
    let source = draw.tensor(kind, &shape[usize::from(!is_batch)..], |draw, _| draw.value(255.0));
    let table = [count, 4 + usize::from(is_batch) + usize::from(is_rotated)];
    let boxes = draw.boxes(&table, 1.2 * width as f64, is_batch.then_some(images));
    let ratio = draw.count(0..4) as u32;
    let [mean, std] = [(); 2].map(|()| vec![draw.setting(); draw.one_of([1, 1, channels, channels, channels, 2])]);
    let options = CropBoxesOptions::default()
        .sampling_ratio(ratio)
        .rotated(is_rotated)
        .normalize(&mean, &std)
        .reverse_channels(draw.rng.bool());
    if draw.is_owned() {
        return call_owned::<f16>(draw, &[count, channels, rows, columns], || {
            owned::crop_boxes(source.view()?, boxes.view()?, [rows, columns], &options)
        });
    }
    call([draw.float_output(&[count, channels, rows, columns])], |[output]| {
        crop_boxes(source.view()?, boxes.view()?, &options, output.target()?)
    })
}

fn pyramid(draw: &mut Draw) -> Outcome {
    let [images, channels, count, rows, columns, levels] = [3, 70, 70, 8, 8, 5].map(|most| draw.size(most));
    let shapes: Vec<_> = (0..levels).map(|_| [images, channels, draw.size(40), draw.size(40)]).collect();
    let mut scales: Vec<_> = (0..levels).map(|_| draw.setting()).collect();
    scales.sort_by(|a, b| b.total_cmp(a));
    let options = MultiScaleRoiAlignOptions::new(&scales)
        .sampling_ratio(draw.count(0..4) as u32)
        .aligned(draw.rng.bool())
        .canonical(50.0 * draw.setting(), draw.count(0..5) as i32);
    let (boxes, pooled) = (draw.boxes(&[count, 5], 100.0, Some(images)), [count, channels, rows, columns]);
    if draw.rng.bool() {
        let maps: Vec<_> = shapes.iter().map(|shape| draw.floats(shape, 1.0)).collect();
        let maps = maps.iter().map(Tensor::view).collect::<Result<Vec<_>>>();
        if draw.is_owned() {
            return call_owned::<f32>(draw, &pooled, || {
                owned::multi_scale_roi_align(&maps?, boxes.view()?, [rows, columns], &options)
            });
        }
        return call([draw.float_output(&pooled)], |[output]| {
            multi_scale_roi_align(&maps?, boxes.view()?, &options, output.target()?)
        });
    }
    let mut maps: Vec<_> = shapes.iter().map(|shape| draw.float_output(shape)).collect();
    let grad = draw.floats(&pooled, 1.0);
    let targets = maps.iter_mut().map(Tensor::target).collect::<Result<_>>();
    (targets.and_then(|targets| multi_scale_roi_align_backward(grad.view()?, boxes.view()?, &options, targets)), maps)
}

fn frames(draw: &mut Draw) -> Outcome {
    let [channels, rows, columns] = [6, 40, 150].map(|most| draw.size(most));
    let (mut sources, mut count, is_planar) = (Vec::new(), 0, draw.rng.bool());
    for _ in 0..draw.size(3) {
        let ([images, height, width], is_batch) = ([3, 60, 300].map(|most| draw.size(most)), draw.rng.bool());
        let kind = if draw.rng.bool() { Kind::U8 } else { draw.number() };
        let shape = if is_planar { [images, channels, height, width] } else { [images, height, width, channels] };
        sources.push(draw.tensor(kind, &shape[usize::from(!is_batch)..], |draw, _| draw.value(255.0)));
        count += if is_batch { images } else { 1 };
    }
    let [fill, mean, std] =
        [(); 3].map(|()| vec![draw.setting(); draw.one_of([1, 1, channels, channels, channels, 2])]);
    let options = LetterboxOptions::default().reverse_channels(draw.rng.bool()).channels_first(is_planar);
    let options = if draw.rng.bool() { options.fill(&fill).normalize(&mean, &std) } else { options };
    let (views, shape) =
        (|| sources.iter().map(Tensor::view).collect::<Result<Vec<_>>>(), [count, channels, rows, columns]);
    if draw.is_owned() {
        return call_owned::<f32>(draw, &shape, || owned::letterbox(&views()?, [rows, columns], &options));
    }
    call([draw.float_output(&shape)], |[output]| letterbox(&views()?, &options, output.target()?))
}
