//! The overlaps and alignments of one object's candidates, a vector at a time. Every slice is of whole vectors.

use fearless_simd::Simd;

use super::AssignTaskAlignedOptions;
use crate::OverlapMetric;
use crate::cpu::rotated::{BATCH, Batch};
use crate::geometry::boxes::area;
use crate::geometry::pair::{Boxes, Pairs};
use crate::real::{Real, V};
use crate::series::{diagonal_angle, exponential, logarithm};
use crate::vector::{LANES, Lanes, Vector};

/// `boxes` holds the four numbers of every point's box.
#[inline(always)]
pub(super) fn upright_overlaps<F: Real, S: Simd>(
    simd: S,
    metric: OverlapMetric,
    (truth, boxes): (&[F], &[F]),
    points: &[u32],
    overlaps: &mut [F],
) {
    let (truth, boxes) = (truth.as_chunks::<4>().0[0], boxes.as_chunks::<4>().0);
    let [x1, y1, x2, y2] = truth;
    let fields = [x1, y1, x2, y2, area(truth), diagonal_angle(x2 - x1, y2 - y1)];
    let own = Boxes::from_fields(
        #[inline(always)]
        |field| V::<F, S>::splat(simd, fields[field]),
    );
    for (points, overlaps) in points.as_chunks::<LANES>().0.iter().zip(overlaps.as_chunks_mut().0) {
        let mut fields: [Lanes<F>; 6] = [[F::ZERO; LANES]; 6];
        let [x1, y1, x2, y2, areas, angles] = &mut fields;
        for lane in 0..LANES {
            [x1[lane], y1[lane], x2[lane], y2[lane]] = boxes[points[lane] as usize];
        }
        for lane in 0..LANES {
            let (width, height) = (x2[lane] - x1[lane], y2[lane] - y1[lane]);
            (areas[lane], angles[lane]) = (width * height, diagonal_angle(width, height));
        }
        let other = Boxes::from_fields(
            #[inline(always)]
            |field| V::<F, S>::load(simd, &fields[field]),
        );
        Pairs::<F, S> { simd, own, other, metric, is_swapped: false }.value().store(overlaps);
    }
}

/// Likewise, with five numbers. ProbIoU is 0 for a box that is not finite, but a training loop must learn of those.
#[inline(always)]
pub(super) fn rotated_overlaps<F: Real>((truth, boxes): (&[F], &[F]), points: &[u32], overlaps: &mut [F]) {
    let (truth, boxes) = (truth.as_chunks::<5>().0[0].map(F::to_f64), boxes.as_chunks::<5>().0);
    let own = Batch::read(&[truth]).get(0);
    for (points, overlaps) in points.as_chunks::<BATCH>().0.iter().zip(overlaps.as_chunks_mut::<BATCH>().0) {
        let (mut rows, mut faults) = ([[0.0; 5]; BATCH], [0.0; BATCH]);
        for lane in 0..BATCH {
            rows[lane] = boxes[points[lane] as usize].map(F::to_f64);
            let is_finite = rows[lane].iter().chain(&truth).fold(true, |all, number| all & number.is_finite());
            faults[lane] = if is_finite { 0.0 } else { f64::NAN };
        }
        let others = Batch::read(&rows);
        for lane in 0..BATCH {
            overlaps[lane] = F::from_f64(own.probiou(others.get(lane)) + faults[lane]);
        }
    }
}

/// Clamps `overlaps` at 0, and turns `scores` into alignments. NaN becomes infinity in both, which ranks first.
#[inline(always)]
pub(super) fn align<F: Real>(options: &AssignTaskAlignedOptions, overlaps: &mut [F], scores: &mut [F]) {
    let AssignTaskAlignedOptions { alpha, beta, .. } = *options;
    for (overlap, score) in overlaps.iter_mut().zip(scores) {
        let clamped = overlap.at_least(F::ZERO);
        let alignment = F::from_f64(exponential(log_of_power(*score, alpha) + log_of_power(clamped, beta)));
        // With a `beta` of 0, the alignment would hide a bad overlap.
        let alignment = std::hint::select_unpredictable(clamped.is_finite(), alignment, F::INFINITY);
        (*overlap, *score) = (F::INFINITY.at_most(clamped), F::INFINITY.at_most(alignment));
    }
}

#[inline(always)]
fn log_of_power<F: Real>(base: F, exponent: f64) -> f64 {
    std::hint::select_unpredictable(exponent == 0.0, 0.0, exponent * logarithm(base.to_f64()))
}
