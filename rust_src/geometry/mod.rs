//! The pure maths of the operators.

pub(crate) mod bins;
pub(crate) mod boxes;
pub(crate) mod lattice;
pub(crate) mod pyramid;
pub(crate) mod roi;
pub(crate) mod rotated;
