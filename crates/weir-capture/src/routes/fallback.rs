//! Caches each project key's last good SDK settings, to serve while its upstream is down. Without
//! settings, posthog-js autocaptures nothing for a new visitor, and Segment's SDKs switch off the
//! destinations that run on the device.

use std::collections::BTreeMap;

use axum::body::Bytes;
use parking_lot::Mutex;
use reqwest::Url;

/// The size limit of the whole cache. One key's settings usually take some tens of kilobytes.
const MAX_BYTES: usize = 32 << 20;
const MAX_DOCUMENTS: usize = 1_000;

/// Cached settings by URL, so a project that changes its upstream never gets the old settings.
#[derive(Default)]
pub(super) struct Fallbacks(Mutex<BTreeMap<String, Bytes>>);

impl Fallbacks {
    pub fn get(&self, url: &Url) -> Option<Bytes> {
        self.0.lock().get(without_query(url)).cloned()
    }

    /// Caches a document. A full cache is first cleared, and later requests fill it again.
    pub fn keep(&self, url: &Url, document: Bytes) {
        let (mut all, name) = (self.0.lock(), without_query(url));
        all.remove(name);
        let held: usize = all.iter().map(|(name, document)| name.len() + document.len()).sum();
        if all.len() == MAX_DOCUMENTS || held + name.len() + document.len() > MAX_BYTES {
            all.clear();
        }
        all.insert(name.into(), document);
    }
}

fn without_query(url: &Url) -> &str {
    url.as_str().split('?').next().unwrap_or_default().trim_end_matches('/')
}
