//! How the server and its queries take memory and CPU. Linking this sets the global allocator.

#[cfg(target_os = "linux")]
mod slice;

use std::io;
use std::time::Duration;

use cap::Cap;
use mimalloc::MiMalloc;
use rustix::process::{Resource, Rlimit, nice, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// Each thread keeps up to 6 MiB of free pages to itself until it ends. Spare ones take turns, so
/// with Tokio's 10 s, those of one burst would all stay for good.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(200);

/// Only a query's process lowers the cap.
#[global_allocator]
static ALLOCATOR: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

pub fn server_runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().thread_keep_alive(SPARE_THREAD_LIFE).build()
}

/// The allocator does this only as a side effect, which a server at rest never causes.
pub fn return_free_memory() {
    mimalloc::collect(false);
}

/// Capture goes first on a busy machine, and a query that hits the cap leaves no core file. To be
/// called before the query starts any thread.
pub fn confine_query(memory_bytes: usize) -> io::Result<()> {
    nice(10)?;
    #[cfg(target_os = "linux")]
    slice::lengthen()?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    ALLOCATOR.set_limit(memory_bytes).map_err(|()| io::Error::other("query.max_memory is too low"))
}
