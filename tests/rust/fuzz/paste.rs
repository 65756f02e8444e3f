use boxwood::*;

use super::call::{Operator, Outcome, call, call_owned};
use super::draw::{Draw, Kind};

pub const OPERATORS: &[Operator] = &[("paste_masks", paste)];

fn paste(draw: &mut Draw) -> Outcome {
    let (count, widest) = (draw.size(12), draw.one_of([100, 100, 5000]));
    let (kind, [rows, columns]) = (draw.number(), [draw.size(40), draw.size(40)]);
    let cells = draw.one_of([vec![count, rows, columns], vec![count, 1, rows, columns]]);
    let masks = draw.tensor(kind, &cells, |draw, _| draw.value(1.0));
    let image = [count, draw.size(20_000 / widest), draw.size(widest)];
    let [boxes, clip] = [(); 2].map(|()| draw.boxes(&[count, 4], image[1].max(image[2]) as f64, None));
    let clip = draw.one_of([None, Some(clip.view())]).transpose();
    let options = PasteMasksOptions::default().padding(draw.one_of([MaskPadding::Zeros, MaskPadding::Border]));
    let has_threshold = draw.rng.bool();
    let options = if has_threshold { options.threshold(draw.setting() - 0.3) } else { options };
    if draw.is_owned() {
        let size = [image[1], image[2]];
        return match has_threshold {
            true => call_owned::<u8>(draw, &image, || {
                owned::paste_masks(masks.view()?, boxes.view()?, clip?, size, &options)
            }),
            false => call_owned::<f32>(draw, &image, || {
                owned::paste_masks(masks.view()?, boxes.view()?, clip?, size, &options)
            }),
        };
    }
    let mut output = if has_threshold { draw.output(Kind::U8, &image) } else { draw.float_output(&image) };
    let is_zeroed = draw.rng.u8(..4) == 0;
    if is_zeroed {
        output.clear();
    }
    let (result, outputs) = call([output], |[output]| {
        paste_masks(masks.view()?, boxes.view()?, clip?, &options.output_is_zeroed(is_zeroed), output.target()?)
    });
    // Zeros cannot show that a refused call wrote nothing.
    if is_zeroed && result.is_err() { (result, Vec::new()) } else { (result, outputs) }
}
