//! Blocking disk I/O on an async runtime.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Whether the Tokio runtime has one thread, as in simulation tests. Callers must then start no
/// work on other threads, or the same seed would not give the same run.
pub fn is_single_threaded() -> bool {
    Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::CurrentThread)
}

/// Runs blocking `work`. On a multi-threaded runtime, other tasks move to another thread meanwhile.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    if is_single_threaded() { work() } else { tokio::task::block_in_place(work) }
}
