//! The box and the score of a group, as members join it.

use super::MergeMethod;
use crate::geometry::boxes::Corners;
use crate::real::Real;

#[derive(Clone, Copy)]
pub(super) struct Group {
    pub corners: Corners<f64>,
    /// The sums of the members' corners times their scores, and of the scores. A union counts only its best member.
    weighted_corners: Corners<f64>,
    total_score: f64,
    count: u32,
}

impl Group {
    #[inline(always)]
    pub fn new<F: Real>(corners: Corners<F>, score: f64) -> Self {
        let corners = corners.map(F::to_f64);
        Self { corners, weighted_corners: corners.map(|corner| corner * score), total_score: score, count: 1 }
    }

    #[inline(always)]
    pub fn add<F: Real>(&mut self, method: MergeMethod, corners: Corners<F>, score: f64) {
        let corners = corners.map(F::to_f64);
        if method == MergeMethod::Union {
            let ([x1, y1, x2, y2], [left, top, right, bottom]) = (self.corners, corners);
            self.corners = [x1.at_most(left), y1.at_most(top), x2.at_least(right), y2.at_least(bottom)];
            return;
        }
        (self.total_score, self.count) = (self.total_score + score, self.count + 1);
        // A box with no weight moves nothing. That also spares a group with no weight at all a division by 0.
        if score > 0.0 {
            self.weighted_corners = std::array::from_fn(|nth| self.weighted_corners[nth] + corners[nth] * score);
            self.corners = self.weighted_corners.map(|sum| sum / self.total_score);
        }
    }

    pub fn score(&self) -> f64 {
        self.total_score / f64::from(self.count)
    }
}
