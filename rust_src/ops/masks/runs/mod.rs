//! Masks as the runs of their columns, which is how COCO stores them.

pub(crate) mod coco;
mod edit;
mod from_pixels;
mod mask;
mod measure;
mod paint;
pub(crate) mod polygons;

use std::sync::Arc;

use crate::cpu::executor;
use crate::{Error, Result, memory};
use mask::Mask;

const LONGEST_SIDE: usize = 1 << 20;

/// The masks of one image, as COCO's runs down its columns.
///
/// Memory, and the time of every method that has no dense image to read or write, follow the number of runs and not that
/// of pixels. Nothing changes the masks, so copies and selections share them. An image has sides of at most 2²⁰, and
/// fewer than 2³² pixels, as COCO's counts do.
///
/// ```
/// use boxwood::{ResizeMasksOptions, RleMasks, View};
///
/// let logits = View::new(&[-1.0f32, -1.0, 1.0, 1.0], &[1, 2, 2])?;
/// let masks = RleMasks::from_resized(logits, None, [4, 3], &ResizeMasksOptions::default())?;
/// assert_eq!(masks.areas().collect::<Vec<_>>(), [6]);
/// assert_eq!(masks.to_coco()?, ["222000"]);
/// # Ok::<(), boxwood::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RleMasks {
    size: [usize; 2],
    masks: Vec<Arc<Mask>>,
}

fn expect_size(argument: &'static str, [height, width]: [usize; 2]) -> Result<()> {
    if height.max(width) <= LONGEST_SIDE && u32::try_from(height as u64 * width as u64).is_ok() {
        return Ok(());
    }
    Err(Error::input(argument, "sides of at most 2^20, and fewer than 2^32 pixels", format!("{height} x {width}")))
}

impl RleMasks {
    /// The number of masks.
    pub fn len(&self) -> usize {
        self.masks.len()
    }

    /// Whether there are no masks.
    pub fn is_empty(&self) -> bool {
        self.masks.is_empty()
    }

    /// The height and the width of the image.
    pub fn image_size(&self) -> [usize; 2] {
        self.size
    }

    /// The number of pixels in each mask.
    pub fn areas(&self) -> impl ExactSizeIterator<Item = usize> {
        self.masks.iter().map(|mask| mask.area as usize)
    }

    /// The masks at these `indices`, which may repeat.
    pub fn select(&self, indices: &[usize]) -> Result<Self> {
        let missing = |index| Error::input("indices", format!("numbers below {}", self.len()), index);
        let masks = indices.iter().map(|&index| self.masks.get(index).cloned().ok_or_else(|| missing(index)));
        Ok(Self { size: self.size, masks: memory::try_collect(masks)? })
    }

    /// The masks of all `parts`, in order. Those that have any must be of one size.
    pub fn concatenate(parts: &[&Self]) -> Result<Self> {
        let sized = || parts.iter().find(|part| part.size != [0; 2]);
        let size = parts.iter().find(|part| !part.is_empty()).or_else(sized).map_or([0; 2], |part| part.size);
        let mut masks = Vec::new();
        for part in parts {
            part.expect_size_of("parts", size)?;
            memory::reserve(&mut masks, part.len())?;
            masks.extend_from_slice(&part.masks);
        }
        Ok(Self { size, masks })
    }

    /// No masks go with any size, since a file that lists none does not tell theirs.
    fn expect_size_of(&self, argument: &'static str, size: [usize; 2]) -> Result<()> {
        if self.is_empty() || self.size == size {
            return Ok(());
        }
        let spelled = |[height, width]: [usize; 2]| format!("{height} x {width}");
        Err(Error::input(argument, format!("masks of one size, {}", spelled(size)), spelled(self.size)))
    }

    /// The length of a column. It is 1 for an image with no pixels, so that it can divide.
    fn height(&self) -> u32 {
        self.size[0].max(1) as u32
    }

    fn pixels(&self) -> u32 {
        (self.size[0] * self.size[1]) as u32
    }

    /// The cost of work that takes about so many cycles for each run.
    fn cycles(&self, per_run: usize) -> usize {
        self.masks.iter().fold(0, |sum: usize, mask| sum.saturating_add(100 + mask.runs.len() * per_run))
    }

    /// Calls `work` on each mask, in parallel.
    fn map<T: Send>(&self, cycles_per_run: usize, work: impl Fn(&Arc<Mask>) -> Result<T> + Sync) -> Result<Vec<T>> {
        executor::map(self.len(), self.cycles(cycles_per_run), |nth| work(&self.masks[nth]))
    }
}
