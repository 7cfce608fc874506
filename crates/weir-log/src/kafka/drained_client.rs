//! A client that may go unpolled for long. librdkafka queues its errors and log lines without
//! limit, each at a cost that grows with the queue, so a job drains them.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use weir_fs::blocking;
use weir_runtime::{JobHandle, Spec, spawn};

use super::KafkaOptions;
use super::config::Role;
use super::instruments::QuietContext;
use super::timed_close::TimedClose;
use crate::LogError;

const DRAIN_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct DrainedClient {
    client: TimedClose<QuietContext>,
    /// Whether partitions are assigned. If so, the job must not poll and take records.
    has_partitions: Mutex<bool>,
    draining: OnceLock<JobHandle>,
}

impl DrainedClient {
    pub fn open(options: &KafkaOptions, role: Role) -> Result<Arc<Self>, LogError> {
        let client = TimedClose::new(options.create(role, QuietContext::default())?);
        let spec = Spec::every(DRAIN_INTERVAL, "draining a Kafka client's queue");
        let drained =
            Arc::new(Self { client, has_partitions: Mutex::new(false), draining: OnceLock::new() });
        let job = spec.runs(&Arc::new(Arc::downgrade(&drained)), |client| async move {
            blocking(|| client.upgrade().iter().for_each(|it| it.drain()));
            Ok(())
        });
        drained.draining.get_or_init(|| spawn(job));
        Ok(drained)
    }

    /// A client for the group `PREFIX.suffix`, which has no members and only stores offsets.
    pub fn for_group(options: &KafkaOptions, suffix: &str) -> Result<Arc<Self>, LogError> {
        let group = format!("{}.{suffix}", options.prefix);
        Self::open(&KafkaOptions { group, ..options.clone() }, Role::Observer)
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

    /// Polls one queued log line or error, and returns whether there was one. Discarding it is
    /// safe: the context logs it, and a failed request returns its own error.
    fn take_notice(&self) -> bool {
        let (has_partitions, before) = (self.has_partitions.lock(), self.context().notices());
        !*has_partitions
            && (self.poll(Duration::ZERO).is_some() || self.context().notices() > before)
    }
}

impl Deref for DrainedClient {
    type Target = BaseConsumer<QuietContext>;

    fn deref(&self) -> &Self::Target {
        self.client.get()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use rdkafka::Offset;

    use super::super::faulty_broker;
    use super::super::offsets::list;
    use super::*;

    #[tokio::test]
    async fn the_queue_of_a_client_that_nobody_polls_is_served() {
        let (options, _silent) = faulty_broker::broker();
        let (drained, started) =
            (DrainedClient::open(&options, Role::Observer).unwrap(), Instant::now());
        while drained.context().notices() == 0 {
            assert!(started.elapsed() < faulty_broker::TIMEOUT);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn nothing_is_taken_from_a_reader_until_it_gives_up_its_partitions_and_then_all() {
        let (options, silent) = faulty_broker::broker();
        let drained = DrainedClient::open(&options, Role::Follower(DRAIN_INTERVAL)).unwrap();
        drained.assign(&list("topic", [(0, Offset::Beginning)].into_iter()).unwrap()).unwrap();
        let _connection = silent.recv_timeout(faulty_broker::TIMEOUT).unwrap();
        drained.drain();
        assert_eq!(drained.context().notices(), 0);

        drained.assign(&TopicPartitionList::new()).unwrap();
        drained.drain();
        faulty_broker::assert_drained(&drained, QuietContext::notices);
    }
}
