//! Closes a client whose reader is blocked for long, as by a store that is down. Only the reader
//! may poll the client, and librdkafka would queue its errors and statistics without limit.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

pub(super) struct IdleTimeout<T> {
    slot: Arc<Mutex<Slot<T>>>,
    /// Dropping this ends the timer thread.
    _alive: mpsc::Sender<()>,
}

struct Slot<T> {
    client: Option<T>,
    used_at: Instant,
}

impl<T> Slot<T> {
    /// Closes the client if it has been unused for `timeout`. Returns the time left until then.
    fn close_if_unused(&mut self, timeout: Duration, now: Instant) -> Duration {
        let left = timeout.saturating_sub(now - self.used_at);
        self.client.take_if(|_| left.is_zero());
        left
    }
}

impl<T: Send + 'static> IdleTimeout<T> {
    pub fn new(client: T, topic: String, timeout: Duration) -> io::Result<Self> {
        let slot = Arc::new(Mutex::new(Slot { client: Some(client), used_at: Instant::now() }));
        let (watched, (alive, gone)) = (slot.clone(), mpsc::channel());
        thread::Builder::new().name("kafka-idle".into()).spawn(move || {
            let mut left = timeout;
            while gone.recv_timeout(left) == Err(mpsc::RecvTimeoutError::Timeout) {
                left = watched.lock().close_if_unused(timeout, Instant::now());
                if left.is_zero() {
                    tracing::warn!(
                        topic,
                        "a reader has been held up for {timeout:?}, so its client is closed. \
                         Nothing is lost: it connects again when it can go on"
                    );
                    return;
                }
            }
        })?;
        Ok(Self { slot, _alive: alive })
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
    use super::*;

    #[test]
    fn an_unused_client_is_closed_with_no_word_from_its_owner() {
        let (client, closed) = mpsc::channel::<()>();
        let guarded = IdleTimeout::new(client, "topic".into(), Duration::from_millis(1)).unwrap();
        let outcome = closed.recv_timeout(Duration::from_secs(120));
        assert_eq!(outcome, Err(mpsc::RecvTimeoutError::Disconnected));
        assert!(guarded.get().is_none());
    }

    #[test]
    fn each_use_renews_a_client_and_a_drop_closes_it_at_once() {
        let (client, closed) = mpsc::channel::<()>();
        let hour = Duration::from_secs(3_600);
        let guarded = IdleTimeout::new(client, "topic".into(), hour).unwrap();
        let first_deadline = guarded.slot.lock().used_at + hour;
        thread::sleep(Duration::from_millis(1));
        assert!(guarded.get().is_some());
        assert!(!guarded.slot.lock().close_if_unused(hour, first_deadline).is_zero());
        assert!(guarded.get().is_some());
        drop(guarded);
        assert_eq!(closed.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    }
}
