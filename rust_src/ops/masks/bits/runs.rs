//! From packed masks to their runs.

use super::Masks;
use super::pack::WORD;
use super::packed;
use crate::cpu::simd::dispatch;
use crate::vector::SetBits;
use crate::{Result, memory};

/// What `keep` makes of each mask's runs, as starts and ends along its rows. A mask has fewer than 2³² pixels.
pub(crate) fn of_rows<T: Send>(masks: Masks, keep: impl Fn(Vec<[u32; 2]>) -> Result<T> + Sync) -> Result<Vec<T>> {
    packed::map_trimmed(masks, |first_pixel, words| keep(dispatch!(_simd => runs(first_pixel, words))?))
}

#[inline(always)]
fn runs(first_pixel: usize, words: &[u64]) -> Result<Vec<[u32; 2]>> {
    let Some((&first, &last)) = words.first().zip(words.last()) else { return Ok(Vec::new()) };
    // A bit for each pixel that differs from the one before.
    let changes = |before: u64, word: u64| word ^ (word << 1 | before >> (WORD - 1));
    let mut count = (changes(0, first).count_ones() + changes(last, 0).count_ones()) as usize;
    for (&before, &word) in words.iter().zip(&words[1..]) {
        count += changes(before, word).count_ones() as usize;
    }
    let mut runs = memory::filled([0; 2], count / 2)?;
    let (edges, mut len, mut before) = (runs.as_flattened_mut(), 0, 0);
    for (nth, &word) in words.iter().chain(&[0]).enumerate() {
        for bit in SetBits(changes(before, word)) {
            edges[len] = (first_pixel + nth * WORD + bit) as u32;
            len += 1;
        }
        before = word;
    }
    Ok(runs)
}
