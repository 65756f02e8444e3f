//! Ranks scores: NaN first, then descending, with ties going to the lower index.

use fearless_simd::i32x16;
use fearless_simd::prelude::*;

use super::simd::dispatch;
use crate::Result;
use crate::dtype::DType;
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::vector::{LANES, Mask, SetBits, Vector};

/// Which scores take part.
#[derive(Clone, Copy)]
pub(crate) struct Cutoff<F> {
    /// Only numbers strictly above this, if it is given.
    pub above: Option<F>,
    pub nan: bool,
}

impl<F: Real> Cutoff<F> {
    /// Calls `visit` with the position and the value of each score that passes, in order.
    #[inline(always)]
    pub fn for_each_passing<S: Simd>(self, simd: S, scores: &[F], mut visit: impl FnMut(usize, F)) {
        let Some(above) = self.above else {
            return scores.iter().enumerate().for_each(|(index, &score)| visit(index, score));
        };
        // Mostly none passes, so one branch decides for several vectors.
        let (blocks, tail) = scores.as_chunks::<{ 4 * LANES }>();
        let mut padded = [-F::INFINITY; 4 * LANES];
        padded[..tail.len()].copy_from_slice(tail);
        let limit = V::<F, S>::splat(simd, above);
        for number in 0..=blocks.len() {
            let (block, mut passing) = (blocks.get(number).unwrap_or(&padded), 0);
            for (nth, vector) in block.as_chunks().0.iter().enumerate() {
                let values = V::<F, S>::load(simd, vector);
                let bits = if self.nan { !values.le(limit).bits() } else { values.gt(limit).bits() };
                passing |= u64::from(bits) << (nth * LANES);
            }
            for at in SetBits(passing) {
                visit(number * block.len() + at, block[at]);
            }
        }
    }

    /// The indices of the scores that pass. There must be fewer than 2³² scores.
    pub fn passing(self, scores: &[F]) -> Result<Scratch<u32>> {
        let (mut indices, mut count) = (Scratch::new(&[scores.len()])?, 0);
        let places = &mut indices[..];
        if self.above.is_none() {
            places.iter_mut().enumerate().for_each(|(index, place)| *place = index as u32);
            return Ok(indices);
        }
        dispatch!(simd => self.for_each_passing(simd, scores, #[inline(always)] |index, _| {
            places[count] = index as u32;
            count += 1;
        }));
        indices.truncate(count);
        Ok(indices)
    }
}

/// What scores of this dtype are ranked as. Integers are compared in float64.
pub(crate) fn score_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F64 }
}

/// The indices of the scores that pass `cutoff`, best first. There must be fewer than 2³² scores.
pub(crate) fn rank<F: Real>(scores: &[F], cutoff: Cutoff<F>) -> Result<Scratch<u32>> {
    let mut keys = Scratch::<u64>::new(&[scores.len()])?;
    let count = dispatch!(simd => pack(simd, scores, cutoff, &mut keys));
    order_of(scores, &mut keys[..count])
}

/// `members`, which are ascending indices of `scores`, best first.
pub(crate) fn rank_among<F: Real>(scores: &[F], members: &[u32]) -> Result<Scratch<u32>> {
    let mut keys = Scratch::<u64>::new(&[members.len()])?;
    keys.iter_mut().zip(members).for_each(|(key, &index)| *key = packed(scores[index as usize], index as usize));
    order_of(scores, &mut keys)
}

fn order_of<F: Real>(scores: &[F], keys: &mut [u64]) -> Result<Scratch<u32>> {
    let mut order = Scratch::<u32>::new(&[keys.len()])?;
    sort_by_high_half(keys)?;
    if F::DTYPE == DType::F64 {
        // Scores that differ only beyond float32 have been taken for ties.
        for run in keys.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|run| run.len() > 1) {
            let score = |key: u64| scores[key as u32 as usize];
            run.sort_unstable_by(|&a, &b| score(b).partial_cmp(&score(a)).map_or(a.cmp(&b), |by| by.then(a.cmp(&b))));
        }
    }
    for (index, &key) in order.iter_mut().zip(&*keys) {
        *index = key as u32;
    }
    Ok(order)
}

