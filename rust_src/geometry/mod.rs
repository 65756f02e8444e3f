//! The maths of boxes, which several families of operators use.

pub(crate) mod boxes;
pub(crate) mod format;
pub(crate) mod gaussian;
pub(crate) mod letterbox;
pub(crate) mod metric;
pub(crate) mod pair;
pub(crate) mod rotated;
