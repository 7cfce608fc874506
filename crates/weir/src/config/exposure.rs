//! The settings for facing the internet, and for forwarding events to PostHog or Segment.

use std::num::NonZeroU32;
use std::path::PathBuf;

use serde::Deserialize;
use weir_capture::{QuotaSettings, Rates};

use super::values::{self, Size, Time};

#[derive(Deserialize)]
pub struct Tls {
    #[serde(deserialize_with = "values::optional")]
    pub certificate: Option<PathBuf>,
    #[serde(deserialize_with = "values::optional")]
    pub key: Option<PathBuf>,
}

#[derive(Deserialize)]
pub struct Quota {
    #[serde(deserialize_with = "values::or_off")]
    key: Option<Size<1>>,
    #[serde(deserialize_with = "values::or_off")]
    address: Option<Size<1>>,
    #[serde(deserialize_with = "values::or_off")]
    public_key: Option<Size<1>>,
    #[serde(deserialize_with = "values::or_off")]
    public_address: Option<Size<1>>,
    burst: Time,
    max_addresses: NonZeroU32,
}

#[derive(Deserialize)]
pub struct Forward {
    pub max_backlog: Size<{ 64 << 10 }>,
    pub timeout: Time,
}

#[derive(Deserialize)]
pub struct Shares {
    #[serde(deserialize_with = "values::share")]
    events: u8,
    #[serde(deserialize_with = "values::share")]
    overflow: u8,
    #[serde(deserialize_with = "values::share")]
    historical: u8,
    #[serde(deserialize_with = "values::share")]
    workers: u8,
}

impl Quota {
    pub fn settings(&self) -> QuotaSettings {
        let [private, public] =
            [(self.key, self.address), (self.public_key, self.public_address)].map(
                |(key, address)| Rates { key: key.map(|it| it.0), address: address.map(|it| it.0) },
            );
        let max_addresses = self.max_addresses.get() as usize;
        QuotaSettings { private, public, burst: self.burst.0, max_addresses }
    }
}

impl Shares {
    pub fn options(&self) -> weir_log::disk::Shares {
        let Self { events, overflow, historical, workers } = *self;
        weir_log::disk::Shares { events, overflow, historical, workers }
    }
}
