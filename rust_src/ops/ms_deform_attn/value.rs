//! Gives the kernels the value as they read it: of one type, with each head's channels adjacent and in whole octets.

use std::ops::Range;

use super::Plan;
use crate::cpu::bilinear::{OCTET, StridedPixels, Unbordered};
use crate::cpu::convert::Stored;
use crate::cpu::copy::copy_in_parallel;
use crate::dtype::{Scalar, with_element};
use crate::memory::Scratch;
use crate::{Result, View, ViewMut};

pub(super) enum Value<'a, T> {
    /// That is how it came, as it usually does. The strides are those of images, pixels and heads.
    InPlace(&'a [T], [usize; 3]),
    /// A copy of all of it, in which each head's pixels are adjacent.
    Copied(Scratch<T>, [usize; 3]),
    /// So little of it is read that each row of samples copies its own pixels.
    Sparse(View<'a>),
}

/// Where a row of samples puts its pixels, and itself with those pixels' new numbers.
pub(super) struct Gathered<T: Stored> {
    placed: Scratch<Unbordered<T::Real>>,
    pixels: Scratch<T>,
}

impl<'a, T: Stored> Value<'a, T> {
    /// `by_head` asks for a copy.
    pub fn new(plan: &Plan, value: View<'a>, by_head: bool) -> Result<Self> {
        let (&Plan { images, pixels, heads, channels, .. }, strides) = (plan, value.layout().strides());
        let is_usable = strides[3] == 1 && strides[1] > 0 && channels.is_multiple_of(OCTET);
        if let Some(original) = value.span().filter(|_| is_usable && !by_head) {
            return Ok(Self::InPlace(original, [strides[0], strides[1], strides[2]]));
        }
        if plan.reads_few_pixels() && with_element!(value.dtype(), U => value.span::<U>().is_some()) {
            return Ok(Self::Sparse(value));
        }
        let shape = [images, heads, pixels, channels.next_multiple_of(OCTET)];
        let mut copy = if shape[3] > channels { Scratch::zeroed(&shape)? } else { Scratch::new(&shape)? };
        for image in 0..images {
            let target = ViewMut::new(&mut copy, &shape)?.select(0, image).narrow(2, 0..channels);
            copy_in_parallel(value.select(0, image).permute([1, 0, 2]), target)?;
        }
        Ok(Self::Copied(copy, [heads * pixels * shape[3], shape[3], pixels * shape[3]]))
    }

    /// Working memory for [`Self::read`], with rows in passes of `pass_octets`. It is empty unless the value is sparse.
    pub fn gathered(&self, plan: &Plan, pass_octets: usize) -> Result<Option<Gathered<T>>> {
        let Self::Sparse(_) = self else { return Ok(None) };
        let pixels = Scratch::zeroed(&[plan.points.max(1), 4, plan.channels.next_multiple_of(OCTET)])?;
        Ok(Some(Gathered { placed: Scratch::new(&[pass_octets])?, pixels }))
    }

    /// The pixels of one head for these `samples` of `placed`, and the samples that point into them.
    #[inline(always)]
    pub fn read<'b>(
        &'b self,
        plan: &Plan,
        [image, head]: [usize; 2],
        (placed, samples): (&'b [Unbordered<T::Real>], Range<usize>),
        gathered: &'b mut Option<Gathered<T>>,
    ) -> (&'b [Unbordered<T::Real>], StridedPixels<'b, T>) {
        let (all, strides) = match self {
            Self::InPlace(all, strides) => (*all, strides),
            Self::Copied(all, strides) => (&all[..], strides),
            Self::Sparse(value) => {
                let gathered = gathered.as_mut().expect("`gathered` has made it");
                return gathered.fill(value, [image, head], placed, samples);
            }
        };
        let data = &all[image * strides[0] + head * strides[2]..];
        (placed, StridedPixels { data, count: plan.pixels, stride: strides[1] })
    }
}

impl<T: Stored> Gathered<T> {
    #[inline(never)]
    fn fill(
        &mut self,
        value: &View,
        [image, head]: [usize; 2],
        placed: &[Unbordered<T::Real>],
        samples: Range<usize>,
    ) -> (&[Unbordered<T::Real>], StridedPixels<'_, T>) {
        let (&[_, pixels, _, channels], strides) = (value.shape(), value.layout().strides()) else {
            unreachable!("the plan has checked the axes")
        };
        let (octets, depth) = (samples.start / OCTET..samples.end.div_ceil(OCTET), channels.next_multiple_of(OCTET));
        self.placed[octets.clone()].copy_from_slice(&placed[octets]);
        let corners = samples.flat_map(|sample| (0..4).map(move |corner| (sample, corner)));
        for (nth, ((sample, corner), target)) in corners.zip(self.pixels.chunks_exact_mut(depth)).enumerate() {
            let pixel = placed[sample / OCTET].pixel(corner, sample % OCTET);
            if pixel >= pixels {
                continue;
            }
            self.placed[sample / OCTET].set_pixel(corner, sample % OCTET, nth);
            let first = image * strides[0] + pixel * strides[1] + head * strides[2];
            super::sampler::with_storage!(value.dtype(), U => {
                let elements = value.span::<U>().expect("`Value::new` has checked");
                for (channel, target) in target[..channels].iter_mut().enumerate() {
                    *target = T::from_f64(Scalar::to_f64(elements[first + channel * strides[3]]));
                }
            });
        }
        (&self.placed, StridedPixels { data: &self.pixels, count: self.pixels.len() / depth, stride: depth })
    }
}
