//! New masks from old ones.

use std::sync::Arc;

use super::{LONGEST_SIDE, Mask, RleMasks, expect_size};
use crate::cpu::executor;
use crate::ops::masks::regions::{Regions, for_each_piece, most_pieces};
use crate::{Error, Result, memory};

const MOST_GROUPS: usize = 1 << 24;

impl RleMasks {
    /// The masks of a tile, in an image of this height and width in which the tile starts at column `x` and row `y`.
    /// Whatever lies beyond that image is cut off.
    pub fn placed(&self, x: i64, y: i64, image_size: [usize; 2]) -> Result<Self> {
        expect_size("image_size", image_size)?;
        let [height, width] = image_size.map(|side| side as i64);
        // A tile that is further away misses the image just the same.
        let [x, y] = [x, y].map(|shift| shift.clamp(-(LONGEST_SIDE as i64), LONGEST_SIDE as i64));
        let masks = self.map(20, |mask| {
            let mut runs = memory::with_capacity(most_pieces(&mask.runs, self.height()))?;
            for_each_piece(&mask.runs, self.height(), |piece| {
                let column = x + i64::from(piece.line);
                if (0..width).contains(&column) {
                    let place = |row| (column * height + (y + i64::from(row)).clamp(0, height)) as u32;
                    runs.push([place(piece.start), place(piece.end)]);
                }
            });
            Ok(Mask::joining(runs))
        })?;
        Ok(Self { size: image_size, masks })
    }

    /// One mask for each number from 0 to the largest of `groups`: the union of the masks that have that number.
    ///
    /// These may be the groups of [`merge_boxes`](crate::merge_boxes). They are below 2²⁴.
    pub fn united(&self, groups: &[usize]) -> Result<Self> {
        if groups.len() != self.len() {
            return Err(Error::input("groups", format!("one for each of the {} masks", self.len()), groups.len()));
        }
        let count = match groups.iter().max() {
            Some(&last) if last >= MOST_GROUPS => return Err(Error::input("groups", "numbers below 2^24", last)),
            last => last.map_or(0, |last| last + 1),
        };
        let mut order = memory::collect(0..self.len())?;
        order.sort_unstable_by_key(|&nth| groups[nth]);
        let nothing = Mask::new(Vec::new());
        let masks = executor::map(count, self.cycles(30), |group| {
            let [start, end] = [group, group + 1].map(|group| order.partition_point(|&nth| groups[nth] < group));
            match &order[start..end] {
                [] => Ok(nothing.clone()),
                &[only] => Ok(self.masks[only].clone()),
                members => Mask::union(members.iter().map(|&nth| &*self.masks[nth])),
            }
        })?;
        Ok(Self { size: self.size, masks })
    }

    /// Fills the regions of background that have fewer pixels than `holes`, and then drops those of the mask that have
    /// fewer than `islands`. Pixels that share a corner are in one region.
    pub fn without_small_regions(&self, islands: usize, holes: usize) -> Result<Self> {
        let (height, pixels) = (self.height(), self.pixels());
        let masks = self.map(100, |mask| {
            if holes < 2 {
                return large_regions(mask, height, islands);
            }
            let filled = large_regions(&mask.inverse(pixels)?, height, holes)?.inverse(pixels)?;
            large_regions(&filled, height, islands)
        })?;
        Ok(Self { size: self.size, masks })
    }
}

/// The regions that have at least so many pixels.
fn large_regions(mask: &Arc<Mask>, height: u32, least: usize) -> Result<Arc<Mask>> {
    if least < 2 {
        return Ok(mask.clone());
    }
    let Regions { pieces, labels, areas } = Regions::find(&mask.runs, height, true)?;
    if areas.iter().all(|&area| area as usize >= least) {
        return Ok(mask.clone());
    }
    let mut runs = memory::with_capacity(pieces.len())?;
    let large = pieces.iter().zip(labels).filter(|(_, label)| areas[*label as usize] as usize >= least);
    runs.extend(large.map(|(piece, _)| [piece.line * height + piece.start, piece.line * height + piece.end]));
    Ok(Mask::joining(runs))
}
