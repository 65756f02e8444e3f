//! Gives the kernels the value as they read it: of one type, with each head's channels adjacent and in whole octets.

use std::ops::Range;

use super::Plan;
use super::corners::{Corners, HeadOffsets, StridedPixels};
use super::sampler::Block;
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::dtype::{Scalar, with_element};
use crate::memory::Scratch;
use crate::tensor::Tiles;
use crate::{Result, View, ViewMut};

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`, which is a float.
macro_rules! with_storage {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::dtype::with_element!(@arms $dtype, $T, $body, F16 half::f16, BF16 half::bf16, F32 f32; _ f64)
    };
}
pub(super) use with_storage;

/// Elements that a task copies.
pub(super) const COPIED_ELEMENTS: usize = 1 << 14;

pub(super) enum Value<'a, T> {
    /// That is how it came, as it usually does. The strides are those of images, pixels and heads.
    InPlace(&'a [T], [usize; 3]),
    /// A copy of some maps from the `first` on, in which each one's pixels are adjacent. A map is a head of an image.
    Copied { maps: Scratch<T>, first: usize },
    /// So little of it is read that each pass copies its own pixels.
    Sparse(View<'a>),
}

impl<'a, T: Stored> Value<'a, T> {
    /// `None` if it should be copied.
    pub fn borrow(plan: &Plan, value: View<'a>) -> Option<Self> {
        let strides = value.layout().strides();
        let is_usable = strides[3] == 1 && plan.channels == plan.depth() && !plan.rereads_pixels();
        if let Some(original) = value.span().filter(|_| is_usable) {
            return Some(Self::InPlace(original, [strides[0], strides[1], strides[2]]));
        }
        // A copy pads every pixel to a whole octet, while gathering pays only for the channels that there are.
        let is_cheaper = (plan.queries * plan.points).saturating_mul(4 * plan.channels.clamp(1, 4)) < plan.pixels;
        let is_sparse = is_cheaper && with_element!(value.dtype(), U => value.span::<U>().is_some());
        is_sparse.then_some(Self::Sparse(value))
    }

    /// Copies these `groups` of `heads` maps each. `heads` is one or all.
    pub fn copy(plan: &Plan, value: View, groups: Range<usize>, heads: usize) -> Result<Self> {
        let (&Plan { pixels, channels, .. }, depth) = (plan, plan.depth());
        let (shape, step) = ([groups.len(), heads, pixels, depth], COPIED_ELEMENTS.div_ceil(heads * depth));
        let mut maps = if depth > channels { Scratch::zeroed(&shape)? } else { Scratch::new(&shape)? };
        let (bands, cycles) = (pixels.div_ceil(step), maps.len());
        let tiles = Tiles::new(ViewMut::new(&mut maps, &shape)?.narrow(3, 0..channels).swap_axes(1, 2), [1, step])?;
        executor::for_each(0..groups.len() * bands, cycles, |task| {
            let (group, band) = (task / bands, task % bands);
            let map = (groups.start + group) * heads;
            let source = value.select(0, map / plan.heads).narrow(1, map % plan.heads..map % plan.heads + heads);
            copy(source.narrow(0, band * step..pixels.min((band + 1) * step)), tiles.claim([group, band]).select(0, 0));
            Ok(())
        })?;
        Ok(Self::Copied { maps, first: groups.start * heads })
    }

    /// For passes of up to `samples` in `block`.
    pub fn reader<'b>(&'b self, plan: &'b Plan, block: &'b Block, samples: usize) -> Result<Reader<'b, T>> {
        let (head_stride, gathered) = match self {
            Self::InPlace(_, strides) => (strides[2], None),
            Self::Copied { .. } => (plan.pixels * plan.depth(), None),
            Self::Sparse(_) => {
                (0, Some((Scratch::new(&[4, samples])?, Scratch::zeroed(&[(4 * samples).max(1), plan.depth()])?)))
            }
        };
        let heads = HeadOffsets::new(samples, [block.heads.len(), plan.points], head_stride)?;
        let (zeros, addresses) = (Scratch::zeroed(&[plan.depth()])?, Scratch::new(&[4, samples])?);
        Ok(Reader { value: self, plan, block, heads, zeros, addresses, gathered })
    }
}

/// Finds the pixels of one block's passes.
pub(super) struct Reader<'a, T> {
    value: &'a Value<'a, T>,
    plan: &'a Plan,
    block: &'a Block,
    heads: HeadOffsets,
    zeros: Scratch<T>,
    addresses: Scratch<usize>,
    /// For a sparse value, the new number of each corner's pixel, and copies of those pixels.
    gathered: Option<(Scratch<u32>, Scratch<T>)>,
}

impl<T: Stored> Reader<'_, T> {
    #[inline(always)]
    pub fn corners(&mut self, pixels: [&[u32]; 4]) -> Corners<'_, T> {
        let (block, zeros) = (self.block, &self.zeros[..]);
        let (data, stride) = match self.value {
            Value::InPlace(all, strides) => {
                (&all[block.image * strides[0] + block.heads.start * strides[2]..], strides[1])
            }
            Value::Copied { maps, first } => {
                let map = block.image * self.plan.heads + block.heads.start - first;
                (&maps[map * self.plan.pixels * zeros.len()..], zeros.len())
            }
            Value::Sparse(value) => {
                let (numbers, copies) = self.gathered.as_mut().expect("`Value::reader` has made it");
                let numbers = gather(self.plan, block, value, pixels, numbers, copies);
                let copies =
                    StridedPixels { data: copies, count: copies.len() / zeros.len(), stride: zeros.len(), zeros };
                return copies.locate(numbers, &self.heads, &mut self.addresses);
            }
        };
        let map = StridedPixels { data, count: self.plan.pixels, stride, zeros };
        map.locate(pixels, &self.heads, &mut self.addresses)
    }
}

/// Fills `copies` with `pixels`, and gives the places that they have there.
#[inline(never)]
fn gather<'a, T: Stored>(
    plan: &Plan,
    block: &Block,
    value: &View,
    pixels: [&[u32]; 4],
    numbers: &'a mut [u32],
    copies: &mut [T],
) -> [&'a [u32]; 4] {
    let (strides, samples, depth) = (value.layout().strides(), pixels[0].len(), plan.depth());
    with_storage!(value.dtype(), U => {
        let elements = value.span::<U>().expect("`Value::borrow` has checked");
        for (row, head) in (0..samples).step_by(plan.points.max(1)).zip(block.heads.clone().cycle()) {
            for (sample, corner) in (row..row + plan.points).flat_map(|sample| (0..4).map(move |corner| (sample, corner))) {
                let (pixel, nth) = (pixels[corner][sample] as usize, corner * samples + sample);
                numbers[nth] = if pixel < plan.pixels { nth as u32 } else { u32::MAX };
                if pixel < plan.pixels {
                    let first = block.image * strides[0] + pixel * strides[1] + head * strides[2];
                    for (channel, target) in copies[nth * depth..][..plan.channels].iter_mut().enumerate() {
                        *target = T::from_f64(Scalar::to_f64(elements[first + channel * strides[3]]));
                    }
                }
            }
        }
    });
    let numbers = &*numbers;
    std::array::from_fn(|corner| &numbers[corner * samples..][..samples])
}
