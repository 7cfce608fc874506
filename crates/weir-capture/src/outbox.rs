//! The outbox: copies of accepted events that wait to be forwarded to an upstream.
//!
//! Copies wait in a separate log, because the main log has Segment's calls only in translation, and
//! so that a slow upstream cannot hold back the main log's retention.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;
use weir_core::{Timestamp, Topic};
use weir_log::{Log, Records};

use crate::Capture;

const FORMAT: u8 = 1;

/// A record of an outbox. `docs/formats.md` gives the layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outgoing<'a> {
    pub received_at: Timestamp,
    pub is_historical: bool,
    pub key_name: &'a str,
    /// The event as JSON, in the upstream's protocol.
    pub item: &'a [u8],
}

pub type Outboxes = RwLock<HashMap<Topic, Arc<dyn Log>>>;

impl<'a> Outgoing<'a> {
    pub(crate) fn encode(&self, out: &mut Vec<u8>) {
        out.extend([FORMAT, self.is_historical.into()]);
        out.extend(self.received_at.0.to_le_bytes());
        out.push(u8::try_from(self.key_name.len()).expect("the names of keys are short"));
        out.extend_from_slice(self.key_name.as_bytes());
        out.extend_from_slice(self.item);
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let [FORMAT, is_historical, rest @ ..] = bytes else { return None };
        let (time, [len, rest @ ..]) = rest.split_first_chunk()? else { return None };
        let (key_name, item) = rest.split_at_checked((*len).into())?;
        Some(Self {
            received_at: Timestamp(i64::from_le_bytes(*time)),
            is_historical: *is_historical != 0,
            key_name: str::from_utf8(key_name).ok()?,
            item,
        })
    }
}

impl Capture {
    /// Appends copies to an outbox. A failure is only counted: the events stay accepted.
    pub(crate) async fn post_copies(&self, topic: &Topic, copies: Records) {
        let (count, outbox) = (copies.count(), self.outboxes.read().get(topic).cloned());
        let fault = match outbox {
            Some(log) => log.append(topic, copies).await.err().map(|error| match error {
                weir_log::AppendError::Full(_) => {
                    "the backlog is full (forward.max_backlog), or the disk nearly is".into()
                }
                error => error.to_string(),
            }),
            None => Some("the backlog cannot be opened".into()),
        };
        if let Some(cause) = fault {
            self.tallies.add(format!("{topic}/skipped"), count, cause);
        }
    }
}
