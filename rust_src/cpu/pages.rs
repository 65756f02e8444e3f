//! Brings in the pages of a large result before its tasks start.

use super::executor;
use crate::memory::{self, HUGE_PAGE};
use crate::{Result, ViewMut};

/// Tasks that each write some channels of every RoI reach the same fresh page together. All of them then clear a huge
/// page for it, and all but one throw theirs away. This gives each page to one thread.
pub(crate) fn fault_in(output: &mut ViewMut) -> Result<()> {
    let (start, layout) = (output.as_mut_ptr().addr(), output.layout());
    let end = start + layout.span() * layout.dtype.size();
    if end - start < 4 * HUGE_PAGE || !layout.is_dense() {
        return Ok(());
    }
    executor::for_each(start / HUGE_PAGE..end.div_ceil(HUGE_PAGE), end - start, |page| {
        memory::populate(start.max(page * HUGE_PAGE)..end.min((page + 1) * HUGE_PAGE));
        Ok(())
    })
}
