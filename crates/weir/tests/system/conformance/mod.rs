//! What every `Log` and every `Store` must do, run against each of them.

pub mod log;
pub mod store;
