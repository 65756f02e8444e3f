//! Samples the input into columns: for each pixel of a tile, a row with every tap of a slab's channels.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::tiling::{Slabs, Tile, Tiling};
use super::{DeformConv2dInputs, Plan};
use crate::cpu::bilinear::{Eight, OCTET, Samples, load, splat};
use crate::cpu::copy::copy;
use crate::cpu::executor;
use crate::cpu::gemm::PASS;
use crate::cpu::simd::dispatch;
use crate::memory::Scratch;
use crate::real::Real;
use crate::{Result, View, ViewMut};

/// The length of a pixel's row of columns: a pass, and room to write a padded slab at its end.
pub(super) const PITCH: usize = PASS + 48;

/// A task copies about this much of a map, or of its gradient.
pub(super) const PART_ELEMENTS: usize = 1 << 16;

/// The input as bordered maps, one for each slab and image.
pub(super) struct Maps<F> {
    data: Scratch<F>,
    images: usize,
    len: usize,
}

impl<F: Real> Maps<F> {
    pub fn new(plan: &Plan, slabs: &Slabs, input: View) -> Result<Self> {
        let (images, len) = (plan.images, plan.map.len() * slabs.depth);
        let mut data = Scratch::new(&[slabs.count, images, len])?;
        let (cycles, row_len) = (data.len(), plan.map.pitch() * slabs.depth);
        let rows = PART_ELEMENTS.div_ceil(row_len);
        let maps = data.chunks_exact_mut(len).enumerate();
        let parts =
            maps.flat_map(|(index, map)| map.chunks_mut(rows * row_len).enumerate().map(move |part| (index, part)));
        executor::for_each(parts, cycles, |(index, (nth, part))| {
            let source = input.select(0, index % images).narrow(0, slabs.channels(index / images));
            plan.map.fill(source, part, nth * rows, slabs.depth)
        })?;
        Ok(Self { data, images, len })
    }

    /// The maps of `slab`, from the first image of `tile` on.
    pub fn of(&self, slab: usize, tile: &Tile) -> &[Eight<F>] {
        self.data[(slab * self.images + tile.ranges[0].start) * self.len..].as_chunks().0
    }
}

/// Where each tap samples, for the pixels of one tile and one offset group.
pub(super) struct Sampler<'a, F> {
    plan: &'a Plan,
    inputs: &'a DeformConv2dInputs<'a>,
    for_gradient: bool,
    /// The tile and offset group that `samples` are for.
    current: Option<([usize; 3], usize)>,
    /// `[octet of pixels][tap]`.
    samples: Scratch<Samples<F>>,
    octets: usize,
    /// Planes of `capacity` pixels: two of offsets for each tap, one of mask for each, then the kernel's row and column.
    planes: Scratch<F>,
    origins: Scratch<i32>,
}

impl<'a, F: Real> Sampler<'a, F> {
    pub fn new(plan: &'a Plan, inputs: &'a DeformConv2dInputs, tiling: &Tiling, for_gradient: bool) -> Result<Self> {
        let (capacity, taps) = (tiling.capacity(), plan.taps());
        let (samples, origins) = (Scratch::new(&[capacity / OCTET, taps])?, Scratch::new(&[capacity])?);
        let planes = Scratch::zeroed(&[3 * taps + 2, capacity])?;
        Ok(Self { plan, inputs, for_gradient, current: None, samples, octets: 0, planes, origins })
    }

    pub fn samples(&self) -> &[Samples<F>] {
        &self.samples[..self.octets * self.plan.taps()]
    }

    pub fn aim(&mut self, tile: &Tile, offset_group: usize) -> Result<()> {
        let before = self.current.replace((tile.position, offset_group));
        if before == self.current {
            return Ok(());
        }
        let (plan, taps, capacity) = (self.plan, self.plan.taps(), self.origins.len());
        for (tensor, first, planes) in [(Some(self.inputs.offset), 0, 2 * taps), (self.inputs.mask, 2 * taps, taps)] {
            if let Some(tensor) = tensor {
                let (shape, strides) = tile.axes(planes, capacity, 1);
                let target = ViewMut::with_strides(&mut self.planes[first * capacity..], &shape, &strides)?;
                copy(tile.of(tensor, offset_group * planes..(offset_group + 1) * planes), target);
            }
        }
        if before.is_none_or(|before| before.0 != tile.position) {
            let (rows, columns) = self.planes[3 * taps * capacity..].split_at_mut(capacity);
            // The pixels that pad the last octet are outside the map.
            rows.fill(-F::INFINITY);
            self.origins.fill(0);
            let start =
                |axis: usize, at: usize| F::from_usize(at * plan.stride[axis]) - F::from_usize(plan.padding[axis]);
            let mut pixel = 0;
            for image in 0..tile.ranges[0].len() {
                for row in tile.ranges[1].clone() {
                    for column in tile.ranges[2].clone() {
                        (rows[pixel], columns[pixel]) = (start(0, row), start(1, column));
                        self.origins[pixel] = (image * plan.map.len()) as i32;
                        pixel += 1;
                    }
                }
            }
            self.octets = pixel.div_ceil(OCTET);
        }
        dispatch!(simd => self.locate(simd));
        Ok(())
    }

