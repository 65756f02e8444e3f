//! The matrix product of tiles that are already in cache.
//!
//! A block of the result stays in registers while a strip of the right matrix, which fits L1, meets every row of the
//! left one. Nothing is packed here: callers produce their tiles in a form that can be read as it lies.
//!
//! That is why this is not a library's kernel. `gemm`, `gemmkit` and `matrixmultiply` pack on every call, and the best of
//! them makes deformable convolution 6 to 9% slower on Zen 3.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx512f;
#[cfg(target_arch = "x86_64")]
mod bfloat16;
mod precision;
#[cfg(target_arch = "x86_64")]
mod zmm;

use std::slice::Chunks;

use fearless_simd::Simd;

use super::simd::{dispatch, register_bytes};
use crate::memory::prefetch;
use crate::real::{Real, V};
use crate::vector::{LANES, Lanes, Vector};
pub(crate) use precision::Precision;

/// The most steps along the shared axis in one pass: a strip of this many vectors takes 20 KB of L1.
pub(crate) const PASS: usize = 320;

/// Enough to hide a trip to L2.
const STEPS_AHEAD: usize = 8;

/// A row length of at least `len` that is an odd number of vectors, so that a column spreads over all cache sets.
pub(crate) fn pitch(len: usize) -> usize {
    (len.div_ceil(LANES) | 1) * LANES
}

/// The few operations that the kernel needs of a vector.
trait Registers<F>: Copy {
    type Vector: Copy;
    fn splat(self, value: F) -> Self::Vector;
    fn load(self, from: &Lanes<F>) -> Self::Vector;
    fn store(self, vector: Self::Vector, to: &mut Lanes<F>);
    fn mul_add(self, a: Self::Vector, b: Self::Vector, addend: Self::Vector) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
}

#[derive(Clone, Copy)]
struct Portable<S>(S);

impl<S: Simd, F: Real> Registers<F> for Portable<S> {
    type Vector = V<F, S>;

    #[inline(always)]
    fn splat(self, value: F) -> V<F, S> {
        Vector::splat(self.0, value)
    }
    #[inline(always)]
    fn load(self, from: &Lanes<F>) -> V<F, S> {
        Vector::load(self.0, from)
    }
    #[inline(always)]
    fn store(self, vector: V<F, S>, to: &mut Lanes<F>) {
        vector.store(to);
    }
    #[inline(always)]
    fn mul_add(self, a: V<F, S>, b: V<F, S>, addend: V<F, S>) -> V<F, S> {
        a.mul_add(b, addend)
    }
    #[inline(always)]
    fn add(self, a: V<F, S>, b: V<F, S>) -> V<F, S> {
        a + b
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Factor<'a, F> {
    pub data: &'a [F],
    /// From one row to the next in the left factor; from one vector of columns to the next in the right one.
    pub outer: usize,
    /// From one step along the shared axis to the next.
    pub shared: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Product<'a, F> {
    pub left: Factor<'a, F>,
    pub right: Factor<'a, F>,
    /// Rounded up to an even number.
    pub rows: usize,
    /// Rounded up to whole vectors.
    pub columns: usize,
    /// The length of the shared axis, at least 1.
    pub steps: usize,
    /// Both factors must have been through its `prepare_` functions.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    pub precision: Precision,
    /// Addresses that the caller is about to read. The kernel waits for nothing, so it fetches them for free.
    pub prefetches: &'a [usize],
}

impl<'a, F: Real> Product<'a, F> {
    /// Adds the product to `result`, whose rows are `pitch` apart.
    pub fn add_to(self, result: &mut [F], pitch: usize) {
        self.run(result, pitch, true);
    }

    pub fn write_to(self, result: &mut [F], pitch: usize) {
        self.run(result, pitch, false);
    }

