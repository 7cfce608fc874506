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
use super::leaving::Leaving;
use crate::LogError;

const DRAIN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Tended {
    client: Leaving<Quiet>,
    /// Then only its reader may poll, since any poll can return a record.
    has_partitions: Mutex<bool>,
}

impl Tended {
    pub fn open(options: &KafkaOptions, role: Role) -> Result<Arc<Self>, LogError> {
        let client = Leaving::new(options.create(role, Quiet::default())?);
        let tended = Arc::new(Self { client, has_partitions: Mutex::new(false) });
        let weak = Arc::downgrade(&tended);
        thread::Builder::new().name("kafka-drain".into()).spawn(move || {
            loop {
                thread::sleep(DRAIN_INTERVAL);
                let Some(tended) = weak.upgrade() else { return };
                tended.drain();
            }
        })?;
        Ok(tended)
    }

    pub fn assign(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let mut has_partitions = self.has_partitions.lock();
        self.client.get().assign(partitions)?;
        *has_partitions = partitions.count() > 0;
        Ok(())
    }

    fn drain(&self) {
        while self.take_notice() {}
    }

    /// Whether there was one. The context logs it, and a request that it has failed says so itself.
    fn take_notice(&self) -> bool {
        let (has_partitions, before) = (self.has_partitions.lock(), self.context().notices());
        !*has_partitions
            && (self.poll(Duration::ZERO).is_some() || self.context().notices() > before)
    }
}

impl Deref for Tended {
    type Target = BaseConsumer<Quiet>;

    fn deref(&self) -> &Self::Target {
        self.client.get()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::Offset;

    use super::super::babble;
    use super::super::offsets::list;
    use super::*;

    #[test]
    fn the_queue_of_a_client_that_nobody_polls_is_served() {
        let (options, _silent) = babble::broker();
        let (tended, started) = (Tended::open(&options, Role::Observer).unwrap(), Instant::now());
        while tended.context().notices() == 0 {
            assert!(started.elapsed() < babble::PATIENCE);
            thread::sleep(Duration::from_millis(10));
        }
    }

    #[test]
    fn nothing_is_taken_from_a_reader_until_it_gives_up_its_partitions_and_then_all() {
        let (options, silent) = babble::broker();
        let tended = Tended::open(&options, Role::Follower(DRAIN_INTERVAL)).unwrap();
        tended.assign(&list("topic", [(0, Offset::Beginning)].into_iter()).unwrap()).unwrap();
        let _connection = silent.recv_timeout(babble::PATIENCE).unwrap();
        tended.drain();
        assert_eq!(tended.context().notices(), 0);

        tended.assign(&TopicPartitionList::new()).unwrap();
        tended.drain();
        babble::assert_drained(&tended, Quiet::notices);
    }
}
