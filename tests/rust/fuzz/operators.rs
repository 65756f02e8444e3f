//! One random call of each operator.

use boxwood::*;

use super::draw::{Draw, Kind, Tensor};

/// What a call returned, and the outputs that it was given.
type Outcome = (Result<()>, Vec<Tensor>);
type Operator = (&'static str, fn(&mut Draw) -> Outcome);

pub const OPERATORS: [Operator; 14] = [
    ("nms", |draw| if draw.rng.u8(..20) == 0 { crowd(draw) } else { suppression(draw, 4, false) }),
    ("batched_nms", |draw| suppression(draw, 4, true)),
    ("nms_rotated", |draw| suppression(draw, 5, true)),
    ("soft_nms", soft),
    ("multiclass_nms", multiclass),
    ("box_iou_rotated", overlaps),
    ("roi_align", |draw| pooling(draw, Pooling::Align)),
    ("roi_align_rotated", |draw| pooling(draw, Pooling::Rotated)),
    ("roi_pool", |draw| pooling(draw, Pooling::Max)),
    ("ps_roi_align", |draw| pooling(draw, Pooling::SensitiveAlign)),
    ("ps_roi_pool", |draw| pooling(draw, Pooling::SensitiveMean)),
    ("multi_scale_roi_align", pyramid),
    ("deform_conv2d", convolution),
    ("ms_deform_attn", attention),
];

fn call<const N: usize>(mut outputs: [Tensor; N], operator: impl FnOnce(&mut [Tensor; N]) -> Result<()>) -> Outcome {
    (operator(&mut outputs), outputs.into())
}

/// Like [`call`], with a random choice of the gradients of `shapes`.
fn call_backward<const N: usize>(
    draw: &mut Draw,
    shapes: [&[usize]; N],
    operator: impl FnOnce([Option<ViewMut>; N]) -> Result<()>,
) -> Outcome {
    let mut wanted = shapes.map(|shape| (draw.rng.u8(..4) > 0).then(|| draw.float_output(shape)));
    let result = operator(wanted.each_mut().map(|tensor| tensor.as_mut()?.target().ok()));
    (result, wanted.into_iter().flatten().filter(|tensor| tensor.view().is_ok()).collect())
}

/// Boxes, scores and labels.
fn candidates(draw: &mut Draw, columns: usize) -> [Tensor; 3] {
    let (count, reach, kind, labels) =
        (draw.size(3_000), draw.one_of([1.0, 100.0, 1e5]), draw.number(), draw.size(300));
    let labels = draw.tensor(kind, &[count], |draw, _| draw.rng.usize(..=labels) as f64);
    [draw.boxes(&[count, columns], reach, None), draw.floats(&[count], 1.0), labels]
}

fn assert_distinct(mut kept: Vec<usize>, scores: View) {
    kept.sort_unstable();
    assert!(kept.is_sorted_by(|a, b| a < b) && kept.last().is_none_or(|&last| last < scores.shape()[0]));
}

fn suppression(draw: &mut Draw, columns: usize, has_labels: bool) -> Outcome {
    let [boxes, scores, labels] = candidates(draw, columns);
    let mut options = NmsOptions::new(draw.setting());
    options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    options = if draw.rng.bool() { options.max_output(draw.count(0..300)) } else { options };
    call([], |_| {
        let kept = match (columns, has_labels) {
            (4, false) => nms(boxes.view()?, scores.view()?, &options),
            (4, true) => batched_nms(boxes.view()?, scores.view()?, labels.view()?, &options),
            _ => nms_rotated(boxes.view()?, scores.view()?, draw.one_of([None, Some(labels.view()?)]), &options),
        };
        assert_distinct(kept?, scores.view()?);
        Ok(())
    })
}

/// Enough boxes to be cut into strips, which must give what one thread gives.
fn crowd(draw: &mut Draw) -> Outcome {
    let (count, columns) = (draw.rng.usize(8_192..14_000), draw.one_of([4, 4, 5]));
    let (boxes, scores) = (draw.boxes(&[count, columns], 1e4, None), draw.floats(&[count], 1.0));
    let options = NmsOptions::new(draw.setting());
    let on_threads = |threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| match columns {
            4 => nms(boxes.view()?, scores.view()?, &options),
            _ => nms_rotated(boxes.view()?, scores.view()?, None, &options),
        })
    };
    call([], |_| {
        assert_eq!(on_threads(3)?, on_threads(1)?);
        Ok(())
    })
}

