//! Infers a file's layout from its first rows: which product exported it, its columns and its date
//! order. A wrong guess would spoil every row, so any doubt stops the import before it sends a row.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use chrono_tz::Tz;
use weir_capture::{Columns, DateOrder, Source, TimeFault, Times};

use super::source::source_of;
use super::{ColumnFlags, ImportSource, Reading, SegmentTable, warehouse};
use crate::header::{listed, plain_name};

const POSTHOG_NEEDS: &[&[&str]] = &[&["event"], &["distinct_id"], &["timestamp"]];
const MIXPANEL_NEEDS: &[&[&str]] =
    &[&["event", "event_name", "mp_event_name"], &["properties", "time"]];
const AMPLITUDE_NEEDS: &[&[&str]] = &[&["event_type"], &["event_time"]];

#[derive(Default)]
pub struct Layout {
    pub source: ImportSource,
    pub columns: Columns,
    /// Messages to show the user once.
    pub notices: Vec<String>,
    /// The flags that make no difference to this file, each with the reason.
    pub unused_flags: Vec<(&'static str, String)>,
    pub(super) segment_table: Option<SegmentTable>,
    pub(super) time_column: Option<String>,
}

impl Layout {
    /// Infers the layout. `has_inner_time` is whether `properties` has a member `time`.
    pub(super) fn of(
        file: &str,
        names: &BTreeSet<String>,
        has_inner_time: bool,
        flags: &Reading,
    ) -> Result<Self> {
        let source = match flags.from {
            Some(source) => source,
            None if flags.columns != ColumnFlags::default() => ImportSource::Rows,
            None if flags.segment_table.is_some() => ImportSource::Segment,
            None => source_of(names, has_inner_time),
        };
        let (order, zone) = (flags.spelling.date_order, flags.spelling.timezone);
        let times = Times { order, zone, has_serial_dates: false };
        let mut layout = match source {
            ImportSource::Rows => Self::of_rows(names, &flags.columns, times)?,
            _ => Self::of_export(source, file, names, flags, times)?,
        };
        if flags.segment_table.is_some() && layout.segment_table.is_none() {
            layout.note_unused("--segment-table", "it is none of Segment's warehouse tables");
        }
        Ok(layout)
    }

    pub fn has_persons(&self) -> bool {
        use ImportSource::{MixpanelPersons, PosthogPersons, WeirPersons};
        matches!(self.source, WeirPersons | PosthogPersons | MixpanelPersons)
    }

    pub(super) fn note_unused(&mut self, flag: &'static str, reason: impl Into<String>) {
        self.unused_flags.push((flag, reason.into()));
    }

    /// Infers the date format from `sample`: the first rows' times, with their line numbers.
    pub(super) fn infer_times(&mut self, sample: &[(u64, String)]) -> Result<()> {
        let given = self.columns.times;
        self.infer_serial_dates(sample);
        self.infer_order(sample)?;
        let times = self.columns.times;
        let differ = |a: Times, b: Times| sample.iter().any(|it| a.read(&it.1) != b.read(&it.1));
        let in_zone = |zone| Times { zone: Some(zone), ..times };
        let in_order = |order| Times { order: Some(order), ..times };
        let reason = |of_times| match self.has_persons() {
            true => "it has persons, whose times are read as they were exported",
            false if sample.is_empty() => "its first rows have no times for it to apply to",
            false => of_times,
        };
        let of_zone = reason("the times of its first rows name their zone, or are epoch numbers");
        let of_order = reason("none of its first rows has a date such as 01/02/2026");
        if given.zone.is_some()
            && self.source != ImportSource::Mixpanel
            && !differ(in_zone(Tz::UTC), in_zone(Tz::Asia__Tokyo))
        {
            self.note_unused("--timezone", of_zone);
        }
        if given.order.is_some() && !differ(in_order(DateOrder::Dmy), in_order(DateOrder::Mdy)) {
            self.note_unused("--date-order", of_order);
        }
        Ok(())
    }

    /// Reads numbers as spreadsheet serial dates only if most times are. One may be a mistake.
    fn infer_serial_dates(&mut self, sample: &[(u64, String)]) {
        let plain = self.columns.times;
        let with_serials = Times { has_serial_dates: true, ..plain };
        let serials = sample.iter().filter(|it| plain.read(&it.1).is_err());
        let serials = serials.filter_map(|it| Some((it, with_serials.read(&it.1).ok()?)));
        let serials = Vec::from_iter(serials);
        if 2 * serials.len() > sample.len() {
            let ((line, text), time) = serials[0];
            self.columns.times = with_serials;
            self.notices.push(format!(
                "The times are a spreadsheet's serial dates: {text} on line {line} is {time}."
            ));
        }
    }

