//! Copies between views of any strides and dtypes.
//!
//! Kernels compute on tiles of `f32` or `f64` in the layout that suits them. This is how tiles get in and out, and so
//! most kernels need not know about half types and arbitrary strides.
#![allow(unsafe_code)]

mod row_major;

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, f32x16};
use half::{bf16, f16};

use super::convert::{Narrow, transpose};
use super::executor;
use super::simd::dispatch;
use crate::dtype::{DType, Scalar, Truth, with_element};
use crate::memory::prefetch;
use crate::tensor::{MAX_AXES, Tiles};
use crate::vector::{LANES, Lanes};
use crate::{Result, View, ViewMut};
pub(crate) use row_major::RowMajor;

/// An axis that source and target share, with the stride of each.
#[derive(Clone, Copy)]
struct Axis {
    len: usize,
    from: usize,
    to: usize,
}

const UNIT: Axis = Axis { len: 1, from: 0, to: 0 };

/// Two axes of a copy. Every index within `inner.len` x `outer.len` is an element of both views.
#[derive(Clone, Copy)]
struct Plane {
    source: *const u8,
    target: *mut u8,
    inner: Axis,
    outer: Axis,
}

/// Copies `source` to `target`, converting each element. Their shapes must be equal.
pub(crate) fn copy(source: View, mut target: ViewMut) {
    assert!(source.shape().len() == target.shape().len() && source.shape().iter().eq(target.shape()));
    assert!(source.gpu().is_none() && target.gpu().is_none());
    if source.shape().contains(&0) {
        return;
    }
    let (axes, count) = simplify(&source, &target);
    let copy_plane = plane_copier(source.dtype(), target.dtype());
    let (source_size, target_size) = (source.dtype().size(), target.dtype().size());
    let mut index = [0; MAX_AXES];
    let (mut from, mut to) = (0, 0);
    loop {
        let (source, target) = (source.as_ptr(), target.as_mut_ptr());
        let (source, target) = (source.wrapping_add(from * source_size), target.wrapping_add(to * target_size));
        // SAFETY: `axes` index exactly the elements of the two views, and the copier was chosen by their dtypes.
        unsafe { copy_plane(Plane { source, target, inner: axes[0], outer: axes[1] }) };
        let Some(moving) = (2..count).find(|&axis| index[axis] + 1 < axes[axis].len) else { return };
        for axis in 2..moving {
            from -= index[axis] * axes[axis].from;
            to -= index[axis] * axes[axis].to;
            index[axis] = 0;
        }
        index[moving] += 1;
        from += axes[moving].from;
        to += axes[moving].to;
    }
}

/// [`copy`], with the first axis shared between tasks.
pub(crate) fn copy_in_parallel(source: View, target: ViewMut) -> Result<()> {
    const TASK_ELEMENTS: usize = 1 << 15;
    let (len, elements) = (source.shape()[0], source.layout().len());
    let step = len.div_ceil(elements.div_ceil(TASK_ELEMENTS).max(1)).max(1);
    let target = Tiles::new(target, [step])?;
    executor::for_each(0..len.div_ceil(step), elements, |task| {
        copy(source.narrow(0, task * step..len.min((task + 1) * step)), target.claim([task]));
        Ok(())
    })
}

/// Merges axes that run on from each other. The target's densest axis comes first, then the source's densest other.
#[inline]
fn simplify(source: &View, target: &ViewMut) -> ([Axis; MAX_AXES], usize) {
    let mut axes = [UNIT; MAX_AXES];
    let mut sorted = 0;
    for ((&len, &from), &to) in
        source.shape().iter().zip(source.layout().strides()).zip(target.layout().strides()).rev()
    {
        if len > 1 {
            let mut place = sorted;
            while place > 0 && axes[place - 1].to > to {
                axes[place] = axes[place - 1];
                place -= 1;
            }
            axes[place] = Axis { len, from, to };
            sorted += 1;
        }
    }
    let mut count = 1;
    for next in 1..sorted {
        let (axis, last) = (std::mem::replace(&mut axes[next], UNIT), axes[count - 1]);
        if axis.from == last.from * last.len && axis.to == last.to * last.len {
            axes[count - 1].len *= axis.len;
        } else {
            axes[count] = axis;
            count += 1;
        }
    }
    if let Some(densest) = (1..count).min_by_key(|&axis| axes[axis].from) {
        axes.swap(1, densest);
    }
    (axes, count)
}

