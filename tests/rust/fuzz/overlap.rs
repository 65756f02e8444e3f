use boxwood::*;

use super::call::{Operator, Outcome, call, call_backward};
use super::draw::Draw;

pub const OPERATORS: &[Operator] = &[("box_iou_rotated", overlaps)];

fn overlaps(draw: &mut Draw) -> Outcome {
    let (aligned, rows, images) = (draw.rng.bool(), draw.size(200), draw.size(3));
    let (batch, columns) = (draw.one_of([vec![], vec![images]]), if aligned { rows } else { draw.size(200) });
    let shapes = [rows, columns].map(|count| [&batch[..], &[count, 5]].concat());
    let [first, second] = shapes.each_ref().map(|shape| draw.boxes(shape, 50.0, None));
    let result = [&batch[..], &[rows, columns][..if aligned { 1 } else { 2 }]].concat();
    let options = BoxIouRotatedOptions::default().aligned(aligned);
    if draw.rng.bool() {
        return call([draw.float_output(&result)], |[iou]| {
            box_iou_rotated(first.view()?, second.view()?, &options, iou.target()?)
        });
    }
    let grad = draw.floats(&result, 1.0);
    call_backward(draw, [&shapes[0], &shapes[1]], |gradients| {
        box_iou_rotated_backward(grad.view()?, first.view()?, second.view()?, &options, gradients)
    })
}
