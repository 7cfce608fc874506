use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use weir_consume::Poll;
use weir_core::Offsets;
use weir_fs::blocking;

use super::chain::Chain;
use super::reader::{Reader, Step};
use crate::{Consumer, LogError, Polled};

/// A topic on disk has one consumer, which owns every partition for as long as it lives.
pub(super) struct DiskConsumer {
    reader: Reader,
    is_assigned: bool,
}

impl DiskConsumer {
    pub fn new(chain: Arc<Chain>) -> Self {
        Self { reader: Reader::from_commit(chain), is_assigned: false }
    }
}

#[async_trait]
impl Consumer for DiskConsumer {
    async fn poll(&mut self, wait: Duration) -> Result<Polled, LogError> {
        let partitions = self.reader.chain.shared.options.partitions;
        if !std::mem::replace(&mut self.is_assigned, true) {
            return Ok(Polled::Assigned((0..partitions).collect()));
        }
        let deadline = Instant::now() + wait;
        loop {
            match self.reader.step_or_wait(deadline - Instant::now()).await? {
                Step::Records(records) => return Ok(Polled::Records(Poll::new(records))),
                Step::Lost(losses) => return Ok(Polled::Lost(losses)),
                Step::CaughtUp if Instant::now() >= deadline => return Ok(Polled::Idle),
                Step::CaughtUp => {}
            }
        }
    }

    async fn commit(&mut self, offsets: &Offsets) -> Result<(), LogError> {
        Ok(blocking(|| self.reader.chain.commit(offsets))?)
    }
}