    #[inline(always)]
    fn locate<S: Simd>(&mut self, simd: S) {
        let (plan, taps) = (self.plan, self.plan.taps());
        let (planes, origins) = (self.planes.as_chunks::<OCTET>().0, self.origins.as_chunks::<OCTET>().0);
        for tap in 0..taps {
            let down = F::from_usize(tap / plan.kernel[1] * plan.dilation[0]);
            let right = F::from_usize(tap % plan.kernel[1] * plan.dilation[1]);
            for octet in 0..self.octets {
                let plane = |plane: usize| &planes[plane * origins.len() + octet];
                let y = load(simd, plane(3 * taps)) + down + load(simd, plane(2 * tap));
                let x = load(simd, plane(3 * taps + 1)) + right + load(simd, plane(2 * tap + 1));
                let scale =
                    if self.inputs.mask.is_some() { load(simd, plane(2 * taps + tap)) } else { splat(simd, F::ONE) };
                self.samples[octet * taps + tap] =
                    Samples::new(simd, plan.map, [y, x, scale], &origins[octet], self.for_gradient);
            }
        }
    }

    /// Writes `taps` of the channels in `maps` to `columns`, `step` apart. Each takes `depth` places, so if `step` is
    /// less, its padding is overwritten by the next.
    pub fn gather(&self, maps: &[Eight<F>], depth: usize, taps: Range<usize>, step: usize, columns: &mut [F]) {
        let pitch = self.plan.map.pitch();
        dispatch!(simd => for_each_octet!(self, depth, taps, step, |samples, _index, at, depth| {
            let rows = &mut columns[at..][..(OCTET - 1) * PITCH + depth];
            for lane in 0..OCTET {
                samples.gather(simd, lane, maps, pitch, rows[lane * PITCH..][..depth].as_chunks_mut().0);
            }
        }));
    }

    /// Adds the gradient of the columns, whose taps are `depth` apart, to that of the maps from the pixel `first` on.
    pub fn scatter(&self, grad: &[F], depth: usize, taps: Range<usize>, maps: &mut [Eight<F>], first: usize) {
        let pitch = self.plan.map.pitch();
        dispatch!(simd => for_each_octet!(self, depth, taps, depth, |samples, _index, at, depth| {
            for lane in 0..OCTET {
                samples.scatter(simd, lane, grad[at + lane * PITCH..][..depth].as_chunks().0, (maps, first), pitch);
            }
        }));
    }

    /// Adds to `dots`, which is laid out like the samples, what the gradients of offsets and mask need of this slab.
    pub fn correlate(
        &self,
        grad: &[F],
        depth: usize,
        taps: Range<usize>,
        maps: &[Eight<F>],
        dots: &mut [[Eight<F>; 4]],
    ) {
        let pitch = self.plan.map.pitch();
        dispatch!(simd => for_each_octet!(self, depth, taps, depth, |samples, index, at, depth| {
            let grads = grad[at..][..(OCTET - 1) * PITCH + depth].as_chunks().0;
            samples.correlate(simd, (grads, PITCH / OCTET, depth / OCTET), maps, pitch, &mut dots[index]);
        }));
    }
}

/// Runs `$body` for every octet of pixels and tap, with the samples, their index, the first pixel's place in the
/// columns, and the depth as a constant. All taps of an octet come together, while their neighbourhood is in L1.
macro_rules! for_each_octet {
    ($sampler:ident, $depth:ident, $taps:ident, $step:ident, |$samples:ident, $index:ident, $at:ident, $constant:ident| $body:block) => {
        for_each_octet!(@depths [8, 16, 24, 32], $depth, $constant, {
            for octet in 0..$sampler.octets {
                for tap in $taps.clone() {
                    let $index = octet * $sampler.plan.taps() + tap;
                    let $samples = &$sampler.samples[$index];
                    let $at = octet * OCTET * PITCH + (tap - $taps.start) * $step;
                    $body
                }
            }
        })
    };
    (@depths [$($value:literal),*], $depth:ident, $constant:ident, $loops:block) => {
        match $depth {
            $($value => {
                let $constant = $value;
                $loops
            })*
            _ => unreachable!("a slab is one to four octets deep"),
        }
    };
}
use for_each_octet;
