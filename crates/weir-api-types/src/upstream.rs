//! Upstreams: the PostHog or Segment servers that Weir forwards events and SDK requests to.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_capture::Protocol;

/// The advice shown with the warning that SDKs ask for feature flags that no upstream serves.
pub const FLAGS_ADVICE: &str =
    "If you use flags, name their server with `weir upstream set posthog URL`.";

/// An upstream, and the counts of the events forwarded to it. Scripts depend on these names.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct UpstreamStatus {
    pub project: String,
    pub protocol: Protocol,
    /// The upstream's URL, or null once the upstream is removed.
    pub url: Option<String>,
    pub assets_url: Option<String>,
    pub forwards: bool,
    pub events: Forwarded,
    /// The latest cause of each outcome, keyed by its name in `events`.
    pub last_causes: BTreeMap<String, String>,
}

/// Counts of an upstream's events by outcome. `queued` is the sum of the others, except `skipped`.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Forwarded {
    pub queued: u64,
    pub delivered: u64,
    pub pending: u64,
    pub rejected: u64,
    pub erased: u64,
    pub dropped: u64,
    pub lost: u64,
    pub skipped: u64,
}

impl Forwarded {
    pub fn terms(self) -> [(&'static str, u64); 8] {
        [
            ("queued", self.queued),
            ("delivered", self.delivered),
            ("pending", self.pending),
            ("rejected", self.rejected),
            ("erased", self.erased),
            ("dropped", self.dropped),
            ("lost", self.lost),
            ("skipped", self.skipped),
        ]
    }
}
