//! What a file's first rows say about it: whose export it is, its columns, and its order of dates.
//! A wrong guess would spoil every row, so any doubt stops the import before the first.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use weir_capture::{Columns, DateOrder, Source, TimeFault, Times};

use super::{ColumnFlags, ImportSource, Reading};
use crate::plain_name;

/// With any other column, a file is no export of PostHog's, and that column becomes a property.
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

pub struct Layout {
    pub source: ImportSource,
    pub columns: Columns,
    /// For the user, once.
    pub notices: Vec<String>,
}

impl Layout {
    /// `has_inner_time` is whether `properties` has a member `time`.
    pub fn of(names: &BTreeSet<String>, has_inner_time: bool, flags: &Reading) -> Result<Self> {
        let is_plain = flags.columns != ColumnFlags::default();
        let source = flags.from.unwrap_or_else(|| {
            if is_plain { ImportSource::Rows } else { source_of(names, has_inner_time) }
        });
        let times = Times { order: flags.spelling.date_order, zone: flags.spelling.timezone };
        let (events, needed): (_, &[_]) = match source {
            ImportSource::Rows => return Self::of_rows(names, &flags.columns, times),
            ImportSource::Weir => (Source::Weir, &["event", "distinct_id", "timestamp"]),
            ImportSource::Posthog => (Source::PostHog, &["event", "distinct_id", "timestamp"]),
            ImportSource::Segment => (Source::Segment, &["type"]),
            ImportSource::Mixpanel => (Source::Mixpanel, &["event", "properties"]),
            ImportSource::Amplitude => (Source::Amplitude, &["event_type", "event_time"]),
            ImportSource::WeirPersons => (Source::Rows, &["distinct_ids"]),
            ImportSource::PosthogPersons => (Source::Rows, &["distinct_id", "person_id"]),
        };
        if let Some(name) = needed.iter().find(|name| !names.contains(**name)) {
            bail!("the first rows have no column `{name}`, so --from is wrong. {}", listed(names));
        }
        Ok(Self {
            source,
            columns: Columns { source: events, times, ..Columns::default() },
            notices: Vec::from_iter((source == ImportSource::Amplitude && flags.from.is_none()).then(|| {
                "These are the columns of Amplitude's export. If they are your own, use --event-from and its like.".into()
            })),
        })
    }

    pub fn has_persons(&self) -> bool {
        matches!(self.source, ImportSource::WeirPersons | ImportSource::PosthogPersons)
    }

    /// The column of times, unless the source fixes how they are written.
    pub fn time_column(&self) -> Option<&str> {
        match self.source {
            ImportSource::Weir | ImportSource::Posthog => Some("timestamp"),
            _ => self.columns.timestamp_from.as_deref(),
        }
    }

    /// From the first rows' times, each with its line.
    pub fn settle_dates(&mut self, sample: &[(u64, String)]) -> Result<()> {
        let (times, column) =
            (self.columns.times, self.time_column().unwrap_or_default().to_owned());
        let failing = |times: Times, fault| {
            Vec::from_iter(sample.iter().filter(move |it| times.read(&it.1) == Err(fault)))
        };
        let (ambiguous, unreadable) =
            (failing(times, TimeFault::Ambiguous), failing(times, TimeFault::Unreadable));
        if let Some((line, text)) = unreadable.first().filter(|_| unreadable.len() == sample.len())
        {
            bail!("line {line}: `{column}` is {text:?}, which {}", TimeFault::Unreadable);
        }
        if 2 * ambiguous.len() <= sample.len() - unreadable.len() {
            return Ok(());
        }
        let fits = |order: &DateOrder| {
            ambiguous.iter().all(|it| Times { order: Some(*order), ..times }.read(&it.1).is_ok())
        };
        let (orders, (line, text)) =
            (Vec::from_iter(DateOrder::ALL.into_iter().filter(fits)), ambiguous[0]);
        ensure!(
            orders.len() == 1,
            "line {line}: `{column}` is {text:?}, which {}",
            TimeFault::Ambiguous
        );
        self.columns.times.order = Some(orders[0]);
        self.notices.push(format!(
            "The first rows' dates allow only --date-order {}.",
            format!("{:?}", orders[0]).to_lowercase()
        ));
        Ok(())
    }

    fn of_rows(names: &BTreeSet<String>, flags: &ColumnFlags, times: Times) -> Result<Self> {
        let find = |name: &str| {
            names
                .get(name)
                .or_else(|| names.iter().find(|it| plain_name(it) == plain_name(name)))
                .cloned()
        };
        let need = |name: &str, flag: &str| match find(name) {
            None => bail!("the first rows have no column `{name}`. Use {flag}. {}", listed(names)),
            found => Ok(found),
        };
        let ColumnFlags { event, event_from, distinct_id_from, timestamp_from, uuid_from } = flags;
        let columns = Columns {
            source: Source::Rows,
            event: event.clone(),
            event_from: if event.is_some() {
                None
            } else {
                need(event_from.as_deref().unwrap_or("event"), "--event or --event-from")?
            },
            distinct_id_from: need(
                distinct_id_from.as_deref().unwrap_or("distinct_id"),
                "--distinct-id-from",
            )?,
            timestamp_from: timestamp_from
                .as_ref()
                .map_or(Ok(find("timestamp")), |it| need(it, "--timestamp-from"))?,
            // A column named `uuid` is no default: were it the user's id, a day's rows would be one.
            uuid_from: uuid_from.as_ref().map_or(Ok(None), |it| need(it, "--uuid-from"))?,
            times,
        };
        let notices = [
            (
                columns.timestamp_from.is_none(),
                "With no `timestamp` column and no --timestamp-from, events are dated now.",
            ),
            (
                uuid_from.is_none()
                    && find("uuid").is_some()
                    && find("uuid") != columns.distinct_id_from,
                "The column `uuid` becomes a property. If it is the event's id, use --uuid-from.",
            ),
        ];
        let notices = notices.into_iter().filter(|it| it.0).map(|it| it.1.into()).collect();
        Ok(Self { source: ImportSource::Rows, columns, notices })
    }
}

fn source_of(names: &BTreeSet<String>, has_inner_time: bool) -> ImportSource {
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
        _ if has(&["event_type", "event_time"]) && (has(&["device_id"]) || has(&["user_id"])) => {
            ImportSource::Amplitude
        }
        _ if has_inner_time && has(&["event"]) && !has(&["distinct_id"]) => ImportSource::Mixpanel,
        _ => ImportSource::Rows,
    }
}

fn listed(names: &BTreeSet<String>) -> String {
    format!(
        "The columns are: {:.1000}",
        Vec::from_iter(names.iter().map(String::as_str)).join(", ")
    )
}
