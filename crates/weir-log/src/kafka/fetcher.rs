//! Reading ranges of offsets, without joining a group or committing.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset};
use tokio::task::block_in_place;
use weir_core::{Offsets, Ranges, Timestamp};

use super::config::Role;
use super::consumer::is_transient;
use super::idle_timeout::IdleTimeout;
use super::instruments::QuietContext;
use super::timed_close::TimedClose;
use super::{KafkaOptions, offsets};
use crate::{LogError, LogRecord, Scan};

const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// A read of bounded ranges fails after this long without progress.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);
const FETCH_BYTES: usize = 1 << 20;
const FETCH_RECORDS: usize = 10_000;

/// A record and its Kafka timestamp.
pub type Fetched = (LogRecord, Option<Timestamp>);

pub(super) struct Fetcher {
    options: KafkaOptions,
    client: IdleTimeout<TimedClose<QuietContext>>,
    name: String,
    unread: Ranges,
    read_at: Instant,
}

impl Fetcher {
    pub fn open(options: &KafkaOptions, name: String) -> Result<Self, LogError> {
        let client = TimedClose::new(options.create(Role::Reader, QuietContext::default())?);
        let client = IdleTimeout::new(client, name.clone(), options.idle_timeout()?);
        let options = options.clone();
        Ok(Self { options, client, name, unread: Ranges::new(), read_at: Instant::now() })
    }

    fn reopen(&mut self, ranges: Ranges) -> Result<(), LogError> {
        let mut fetcher = Self::open(&self.options, self.name.clone())?;
        fetcher.seek(ranges)?;
        *self = fetcher;
        Ok(())
    }

    pub fn seek(&mut self, mut ranges: Ranges) -> Result<(), LogError> {
        let Some(client) = self.client.get() else { return self.reopen(ranges) };
        ranges.retain(|_, range| !range.is_empty());
        let starts = ranges.iter().map(|(id, range)| (*id, Offset::Offset(range.start as i64)));
        client.get().assign(&offsets::list(&self.name, starts)?)?;
        (self.unread, self.read_at) = (ranges, Instant::now());
        Ok(())
    }

    /// The next records, perhaps none. `None` once every range is read.
    pub fn fetch(&mut self) -> Result<Option<Vec<Fetched>>, LogError> {
        if self.unread.is_empty() {
            return Ok(None);
        }
        let Some(client) = self.client.get() else {
            return self.reopen(self.unread.clone()).map(|()| Some(Vec::new()));
        };
        let (mut records, mut bytes, mut wait) = (Vec::new(), 0, LONGEST_WAIT);
        while bytes < FETCH_BYTES && records.len() < FETCH_RECORDS {
            let (partition, next) = match client.get().poll(std::mem::take(&mut wait)) {
                None => break,
                // The partition has ended. Finish a bounded range, whose tail may have no records.
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition as u32, u64::MAX - 1),
                Some(Err(error)) if is_transient(&error) => break,
                Some(Err(error)) => return Err(error.into()),
                Some(Ok(message)) => {
                    let (partition, offset) = (message.partition() as u32, message.offset() as u64);
                    let range = self.unread.get_mut(&partition).filter(|it| it.contains(&offset));
                    if let Some(range) = range {
                        range.start = offset + 1;
                        let key = message.key().map(Bytes::copy_from_slice);
                        let value = Bytes::copy_from_slice(message.payload().unwrap_or_default());
                        let time = message.timestamp().to_millis();
                        let time = time.map(|millis| Timestamp(millis.saturating_mul(1_000)));
                        bytes += value.len();
                        records.push((LogRecord { partition, offset, key, value }, time));
                    }
                    (partition, offset + 1)
                }
            };
            self.read_at = Instant::now();
            if self.unread.get(&partition).is_some_and(|range| next >= range.end) {
                self.unread.remove(&partition);
                let done = offsets::list(&self.name, [(partition, Offset::Invalid)].into_iter())?;
                client.get().incremental_unassign(&done)?;
            }
        }
        if self.read_at.elapsed() >= STALL_TIMEOUT
            && self.unread.values().any(|it| it.end < u64::MAX)
        {
            let cause = client.get().context().last_error().unwrap_or("no answer".into());
            return Err(LogError::Kafka(format!("{} cannot be read: {cause}", self.name)));
        }
        Ok(Some(records))
    }
}

/// A scan whose ranges and records use the pipeline's offsets: Kafka's plus `Commit::shift`.
pub(super) struct KafkaScan {
    fetcher: Fetcher,
    shifts: Offsets,
}

impl KafkaScan {
    pub fn new(mut fetcher: Fetcher, ranges: &Ranges, shifts: Offsets) -> Result<Self, LogError> {
        let unshifted = ranges.iter().map(|(partition, range)| {
            let shift = shifts.get(partition).copied().unwrap_or(0);
            let end =
                if range.end == u64::MAX { u64::MAX } else { range.end.saturating_sub(shift) };
            (*partition, range.start.saturating_sub(shift)..end)
        });
        fetcher.seek(unshifted.collect())?;
        Ok(Self { fetcher, shifts })
    }
}

#[async_trait]
impl Scan for KafkaScan {
    async fn next(&mut self) -> Result<Option<Vec<LogRecord>>, LogError> {
        let fetched = block_in_place(|| self.fetcher.fetch())?;
        let shifted = |(record, _): Fetched| LogRecord {
            offset: record.offset + self.shifts.get(&record.partition).unwrap_or(&0),
            ..record
        };
        Ok(fetched.map(|records| records.into_iter().map(shifted).collect()))
    }
}
