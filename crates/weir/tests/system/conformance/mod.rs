//! What every `Log`, `Changelog` and `Store` must do, run against each of them.

/// Makes two tests of each function, which is given a [`Place`].
macro_rules! on_every_log {
    ($($test:ident),* $(,)?) => {
        mod disk {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::Disk(tempfile::tempdir().unwrap()))) })*
        }
        mod kafka {
            use super::*;
            $(#[test] fn $test() { wait_for(super::$test(&Place::Kafka(Services::shared()))) })*
        }
    };
}

mod changelog;
pub mod log;
pub mod store;

enum Place {
    Disk(tempfile::TempDir),
    Kafka(std::sync::Arc<crate::services::Services>),
}
