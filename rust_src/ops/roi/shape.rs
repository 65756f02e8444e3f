//! The shapes that RoI operators take and give.

use super::regions::Region;
use super::variant::Variant;
use crate::tensor::Layout;
use crate::{Error, Result, memory};

/// Checks maps `[N, C, H, W]` that errors call `name`, and a table of boxes. Returns K and C.
pub(super) fn check_inputs<V: Variant>(name: &'static str, maps: &[Layout], boxes: &Layout) -> Result<[usize; 2]> {
    let Some(first) = maps.first() else { return Err(Error::input(name, "at least one map", "none")) };
    let [images, channels, ..] = first.dims::<4>(name, "[N, C, H, W]")?;
    for map in maps {
        let size = match *map.shape() {
            [n, c, height, width] if (n, c) == (images, channels) => [height, width],
            _ => return Err(map.wrong_shape(name, &format!("[{images}, {channels}, H, W] at every level"))),
        };
        if !is_map_size(size) {
            return Err(map.wrong_shape(name, "[N, C, H, W] with H and W from 1 to 2^31 - 1"));
        }
    }
    Ok([boxes.rows("boxes", "K", 1 + V::Region::NUMBERS)?, channels])
}

pub(super) fn is_map_size(size: [usize; 2]) -> bool {
    size.iter().all(|side| (1..=i32::MAX as usize).contains(side))
}

/// The shape of the pooled tensor, from what [`check_inputs`] returned. There is at least one bin.
pub(super) fn pooled<V: Variant>(
    name: &'static str,
    [count, channels]: [usize; 2],
    [rows, columns]: [usize; 2],
) -> Result<[usize; 4]> {
    let parts = V::parts([rows, columns]);
    if !channels.is_multiple_of(parts) {
        return Err(Error::input(
            name,
            format!("channels that are a multiple of output_size, {rows} x {columns}"),
            channels,
        ));
    }
    Ok([count, channels / parts, rows, columns])
}

/// What the public `*_output_shape` functions do.
pub(super) fn of_output<V: Variant>(maps: &[&[usize]], boxes: &[usize], output_size: [usize; 2]) -> Result<[usize; 4]> {
    let name = V::MAP_NAMES[0];
    let layouts = memory::try_collect(maps.iter().map(|map| Layout::of_shape(name, map)))?;
    with_bins::<V>(check_inputs::<V>(name, &layouts, &Layout::of_shape("boxes", boxes)?)?, output_size)
}

/// [`pooled`], for an `output_size` that has not been checked.
pub(super) fn with_bins<V: Variant>(counts: [usize; 2], output_size: [usize; 2]) -> Result<[usize; 4]> {
    if output_size.contains(&0) {
        return Err(Error::input("output_size", "at least one row and column", format!("{output_size:?}")));
    }
    Layout::addressable("output_size", pooled::<V>(V::MAP_NAMES[0], counts, output_size)?)
}
