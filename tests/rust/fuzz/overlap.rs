use boxwood::OverlapMetric::*;
use boxwood::*;

use super::call::{Operator, Outcome, call, call_backward, call_owned};
use super::draw::Draw;

pub const OPERATORS: &[Operator] =
    &[("box_iou", |draw| overlaps(draw, 4)), ("box_iou_rotated", |draw| overlaps(draw, 5))];

fn overlaps(draw: &mut Draw, numbers: usize) -> Outcome {
    let (aligned, rows, images) = (draw.rng.bool(), draw.size(200), draw.size(if numbers == 4 { 20 } else { 3 }));
    let (batch, columns) = (draw.one_of([vec![], vec![images]]), if aligned { rows } else { draw.size(200) });
    let shapes = [rows, columns].map(|count| [&batch[..], &[count, numbers]].concat());
    let [first, second] = shapes.each_ref().map(|shape| draw.boxes(shape, 50.0, None));
    let result = [&batch[..], &[rows, columns][..if aligned { 1 } else { 2 }]].concat();
    let metric = draw.one_of([Iou, Iou, Ios, Iof, Giou, Diou, Ciou, ProbIou]);
    let fmt = draw.one_of([BoxFormat::Xyxy, BoxFormat::Xywh, BoxFormat::Cxcywh]);
    let upright = BoxIouOptions::default().format(fmt).aligned(aligned).metric(metric);
    let rotated = BoxIouRotatedOptions::default().aligned(aligned).metric(metric);
    if draw.is_owned() {
        return call_owned::<f32>(draw, &result, || match numbers {
            4 => owned::box_iou(first.view()?, second.view()?, &upright),
            _ => owned::box_iou_rotated(first.view()?, second.view()?, &rotated),
        });
    }
    if draw.rng.bool() {
        return call([draw.float_output(&result)], |[iou]| match numbers {
            4 => box_iou(first.view()?, second.view()?, &upright, iou.target()?),
            _ => box_iou_rotated(first.view()?, second.view()?, &rotated, iou.target()?),
        });
    }
    let grad = draw.floats(&result, 1.0);
    call_backward(draw, [&shapes[0], &shapes[1]], |gradients| match numbers {
        4 => box_iou_backward(grad.view()?, first.view()?, second.view()?, &upright, gradients),
        _ => box_iou_rotated_backward(grad.view()?, first.view()?, second.view()?, &rotated, gradients),
    })
}
