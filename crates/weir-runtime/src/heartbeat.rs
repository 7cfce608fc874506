//! Telling a job that is busy from one that hangs. Outside a job, these functions do nothing.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A run that gives no heartbeat for this long is considered hung, and is restarted.
pub const HANG_AFTER: Duration = Duration::from_secs(20);

tokio::task_local! {
    pub(crate) static CURRENT: Arc<Heartbeat>;
}

#[derive(Default)]
pub(crate) struct Heartbeat {
    silent_seconds: AtomicU64,
    extra_seconds: AtomicU64,
}

/// A guard that extends the job's hang timeout until it is dropped. See [`long_step`].
#[must_use]
pub struct LongStep {
    heartbeat: Option<Arc<Heartbeat>>,
    seconds: u64,
}

/// Says that the calling job is making progress.
pub fn heartbeat() {
    drop(long_step(Duration::ZERO));
}

/// Extends the calling job's hang timeout by `limit` until the returned guard is dropped. Use
/// `Duration::MAX` where health detects a hang by other means.
pub fn long_step(limit: Duration) -> LongStep {
    let (heartbeat, seconds) = (CURRENT.try_with(Arc::clone).ok(), limit.as_secs().min(1 << 40));
    heartbeat.iter().for_each(|it| _ = it.extra_seconds.fetch_add(seconds, Relaxed));
    LongStep { heartbeat, seconds }
}

impl Drop for LongStep {
    fn drop(&mut self) {
        if let Some(heartbeat) = &self.heartbeat {
            heartbeat.silent_seconds.store(0, Relaxed);
            heartbeat.extra_seconds.fetch_sub(self.seconds, Relaxed);
        }
    }
}

impl Heartbeat {
    /// Returns after `limit` with no heartbeat. It counts ticks, so a suspended process is no hang.
    pub async fn silent_for(&self, limit: Duration) {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let silent = self.silent_seconds.fetch_add(1, Relaxed) + 1;
            if silent >= limit.as_secs() + self.extra_seconds.load(Relaxed) {
                return;
            }
        }
    }
}
