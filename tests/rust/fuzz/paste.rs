use boxwood::*;

use super::call::{Operator, Outcome, call};
use super::draw::{Draw, Kind};

pub const OPERATORS: &[Operator] = &[("paste_masks", paste)];

fn paste(draw: &mut Draw) -> Outcome {
    let (count, widest) = (draw.size(12), draw.one_of([100, 100, 5000]));
    let (kind, cells) = (draw.number(), [count, draw.size(40), draw.size(40)]);
    let masks = draw.tensor(kind, &cells, |draw, _| draw.value(1.0));
    let image = [count, draw.size(20_000 / widest), draw.size(widest)];
    let [boxes, clip] = [(); 2].map(|()| draw.boxes(&[count, 4], image[1].max(image[2]) as f64, None));
    let clip = draw.one_of([None, Some(&clip)]);
    let options = PasteMasksOptions::default().padding(draw.one_of([MaskPadding::Zeros, MaskPadding::Border]));
    let (options, output) = match draw.rng.bool() {
        true => (options.threshold(draw.setting() - 0.3), draw.output(Kind::U8, &image)),
        false => (options, draw.float_output(&image)),
    };
    call([output], |[output]| {
        let clip = clip.map(|clip| clip.view()).transpose()?;
        paste_masks(masks.view()?, boxes.view()?, clip, &options, output.target()?)
    })
}
