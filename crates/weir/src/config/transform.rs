//! The settings for calling transform workers, and for running as one.

use std::num::{NonZeroU16, NonZeroU32};

use serde::Deserialize;
use weir_consume::DispatchLimits;
use weir_core::RETRIES;
use weir_pipeline::WorkerOptions;

use super::values::{self, Size, Time};

#[derive(Deserialize)]
pub struct Transform {
    pub timeout: Time,
    max_events: NonZeroU32,
    max_size: Size<1>,
    queue: Size<1>,
    concurrency: NonZeroU16,
    max_concurrency: NonZeroU16,
    scale_after: Time,
    latency_target: Time,
    split_after: Time,
    patience: Time,
    #[serde(deserialize_with = "values::exactly")]
    retry_after: [Time; RETRIES],
}

#[derive(Deserialize)]
pub struct Worker {
    #[serde(deserialize_with = "values::secret")]
    pub secret: Option<String>,
    pub max_body: Size<1>,
}

impl Transform {
    pub fn worker_options(&self) -> WorkerOptions {
        let usual = self.concurrency.get().into();
        WorkerOptions {
            limits: DispatchLimits {
                count: self.max_events.get() as usize,
                bytes: self.max_size.0 as usize,
                latency_target: self.latency_target.0,
                split_after: self.split_after.0,
                patience: self.patience.0,
            },
            queue_bytes: self.queue.0 as usize,
            concurrency: usual..=usual.max(self.max_concurrency.get().into()),
            scale_after: self.scale_after.0,
            retry_after: self.retry_after.map(|time| time.0),
        }
    }
}
