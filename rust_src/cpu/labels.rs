//! Reads labels, and groups ranked candidates by them.

use crate::cpu::copy::RowMajor;
use crate::dtype::DType;
use crate::memory::{self, Scratch};
use crate::{Error, Result, View};

/// The labels as integers that are equal exactly where the originals are.
pub(crate) fn read(idxs: View<'_>) -> Result<RowMajor<'_, i64>> {
    if matches!(idxs.dtype(), DType::I64 | DType::U64) {
        return RowMajor::of(idxs);
    }
    let mut labels = Scratch::<i64>::new(idxs.shape())?;
    // Every other type is exact in float64.
    for (row, (label, &value)) in labels.iter_mut().zip(&*RowMajor::<f64>::of(idxs)?).enumerate() {
        *label = value as i64;
        if *label as f64 != value {
            return Err(Error::input("idxs", "whole numbers", format!("{value} in row {row}")));
        }
    }
    Ok(RowMajor::Copied(labels))
}

/// Positions in a ranking, listed label by label and ascending within each label.
pub(crate) struct Groups {
    pub positions: Scratch<u32>,
    /// How many of `positions` each label has, in turn. None is zero.
    pub sizes: Vec<usize>,
}

impl Groups {
    /// Each label's share of `positions`.
    pub fn members(&self) -> Result<Vec<&[u32]>> {
        let mut rest = &self.positions[..];
        memory::collect(self.sizes.iter().map(|&size| rest.split_off(..size).expect("the sizes add up")))
    }
}

pub(crate) fn group(order: &[u32], labels: &[i64]) -> Result<Groups> {
    let mut ranked = Scratch::<i64>::new(&[order.len()])?;
    let (mut low, mut high) = (i64::MAX, i64::MIN);
    for (label, &index) in ranked.iter_mut().zip(order) {
        *label = labels[index as usize];
        (low, high) = (low.min(*label), high.max(*label));
    }
    let mut positions = Scratch::<u32>::new(&[order.len()])?;
    let range = high.abs_diff(low);
    let mut sizes = Vec::new();
    if range > 4 * order.len() as u64 + 256 {
        // Too sparse to count in a table.
        positions.iter_mut().zip(0..).for_each(|(place, position)| *place = position);
        positions.sort_unstable_by_key(|&position| (ranked[position as usize], position));
        memory::reserve(&mut sizes, order.len())?;
        sizes.extend(positions.chunk_by(|&a, &b| ranked[a as usize] == ranked[b as usize]).map(<[u32]>::len));
        return Ok(Groups { positions, sizes });
    }
    let mut places = Scratch::<u32>::zeroed(&[range as usize + 1])?;
    let (places, ranked, grouped) = (&mut places[..], &ranked[..], &mut positions[..]);
    for label in ranked {
        places[label.abs_diff(low) as usize] += 1;
    }
    memory::reserve(&mut sizes, places.len().min(order.len()))?;
    sizes.extend(places.iter().filter(|&&size| size > 0).map(|&size| size as usize));
    let mut total = 0;
    for place in places.iter_mut() {
        total += std::mem::replace(place, total);
    }
    for (label, position) in ranked.iter().zip(0..) {
        let place = &mut places[label.abs_diff(low) as usize];
        grouped[*place as usize] = position;
        *place += 1;
    }
    Ok(Groups { positions, sizes })
}
