//! Code that was written against each release. It must go on compiling as it stands, so never edit it to match the crate.

mod v0_1_0;
mod v0_2_0;
mod v0_3_0;