    fn infer_order(&mut self, sample: &[(u64, String)]) -> Result<()> {
        let (times, column) = (self.columns.times, self.time_column.clone().unwrap_or_default());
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
        let [order] = orders[..] else {
            bail!("line {line}: `{column}` is {text:?}, which {}", TimeFault::Ambiguous)
        };
        self.columns.times.order = Some(order);
        let name = format!("{order:?}").to_lowercase();
        self.notices.push(format!("The first rows' dates allow only --date-order {name}."));
        Ok(())
    }

    fn of_export(
        source: ImportSource,
        file: &str,
        names: &BTreeSet<String>,
        flags: &Reading,
        times: Times,
    ) -> Result<Self> {
        let mut layout = Self { source, ..Self::default() };
        let is_table = source == ImportSource::Segment
            && !names.contains("userId")
            && !names.contains("anonymousId");
        // A file must have a column from each list in `needed`.
        let (events, needed, time): (_, &[&[&str]], _) = match source {
            ImportSource::Weir => (Source::Weir, POSTHOG_NEEDS, "timestamp"),
            ImportSource::Posthog => (Source::PostHog, POSTHOG_NEEDS, "timestamp"),
            ImportSource::Segment if is_table => (Source::Segment, &[], "timestamp"),
            ImportSource::Segment => (Source::Segment, &[&["type"]], "timestamp"),
            ImportSource::Mixpanel => (Source::Mixpanel, MIXPANEL_NEEDS, "time"),
            ImportSource::Amplitude => (Source::Amplitude, AMPLITUDE_NEEDS, "event_time"),
            ImportSource::WeirPersons => (Source::Rows, &[&["distinct_ids"]], ""),
            ImportSource::PosthogPersons => (Source::Rows, &[&["distinct_id"], &["person_id"]], ""),
            _ => (Source::Rows, &[&["distinct_id", "$distinct_id"]], ""),
        };
        if let Some(any) = needed.iter().find(|any| !any.iter().any(|it| names.contains(*it))) {
            let name = any[0];
            bail!("the first rows have no column `{name}`, so --from is wrong. {}", listed(names));
        }
        layout.columns = Columns { source: events, times, ..Columns::default() };
        let is_time = |name: &&String| !time.is_empty() && name.eq_ignore_ascii_case(time);
        layout.time_column = names.iter().find(is_time).cloned();
        if is_table {
            let table = warehouse::table_of(file, names, flags.segment_table, &mut layout.notices)?;
            layout.segment_table = Some(table);
        }
        let notice = match source {
            ImportSource::Amplitude if flags.from.is_none() => Some(
                "These are the columns of Amplitude's export. If they are your own, use --event-from and its like.",
            ),
            ImportSource::Mixpanel if times.zone.is_none() => Some(
                "Times are read as UTC. A Mixpanel project from before 2023 exports its local time, and needs --timezone.",
            ),
            _ => None,
        };
        layout.notices.extend(notice.map(String::from));
        Ok(layout)
    }

    fn of_rows(names: &BTreeSet<String>, flags: &ColumnFlags, times: Times) -> Result<Self> {
        let find = |name: &str| {
            let similar = || names.iter().find(|it| plain_name(it) == plain_name(name));
            names.get(name).or_else(similar).cloned()
        };
        let need = |name: &str, flag: &str| match find(name) {
            None => bail!("the first rows have no column `{name}`. Use {flag}. {}", listed(names)),
            found => Ok(found),
        };
        let ColumnFlags { event, event_from, distinct_id_from, timestamp_from, uuid_from } = flags;
        let columns = Columns {
            source: Source::Rows,
            event: event.clone(),
            event_from: match event {
                Some(_) => None,
                None => need(event_from.as_deref().unwrap_or("event"), "--event or --event-from")?,
            },
            distinct_id_from: need(
                distinct_id_from.as_deref().unwrap_or("distinct_id"),
                "--distinct-id-from",
            )?,
            timestamp_from: timestamp_from
                .as_ref()
                .map_or(Ok(find("timestamp")), |it| need(it, "--timestamp-from"))?,
            // `uuid` is not the default: if it held the user's id, rows would share a dedup key.
            uuid_from: uuid_from.as_ref().map_or(Ok(None), |it| need(it, "--uuid-from"))?,
            times,
        };
        let mut notices = Vec::new();
        if columns.timestamp_from.is_none() {
            notices
                .push("With no `timestamp` column and no --timestamp-from, events are dated now.");
        }
        if uuid_from.is_none() && find("uuid").is_some() && find("uuid") != columns.distinct_id_from
        {
            notices.push(
                "The column `uuid` becomes a property. If it is the event's id, use --uuid-from.",
            );
        }
        let notices = notices.into_iter().map(String::from).collect();
        Ok(Self {
            time_column: columns.timestamp_from.clone(),
            columns,
            notices,
            ..Self::default()
        })
    }
}
