//! Where a frame lies in a model's input once it is scaled to fit, and centred.

/// The top, left, height and width of a `frame` in an input of this `size`. No side of either may be 0.
///
/// Sides are rounded as Python rounds, so that models get the pixels that they were trained and validated on.
pub(crate) fn window(frame: [usize; 2], size: [usize; 2]) -> [usize; 4] {
    let scale = (size[0] as f64 / frame[0] as f64).min(size[1] as f64 / frame[1] as f64);
    let [rows, columns] =
        [0, 1].map(|axis| ((frame[axis] as f64 * scale).round_ties_even() as usize).clamp(1, size[axis]));
    [(size[0] - rows) / 2, (size[1] - columns) / 2, rows, columns]
}
