//! Labels the connected regions of dense masks, by way of the runs of their rows.

use super::bands::as_slice;
use super::bits::{self, Inside, Masks};
use super::regions::Regions;
use crate::cpu::executor;
use crate::device::expect_cpu;
use crate::dtype::DType;
use crate::tensor::{Layout, Tiles};
use crate::{Error, Result, View, ViewMut};

/// The settings of [`connected_components`].
#[derive(Debug, Clone, Copy, PartialEq, derive_setters::Setters)]
pub struct ConnectedComponentsOptions {
    /// 4 joins pixels that share a side. 8, which is the default, also joins those that share a corner.
    connectivity: usize,
    /// Says that both outputs hold only zeros, so that the background need not be written.
    output_is_zeroed: bool,
}

impl Default for ConnectedComponentsOptions {
    fn default() -> Self {
        Self { connectivity: 8, output_is_zeroed: false }
    }
}

pub(super) fn check(masks: &Layout, options: &ConnectedComponentsOptions) -> Result<()> {
    let [_, height, width] = bits::dims("masks", masks)?;
    if height * width > i32::MAX as usize {
        return Err(masks.wrong_shape("masks", "with fewer than 2^31 pixels in each mask"));
    }
    match options.connectivity {
        4 | 8 => Ok(()),
        other => Err(Error::input("connectivity", "4 or 8", other)),
    }
}

/// Gives each pixel of a mask the number of its connected region, and the area of that.
///
/// `masks` is `[N, H, W]` or `[N, 1, H, W]`, and is read as [`masks_to_boxes`](crate::masks_to_boxes) reads it. `labels`
/// and `areas` have the same shape in `i32`, and are 0 on the background. Labels count from 1 in each mask, in the
/// row-major order of their first pixels.
///
/// ```
/// use boxwood::{ConnectedComponentsOptions, View, ViewMut, connected_components};
///
/// let (mask, shape, mut labels, mut areas) = ([1u8, 0, 1, 0, 0, 1], [1, 2, 3], [9; 6], [9; 6]);
/// let outputs = [ViewMut::new(&mut labels, &shape)?, ViewMut::new(&mut areas, &shape)?];
/// connected_components(View::new(&mask, &shape)?, &ConnectedComponentsOptions::default(), outputs)?;
/// assert_eq!((labels, areas), ([1, 0, 2, 0, 0, 2], [1, 0, 2, 0, 0, 2]));
/// # Ok::<(), boxwood::Error>(())
/// ```
pub fn connected_components(
    masks: View,
    options: &ConnectedComponentsOptions,
    [labels, areas]: [ViewMut; 2],
) -> Result<()> {
    const NO_GPU: &str = "as there is no GPU kernel for connected components";
    check(masks.layout(), options)?;
    expect_cpu("masks", masks.gpu(), NO_GPU)?;
    for (name, output) in [("labels", &labels), ("areas", &areas)] {
        output.layout().expect_shape(name, masks.shape())?;
        expect_cpu(name, output.gpu(), NO_GPU)?;
        output.layout().expect_dtype(name, DType::I32)?;
    }
    let (width, pixels) = (masks.shape()[masks.shape().len() - 1], masks.layout().len());
    // No output is written until every mask has been accepted.
    let runs = bits::runs::of_rows(Masks::new("masks", masks, Inside::Whole)?, Ok).map_err(without_threshold)?;
    if pixels == 0 {
        return Ok(());
    }
    let outputs = [Tiles::new(labels, [1])?, Tiles::new(areas, [1])?];
    executor::for_each(runs.iter().enumerate(), 2 * pixels, |(nth, runs)| {
        let regions = Regions::find(runs, width as u32, options.connectivity == 8)?;
        let paint = |output: &Tiles<1>, value: &dyn Fn(u32) -> u32| {
            as_slice(output.claim([nth]), |pixels: &mut [i32]| {
                if !options.output_is_zeroed {
                    pixels.fill(0);
                }
                for (piece, &label) in regions.pieces.iter().zip(&regions.labels) {
                    pixels[piece.line as usize * width..][piece.start as usize..piece.end as usize]
                        .fill(value(label) as i32);
                }
                Ok(())
            })
        };
        paint(&outputs[0], &|label| label + 1)?;
        paint(&outputs[1], &|label| regions.areas[label as usize])
    })
}

/// The other operators on masks would ask for their `threshold`, which this one does not have.
fn without_threshold(error: Error) -> Error {
    match error {
        Error::Input { argument: "masks", got, .. } => {
            Error::input("masks", "whole numbers of 0 or more, so compare probabilities and logits first", got)
        }
        other => other,
    }
}