/// A score that about `wanted` of `scores` lie above, judged from a sample. `None` if that would be most of them.
pub(crate) fn quantile<F: Real>(scores: &[F], wanted: usize) -> Option<F> {
    if wanted >= scores.len() / 2 {
        return None;
    }
    // Thirty or so samples above the answer place it well enough. An odd step does not lock on to a class column.
    let step = (wanted / 32).max(8) | 1;
    let mut sample = Scratch::<u64>::new(&[scores.len().div_ceil(step)]).ok()?;
    for (key, index) in sample.iter_mut().zip((0..scores.len()).step_by(step)) {
        *key = packed(scores[index], index);
    }
    let key = *sample.select_nth_unstable(wanted / step).1;
    Some(scores[key as u32 as usize].next_down()).filter(|score| score.is_finite())
}

/// A score above its index, in such a way that ascending keys are the ranking.
#[inline(always)]
fn packed<F: Real>(score: F, index: usize) -> u64 {
    // Adding zero turns -0 into +0.
    let score = score.to_f64() as f32 + 0.0;
    let bits = score.to_bits();
    let descending = bits ^ (!((bits as i32 >> 31) as u32) >> 1);
    u64::from(if score.is_nan() { 0 } else { descending }) << 32 | index as u64
}

/// Writes the keys of the scores that pass, and returns their number.
#[inline(always)]
fn pack<S: Simd, F: Real>(simd: S, scores: &[F], cutoff: Cutoff<F>, keys: &mut [u64]) -> usize {
    if cutoff.above.is_none() {
        for (index, (key, &score)) in keys.iter_mut().zip(scores).enumerate() {
            *key = packed(score, index);
        }
        return scores.len();
    }
    let mut count = 0;
    cutoff.for_each_passing(
        simd,
        scores,
        #[inline(always)]
        |index, score| {
            keys[count] = packed(score, index);
            count += 1;
        },
    );
    count
}

/// Sorts keys whose low halves already ascend.
fn sort_by_high_half(keys: &mut [u64]) -> Result<()> {
    match keys.len() {
        ..=FEW => dispatch!(simd => counting_sort(simd, keys)),
        len if len < 3000 => radix_sort::<256, 4>(keys)?,
        // Three tables of this size, and the lines being written, still fit L1 and L2.
        _ => radix_sort::<2048, 3>(keys)?,
    }
    Ok(())
}

const FEW: usize = 160;

/// Places each key by counting the smaller ones. That is quadratic, but all vectors and no branches.
#[inline(always)]
fn counting_sort<S: Simd>(simd: S, keys: &mut [u64]) {
    let (mut unsorted, mut highs) = ([0; FEW], [0; FEW]);
    for (index, &key) in keys.iter().enumerate() {
        (unsorted[index], highs[index]) = (key, (key >> 32) as i32 ^ i32::MIN);
    }
    let mut smaller = [[0; LANES]; FEW / LANES];
    for group in 0..keys.len().div_ceil(LANES) {
        let (values, mut counts) = (i32x16::from_slice(simd, &highs[group * LANES..][..LANES]), i32x16::splat(simd, 0));
        for &other in &highs[..keys.len()] {
            // A true lane is -1.
            counts -= values.simd_gt(other).to_vector();
        }
        smaller[group] = counts.into();
    }
    let mut ties = [0u8; FEW];
    for (&key, &smaller) in unsorted[..keys.len()].iter().zip(smaller.as_flattened()) {
        let ties = &mut ties[smaller as usize];
        keys[smaller as usize + usize::from(*ties)] = key;
        *ties += 1;
    }
}

#[inline(never)]
fn radix_sort<const DIGITS: usize, const PASSES: usize>(keys: &mut [u64]) -> Result<()> {
    let digit = |key: u64, pass: usize| (key >> (32 + pass * DIGITS.ilog2() as usize)) as usize % DIGITS;
    let mut counts = [[0u32; DIGITS]; PASSES];
    for &key in &*keys {
        for (pass, counts) in counts.iter_mut().enumerate() {
            counts[digit(key, pass)] += 1;
        }
    }
    let mut spare = Scratch::<u64>::new(&[keys.len()])?;
    let (mut from, mut to, mut moved) = (keys, &mut spare[..], false);
    for (pass, places) in counts.iter_mut().enumerate() {
        if places[digit(from[0], pass)] as usize == from.len() {
            continue;
        }
        let mut total = 0;
        for place in places.iter_mut() {
            total += std::mem::replace(place, total);
        }
        for &key in &*from {
            let place = &mut places[digit(key, pass)];
            to[*place as usize] = key;
            *place += 1;
        }
        (from, to, moved) = (to, from, !moved);
    }
    if moved {
        to.copy_from_slice(from);
    }
    Ok(())
}
