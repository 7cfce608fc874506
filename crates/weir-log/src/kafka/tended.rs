//! A client that may go unpolled for long. librdkafka queues its errors and log lines without
//! limit, each at a cost that grows with the queue, so a thread takes them off.

use std::ops::Deref;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;

use super::KafkaOptions;
use super::config::Role;
use super::instruments::Quiet;
use crate::LogError;

const DRAIN_INTERVAL: Duration = Duration::from_secs(1);
/// With no wait at all, a poll that has taken a log line looks like one of an empty queue.
const DRAIN_WAIT: Duration = Duration::from_millis(2);

pub(super) struct Tended {
    client: BaseConsumer<Quiet>,
    /// Then only its reader may poll, since any poll can return a record.
    has_partitions: Mutex<bool>,
}

impl Tended {
    pub fn open(options: &KafkaOptions, role: Role) -> Result<Arc<Self>, LogError> {
        let client = options.create(role, Quiet::default())?;
        let tended = Arc::new(Self { client, has_partitions: Mutex::new(false) });
        let weak = Arc::downgrade(&tended);
        thread::Builder::new().name("kafka-drain".into()).spawn(move || {
            loop {
                thread::sleep(DRAIN_INTERVAL);
                let Some(tended) = weak.upgrade() else { return };
                while tended.take_error() {}
            }
        })?;
        Ok(tended)
    }

    pub fn assign(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let mut has_partitions = self.has_partitions.lock();
        self.client.assign(partitions)?;
        *has_partitions = partitions.count() > 0;
        Ok(())
    }

    /// Whether there was one. The context logs it, and a request that it has failed says so itself.
    fn take_error(&self) -> bool {
        let has_partitions = self.has_partitions.lock();
        !*has_partitions && self.client.poll(DRAIN_WAIT).is_some()
    }
}

impl Deref for Tended {
    type Target = BaseConsumer<Quiet>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Instant;

    use rdkafka::Offset;

    use super::super::offsets::list;
    use super::*;

    /// For a broker that answers nonsense.
    fn options() -> KafkaOptions {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let brokers = listener.local_addr().unwrap().to_string();
        thread::spawn(move || {
            listener.incoming().try_for_each(|it| std::io::Write::write_all(&mut it?, &[0x7f; 8]))
        });
        KafkaOptions { brokers, group: "group".into(), ..KafkaOptions::for_test() }
    }

    fn until(mut is_so: impl FnMut() -> bool) {
        let started = Instant::now();
        while !is_so() {
            assert!(started.elapsed() < Duration::from_secs(120));
            thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn errors_leave_the_queue_of_a_client_that_nobody_polls() {
        let tended = Tended::open(&options(), Role::Observer).unwrap();
        until(|| tended.context().last_error().is_some());
    }

    #[test]
    fn nothing_is_taken_from_a_reader_until_it_gives_up_its_partitions() {
        let tended = Tended::open(&options(), Role::Follower(DRAIN_WAIT)).unwrap();
        tended.assign(&list("topic", [(0, Offset::Beginning)].into_iter()).unwrap()).unwrap();
        // Were they taken first, the reader would hardly ever see one.
        for _ in 0..3 {
            until(|| {
                assert!(!tended.take_error());
                tended.poll(Duration::ZERO).is_some()
            });
        }
        tended.assign(&TopicPartitionList::new()).unwrap();
        until(|| tended.take_error());
    }
}