fn plane_copier(source: DType, target: DType) -> unsafe fn(Plane) {
    match (source, target) {
        // Moving floats leaves their bits alone.
        (DType::F32, DType::F32) | (DType::I32, DType::I32) | (DType::U32, DType::U32) => vectors::<f32, f32>,
        (DType::F32, DType::F16) => vectors::<f32, f16>,
        (DType::F32, DType::BF16) => vectors::<f32, bf16>,
        (DType::F16, DType::F32) => vectors::<f16, f32>,
        (DType::BF16, DType::F32) => vectors::<bf16, f32>,
        (DType::U8, DType::U8 | DType::Bool) => scalars::<u8, u8>,
        (DType::F16, DType::F16) | (DType::BF16, DType::BF16) | (DType::U16, DType::U16) => scalars::<u16, u16>,
        // Unsigned integers wrap around.
        (DType::I64 | DType::U64, DType::I64) | (DType::U64, DType::U64) => scalars::<i64, i64>,
        (DType::Bool, DType::F32) => scalars::<Truth, f32>,
        (DType::Bool, DType::F64) => scalars::<Truth, f64>,
        (_, DType::F32) => with_element!(source, T => scalars::<T, f32>),
        (_, DType::F64) => with_element!(source, T => scalars::<T, f64>),
        (DType::F64, _) => with_element!(target, T => scalars::<f64, T>),
        _ => unreachable!("a copy that converts has f32 or f64 on one side"),
    }
}

/// # Safety
/// The plane's source must hold `A`s, and its target `B`s.
#[inline(always)]
unsafe fn scalars<A: Scalar, B: Scalar>(plane: Plane) {
    let Plane { inner, outer, .. } = plane;
    // The longer loop goes inside when the other is too short to fill a cache line.
    let (inner, outer) = if inner.len < 8 && inner.len < outer.len { (outer, inner) } else { (inner, outer) };
    // Runs of 64 keep the lines of a strided side in L1 until all of each is used.
    let run = if inner.from == 1 && inner.to == 1 { inner.len.max(1) } else { 64 };
    for start in (0..inner.len).step_by(run) {
        for j in 0..outer.len {
            for i in start..inner.len.min(start + run) {
                // SAFETY: `(i, j)` is within the plane.
                unsafe {
                    let value = plane.source.cast::<A>().add(i * inner.from + j * outer.from).read();
                    let value = bytemuck::try_cast(value)
                        .ok()
                        .filter(|_| A::DTYPE == B::DTYPE)
                        .unwrap_or_else(|| B::from_f64(value.to_f64()));
                    plane.target.cast::<B>().add(i * inner.to + j * outer.to).write(value);
                }
            }
        }
    }
}

/// # Safety
/// As for [`scalars`].
unsafe fn vectors<A: Narrow, B: Narrow>(plane: Plane) {
    let Plane { inner, outer, .. } = plane;
    let dense_target = inner.to == 1 && inner.len >= 8;
    // SAFETY: the caller's promise, and each branch checks what its callee asks for.
    unsafe {
        if dense_target && inner.from == 1 {
            dispatch!(simd => rows::<_, A, B>(simd, plane))
        } else if dense_target && outer.from == 1 && outer.len >= 8 {
            dispatch!(simd => if has_wide_squares(simd, plane) {
                transposed_wide::<_, A, B>(simd, plane)
            } else {
                transposed::<_, A, B>(simd, plane)
            })
        } else {
            scalars::<A, B>(plane)
        }
    }
}

/// The starts of groups of `N` that cover `range`. The last overlaps its neighbour, so there is no scalar tail.
#[inline(always)]
fn groups<const N: usize>(range: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
    (0..range.len().div_ceil(N)).map(move |group| (range.start + N * group).min(range.end - N))
}

