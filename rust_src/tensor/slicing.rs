//! The public ways to look at part of a view. They check their arguments, where the crate's own ones panic.

use std::ops::{Bound, Range, RangeBounds};

use super::{Layout, View, ViewMut};
use crate::{Error, Result};

impl Layout {
    fn size_of_axis(&self, name: &'static str, axis: usize) -> Result<usize> {
        let missing = || Error::input(name, format!("an axis of shape {:?}", self.shape()), axis);
        self.shape().get(axis).copied().ok_or_else(missing)
    }

    fn range_of_axis(&self, axis: usize, range: impl RangeBounds<usize>) -> Result<Range<usize>> {
        // No size is as large as `usize::MAX`, so a bound that saturates is refused.
        let size = self.size_of_axis("axis", axis)?;
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => size,
        };
        if start > end || end > size {
            let expected = format!("a part of 0..{size}, for axis {axis} of shape {:?}", self.shape());
            return Err(Error::input("range", expected, format!("{start}..{end}")));
        }
        // The offset of an empty part at the far end might overflow.
        Ok(if start == end { 0..0 } else { start..end })
    }

    fn expect_index(&self, axis: usize, index: usize) -> Result<()> {
        let size = self.size_of_axis("axis", axis)?;
        if index < size {
            return Ok(());
        }
        Err(Error::input("index", format!("less than {size}, for axis {axis} of shape {:?}", self.shape()), index))
    }

    fn expect_order(&self, order: &[usize]) -> Result<()> {
        let axes = self.shape().len();
        if order.len() == axes && (0..axes).all(|axis| order.contains(&axis)) {
            return Ok(());
        }
        Err(Error::input("order", format!("each axis of shape {:?} once", self.shape()), format!("{order:?}")))
    }

    fn with_new_axis(&self, axis: usize) -> Result<Self> {
        if axis > self.shape().len() {
            let expected = format!("at most {}, for shape {:?}", self.shape().len(), self.shape());
            return Err(Error::input("axis", expected, axis));
        }
        let [shape, strides] = [self.shape(), self.strides()].map(|old| [&old[..axis], &[1], &old[axis..]].concat());
        Self::new("axis", self.dtype, &shape, Some(&strides))
    }
}

macro_rules! slicing {
    ($(#[$doc:meta])* $view:ident) => {
        $(#[$doc])*
        impl $view<'_> {
            /// Keeps `range` of `axis`.
            pub fn slice_axis(self, axis: usize, range: impl RangeBounds<usize>) -> Result<Self> {
                let range = self.layout.range_of_axis(axis, range)?;
                self.narrow(axis, range).with_usual_strides()
            }

            /// Keeps what lies at `index` of `axis`, and drops that axis.
            pub fn index_axis(self, axis: usize, index: usize) -> Result<Self> {
                self.layout.expect_index(axis, index)?;
                self.select(axis, index).with_usual_strides()
            }

            /// Adds an axis of size 1, which becomes number `axis`. At 0, this makes a batch of one.
            pub fn insert_axis(self, axis: usize) -> Result<Self> {
                Ok(Self { layout: self.layout.with_new_axis(axis)?, ..self })
            }

            /// Swaps two axes.
            pub fn transpose(self, first: usize, second: usize) -> Result<Self> {
                self.layout.size_of_axis("first", first)?;
                self.layout.size_of_axis("second", second)?;
                self.swap_axes(first, second).with_usual_strides()
            }

            /// Reorders the axes, so that the new axis `i` is the old axis `order[i]`.
            pub fn permute_axes<const N: usize>(self, order: [usize; N]) -> Result<Self> {
                self.layout.expect_order(&order)?;
                self.permute(order).with_usual_strides()
            }

            /// Gives axes of size 1 the strides that they have in every other view that reaches an operator.
            fn with_usual_strides(self) -> Result<Self> {
                let layout = Layout::new("shape", self.dtype(), self.shape(), Some(self.layout.strides()))?;
                Ok(Self { layout, ..self })
            }
        }
    };
}

slicing! {
    /// Parts of a view, and its axes in another order. Nothing is copied, and an axis or an index that the view does
    /// not have gives an error.
    ///
    /// ```
    /// let pixels = vec![0u8; 48 * 64 * 4];
    /// let rgba = boxwood::View::new(&pixels, &[48, 64, 4])?;
    /// let (rgb, alpha) = (rgba.slice_axis(2, ..3)?, rgba.index_axis(2, 3)?);
    /// assert_eq!(rgb.permute_axes([2, 0, 1])?.insert_axis(0)?.shape(), [1, 3, 48, 64]);
    /// assert_eq!(alpha.transpose(0, 1)?.shape(), [64, 48]);
    /// assert!(rgba.slice_axis(2, ..5).is_err());
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    View
}

slicing! {
    /// Parts of a view, and its axes in another order, as for [`View`]. These take the view, so call
    /// [`reborrow`](Self::reborrow) first to use it again.
    ///
    /// ```
    /// use boxwood::{View, ViewMut, masks_to_boxes};
    ///
    /// let mut table = [9.0f32; 10];
    /// let mut rows = ViewMut::new(&mut table, &[2, 5])?;
    /// for (row, mask) in [[true, false], [false, true]].iter().enumerate() {
    ///     let corners = rows.reborrow().slice_axis(0, row..=row)?.slice_axis(1, 1..)?;
    ///     masks_to_boxes(View::new(mask, &[1, 1, 2])?, corners)?;
    /// }
    /// assert_eq!(table, [9.0, 0.0, 0.0, 0.0, 0.0, 9.0, 1.0, 0.0, 1.0, 0.0]);
    /// # Ok::<(), boxwood::Error>(())
    /// ```
    ViewMut
}
