//! The boxes and the overlaps of runs. They are those of the dense masks.

use fearless_simd::Simd;

use super::{Mask, RleMasks};
use crate::cpu::executor;
use crate::device::expect_cpu;
use crate::ops::masks::bits::nms::{self, Candidate};
use crate::ops::masks::bits::{Bounds, iou, overlap};
use crate::{MaskIouOptions, MaskNmsOptions, Result, Tensor, View, memory};

struct Measured<'a> {
    mask: &'a Mask,
    bounds: Bounds,
}

impl Candidate for Measured<'_> {
    fn bounds(&self) -> Bounds {
        self.bounds
    }

    fn area(&self) -> f64 {
        self.mask.area.into()
    }

    fn shared<S: Simd>(&self, _: S, other: &Self) -> f64 {
        self.mask.intersection(other.mask).into()
    }
}

impl RleMasks {
    fn measured(&self) -> Result<Vec<Measured<'_>>> {
        let bounds = self.map(8, |mask| Ok(mask.bounds(self.height())))?;
        memory::collect(self.masks.iter().zip(bounds).map(|(mask, bounds)| Measured { mask, bounds }))
    }

    /// [`masks_to_boxes`](crate::masks_to_boxes) of these masks.
    pub fn boxes(&self) -> Result<Vec<[f32; 4]>> {
        memory::collect(self.measured()?.iter().map(|each| each.bounds.inclusive().map(|edge| edge as f32)))
    }

    /// [`mask_iou`](crate::mask_iou) of these masks with `others`. The result is `[N, M]`.
    pub fn iou(&self, others: &Self, options: &MaskIouOptions) -> Result<Tensor<f32>> {
        /// A task's share of the pairs.
        const PAIRS: usize = 32;
        options.metric.expect_among(iou::METRICS)?;
        if !self.is_empty() {
            others.expect_size_of("masks2", self.size)?;
        }
        let (rows, columns) = (self.measured()?, others.measured()?);
        let cycles =
            self.cycles(2).saturating_mul(others.len()).saturating_add(others.cycles(2).saturating_mul(self.len()));
        Tensor::written_by(&[rows.len(), columns.len()], |output| {
            let values = output.into_slice::<f32>().expect("a new tensor is dense");
            executor::for_each(values.chunks_mut(PAIRS).enumerate(), cycles, |(task, values)| {
                for (pair, value) in (task * PAIRS..).zip(values) {
                    let (row, column) = (&rows[pair / columns.len()], &columns[pair % columns.len()]);
                    if row.bounds.shared(column.bounds) > 0 {
                        let shared = row.mask.intersection(column.mask).into();
                        *value = overlap(options.metric, shared, [row.area(), column.area()]) as f32;
                    }
                }
                Ok(())
            })
        })
    }

    /// [`mask_nms`](crate::mask_nms) of these masks.
    pub fn nms(&self, scores: View, idxs: Option<View>, options: &MaskNmsOptions) -> Result<Vec<usize>> {
        nms::check_ranking(self.len(), scores.layout(), idxs.as_ref().map(View::layout))?;
        options.check()?;
        for (name, gpu) in [("scores", scores.gpu()), ("idxs", idxs.and_then(|idxs| idxs.gpu()))] {
            expect_cpu(name, gpu, "like the runs")?;
        }
        nms::select(&self.measured()?, scores, idxs, options)
    }
}
