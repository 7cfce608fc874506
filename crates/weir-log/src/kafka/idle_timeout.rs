//! Closes a client whose reader is blocked for long, as by a store that is down. Only the reader
//! may poll the client, and librdkafka would queue its errors and statistics without limit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use weir_fs::blocking;
use weir_runtime::{JobHandle, Spec, spawn};

pub(super) struct IdleTimeout<T> {
    slot: Arc<Mutex<Slot<T>>>,
    _closing: JobHandle,
}

struct Slot<T> {
    client: Option<T>,
    used_at: Instant,
}

impl<T> Slot<T> {
    /// Closes the client if it has been unused for `timeout`. Returns whether it did.
    fn close_if_unused(&mut self, timeout: Duration, now: Instant) -> bool {
        self.client.take_if(|_| now - self.used_at >= timeout).is_some()
    }
}

impl<T: Send + 'static> IdleTimeout<T> {
    pub fn new(client: T, topic: String, timeout: Duration) -> Self {
        let slot = Arc::new(Mutex::new(Slot { client: Some(client), used_at: Instant::now() }));
        let spec = Spec::every(timeout / 10, "closing an idle Kafka client");
        let job = spec.runs(&Arc::new((slot.clone(), topic, timeout)), |it| async move {
            let (slot, topic, timeout) = &*it;
            let close = || {
                slot.try_lock().is_some_and(|mut it| it.close_if_unused(*timeout, Instant::now()))
            };
            if blocking(close) {
                tracing::warn!(
                    topic,
                    "a reader has been held up for {timeout:?}, so its client is closed. \
                     Nothing is lost: it connects again when it can go on"
                );
            }
            Ok(())
        });
        Self { slot, _closing: spawn(job) }
    }

    /// The client, or `None` if it has been closed for being idle.
    pub fn get(&self) -> Option<MappedMutexGuard<'_, T>> {
        let mut slot = self.slot.lock();
        slot.used_at = Instant::now();
        MutexGuard::try_map(slot, |slot| slot.client.as_mut()).ok()
    }
}

impl<T> Drop for IdleTimeout<T> {
    /// Closes the client on this thread, so that it has left its group before the process ends.
    fn drop(&mut self) {
        self.slot.lock().client = None;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn an_unused_client_is_closed_with_no_word_from_its_owner() {
        let (client, closed) = mpsc::channel::<()>();
        let guarded = IdleTimeout::new(client, "topic".into(), Duration::from_millis(1));
        let outcome = closed.recv_timeout(Duration::from_secs(120));
        assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
        assert!(guarded.get().is_none());
    }

    #[tokio::test]
    async fn each_use_renews_a_client_and_a_drop_closes_it_at_once() {
        let (client, closed) = mpsc::channel::<()>();
        let hour = Duration::from_secs(3_600);
        let guarded = IdleTimeout::new(client, "topic".into(), hour);
        let first_deadline = guarded.slot.lock().used_at + hour;
        std::thread::sleep(Duration::from_millis(1));
        assert!(guarded.get().is_some());
        assert!(!guarded.slot.lock().close_if_unused(hour, first_deadline));
        assert!(guarded.get().is_some());
        drop(guarded);
        assert_eq!(closed.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
