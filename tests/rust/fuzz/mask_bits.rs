use boxwood::*;

use super::call::{Operator, Outcome, call, call_owned};
use super::draw::{Draw, Kind, Tensor};
use super::nms::assert_distinct;

pub const OPERATORS: &[Operator] = &[
    ("masks_to_boxes", boxes),
    ("mask_iou", overlaps),
    ("mask_nms", suppression),
    ("connected_components", components),
];

pub fn image(draw: &mut Draw) -> [usize; 2] {
    draw.one_of([[12, 12], [90, 90], [400, 4], [2, 700]]).map(|most| draw.size(most))
}

pub fn masks(draw: &mut Draw, count: usize, [height, width]: [usize; 2]) -> Tensor {
    let (kind, density) = (if draw.rng.bool() { Kind::U8 } else { draw.number() }, draw.one_of([0.001, 0.1, 0.9]));
    draw.tensor(
        kind,
        &[count, height, width],
        |draw, _| if draw.rng.f64() < density { draw.value(9.0).round() } else { 0.0 },
    )
}

pub fn threshold(draw: &mut Draw) -> Option<f64> {
    draw.rng.bool().then(|| draw.setting())
}

pub fn metric(draw: &mut Draw) -> OverlapMetric {
    draw.one_of([OverlapMetric::Iou, OverlapMetric::Ios, OverlapMetric::Iof])
}

fn boxes(draw: &mut Draw) -> Outcome {
    let (count, image) = (draw.size(140), image(draw));
    let masks = masks(draw, count, image);
    if let Some(threshold) = threshold(draw) {
        return call_owned::<f32>(draw, &[count, 4], || owned::masks_to_boxes_above(masks.view()?, threshold));
    }
    if draw.is_owned() {
        return call_owned::<f32>(draw, &[count, 4], || owned::masks_to_boxes(masks.view()?));
    }
    call([draw.float_output(&[count, 4])], |[boxes]| masks_to_boxes(masks.view()?, boxes.target()?))
}

fn overlaps(draw: &mut Draw) -> Outcome {
    let (counts, image) = ([draw.size(140), draw.size(140)], image(draw));
    let [first, second] = counts.map(|count| masks(draw, count, image));
    let options = MaskIouOptions::default().metric(metric(draw));
    let options = threshold(draw).map_or(options, |threshold| options.threshold(threshold));
    if draw.is_owned() {
        return call_owned::<f32>(draw, &counts, || owned::mask_iou(first.view()?, second.view()?, &options));
    }
    call([draw.float_output(&counts)], |[iou]| mask_iou(first.view()?, second.view()?, &options, iou.target()?))
}

fn suppression(draw: &mut Draw) -> Outcome {
    let (count, image, kind) = (draw.size(200), image(draw), draw.number());
    let (masks, scores) = (masks(draw, count, image), draw.floats(&[count], 1.0));
    let labels = draw.tensor(kind, &[count], |draw, _| draw.rng.usize(..3) as f64);
    let options = MaskNmsOptions::new(draw.setting()).metric(metric(draw));
    let options = threshold(draw).map_or(options, |threshold| options.threshold(threshold));
    call([], |_| {
        let kept = mask_nms(masks.view()?, scores.view()?, draw.one_of([None, Some(labels.view()?)]), &options)?;
        assert_distinct(kept, scores.view()?);
        Ok(())
    })
}

fn components(draw: &mut Draw) -> Outcome {
    let (count, image) = (draw.size(70), image(draw));
    let (masks, shape) = (masks(draw, count, image), [count, image[0], image[1]]);
    let connectivity = draw.count(1..3).saturating_mul(4);
    let options = ConnectedComponentsOptions::default().connectivity(connectivity);
    if draw.is_owned() {
        return call_owned(draw, &shape, || {
            owned::connected_components(masks.view()?, &options).map(|[_, areas]| areas)
        });
    }
    call([(); 2].map(|()| draw.output(Kind::I32, &shape)), |[labels, areas]| {
        connected_components(masks.view()?, &options, [labels.target()?, areas.target()?])
    })
}
