use std::ops::Bound;

use boxwood::*;

use super::call::{Operator, Outcome, call};
use super::draw::Draw;

pub const OPERATORS: &[Operator] = &[
    ("slicing", slicing),
    #[cfg(feature = "image")]
    ("image", photograph),
];

/// A random part of either kind of view, with three axes.
macro_rules! part {
    ($view:expr, $draw:expr) => {{
        let (mut view, draw) = ($view, $draw);
        for _ in 0..draw.size(4) {
            let axes = view.shape().len().max(1);
            let [axis, other] = [(); 2].map(|()| draw.count(0..axes));
            let size = view.shape().get(axis).map_or(1, |&size| size.max(1));
            let [start, end] = [0..size.div_ceil(2), size / 2..size].map(|usual| draw.count(usual));
            let range =
                [start, end].map(|at| draw.one_of([Bound::Included(at), Bound::Excluded(at), Bound::Unbounded]));
            view = match draw.rng.u8(..5) {
                0 => view.slice_axis(axis, (range[0], range[1])),
                1 => view.index_axis(axis, end),
                2 => view.insert_axis(axis),
                3 => view.transpose(axis, other),
                _ => view.permute_axes([axis, other, draw.count(0..axes)]),
            }?;
        }
        while view.shape().len() != 3 {
            view = if view.shape().len() < 3 { view.insert_axis(0) } else { view.index_axis(0, 0) }?;
        }
        view
    }};
}

/// Reads one part of a tensor, and writes the same part of another.
fn slicing(draw: &mut Draw) -> Outcome {
    let shape: Vec<_> = (0..draw.rng.usize(1..5)).map(|_| draw.size(12)).collect();
    let (source, mut target) = (draw.floats(&shape, 1.0), draw.float_output(&shape));
    call([], |_| {
        let seed = draw.rng.u64(..);
        let masks = part!(source.view()?, &mut Draw::new(seed));
        let boxes = owned::masks_to_boxes::<f32>(masks)?;
        paste_masks(masks, boxes.view(), None, &Default::default(), part!(target.target()?, &mut Draw::new(seed)))
    })
}

#[cfg(feature = "image")]
fn photograph(draw: &mut Draw) -> Outcome {
    use image::ColorType::*;
    let [width, height, count, rows, columns] = [60, 40, 9, 20, 20].map(|most| draw.size(most));
    let photo =
        image::DynamicImage::new(width as u32, height as u32, draw.one_of([L8, La8, Rgb8, Rgba8, L16, Rgba32F]));
    let boxes = draw.boxes(&[count, 4], 70.0, None);
    call([], |_| {
        let part = part!(View::try_from(&photo)?, &mut *draw);
        let crops = owned::crop_boxes::<f32>(part, boxes.view()?, [rows, columns], &Default::default())?;
        assert_eq!(crops.shape(), [boxes.view()?.shape()[0], part.shape()[2], rows, columns]);
        Ok(())
    })
}
