//! Dialects: one decoder for each protocol, which turns a batch's items into draft events.

mod forwarded;
pub(crate) mod import;
pub(crate) mod native;
pub(crate) mod posthog;
pub(crate) mod segment;
pub(crate) mod webhook;

use std::net::IpAddr;

use weir_core::Timestamp;

use crate::enrichment::Device;
use crate::properties::Properties;

/// The time of receipt and the client address, which all events of a request share.
pub(crate) struct Sender {
    pub now: Timestamp,
    pub address: IpAddr,
    /// The address as a JSON string, or `None` if addresses are not recorded.
    pub recorded_address: Option<String>,
    /// What the request's user agent says, if it is a browser's.
    pub device: Option<Device>,
}

impl Sender {
    pub fn new(now: Timestamp, address: IpAddr, is_recorded: bool) -> Self {
        let recorded_address = is_recorded.then(|| format!("\"{address}\""));
        Self { now, address, recorded_address, device: None }
    }

    fn address_if_recorded(&self) -> Option<IpAddr> {
        self.recorded_address.is_some().then_some(self.address)
    }

    fn add_ip(&self, properties: &mut Properties) {
        if let Some(address) = &self.recorded_address {
            properties.add(b"$ip", address.as_bytes());
        }
    }
}
