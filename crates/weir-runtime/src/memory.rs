//! Returns free pages to the system. By itself, the allocator does so only while it is in use, and
//! each thread must give up its own pages.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::{Job, Spec};

const INTERVAL: Duration = Duration::from_secs(5);

/// The job that does this for Tokio's threads.
pub fn return_free_memory() -> Box<dyn Job> {
    Spec::every(INTERVAL, "returning free memory").runs(&Arc::new(()), |_| async {
        block_in_place(|| mimalloc::collect(false));
        Ok(())
    })
}

/// Does this for a job's own thread, and never ends.
pub(crate) async fn return_own_free_memory<T>() -> T {
    loop {
        sleep(INTERVAL).await;
        mimalloc::collect(false);
    }
}