    fn run(self, result: &mut [F], pitch: usize, add: bool) {
        #[cfg(target_arch = "x86_64")]
        if let Precision::Bfloat16(cpu) = self.precision {
            return cpu.run(self.as_f32(), bytemuck::cast_slice_mut(result), pitch, add);
        } else if avx512f::try_run(self, result, pitch, add) {
            return;
        }
        dispatch!(simd => {
            // As many sums as leave registers for the operands: 12 of 16, or 24 of 32.
            let native_bytes = register_bytes(simd);
            let sums = if native_bytes == 64 || cfg!(target_arch = "aarch64") { 24 } else { 12 };
            match sums * native_bytes / size_of::<Lanes<F>>() {
                24.. => self.in_blocks::<_, 6, 4>(Portable(simd), result, pitch, add),
                12.. => self.in_blocks::<_, 6, 2>(Portable(simd), result, pitch, add),
                6.. => self.in_blocks::<_, 6, 1>(Portable(simd), result, pitch, add),
                _ => self.in_blocks::<_, 2, 1>(Portable(simd), result, pitch, add),
            }
        });
    }

    /// `F` must be that type.
    #[cfg(target_arch = "x86_64")]
    fn as_f32(self) -> Product<'a, f32> {
        let Self { left, right, rows, columns, steps, precision, prefetches } = self;
        let [left, right] = [left, right].map(|Factor { data, outer, shared }| Factor {
            data: bytemuck::cast_slice(data),
            outer,
            shared,
        });
        Product { left, right, rows, columns, steps, precision, prefetches }
    }

    #[inline(always)]
    fn in_blocks<S: Registers<F>, const ROWS: usize, const VECTORS: usize>(
        self,
        simd: S,
        result: &mut [F],
        pitch: usize,
        add: bool,
    ) {
        let Self { left, right, steps, .. } = self;
        let (rows, vectors) = (self.rows.next_multiple_of(2), self.columns.div_ceil(LANES));
        if rows == 0 || vectors == 0 {
            return;
        }
        assert!((rows - 1) * left.outer + (steps - 1) * left.shared < left.data.len());
        assert!((vectors - 1) * right.outer + (steps - 1) * right.shared + LANES <= right.data.len());
        assert!((rows - 1) * pitch + vectors * LANES <= result.len());

        let pass = steps.div_ceil(steps.div_ceil(PASS));
        let blocks = rows.div_ceil(ROWS) * vectors.div_ceil(VECTORS);
        let mut prefetches = self.prefetches.chunks(self.prefetches.len().div_ceil(blocks).max(1));
        for start in (0..steps).step_by(pass) {
            let mut vector = 0;
            while vector < vectors {
                let strip = Strip {
                    left: left.data.as_ptr().wrapping_add(start * left.shared),
                    right: right.data.as_ptr().wrapping_add(start * right.shared + vector * right.outer),
                    result: result.as_mut_ptr().wrapping_add(vector * LANES),
                    product: &self,
                    pitch,
                    steps: pass.min(steps - start),
                    add: add || start > 0,
                };
                // SAFETY: the three assertions cover all rows, steps and vectors, and a strip takes no more than remain.
                vector += unsafe {
                    match vectors - vector {
                        4.. if VECTORS >= 4 => strip.all_rows::<S, ROWS, 4>(simd, rows, &mut prefetches),
                        2.. if VECTORS >= 2 => strip.all_rows::<S, ROWS, 2>(simd, rows, &mut prefetches),
                        _ => strip.all_rows::<S, ROWS, 1>(simd, rows, &mut prefetches),
                    }
                };
            }
        }
    }
}

/// Some columns of the product, over some steps. The pointers are at its first row, step and column.
struct Strip<'a, F> {
    left: *const F,
    right: *const F,
    result: *mut F,
    product: &'a Product<'a, F>,
    pitch: usize,
    steps: usize,
    add: bool,
}

