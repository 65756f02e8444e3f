//! What the Python extension and the library for libtorch share.

pub(crate) mod torch_pool;
