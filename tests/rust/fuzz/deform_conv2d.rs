use boxwood::*;

use super::call::{Operator, Outcome, call, call_backward, call_owned};
use super::draw::Draw;

pub const OPERATORS: &[Operator] = &[("deform_conv2d", convolution)];

fn convolution(draw: &mut Draw) -> Outcome {
    let [images, groups, offset_groups, unit, group_filters] = [3, 4, 3, 20, 40].map(|most| draw.size(most));
    let channels = groups * offset_groups * unit;
    let (groups, filters) = if draw.rng.u8(..5) == 0 { (channels, channels) } else { (groups, groups * group_filters) };
    let [height, width, kernel @ ..] = [16, 40, 4, 5].map(|most| draw.size(most));
    let [stride, padding, other_padding, dilation] =
        [1..3, 0..4, 0..4, 1..3].map(|usual| [0; 2].map(|_| draw.count(usual.clone())));
    let after = draw.one_of([padding, other_padding]);
    let [rows, columns] = [0, 1].map(|axis| {
        let padded = padding[axis].saturating_add(after[axis]).saturating_add([height, width][axis]);
        let reach = kernel[axis].saturating_sub(1).saturating_mul(dilation[axis]).saturating_add(1);
        (padded.saturating_sub(reach) / stride[axis].max(1) + 1).min(50)
    });
    let taps = offset_groups * kernel[0] * kernel[1];
    let shapes: [&[usize]; 5] = [
        &[images, channels, height, width],
        &[images, 2 * taps, rows, columns],
        &[filters, channels / groups.max(1), kernel[0], kernel[1]],
        &[filters],
        &[images, taps, rows, columns],
    ];
    let [input, offset, weight, bias, mask] = shapes.map(|shape| draw.floats(shape, 4.0));
    let [bias, mask] = [&bias, &mask].map(|tensor| tensor.view().ok().filter(|_| draw.rng.bool()));
    let inputs =
        || Ok(DeformConv2dInputs { input: input.view()?, offset: offset.view()?, weight: weight.view()?, bias, mask });
    let options = DeformConv2dOptions::default().stride(stride).dilation(dilation);
    let options = match after == padding {
        true => options.padding(padding),
        false => options.uneven_padding([padding[0], after[0], padding[1], after[1]]),
    };
    let result = [images, filters, rows, columns];
    if draw.is_owned() {
        return call_owned::<f32>(draw, &result, || owned::deform_conv2d(inputs()?, &options));
    }
    if draw.rng.bool() {
        return call([draw.float_output(&result)], |[output]| deform_conv2d(inputs()?, &options, output.target()?));
    }
    let grad = draw.floats(&result, 1.0);
    call_backward(draw, shapes, |[input, offset, weight, bias, mask]| {
        deform_conv2d_backward(
            grad.view()?,
            inputs()?,
            &options,
            DeformConv2dGradients { input, offset, weight, bias, mask },
        )
    })
}
