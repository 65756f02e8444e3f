//! Runs are made in every way, and then go through every method.

use boxwood::*;

use super::call::{Operator, Outcome, call};
use super::draw::{Draw, Kind};
use super::mask_bits;
use super::nms::assert_distinct;
use super::resize::Chain;

pub const OPERATORS: &[Operator] =
    &[("from_dense", dense), ("from_resized", resized), ("from_pasted", pasted), ("from_coco", parsed)];

fn dense(draw: &mut Draw) -> Outcome {
    let (count, image) = (draw.size(9), mask_bits::image(draw));
    let (masks, threshold) = (mask_bits::masks(draw, count, image), mask_bits::threshold(draw));
    call([], |_| exercise(draw, RleMasks::from_dense(masks.view()?, threshold)?))
}

fn resized(draw: &mut Draw) -> Outcome {
    let (count, chain) = (draw.size(4), Chain::new(draw));
    let (masks, clip) = (chain.planes(draw, &[count]), chain.boxes(draw, count));
    let options = chain.options().threshold(draw.setting());
    call([], |_| {
        let clip = draw.one_of([None, Some(clip.view()?)]);
        let runs = RleMasks::from_resized(masks.view()?, clip, chain.size, &options)?;
        assert_eq!(runs.to_dense()?, owned::resize_masks(masks.view()?, clip, chain.size, &options)?);
        exercise(draw, runs)
    })
}

fn pasted(draw: &mut Draw) -> Outcome {
    let (count, chain) = (draw.size(4), Chain::new(draw));
    let (masks, [boxes, clip]) = (chain.planes(draw, &[count]), [(); 2].map(|()| chain.boxes(draw, count)));
    let options = PasteMasksOptions::default().padding(draw.one_of([MaskPadding::Zeros, MaskPadding::Border]));
    let options = options.threshold(draw.setting() - 0.3);
    call([], |_| {
        let (masks, boxes, clip) = (masks.view()?, boxes.view()?, draw.one_of([None, Some(clip.view()?)]));
        let runs = RleMasks::from_pasted(masks, boxes, clip, chain.size, &options)?;
        assert_eq!(runs.to_dense()?, owned::paste_masks(masks, boxes, clip, chain.size, &options)?);
        exercise(draw, runs)
    })
}

/// Lengths that add up, or their string, with a few of either spoiled.
fn parsed(draw: &mut Draw) -> Outcome {
    let size = [draw.count(1..40), draw.count(1..40)];
    let pixels = size[0].wrapping_mul(size[1]) as u32;
    let mut edges: Vec<u32> = (0..draw.size(60)).map(|_| draw.rng.u32(..=pixels)).chain([0, pixels]).collect();
    edges.sort_unstable();
    let mut lengths: Vec<u32> = edges.windows(2).map(|pair| pair[1] - pair[0]).collect();
    call([], |_| {
        let mut text = RleMasks::from_coco(size, &[CocoCounts::Lengths(&lengths)])?.to_coco()?.remove(0).into_bytes();
        for _ in 0..draw.one_of([0, 1, 1, 5]) {
            let place = draw.rng.usize(..text.len());
            match draw.rng.u8(..4) {
                0 => text.insert(place, draw.rng.u8(..)),
                1 => drop(text.splice(place..place, vec![draw.rng.u8(80..112); draw.rng.usize(..20)])),
                2 => text[place] = draw.rng.u8(48..112),
                _ => lengths.push(draw.one_of([0, 1, u32::MAX])),
            }
        }
        let runs = RleMasks::from_coco(size, &[CocoCounts::Compressed(&text), CocoCounts::Lengths(&lengths)])?;
        if pixels > 10_000 { runs.boxes().map(drop) } else { exercise(draw, runs) }
    })
}

fn exercise(draw: &mut Draw, runs: RleMasks) -> Result<()> {
    let (count, [height, width]) = (runs.len(), runs.image_size());
    let lengths = runs.to_lengths()?;
    let records: Vec<_> = lengths.iter().map(|lengths| CocoCounts::Lengths(lengths)).collect();
    assert_eq!(RleMasks::from_coco([height, width], &records), Ok(runs.clone()));
    let strings = runs.to_coco()?;
    let records: Vec<_> = strings.iter().map(|text| CocoCounts::Compressed(text.as_bytes())).collect();
    assert_eq!(RleMasks::from_coco([height, width], &records), Ok(runs.clone()));
    assert_eq!(RleMasks::from_dense(runs.to_dense()?.view().insert_axis(1)?, None), Ok(runs.clone()));
    for (polygons, area) in runs.to_polygons(0.0)?.iter().zip(runs.areas()) {
        let sides = polygons.iter().flatten().flat_map(|ring| ring.windows(2));
        assert_eq!(sides.map(|side| side[0][0] * (side[1][1] - side[0][1])).sum::<i32>(), area as i32);
    }
    let (scores, image) = (draw.floats(&[count], 1.0), draw.tensor(Kind::U8, &[height, width, 3], |_, nth| nth as f64));
    let indices: Vec<_> = (0..count).map(|_| draw.count(0..count)).collect();
    let [x, y] = [(); 2].map(|()| (draw.value(80.0) - 40.0) as i64);
    match draw.rng.u8(..8) {
        0 => drop(runs.placed(x, y, [draw.count(0..90), draw.count(0..90)])?.boxes()?),
        1 => drop(runs.united(&indices)?),
        2 => drop(RleMasks::concatenate(&[&runs, &runs.select(&indices)?])?),
        3 => drop(runs.without_small_regions(draw.count(0..9), draw.count(0..9))?),
        4 => drop(runs.to_polygons(3.0 * draw.setting())?),
        5 => drop(runs.draw(image.view()?, &vec![[9; 3]; draw.one_of([1, count, 2])], draw.setting())?),
        6 => {
            let others = if draw.one_of([true, false]) { runs.clone() } else { runs.select(&[])? };
            runs.iou(&others, &MaskIouOptions::default().metric(mask_bits::metric(draw)))?;
        }
        _ => {
            let labels = draw.tensor(Kind::U8, &[count], |_, nth| (nth % 3) as f64);
            let idxs = draw.rng.bool().then(|| labels.view()).transpose()?;
            assert_distinct(runs.nms(scores.view()?, idxs, &MaskNmsOptions::new(draw.setting()))?, scores.view()?);
        }
    }
    Ok(())
}
