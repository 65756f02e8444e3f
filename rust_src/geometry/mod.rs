//! The maths of boxes, which several families of operators use.

pub(crate) mod boxes;
pub(crate) mod rotated;
