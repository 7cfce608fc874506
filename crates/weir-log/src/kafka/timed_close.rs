use std::sync::mpsc;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, ConsumerContext};

/// How long to wait for a consumer to close, which can hang while the brokers are down.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

/// A client that leaves its group when dropped. The drop waits for at most `CLOSE_TIMEOUT`.
pub(super) struct TimedClose<C: ConsumerContext + 'static>(Option<BaseConsumer<C>>);

impl<C: ConsumerContext> TimedClose<C> {
    pub fn new(client: BaseConsumer<C>) -> Self {
        Self(Some(client))
    }

    pub fn get(&self) -> &BaseConsumer<C> {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<C: ConsumerContext> Drop for TimedClose<C> {
    fn drop(&mut self) {
        let (client, (alive, gone)) = (self.0.take(), mpsc::channel::<()>());
        std::thread::spawn(move || drop((client, alive)));
        if gone.recv_timeout(CLOSE_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!(
                "a consumer could not close; its partitions wait for its session to time out"
            );
        }
    }
}