/// # Safety
/// As for [`scalars`], and `inner` must have at least eight elements, adjacent on both sides.
#[inline(always)]
unsafe fn rows<S: Simd, A: Narrow, B: Narrow>(simd: S, plane: Plane) {
    for j in 0..plane.outer.len {
        for i in groups::<8>(0..plane.inner.len) {
            // SAFETY: `(i..i + 8, j)` is within the plane.
            unsafe {
                let values = plane.source.cast::<A>().add(i + j * plane.outer.from).cast::<[A; 8]>().read();
                let values = B::narrow(simd, A::widen(simd, values));
                plane.target.cast::<B>().add(i + j * plane.outer.to).cast::<[B; 8]>().write(values);
            }
        }
    }
}

/// # Safety
/// As for [`scalars`]. Both axes must have at least eight elements, `inner`'s adjacent in the target and `outer`'s in
/// the source.
#[inline(always)]
unsafe fn transposed<S: Simd, A: Narrow, B: Narrow>(simd: S, plane: Plane) {
    /// A block of this side, read and written, fits L1.
    const BLOCK: usize = 64;
    let Plane { inner, outer, .. } = plane;
    for outer_start in (0..outer.len).step_by(BLOCK) {
        for inner_start in (0..inner.len).step_by(BLOCK) {
            for j in groups::<8>(outer_start..outer.len.min(outer_start + BLOCK)) {
                for i in groups::<8>(inner_start..inner.len.min(inner_start + BLOCK)) {
                    // One side is dozens of long streams, more than the hardware follows. A square uses half a line of
                    // each of its eight, so it asks for the next block's lines of four.
                    for row in 0..4 {
                        if outer.len > inner.len {
                            let row = i + row + j % 16 / 8 * 4;
                            prefetch(plane.source.cast::<A>().wrapping_add(row * inner.from + j + BLOCK));
                        } else {
                            let row = j + row + i % 16 / 8 * 4;
                            prefetch(plane.target.cast::<B>().wrapping_add(row * outer.to + i + BLOCK));
                        }
                    }
                    let mut square = [f32x8::splat(simd, 0.0); 8];
                    for (row, vector) in square.iter_mut().enumerate() {
                        // SAFETY: `(i + row, j..j + 8)` is within the plane.
                        let values =
                            unsafe { plane.source.cast::<A>().add((i + row) * inner.from + j).cast::<[A; 8]>().read() };
                        *vector = A::widen(simd, values);
                    }
                    let square = transpose(simd, square);
                    for (row, &vector) in square.iter().enumerate() {
                        let values = B::narrow(simd, vector);
                        // SAFETY: `(i..i + 8, j + row)` is within the plane.
                        unsafe {
                            plane.target.cast::<B>().add(i + (j + row) * outer.to).cast::<[B; 8]>().write(values)
                        };
                    }
                }
            }
        }
    }
}

/// Whether both sides are at least a vector long, and a square of that side fits the registers.
#[inline(always)]
fn has_wide_squares<S: Simd>(_simd: S, plane: Plane) -> bool {
    S::f32s::LEN == LANES && plane.inner.len.min(plane.outer.len) >= LANES
}

