use boxwood::OverlapMetric::*;
use boxwood::*;

use super::call::{Operator, Outcome, call, call_owned};
use super::draw::{Draw, Kind};

pub const OPERATORS: &[Operator] = &[("assign_task_aligned", assign)];

fn assign(draw: &mut Draw) -> Outcome {
    let [images, count, classes, objects, listed] = [3, 500, 5, 40, 60].map(|most| draw.size(most));
    let metric = draw.one_of([Iou, Giou, Diou, Ciou, Ciou, ProbIou, ProbIou, Ios]);
    let numbers = if metric == ProbIou { 5 } else { 4 };
    let [boxes, truth, regions] =
        [count, objects, objects].map(|rows| draw.boxes(&[images, rows, numbers], 50.0, None));
    let scores = draw.floats(&[images, count, classes], 1.0);
    let (points, overlaps) = (draw.floats(&[count, 2], 50.0), draw.floats(&[listed], 1.0));
    let kind = draw.one_of([Kind::I64, Kind::F32]);
    let labels = draw.tensor(kind, &[images, objects], |draw, _| draw.rng.usize(..=classes) as f64 - 1.0);
    let step = (images * objects * count / listed.max(1)).max(1);
    let pairs = draw.tensor(kind, &[listed, 3], |_, nth| {
        let (pair, objects, count) = (nth / 3 * step, objects.max(1), count.max(1));
        [pair / count / objects, pair / count % objects, pair % count][nth % 3] as f64
    });
    let options = AssignTaskAlignedOptions::default().metric(metric).top_k(draw.count(1..40));
    let options = if draw.rng.bool() { options.final_k(draw.count(1..4)) } else { options };
    let options = match draw.rng.bool() {
        true => options.alpha(draw.setting()).beta(draw.setting()).eps(draw.setting()),
        false => options.positive_only(draw.rng.bool()),
    };
    let candidates = draw.rng.u8(..4);
    let inputs = || {
        let own =
            AssignTaskAlignedInputs::new(scores.view()?, boxes.view()?, points.view()?, truth.view()?, labels.view()?);
        Ok(match candidates {
            0 => own.regions(regions.view()?),
            1 => own.pairs(pairs.view()?, overlaps.view()?),
            _ => own,
        })
    };
    let shape = [images, count];
    if draw.is_owned() {
        return call_owned::<f32>(draw, &shape, || Ok(owned::assign_task_aligned(inputs()?, &options)?.1));
    }
    call([draw.output(Kind::I64, &shape), draw.float_output(&shape)], |[matches, targets]| {
        assign_task_aligned(inputs()?, &options, [matches.target()?, targets.target()?])
    })
}
