use boxwood::*;

use super::call::{Operator, Outcome, call, call_backward, call_owned};
use super::draw::{Draw, Kind};

pub const OPERATORS: &[Operator] = &[("ms_deform_attn", attention)];

fn attention(draw: &mut Draw) -> Outcome {
    let [images, queries, heads, channels, levels, points] = [3, 100, 5, 70, 5, 9].map(|most| draw.size(most));
    let sides: Vec<_> = (0..2 * levels).map(|_| draw.size(20)).collect();
    let counts: Vec<_> = (0..levels).map(|_| draw.count(0..6)).collect();
    let mut options = MsDeformAttnOptions::default();
    let mut weights = vec![images, queries, heads, levels, points];
    if draw.rng.bool() {
        options = options.points_per_level(&counts);
        weights = vec![images, queries, heads, counts.iter().map(|&count| count.min(300)).sum()];
    }
    let pixels = sides.chunks(2).map(|level| level[0] * level[1]).sum();
    let shapes: [&[usize]; 3] = [&[images, pixels, heads, channels], &[&weights[..], &[2]].concat(), &weights];
    let [value, locations, weights] = shapes.map(|shape| draw.floats(shape, 1.0));
    let kind = draw.one_of([Kind::I32, Kind::I64]);
    let sizes = draw.tensor(kind, &[levels, 2], |draw, nth| {
        let side = sides.get(nth).copied().unwrap_or(1);
        draw.count(side..side + 1) as f64
    });
    let inputs = || {
        Ok(MsDeformAttnInputs {
            value: value.view()?,
            spatial_shapes: sizes.view()?,
            sampling_locations: locations.view()?,
            attention_weights: weights.view()?,
        })
    };
    let result = [images, queries, heads * channels];
    if draw.is_owned() {
        return call_owned::<f32>(draw, &result, || owned::ms_deform_attn(inputs()?, &options));
    }
    if draw.rng.bool() {
        return call([draw.float_output(&result)], |[output]| ms_deform_attn(inputs()?, &options, output.target()?));
    }
    let grad = draw.floats(&result, 1.0);
    call_backward(draw, shapes, |[value, sampling_locations, attention_weights]| {
        let gradients = MsDeformAttnGradients { value, sampling_locations, attention_weights };
        ms_deform_attn_backward(grad.view()?, inputs()?, &options, gradients)
    })
}
