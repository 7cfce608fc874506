use std::fmt::Write;

use anyhow::Result;
use indicatif::ProgressBar;
use serde::Deserialize;
use weir_api_types::AuditRequest;
use weir_core::Loss;
use weir_core::words::grouped;
use weir_watch::AuditReport;

use super::client::Client;
use super::status::describe_accounts;
use super::{conclude, counted, printable};
use crate::cli::Audit;

const MAX_PRINTED_RANGES: usize = 50;

pub fn run(Audit { repair, accept_loss, json, server }: Audit) -> Result<()> {
    let (client, spinner) = (Client::find(&server)?, ProgressBar::new_spinner());
    let progress = |count| spinner.set_message(format!("{} checked", counted(count, "record")));
    let answer = client.wait_for("/api/audit", &AuditRequest { repair, accept_loss }, progress);
    spinner.finish_and_clear();
    let answer = answer?;
    let report = AuditReport::deserialize(&answer)?;
    let mut text = describe(&report, repair || accept_loss)?;
    if accept_loss && !report.is_clean() {
        text.push_str("\nQueries now go on without what is missing. It stays `unexplained`.\n");
    }
    conclude(if json { format!("{answer}\n") } else { text }, report.is_clean())
}

fn describe(report: &AuditReport, was_repair: bool) -> Result<String> {
    let AuditReport { checked, missing, repaired, unverifiable, rows_short, .. } = *report;
    let mut text = format!("Looked up {} of the log in the store.\n", counted(checked, "record"));
    let title = format!("Missing from the store: {}", counted(missing, "record"));
    list(&mut text, &title, &report.missing_ranges)?;
    match (missing, was_repair) {
        (0, _) => text.push_str("None of them is missing.\n"),
        (_, true) => writeln!(text, "Written again and found: {} of them.", grouped(repaired))?,
        (_, false) => {
            text.push_str("The log still has them. `weir audit --repair` writes them again.\n")
        }
    }
    if report.diverted > 0 {
        writeln!(
            text,
            "But {} of those have no row in `events`: the present transforms have filtered, rejected or deferred them.",
            grouped(report.diverted)
        )?;
    }
    let title = "Missing, and no longer in the log. Only a backup has them";
    list(&mut text, title, &report.beyond_repair)?;
    list(&mut text, "Lost by the log before they were stored", &report.losses)?;
    if unverifiable > 0 {
        writeln!(
            text,
            "\nNot verifiable: {}, with neither a row nor a receipt. They may have been filtered.",
            counted(unverifiable, "record")
        )?;
    }
    if rows_short > 0 {
        let events = counted(rows_short, "distinct event");
        writeln!(text, "\nThe store has {events} fewer than the accounts say.")?;
    }
    Ok(format!("{text}\n{}", describe_accounts(&report.accounting)))
}

fn list(text: &mut String, title: &str, ranges: &[Loss]) -> Result<()> {
    if !ranges.is_empty() {
        writeln!(text, "\n{title}:")?;
    }
    for range in ranges.iter().take(MAX_PRINTED_RANGES) {
        writeln!(text, "  {}", printable(&range.to_string()))?;
    }
    if let more @ 1.. = ranges.len().saturating_sub(MAX_PRINTED_RANGES) {
        writeln!(text, "  and {}, which --json lists", counted(more as u64, "more range"))?;
    }
    Ok(())
}
