//! Detecting which product exported a file, by the names of its columns.

use std::collections::BTreeSet;

use super::{ImportSource, warehouse};

/// The columns of PostHog's event export. A file with any other column is not treated as one.
const POSTHOG_COLUMNS: [&str; 17] = [
    "uuid",
    "event",
    "distinct_id",
    "timestamp",
    "properties",
    "person_id",
    "person_properties",
    "elements_chain",
    "elements",
    "created_at",
    "_inserted_at",
    "team_id",
    "ip",
    "set",
    "set_once",
    "site_url",
    "bq_ingested_timestamp",
];

const MIXPANEL_PERSON_COLUMNS: [[&str; 2]; 3] = [
    ["distinct_id", "properties"],
    ["$distinct_id", "$properties"],
    ["distinct_id", "resolved_distinct_id"],
];

/// Detects a file's source. `has_inner_time` is whether `properties` has a member `time`.
pub fn source_of(names: &BTreeSet<String>, has_inner_time: bool) -> ImportSource {
    let has = |all: &[&str]| all.iter().all(|name| names.contains(*name));
    let is_event = has(&["uuid", "event", "distinct_id", "timestamp", "properties"]);
    match () {
        _ if is_event && has(&["received_at", "warnings", "key_name"]) => ImportSource::Weir,
        _ if is_event && names.iter().all(|name| POSTHOG_COLUMNS.contains(&&**name)) => {
            ImportSource::Posthog
        }
        _ if has(&["person_id", "distinct_ids"]) => ImportSource::WeirPersons,
        _ if has(&["person_id", "distinct_id", "properties"]) && !has(&["event"]) => {
            ImportSource::PosthogPersons
        }
        _ if has(&["type"])
            && (has(&["userId"]) || has(&["anonymousId"]))
            && !has(&["distinct_id"]) =>
        {
            ImportSource::Segment
        }
        _ if warehouse::is_table(names) => ImportSource::Segment,
        _ if has(&["event_type", "event_time"]) && (has(&["device_id"]) || has(&["user_id"])) => {
            ImportSource::Amplitude
        }
        _ if has_inner_time && has(&["event"]) && !has(&["distinct_id"]) => ImportSource::Mixpanel,
        _ if has(&["mp_event_name", "time"]) && !has(&["event"])
            || has(&["event_name", "time", "distinct_id"])
                && (has(&["properties"]) || has(&["insert_id"]))
                && !has(&["event"]) =>
        {
            ImportSource::Mixpanel
        }
        _ if names.len() == 2 && MIXPANEL_PERSON_COLUMNS.iter().any(|it| has(it)) => {
            ImportSource::MixpanelPersons
        }
        _ => ImportSource::Rows,
    }
}
