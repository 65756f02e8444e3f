use boxwood::*;

use super::call::{Operator, Outcome, call, call_owned};
use super::draw::{Draw, Kind, Tensor};

pub const OPERATORS: &[Operator] = &[("resize_masks", masks), ("resize_argmax", argmax)];

/// The sides of some small planes, the two first steps of their resizing, and the size of the result.
pub struct Chain {
    cells: [usize; 2],
    via: Option<[usize; 2]>,
    window: Option<[usize; 4]>,
    pub size: [usize; 2],
}

impl Chain {
    pub fn new(draw: &mut Draw) -> Self {
        let (cells, widest) = ([draw.size(30), draw.size(60)], draw.one_of([100, 100, 5000]));
        let via = draw.rng.bool().then(|| [draw.count(1..200), draw.count(1..200)]);
        let [[top, rows], [left, columns]] = via.unwrap_or(cells).map(|side| {
            let start = draw.count(0..side.max(1));
            [start, draw.count(1..side.saturating_sub(start).clamp(1, 1 << 40) + 1)]
        });
        let window = draw.rng.bool().then_some([top, left, rows, columns]);
        Self { cells, via, window, size: [draw.size(10_000 / widest), draw.size(widest)] }
    }

    /// Values change slowly along a row now and then, so that whole blocks are on one side of a threshold.
    pub fn planes(&self, draw: &mut Draw, leading: &[usize]) -> Tensor {
        let (kind, change, mut value) = (draw.number(), draw.one_of([1.0, 0.01]), 0.0);
        draw.tensor(kind, &[leading, &self.cells].concat(), |draw, _| {
            if draw.rng.f64() < change {
                value = draw.value(2.0);
            }
            value
        })
    }

    pub fn options(&self) -> ResizeMasksOptions {
        let options = ResizeMasksOptions::default();
        let options = self.via.map_or(options, |via| options.via(via));
        self.window.map_or(options, |window| options.window(window))
    }

    pub fn boxes(&self, draw: &mut Draw, count: usize) -> Tensor {
        draw.boxes(&[count, 4], self.size[0].max(self.size[1]) as f64, None)
    }
}

fn masks(draw: &mut Draw) -> Outcome {
    let (count, chain) = (draw.size(8), Chain::new(draw));
    let (masks, clip, shape) =
        (chain.planes(draw, &[count]), chain.boxes(draw, count), [count, chain.size[0], chain.size[1]]);
    let (clip, has_threshold) = (draw.one_of([None, Some(clip.view())]).transpose(), draw.rng.bool());
    let options = if has_threshold { chain.options().threshold(draw.setting()) } else { chain.options() };
    match (draw.is_owned(), has_threshold) {
        (true, true) => {
            call_owned::<u8>(draw, &shape, || owned::resize_masks(masks.view()?, clip?, chain.size, &options))
        }
        (true, false) => {
            call_owned::<f32>(draw, &shape, || owned::resize_masks(masks.view()?, clip?, chain.size, &options))
        }
        (false, _) => {
            let output = if has_threshold { draw.output(Kind::U8, &shape) } else { draw.float_output(&shape) };
            call([output], |[output]| resize_masks(masks.view()?, clip?, &options, output.target()?))
        }
    }
}

fn argmax(draw: &mut Draw) -> Outcome {
    let (count, classes, chain) = (draw.size(3), draw.size(12), Chain::new(draw));
    let (scores, shape) = (chain.planes(draw, &[count, classes]), [count, chain.size[0], chain.size[1]]);
    let weights = draw.one_of([vec![classes], vec![count, classes]]);
    let weights = draw.floats(&weights, 1.0);
    let weights = draw.one_of([None, Some(weights.view())]).transpose();
    let options = ResizeArgmaxOptions::default();
    let options = chain.via.map_or(options, |via| options.via(via));
    let options = chain.window.map_or(options, |window| options.window(window));
    if draw.is_owned() {
        return call_owned(draw, &shape, || owned::resize_argmax(scores.view()?, weights?, chain.size, &options));
    }
    call([draw.output(Kind::I64, &shape)], |[output]| {
        resize_argmax(scores.view()?, weights?, &options, output.target()?)
    })
}
