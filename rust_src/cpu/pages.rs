//! Brings in the pages of a large result before its tasks start.

use std::ops::Range;

use super::executor;
use crate::memory::{self, HUGE_PAGE};
use crate::{Result, ViewMut};

const END_PIECES: usize = 8;

/// Tasks that each write some channels of every RoI reach the same fresh page together. All of them then clear a huge
/// page for it, and all but one throw theirs away. This gives each page to one thread.
pub(crate) fn fault_in(output: &mut ViewMut) -> Result<()> {
    let (start, layout) = (output.as_mut_ptr().addr(), output.layout());
    let end = start + layout.span() * layout.dtype.size();
    if end - start < 4 * HUGE_PAGE || !layout.is_dense() {
        return Ok(());
    }
    // Before the first huge page and after the last, the pages are small, and take several times as long for each byte.
    let (first, last) = (start.next_multiple_of(HUGE_PAGE), end / HUGE_PAGE * HUGE_PAGE);
    let ends = pieces(start..first, END_PIECES, HUGE_PAGE / END_PIECES).chain(pieces(
        last..end,
        END_PIECES,
        HUGE_PAGE / END_PIECES,
    ));
    executor::for_each(
        ends.chain(pieces(first..last, (end - start) / HUGE_PAGE, HUGE_PAGE)),
        end - start,
        |addresses| {
            memory::populate(addresses);
            Ok(())
        },
    )
}

/// `addresses`, cut at multiples of `bytes`. Some are empty, so that their number does not vary with the alignment.
fn pieces(addresses: Range<usize>, count: usize, bytes: usize) -> impl Iterator<Item = Range<usize>> {
    let edge = move |piece: usize| ((addresses.start / bytes + piece) * bytes).clamp(addresses.start, addresses.end);
    (0..count).map(move |piece| edge(piece)..edge(piece + 1))
}