impl<F: Real> Strip<'_, F> {
    /// Returns `VECTORS`.
    ///
    /// # Safety
    /// An even number of `rows`, and `VECTORS` vectors of columns, must be in bounds.
    #[inline(always)]
    unsafe fn all_rows<S: Registers<F>, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        rows: usize,
        prefetches: &mut Chunks<usize>,
    ) -> usize {
        let mut row = 0;
        while row < rows {
            let prefetches = prefetches.next().unwrap_or_default();
            // SAFETY: each block takes no more rows than remain.
            row += unsafe {
                match rows - row {
                    // Eight rows go as two fours: a block of two has too few sums to hide their latency.
                    6 | 10.. if ROWS >= 6 => self.block::<S, 6, VECTORS>(simd, row, prefetches),
                    4.. if ROWS >= 4 => self.block::<S, 4, VECTORS>(simd, row, prefetches),
                    _ => self.block::<S, 2, VECTORS>(simd, row, prefetches),
                }
            };
        }
        VECTORS
    }

    /// Returns `ROWS`.
    ///
    /// # Safety
    /// `ROWS` rows from `first`, and `VECTORS` vectors of columns, must be in bounds.
    #[inline(always)]
    unsafe fn block<S: Registers<F>, const ROWS: usize, const VECTORS: usize>(
        &self,
        simd: S,
        first: usize,
        prefetches: &[usize],
    ) -> usize {
        let Product { left, right, .. } = *self.product;
        let zero = simd.splat(F::ZERO);
        let mut sums = [[zero; VECTORS]; ROWS];
        let (mut left_step, mut right_step) = (self.left.wrapping_add(first * left.outer), self.right);
        for step in 0..self.steps {
            if let Some(&address) = prefetches.get(step) {
                prefetch(std::ptr::without_provenance::<u8>(address));
            }
            let mut columns = [zero; VECTORS];
            for (vector, column) in columns.iter_mut().enumerate() {
                // A strip this wide outgrows L1.
                if VECTORS >= 4 {
                    prefetch(right_step.wrapping_add(vector * right.outer + STEPS_AHEAD * right.shared));
                }
                // SAFETY: the caller's promise.
                *column = simd.load(unsafe { &*right_step.add(vector * right.outer).cast() });
            }
            for (row, sums) in sums.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                let factor = simd.splat(unsafe { *left_step.add(row * left.outer) });
                for vector in 0..VECTORS {
                    sums[vector] = simd.mul_add(factor, columns[vector], sums[vector]);
                }
            }
            (left_step, right_step) = (left_step.wrapping_add(left.shared), right_step.wrapping_add(right.shared));
        }
        for (row, sums) in sums.iter().enumerate() {
            for (vector, &sum) in sums.iter().enumerate() {
                // SAFETY: the caller's promise, and the result is borrowed exclusively.
                let target = unsafe { &mut *self.result.add((first + row) * self.pitch + vector * LANES).cast() };
                let sum = if self.add { simd.add(sum, simd.load(target)) } else { sum };
                simd.store(sum, target);
            }
        }
        ROWS
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// Every level's block shape, whichever level this CPU has. Small whole numbers make the sums exact.
        #[test]
        fn every_block_shape_gives_the_product(pairs in 1..12usize, vectors in 1..8usize, steps in 1..700usize, add: bool) {
            let (rows, columns) = (2 * pairs, vectors * LANES);
            let numbers = |len: usize| -> Vec<f32> { (0..len).map(|at| (at * at % 11) as f32 - 5.0).collect() };
            let (left, right, before) = (numbers(rows * steps), numbers(steps * columns), numbers(rows * columns));
            let expected: Vec<f32> = (0..rows * columns).map(|at| {
                let terms = (0..steps).map(|step| left[at / columns * steps + step] * right[step * columns + at % columns]);
                terms.sum::<f32>() + if add { before[at] } else { 0.0 }
            }).collect();
            let left = Factor { data: &left, outer: steps, shared: 1 };
            let product = Product { left, right: Factor { data: &right, outer: LANES, shared: columns }, rows, columns, steps, precision: Precision::Full, prefetches: &[1, 2, 3] };
            let mut results = [0; 5].map(|_| before.clone());
            product.run(&mut results[4], columns, add);
            dispatch!(simd => {
                product.in_blocks::<_, 6, 4>(Portable(simd), &mut results[0], columns, add);
                product.in_blocks::<_, 6, 2>(Portable(simd), &mut results[1], columns, add);
                product.in_blocks::<_, 6, 1>(Portable(simd), &mut results[2], columns, add);
                product.in_blocks::<_, 2, 1>(Portable(simd), &mut results[3], columns, add);
            });
            prop_assert!(results.iter().all(|result| *result == expected));
        }
    }
}
