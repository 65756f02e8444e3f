//! What an operator declares of itself. Every front end that allocates results works from this alone.
#![cfg_attr(not(all(feature = "python", feature = "libtorch")), allow(dead_code, reason = "each uses a part"))]

pub(crate) mod arguments;
pub(crate) mod job;
pub(crate) mod schema;

use crate::Result;
pub(crate) use arguments::Arguments;
pub(crate) use job::{Job, Output, Search};
use schema::Schema;

/// An operator of `torch.ops.boxwood`.
pub(crate) struct Operator {
    pub schema: Schema,
    pub prepare: Prepare,
    /// Without one, torch's tensors are copied to the CPU, and the results are copied back.
    pub has_cuda_kernel: bool,
}

/// Checks the settings and the shapes of a call. It reads no element, so it also serves tensors that have none.
#[derive(Clone, Copy)]
pub(crate) enum Prepare {
    FixedShape(for<'a> fn(Arguments<'a>) -> Result<Job<'a>>),
    Selection(for<'a> fn(Arguments<'a>) -> Result<Search<'a>>),
}

impl Operator {
    /// An operator whose results have shapes that follow from the shapes and settings of the call.
    pub fn new(schema: &'static str, prepare: for<'a> fn(Arguments<'a>) -> Result<Job<'a>>) -> Self {
        Self { schema: Schema::parse(schema), prepare: Prepare::FixedShape(prepare), has_cuda_kernel: true }
    }

    /// An operator whose results have a length that depends on the data.
    pub fn selection(schema: &'static str, prepare: for<'a> fn(Arguments<'a>) -> Result<Search<'a>>) -> Self {
        Self { schema: Schema::parse(schema), prepare: Prepare::Selection(prepare), has_cuda_kernel: true }
    }

    pub fn without_cuda_kernel(self) -> Self {
        Self { has_cuda_kernel: false, ..self }
    }

    /// Adds a last setting that torch does not know of. It is `None` unless `boxwood.numpy` gives it.
    pub fn with_numpy_setting(mut self, parameter: &'static str) -> Self {
        self.schema.parameters.push(schema::Parameter::parse(parameter));
        self
    }
}
