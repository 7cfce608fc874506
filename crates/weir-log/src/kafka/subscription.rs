//! A subscription to one topic, which rejoins the group if its client was closed for being idle.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::task::block_in_place;
use weir_core::{Offsets, Topic};

use super::KafkaOptions;
use super::consumer::KafkaConsumer;
use super::idle_timeout::IdleTimeout;
use super::instruments::Instruments;
use crate::{Consumer, LogError, Polled};

/// How long backpressure lasts before the client is paused, which discards prefetched records.
const PAUSE_AFTER: Duration = Duration::from_secs(2);

type Member = IdleTimeout<KafkaConsumer>;

pub(super) struct Subscription {
    join: Box<dyn Fn() -> Result<Member, LogError> + Send>,
    member: Member,
    /// The partitions that the caller has been told it owns.
    owned: BTreeSet<u32>,
    polled_at: Instant,
}

impl Subscription {
    pub fn open(
        options: KafkaOptions,
        topic: Topic,
        instruments: Arc<Instruments>,
    ) -> Result<Self, LogError> {
        let join = Box::new(move || {
            let member = KafkaConsumer::join(&options, topic.clone(), instruments.clone())?;
            Ok(IdleTimeout::new(member, options.name_of(&topic), options.idle_timeout()?))
        });
        Ok(Self { member: join()?, join, owned: BTreeSet::new(), polled_at: Instant::now() })
    }

    fn next(
        &mut self,
        ask: impl FnOnce(&mut KafkaConsumer) -> Result<Polled, LogError>,
    ) -> Result<Polled, LogError> {
        let Some(polled) = self.member.get().map(|mut it| ask(&mut it)).transpose()? else {
            self.member = (self.join)()?;
            return Ok(Polled::Revoked(Vec::from_iter(std::mem::take(&mut self.owned))));
        };
        match &polled {
            Polled::Assigned(partitions) => self.owned.extend(partitions),
            Polled::Revoked(partitions) => self.owned.retain(|it| !partitions.contains(it)),
            _ => {}
        }
        Ok(polled)
    }
}

#[async_trait]
impl Consumer for Subscription {
    async fn poll(&mut self, wait: Duration) -> Result<Polled, LogError> {
        self.polled_at = Instant::now();
        block_in_place(|| self.next(|member| member.poll(wait)))
    }

    /// Polls with partitions paused. A member that stops polling delays rebalances and is evicted.
    async fn poll_paused(&mut self) -> Result<Polled, LogError> {
        if self.polled_at.elapsed() < PAUSE_AFTER {
            return Ok(Polled::Idle);
        }
        block_in_place(|| self.next(KafkaConsumer::poll_paused))
    }

    /// Commits, unless the client was closed as idle. The next poll then revokes its partitions.
    async fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError> {
        block_in_place(|| self.member.get().map_or(Ok(()), |mut it| it.commit(offsets)))
    }
}
