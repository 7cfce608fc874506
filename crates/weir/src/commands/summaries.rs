//! `weir windows` and `weir catalog`, and what `weir status` says of both.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use weir_api_types::{
    CatalogNotes, ForgetRequest, RecomputeRequest, Recomputed, WindowNotes, to_the_minute,
};
use weir_core::words::{grouped, roughly};

use super::client::{Client, result_in};
use super::{counted, print, printable};
use crate::cli::{CatalogAction, WindowsAction, WithAction};

const SHOWN_TYPE_CHANGES: usize = 5;
const SECONDS_BEFORE_HINT: u64 = 10;

pub fn windows(WithAction { action, target }: WithAction<WindowsAction>) -> Result<()> {
    let WindowsAction::Recompute { since, until } = action;
    let is_in_order = since.zip(until).is_none_or(|(since, until)| since < until);
    ensure!(is_in_order, "--since must be before --until");
    let request = RecomputeRequest { project: target.project, since, until };
    let (answer, mut seconds) =
        (Client::find(&target.server)?.post("/api/windows/recompute", &request)?, 0);
    let Recomputed { rows, events, closed_until, kept_until } = result_in(answer, |_| {
        seconds += 1;
        if seconds == SECONDS_BEFORE_HINT {
            eprintln!("Still at work. `weir status` shows whether it waits for pending events.");
        }
    })?;
    if let Some(time) = kept_until {
        let time = to_the_minute(time);
        eprintln!("Windows before {time} keep their counts, since events have expired.");
    }
    print(format!(
        "Counted {} into {} of event_counts. Windows from {} on are still open.\n",
        counted(events, "event"),
        counted(rows, "row"),
        to_the_minute(closed_until)
    ))
}

pub fn catalog(WithAction { action, target }: WithAction<CatalogAction>) -> Result<()> {
    let client = Client::find(&target.server)?;
    let CatalogAction::Forget { prefix } = action else {
        return super::person::rebuild(&client, "/api/catalog/rebuild", "catalog");
    };
    let request = ForgetRequest { project: target.project, prefix };
    let names = client.post("/api/catalog/forget", &request)?.read_json()?;
    print(format!("Forgot {}.\n", counted(names, "name")))
}

pub(super) fn describe_windows(notes: &WindowNotes) -> Result<String> {
    let mut text = String::new();
    if notes.lateness.is_none() && notes.waits_for.is_none() {
        return Ok(text);
    }
    let closed = notes
        .closed_until
        .map_or("none is closed yet".into(), |it| format!("closed up to {}", to_the_minute(it)));
    let waits = notes.waits_for.as_ref().map(|it| format!("; the next waits for {it}"));
    writeln!(text, "\nWindows: {closed}{}", waits.unwrap_or_default())?;
    if let Some(it) = &notes.lateness {
        let span = |seconds| roughly(Duration::from_secs_f64(seconds));
        let [p50, p95, p99, p999] =
            [it.p50_seconds, it.p95_seconds, it.p99_seconds, it.p999_seconds].map(span);
        let (bound, late) = (span(notes.bound_seconds as f64), grouped(it.late));
        let events = counted(it.events, "live event");
        writeln!(
            text,
            "  Lateness of {events} in the last hour or two: p50 {p50}, p95 {p95}, p99 {p99}, p99.9 {p999}"
        )?;
        // Rounded down, so that it never reads 100% while an event is late.
        let percent = (it.share_within_bound * 10_000.0).floor() / 100.0;
        writeln!(
            text,
            "  The bound of {bound} catches {percent}%, and {late} missed their window"
        )?;
    }
    Ok(text)
}

pub(super) fn describe_catalog(CatalogNotes { type_changes, unlisted }: &CatalogNotes) -> String {
    let changes = type_changes.iter().take(SHOWN_TYPE_CHANGES).map(|it| it.describe());
    let more = (type_changes.len() > SHOWN_TYPE_CHANGES)
        .then(|| "More have changed their type: see `property_definitions`.".into());
    let lines = changes.chain(more).chain(unlisted.iter().map(|it| it.describe()));
    let lines = String::from_iter(lines.map(|line| format!("  {}\n", printable(&line))));
    if lines.is_empty() { lines } else { format!("\nCatalog, in the last week:\n{lines}") }
}
