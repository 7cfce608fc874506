//! The server's settings. `defaults.toml` names and explains every one.

mod bucket;
mod cluster;
mod derived;
mod exposure;
mod layers;
mod oidc;
#[cfg(test)]
mod tests;
mod transform;
mod values;

use std::net::SocketAddr;
use std::num::{NonZeroU8, NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;
use tracing::Level;
use weir_api_types::Role;
use weir_consume::BatchLimits;
use weir_log::disk::DiskOptions;
use weir_transform::Rules;

use self::bucket::Bucket;
pub use self::cluster::Writer;
use self::cluster::{ClickHouse, Etcd, Kafka, Postgres};
use self::derived::{Catalog, Reference, Windows};
use self::exposure::{Forward, Quota, Shares, Tls};
pub use self::layers::{Serve, layer, load};
use self::oidc::Oidc;
use self::transform::{Transform, Worker};
pub use self::values::network;
use self::values::{Size, Time};

/// Partitions per topic in the embedded log: enough to spread keys evenly. Part of its disk format.
const PARTITIONS: u32 = 8;
/// The upper bound for body size settings, since the log stores lengths in 32 bits.
const LARGEST_BODY: u64 = 512 << 20;

#[derive(Deserialize)]
pub struct Config {
    pub data: PathBuf,
    #[serde(deserialize_with = "values::address")]
    pub listen: SocketAddr,
    #[serde(deserialize_with = "values::address")]
    pub admin: SocketAddr,
    #[serde(deserialize_with = "values::optional_address")]
    pub postgres_listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::secret")]
    pub key: Option<String>,
    #[serde(deserialize_with = "values::secret")]
    pub admin_token: Option<String>,
    pub role: Vec<Role>,
    pub shutdown_timeout: Time,
    pub capture: Capture,
    pub tls: Tls,
    pub oidc: Oidc,
    pub quota: Quota,
    pub forward: Forward,
    pub destination: Destination,
    pub overflow: Overflow,
    pub log: Log,
    pub batch: Batches,
    pub store: Store,
    pub disk: Disk,
    pub bucket: Bucket,
    pub import: Import,
    pub rules: Rules,
    pub transform: Transform,
    pub worker: Worker,
    pub identity: Identity,
    pub catalog: Catalog,
    pub windows: Windows,
    pub reference: Reference,
    pub kafka: Kafka,
    pub clickhouse: ClickHouse,
    pub postgres: Postgres,
    pub etcd: Etcd,
    pub query: Query,
    pub health: Health,
    pub alerts: Alerts,
    pub logging: Logging,
}

#[derive(Deserialize)]
pub struct Capture {
    max_body: Size<1, LARGEST_BODY>,
    max_inflated: Size<1, LARGEST_BODY>,
    max_event: Size<1, LARGEST_BODY>,
    pub body_timeout: Time,
    pub idle_timeout: Time,
    pub max_connections: NonZeroU32,
    #[serde(deserialize_with = "values::networks")]
    trusted_proxies: Vec<IpNet>,
    record_ip: bool,
}

#[derive(Deserialize)]
pub struct Destination {
    pub timeout: Time,
    pub vacuum_after: Time,
}

#[derive(Deserialize)]
pub struct Overflow {
    rate: u32,
    burst: NonZeroU32,
    max_keys: NonZeroU32,
    pub sweep_after: Time,
}

#[derive(Deserialize)]
pub struct Health {
    #[serde(deserialize_with = "values::or_off")]
    pub canary_interval: Option<Time>,
    pub stall_after: Time,
    pub lag_after: Time,
    pub window: Time,
    pub wedged_after: Time,
    pub audit_interval: Time,
}

#[derive(Deserialize)]
pub struct Alerts {
    #[serde(deserialize_with = "values::secret_url")]
    pub webhook: Option<reqwest::Url>,
    pub hold: Time,
    pub queue_after: Time,
    pub quarantine_spike: NonZeroU32,
    #[serde(deserialize_with = "values::or_off")]
    pub anomalies_every: Option<Time>,
}

#[derive(Deserialize)]
pub struct Log {
    max_size: Size<{ 64 << 10 }>,
    pub retention: Time,
    reserve: Size<0>,
    share: Shares,
}

#[derive(Deserialize)]
pub struct Batches {
    pub events: Batch,
    pub overflow: Batch,
    pub historical: Batch,
}

#[derive(Deserialize)]
pub struct Batch {
    max_events: NonZeroU32,
    #[serde(deserialize_with = "values::or_off")]
    max_size: Option<Size<1>>,
    max_wait: Time,
}

#[derive(Deserialize)]
pub struct Store {
    #[serde(deserialize_with = "values::or_off")]
    pub event_retention: Option<Time>,
    #[serde(deserialize_with = "values::or_off")]
    pub quarantine_retention: Option<Time>,
    pub receipt_retention: Time,
    pub fix_undo: Time,
}

#[derive(Deserialize)]
pub struct Disk {
    #[serde(deserialize_with = "values::or_off")]
    pub max_size: Option<Size<{ 16 << 20 }>>,
}

#[derive(Deserialize)]
pub struct Import {
    pub max_backlog: NonZeroU32,
}

#[derive(Deserialize)]
pub struct Identity {
    cache: Size<1>,
    max_unflushed: Size<1>,
    recovery_readers: NonZeroU8,
    pub partitions: NonZeroU16,
    #[serde(deserialize_with = "values::optional")]
    pub advertise: Option<String>,
}

#[derive(Deserialize)]
pub struct Query {
    max_memory: Size<{ 16 << 20 }>,
    #[serde(deserialize_with = "values::or_off")]
    max_spill: Option<Size<1>>,
    timeout: Time,
    max_concurrent: NonZeroU16,
}

#[derive(Deserialize)]
pub struct Logging {
    #[serde(deserialize_with = "values::level")]
    pub level: Level,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Auto,
    Text,
    Json,
}

impl Config {
    pub fn spill_options(&self) -> weir_query::SpillOptions {
        let max_bytes = self.query.max_spill.map_or(0, |it| it.0);
        weir_query::SpillOptions {
            dir: self.data.clone(),
            max_bytes,
            reserve_bytes: self.log.reserve.0,
        }
    }

    pub fn thresholds(&self) -> weir_watch::Thresholds {
        let (health, Batches { events, overflow, historical }) = (&self.health, &self.batch);
        weir_watch::Thresholds {
            canary_interval: health.canary_interval.map(|it| it.0),
            stall_after: health.stall_after.0,
            lag_after: health.lag_after.0,
            window: health.window.0,
            batch_waits: [events, overflow, historical].map(|it| it.max_wait.0),
            retry_after: self.transform.worker_options().retry_after,
            quarantine_spike: self.alerts.quarantine_spike.get().into(),
        }
    }

    pub fn capture_settings(&self) -> weir_capture::Settings {
        let Self { capture, overflow, .. } = self;
        weir_capture::Settings {
            rate_limit: weir_capture::RateLimit {
                rate: overflow.rate,
                burst: overflow.burst.get(),
                max_keys: overflow.max_keys.get() as usize,
            },
            quota: self.quota.settings(),
            has_tls: self.tls.certificate.is_some(),
            max_body_bytes: capture.max_body.0 as usize,
            max_inflated_bytes: capture.max_inflated.0 as usize,
            max_event_bytes: capture.max_event.0 as usize,
            body_timeout: capture.body_timeout.0,
            trusted_proxies: capture.trusted_proxies.clone(),
            record_ip: capture.record_ip,
            rules: self.rules.clone(),
        }
    }
}

impl Log {
    pub fn options(&self) -> DiskOptions {
        DiskOptions {
            partitions: PARTITIONS,
            retention: self.retention.0,
            max_bytes: self.max_size.0,
            reserve_bytes: self.reserve.0,
            shares: self.share.options(),
            replication: None,
        }
    }
}

impl Batches {
    /// The batch limits of the events, overflow and historical topics, in that order.
    pub fn limits(&self) -> [BatchLimits; 3] {
        [&self.events, &self.overflow, &self.historical].map(Batch::limits)
    }
}

impl Batch {
    pub fn limits(&self) -> BatchLimits {
        let bytes = self.max_size.map(|size| size.0 as usize);
        BatchLimits { count: self.max_events.get() as usize, bytes, wait: self.max_wait.0 }
    }
}

impl Identity {
    pub fn options(&self) -> weir_identity::OwnerOptions {
        weir_identity::OwnerOptions {
            cache_bytes: self.cache.0 as usize,
            max_unflushed_bytes: self.max_unflushed.0 as usize,
            recovery_readers: self.recovery_readers.get().into(),
        }
    }
}

impl Query {
    pub fn limits(&self) -> weir_store::sql::Limits {
        weir_store::sql::Limits {
            memory_bytes: self.max_memory.0 as usize,
            time: self.timeout.0,
            concurrent: self.max_concurrent.get().into(),
        }
    }
}
