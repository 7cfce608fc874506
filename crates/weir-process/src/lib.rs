//! Memory and CPU settings of the server and query processes. Linking it sets the allocator.

#[cfg(target_os = "linux")]
mod slice;

use std::io;
use std::time::Duration;

use cap::Cap;
use mimalloc::MiMalloc;
use rustix::process::{Resource, Rlimit, nice, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// How long Tokio keeps an idle blocking thread, each of which holds up to 6 MiB of free pages.
/// Idle threads are reused in turn, so at the default of 10 s a burst's threads would never end.
const SPARE_THREAD_LIFE: Duration = Duration::from_millis(200);

/// The allocator, with a cap on memory. The cap is unlimited until [`confine_query`] sets it.
#[global_allocator]
static ALLOCATOR: Cap<MiMalloc> = Cap::new(MiMalloc, usize::MAX);

pub fn server_runtime() -> io::Result<Runtime> {
    Builder::new_multi_thread().enable_all().thread_keep_alive(SPARE_THREAD_LIFE).build()
}

/// Lowers this process's priority below capture's, caps its memory, and disables core files. Call
/// it before the query starts any thread.
pub fn confine_query(memory_bytes: usize) -> io::Result<()> {
    nice(10)?;
    #[cfg(target_os = "linux")]
    slice::lengthen()?;
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    ALLOCATOR.set_limit(memory_bytes).map_err(|()| io::Error::other("query.max_memory is too low"))
}
