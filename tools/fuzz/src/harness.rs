//! The real capture, writing to a log that checks each record.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use async_trait::async_trait;
use prometheus_client::registry::Registry;
use serde::de::IgnoredAny;
use tokio::runtime::Runtime;
use weir_capture::{Capture, Projects, QuotaSettings, RateLimit, Rates, Routes, Settings};
use weir_core::{Depth, ManualClock, Ranges, Record, Timestamp, Topic};
use weir_log::{AppendError, Consumer, DueCanary, Log, LogError, Position, Records, Scan};

pub const PROJECT: &str = "shop";
const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

pub struct Harness {
    pub runtime: Runtime,
    pub capture: Arc<Capture>,
    pub routes: Routes,
    log: Arc<CheckingLog>,
}

pub static HARNESS: LazyLock<Harness> = LazyLock::new(|| {
    let mut projects = Projects::default();
    projects.create(PROJECT, NOW).and(projects.add_key(None, "web", "k", NOW)).unwrap();
    projects.rotate_salts(NOW, || [1; 16]);
    let (unlimited, minute) = (Rates { key: Some(0), address: Some(0) }, Duration::from_secs(60));
    let settings = Settings {
        rules: Default::default(),
        max_body_bytes: 1 << 20,
        max_inflated_bytes: 1 << 20,
        max_event_bytes: 2_000,
        body_timeout: minute,
        trusted_proxies: Vec::new(),
        record_ip: true,
        rate_limit: RateLimit { rate: 100, burst: 1_000, max_keys: 1_000 },
        quota: QuotaSettings {
            private: unlimited,
            public: unlimited,
            burst: minute,
            max_addresses: 1,
        },
        has_tls: false,
    };
    let (log, clock) = (Arc::new(CheckingLog::default()), Arc::new(ManualClock::new(NOW)));
    let capture = Capture::new(settings, &projects, log.clone(), clock, &mut Registry::default());
    let capture = Arc::new(capture.unwrap());
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build();
    let routes = weir_capture::routes(capture.clone(), axum::Router::new());
    Harness { runtime: runtime.unwrap(), routes, capture, log }
});

impl Harness {
    /// The number of records appended since the last call.
    pub fn take_count_of_records(&self) -> usize {
        self.log.0.swap(0, Ordering::Relaxed)
    }
}

#[derive(Default)]
struct CheckingLog(AtomicUsize);

#[async_trait]
impl Log for CheckingLog {
    async fn append(&self, _: &Topic, records: Records) -> Result<(), AppendError> {
        for value in records.values() {
            self.0.fetch_add(1, Ordering::Relaxed);
            let Record::Event(event) = Record::decode(value).expect("the pipeline reads it") else {
                continue;
            };
            let is_json = serde_json::from_str::<IgnoredAny>(event.properties).is_ok();
            assert!(is_json && event.properties.starts_with('{'), "{}", event.properties);
            assert!(event.timestamp.is_queryable() && !event.name.is_empty(), "{event:?}");
        }
        Ok(())
    }

    fn append_fault(&self) -> Option<AppendError> {
        None
    }

    fn depths(&self) -> Vec<Depth> {
        Vec::new()
    }

    async fn add_topics(&self, _: &[Topic]) -> Result<(), LogError> {
        unreachable!("capture only appends")
    }

    async fn subscribe(&self, _: &Topic) -> Result<Box<dyn Consumer>, LogError> {
        unreachable!("capture only appends")
    }

    async fn positions(&self) -> Result<Vec<Position>, LogError> {
        unreachable!("capture only appends")
    }

    async fn send_canaries(
        &self,
        _: &Topic,
        _: &[DueCanary],
        _: Timestamp,
    ) -> Result<(), LogError> {
        unreachable!("capture only appends")
    }

    async fn scan(&self, _: &Topic, _: &Ranges) -> Result<Box<dyn Scan>, LogError> {
        unreachable!("capture only appends")
    }
}
