//! Upright boxes, field by field, so that any sixteen neighbours load as vectors.

use fearless_simd::Simd;

use crate::cpu::copy::RowMajor;
use crate::cpu::corners::corner_dtype;
use crate::cpu::simd::dispatch;
use crate::dtype::DType;
use crate::geometry::boxes::area;
use crate::geometry::pair::Boxes;
use crate::memory::Scratch;
use crate::real::{Real, V};
use crate::series::diagonal_angle;
use crate::vector::{LANES, Lanes, Vector};
use crate::{BoxFormat, OverlapMetric, Result, View};

/// The dtypes that decide a call's precision.
pub(super) fn dtypes(boxes: [View; 2], result: DType) -> Result<[DType; 3]> {
    Ok([corner_dtype(boxes[0])?, corner_dtype(boxes[1])?, result])
}

/// The four corners, the area, and the angle of the diagonal.
const FIELDS: usize = 6;

pub(super) struct Table<F> {
    /// A row for each field, with a vector to spare at its end.
    fields: Scratch<F>,
    width: usize,
    /// From one box to the next along each axis of a tile. It is 0 where one box stands for all.
    pub steps: [usize; 3],
}

impl<F: Real> Table<F> {
    /// `boxes` is `[X, Y, Z, 4]`. Only the metric that needs angles gets them.
    pub fn read(boxes: View, format: BoxFormat, metric: OverlapMetric) -> Result<Self> {
        let [x, y, z, _] = boxes.layout().padded_shape();
        let (numbers, count) = (RowMajor::<F>::of(boxes)?, x * y * z);
        let (rows, width) = (numbers.as_chunks::<4>().0, count.next_multiple_of(LANES) + LANES);
        let mut fields = Scratch::<F>::new(&[FIELDS, width])?;
        let mut each = fields.chunks_exact_mut(width).map(|field| {
            field[count..].fill(F::ZERO);
            &mut field[..count]
        });
        let [x1, y1, x2, y2, areas, angles] = std::array::from_fn(|_| each.next().expect("there is a row for each"));
        dispatch!(_simd => {
            match format {
                BoxFormat::Xyxy => spread(rows, BoxFormat::Xyxy, x1, y1, x2, y2, areas),
                BoxFormat::Xywh => spread(rows, BoxFormat::Xywh, x1, y1, x2, y2, areas),
                BoxFormat::Cxcywh => spread(rows, BoxFormat::Cxcywh, x1, y1, x2, y2, areas),
            }
            if metric == OverlapMetric::Ciou {
                for ((angle, (&x1, &x2)), (&y1, &y2)) in angles.iter_mut().zip(x1.iter().zip(&*x2)).zip(y1.iter().zip(&*y2)) {
                    *angle = diagonal_angle(x2 - x1, y2 - y1);
                }
            }
        });
        Ok(Self {
            fields,
            width,
            steps: [(x, y * z), (y, z), (z, 1)].map(|(len, step)| if len > 1 { step } else { 0 }),
        })
    }

    /// Where a line of the tile starts.
    #[inline(always)]
    pub fn start(&self, [x, y]: [usize; 2]) -> usize {
        x * self.steps[0] + y * self.steps[1]
    }

    /// One box in every lane.
    #[inline(always)]
    pub fn splat<S: Simd>(&self, simd: S, place: usize) -> Boxes<V<F, S>> {
        Boxes::from_fields(
            #[inline(always)]
            |field| Vector::splat(simd, self.fields[field * self.width + place]),
        )
    }

    /// So many `vectors` of boxes from `start` on. The last may run past the end of its line.
    #[inline(always)]
    pub fn line(&self, start: usize, vectors: usize) -> Boxes<&[Lanes<F>]> {
        let fields = &*self.fields;
        Boxes::from_fields(
            #[inline(always)]
            |field| &fields[field * self.width + start..].as_chunks().0[..vectors],
        )
    }
}

#[inline(always)]
fn spread<F: Real>(
    rows: &[[F; 4]],
    format: BoxFormat,
    x1: &mut [F],
    y1: &mut [F],
    x2: &mut [F],
    y2: &mut [F],
    areas: &mut [F],
) {
    for (((((&row, x1), y1), x2), y2), size) in rows.iter().zip(x1).zip(y1).zip(x2).zip(y2).zip(areas) {
        [*x1, *y1, *x2, *y2] = format.corners(row);
        // Sides that are given are not taken from the rounded corners, which keeps torchvision's bits.
        *size = if format == BoxFormat::Xyxy { area(row) } else { row[2] * row[3] };
    }
}
