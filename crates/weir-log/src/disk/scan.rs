use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use weir_core::Ranges;

use super::chain::Chain;
use super::reader::{Reader, Step};
use crate::{LogError, LogRecord, Scan};

const LONGEST_WAIT: Duration = Duration::from_millis(200);

pub(super) struct DiskScan {
    reader: Reader,
    ends: Vec<u64>,
}

impl DiskScan {
    pub fn new(chain: Arc<Chain>, ranges: &Ranges) -> Self {
        let range = |partition| ranges.get(&partition).map_or((0, 0), |it| (it.start, it.end));
        let (starts, ends) = (0..chain.shared.options.partitions).map(range).unzip();
        Self { reader: Reader::from_offsets(chain, starts), ends }
    }
}

#[async_trait]
impl Scan for DiskScan {
    async fn next(&mut self) -> Result<Option<Vec<LogRecord>>, LogError> {
        if !self.reader.stop_at(&self.ends) {
            return Ok(None);
        }
        let Step::Records(mut records) = self.reader.step_or_wait(LONGEST_WAIT).await? else {
            return Ok(Some(Vec::new()));
        };
        records.retain(|record| record.offset < self.ends[record.partition as usize]);
        Ok(Some(records))
    }
}