/// [`transposed`] with whole cache lines of `f32`.
///
/// # Safety
/// As for that, but both axes must have at least sixteen elements.
#[inline(always)]
unsafe fn transposed_wide<S: Simd, A: Narrow, B: Narrow>(simd: S, plane: Plane) {
    /// The long axis is walked this far for sixteen rows at a time, which is as many streams as memory serves well.
    const BLOCK: usize = 256;
    const AHEAD: usize = 4 * LANES;
    let Plane { inner, outer, .. } = plane;
    let (long, short) = (inner.len.max(outer.len), inner.len.min(outer.len));
    for start in (0..long).step_by(BLOCK) {
        for across in groups::<LANES>(0..short) {
            for along in groups::<LANES>(start..long.min(start + BLOCK)) {
                let (i, j) = if outer.len > inner.len { (across, along) } else { (along, across) };
                let source = plane.source.cast::<A>().wrapping_add(i * inner.from + j);
                let target = plane.target.cast::<B>().wrapping_add(i + j * outer.to);
                if long > BLOCK {
                    for row in 0..LANES {
                        if outer.len > inner.len {
                            prefetch(source.wrapping_add(row * inner.from + AHEAD));
                        } else {
                            prefetch(target.wrapping_add(row * outer.to + AHEAD));
                        }
                    }
                }
                let mut square = [f32x16::splat(simd, 0.0); LANES];
                for (row, vector) in square.iter_mut().enumerate() {
                    // SAFETY: `(i + row, j..j + 16)` is within the plane.
                    *vector = A::widen_vector(simd, unsafe { source.add(row * inner.from).cast::<Lanes<A>>().read() });
                }
                // Four perfect shuffles of 256 elements are a transposition.
                let square = shuffled(shuffled(shuffled(shuffled(square))));
                for (row, &vector) in square.iter().enumerate() {
                    // SAFETY: `(i..i + 16, j + row)` is within the plane.
                    unsafe { target.add(row * outer.to).cast::<Lanes<B>>().write(B::narrow_vector(simd, vector)) };
                }
            }
        }
    }
}

#[inline(always)]
fn shuffled<S: Simd>(before: [f32x16<S>; LANES]) -> [f32x16<S>; LANES] {
    let mut rows = before;
    for row in 0..LANES / 2 {
        (rows[2 * row], rows[2 * row + 1]) = before[row].interleave(before[row + LANES / 2]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Element;

    fn check<A: Element, B: Element>(shape: [usize; 3], from: [usize; 3], to: [usize; 3], gap: usize) {
        let strides = |order: [usize; 3], gap: usize| {
            let (mut strides, mut step) = ([0; 3], 1);
            for axis in order {
                strides[axis] = step;
                step = step * shape[axis] + gap;
            }
            (strides, step)
        };
        let ((from, source_len), (to, target_len)) = (strides(from, gap), strides(to, gap / 2));
        let source: Vec<A> = (0..source_len).map(|index| A::from_f64((index as f64 * 0.37).sin() * 100.0)).collect();
        let mut target = vec![B::from_f64(-777.0); target_len];
        let mut expected = target.clone();
        for index in 0..shape.iter().product() {
            let at = [index % shape[0], index / shape[0] % shape[1], index / shape[0] / shape[1]];
            let offset = |strides: [usize; 3]| (0..3).map(|axis| at[axis] * strides[axis]).sum::<usize>();
            expected[offset(to)] = B::from_f64(source[offset(from)].to_f64());
        }
        let source = View::with_strides(&source, &shape, &from).unwrap();
        copy(source, ViewMut::with_strides(&mut target, &shape, &to).unwrap());
        assert_eq!(bytemuck::cast_slice::<B, u8>(&target), bytemuck::cast_slice::<B, u8>(&expected));
    }

    #[test]
    fn long_transpositions_match_an_element_loop() {
        for (from, to) in [([0, 1, 2], [1, 0, 2]), ([1, 0, 2], [0, 1, 2])] {
            check::<f32, f32>([515, 19, 2], from, to, 2);
            check::<bf16, f32>([515, 19, 2], from, to, 0);
        }
    }

    proptest! {
        #[test]
        fn matches_an_element_loop_and_leaves_gaps_alone(
            shape in [1..100usize, 1..36usize, 1..4usize],
            from in Just([0, 1, 2]).prop_shuffle(),
            to in Just([0, 1, 2]).prop_shuffle(),
            gap in 0..3usize,
        ) {
            check::<f32, f32>(shape, from, to, gap);
            check::<f32, f16>(shape, from, to, gap);
            check::<f32, bf16>(shape, from, to, gap);
            check::<f16, f32>(shape, from, to, gap);
            check::<bf16, f32>(shape, from, to, gap);
            check::<f64, bf16>(shape, from, to, gap);
            check::<i16, f64>(shape, from, to, gap);
        }
    }
}
