//! Outlines, from the ends of the runs alone.
//!
//! Each piece of a run has a top side, which its ring passes going right, and a bottom side, which it passes going left.
//! Between two columns, the sides of both are sorted by row, and upright lines join them two by two.

use super::{Mask, RleMasks};
use crate::ops::masks::regions::Regions;
use crate::{Error, Result, memory};

/// The corners of a closed line, as (x, y). The last is the first again.
pub type Ring = Vec<[i32; 2]>;
/// The outer ring of a region, and then that of each of its holes.
pub type Polygon = Vec<Ring>;

impl RleMasks {
    /// For each mask, a polygon for each region of pixels that share sides.
    ///
    /// Rings follow the edges of pixels, so that their area is the mask's, and they are valid as GeoJSON. With a
    /// `tolerance` above 0, corners are left out that lie within so many pixels of the line that remains. Such rings keep
    /// at least three corners, but may cross.
    ///
    /// ```
    /// use boxwood::{RleMasks, View};
    ///
    /// let masks = RleMasks::from_dense(View::new(&[false, true, true], &[1, 1, 3])?, None)?;
    /// assert_eq!(masks.to_polygons(0.0)?, [[[[[1, 0], [3, 0], [3, 1], [1, 1], [1, 0]]]]]);
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    pub fn to_polygons(&self, tolerance: f64) -> Result<Vec<Vec<Polygon>>> {
        if tolerance.is_nan() || tolerance < 0.0 {
            return Err(Error::input("tolerance", "a number of 0 or more", tolerance));
        }
        self.map(200, |mask| polygons(mask, self.height(), tolerance))
    }
}

/// Side `2 * n` is the top of piece `n`, and the next is its bottom.
fn row_of(regions: &Regions, side: usize) -> u32 {
    let piece = regions.pieces[side / 2];
    if is_top(side) { piece.start } else { piece.end }
}

fn is_top(side: usize) -> bool {
    side.is_multiple_of(2)
}

/// For each side, the one that its ring passes next.
fn link(regions: &Regions) -> Result<Vec<usize>> {
    let mut next = memory::filled(0, 2 * regions.pieces.len())?;
    let mut join = |mut left: std::ops::Range<usize>, mut right: std::ops::Range<usize>| {
        let mut open = None;
        while !(left.is_empty() && right.is_empty()) {
            let is_left = right.is_empty() || (!left.is_empty() && comes_first(regions, left.start, right.start));
            let side = if is_left { left.next() } else { right.next() }.expect("it is not empty");
            match open.take() {
                None => open = Some(side),
                Some(other) if is_left == is_top(side) => next[side] = other,
                Some(other) => next[other] = side,
            }
        }
    };
    let (mut before, mut line_before) = (0..0, 0);
    for column in regions.pieces.chunk_by(|first, second| first.line == second.line) {
        let sides = before.end..before.end + 2 * column.len();
        if column[0].line != line_before + 1 {
            join(std::mem::take(&mut before), 0..0);
        }
        join(before, sides.clone());
        (before, line_before) = (sides, column[0].line);
    }
    join(before, 0..0);
    Ok(next)
}

/// Whether a side of one column is sorted before a side of the next.
fn comes_first(regions: &Regions, left: usize, right: usize) -> bool {
    let rows = [row_of(regions, left), row_of(regions, right)];
    if rows[0] != rows[1] {
        return rows[0] < rows[1];
    }
    // Where two pixels share only a corner, rings cross over if they are of one region, and otherwise turn back. So no
    // ring passes a corner twice.
    is_top(left) == (regions.labels[left / 2] == regions.labels[right / 2])
}

fn polygons(mask: &Mask, height: u32, tolerance: f64) -> Result<Vec<Polygon>> {
    const PASSED: usize = usize::MAX;
    let regions = Regions::find(&mask.runs, height, false)?;
    let (mut next, mut polygons) = (link(&regions)?, memory::filled(Polygon::new(), regions.areas.len())?);
    let mut corners = Ring::new();
    // The first side of a region is on its outer ring.
    for first in 0..next.len() {
        corners.clear();
        let mut side = first;
        while next[side] != PASSED {
            let following = std::mem::replace(&mut next[side], PASSED);
            let (from, to) = (row_of(&regions, side) as i32, row_of(&regions, following) as i32);
            if from != to {
                let x = regions.pieces[side / 2].line as i32 + i32::from(is_top(side));
                memory::reserve(&mut corners, 3)?;
                corners.extend([[x, from], [x, to]]);
            }
            side = following;
        }
        if let Some(&last) = corners.last() {
            corners.insert(0, last);
            let ring = if tolerance > 0.0 {
                simplified(&corners, tolerance)?
            } else {
                memory::collect(corners.iter().copied())?
            };
            memory::push(&mut polygons[regions.labels[first / 2] as usize], ring)?;
        }
    }
    Ok(polygons)
}

/// Douglas and Peucker's method: a stretch is split at its furthest corner, until none is further than `tolerance`.
fn simplified(ring: &[[i32; 2]], tolerance: f64) -> Result<Ring> {
    /// Below this, a stretch is split in its middle. Otherwise a comb or a spiral would take quadratic time.
    const DEEPEST: usize = 32;
    /// The ring is split in two, and each half once more, so that it keeps an area.
    const ALWAYS_SPLIT: usize = 2;
    let mut kept = memory::with_capacity(ring.len())?;
    let mut waiting = vec![(0, ring.len() - 1, 0)];
    while let Some((start, end, depth)) = waiting.pop() {
        let (mut furthest, mut most) = (start, -1.0);
        for nth in start + 1..end {
            let squared = squared_distance(ring[nth], [ring[start], ring[end]]);
            if squared > most {
                (furthest, most) = (nth, squared);
            }
        }
        if most > tolerance * tolerance || (depth < ALWAYS_SPLIT && furthest > start) {
            let split = if depth < DEEPEST { furthest } else { start.midpoint(end) };
            waiting.extend([(split, end, depth + 1), (start, split, depth + 1)]);
        } else {
            kept.push(ring[start]);
        }
    }
    kept.push(ring[0]);
    kept.shrink_to_fit();
    Ok(kept)
}

fn squared_distance(point: [i32; 2], [start, end]: [[i32; 2]; 2]) -> f64 {
    let from_start = |to: [i32; 2]| [f64::from(to[0] - start[0]), f64::from(to[1] - start[1])];
    let ([x, y], [dx, dy]) = (from_start(point), from_start(end));
    let along = ((x * dx + y * dy) / (dx * dx + dy * dy).max(1.0)).clamp(0.0, 1.0);
    (x - along * dx).powi(2) + (y - along * dy).powi(2)
}