fn soft(draw: &mut Draw) -> Outcome {
    let [boxes, scores, labels] = candidates(draw, 4);
    let options = draw.one_of([SoftNmsOptions::linear, SoftNmsOptions::gaussian])(draw.setting());
    let options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    call([], |_| {
        let picked = soft_nms(boxes.view()?, scores.view()?, draw.one_of([None, Some(labels.view()?)]), &options)?;
        assert_distinct(picked.into_iter().map(|pick| pick.0).collect(), scores.view()?);
        Ok(())
    })
}

fn multiclass(draw: &mut Draw) -> Outcome {
    let [images, count, classes, most] = [3, 600, 140, 400].map(|most| draw.size(most));
    let shape = draw.one_of([vec![images, count, 4], vec![images, count, classes, 4]]);
    let (boxes, scores) = (draw.boxes(&shape, 100.0, None), draw.floats(&[images, count, classes], 1.0));
    let options = MulticlassNmsOptions::new(draw.setting()).class_agnostic(draw.rng.bool());
    let options = if draw.rng.bool() { options.score_threshold(draw.setting()) } else { options };
    let outputs = [&[images, most][..], &[images, most], &[images]].map(|shape| draw.output(Kind::I64, shape));
    call(outputs, |[indices, labels, counts]| {
        let output = Detections { indices: indices.target()?, labels: labels.target()?, counts: counts.target()? };
        multiclass_nms(boxes.view()?, scores.view()?, &options, output)
    })
}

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
    let [channels, rows, columns] = if is_sensitive { [40, 3, 4] } else { [140, 8, 15] }.map(|most| draw.size(most));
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
        return call([draw.float_output(&pooled)], |[output]| {
            let maps = maps.iter().map(Tensor::view).collect::<Result<Vec<_>>>()?;
            multi_scale_roi_align(&maps, boxes.view()?, &options, output.target()?)
        });
    }
    let mut maps: Vec<_> = shapes.iter().map(|shape| draw.float_output(shape)).collect();
    let grad = draw.floats(&pooled, 1.0);
    let targets = maps.iter_mut().map(Tensor::target).collect::<Result<_>>();
    (targets.and_then(|targets| multi_scale_roi_align_backward(grad.view()?, boxes.view()?, &options, targets)), maps)
}

fn convolution(draw: &mut Draw) -> Outcome {
    let [images, groups, offset_groups, unit, group_filters] = [3, 4, 3, 20, 40].map(|most| draw.size(most));
    let channels = groups * offset_groups * unit;
    let (groups, filters) = if draw.rng.u8(..5) == 0 { (channels, channels) } else { (groups, groups * group_filters) };
    let [height, width, kernel @ ..] = [16, 40, 4, 5].map(|most| draw.size(most));
    let [stride, padding, dilation] = [1..3, 0..4, 1..3].map(|usual| [0; 2].map(|_| draw.count(usual.clone())));
    let [rows, columns] = [0, 1].map(|axis| {
        let padded = padding[axis].saturating_mul(2).saturating_add([height, width][axis]);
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
    let options = DeformConv2dOptions::default().stride(stride).padding(padding).dilation(dilation);
    let result = [images, filters, rows, columns];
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
    if draw.rng.bool() {
        return call([draw.float_output(&result)], |[output]| ms_deform_attn(inputs()?, &options, output.target()?));
    }
    let grad = draw.floats(&result, 1.0);
    call_backward(draw, shapes, |[value, sampling_locations, attention_weights]| {
        let gradients = MsDeformAttnGradients { value, sampling_locations, attention_weights };
        ms_deform_attn_backward(grad.view()?, inputs()?, &options, gradients)
    })
}
