//! The last steps of an import: restoring its persons, and printing what became of every row.

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use weir_api_types::{Bookmark, Restoration, RestoreRequest};
use weir_core::words::grouped;
use weir_identity::Restored;
use weir_watch::{Accounting, Status};

use super::persons::Persons;
use super::sender::Sender;
use crate::commands::{counted, print, sql_name};

const PERSONS_AT_ONCE: usize = 2_000;
const BYTES_AT_ONCE: usize = 2 << 20;

#[derive(Default)]
pub struct PersonCounts {
    rows: u64,
    rejected: u64,
    whole: u64,
    in_part: u64,
    erased: u64,
}

impl PersonCounts {
    /// Counts a row of persons. Every rejection is printed, since only events can be quarantined.
    pub fn note_row(&mut self, rejection: Option<String>, sender: &Sender) {
        self.rows += 1;
        if let Some(rejection) = rejection {
            self.rejected += 1;
            sender.show_rejection(0, &rejection);
        }
    }

    pub fn restore(&mut self, persons: Persons, sender: &Sender) -> Result<()> {
        let (mut waiting, mut bytes) = (Vec::new(), 0);
        persons.for_each(|person| {
            bytes += person.properties.len() + person.ids().map(str::len).sum::<usize>();
            waiting.push(person);
            if waiting.len() < PERSONS_AT_ONCE && bytes < BYTES_AT_ONCE {
                return Ok(());
            }
            bytes = 0;
            self.send(std::mem::take(&mut waiting), sender)
        })?;
        self.send(waiting, sender)
    }

    fn send(&mut self, persons: Vec<Restored>, sender: &Sender) -> Result<()> {
        let request = RestoreRequest { project: sender.project.clone(), persons };
        let outcomes: Vec<_> =
            sender.with_retries(|| sender.client.ask("/api/import/persons", &request))?;
        for (person, outcome) in request.persons.iter().zip(outcomes) {
            match outcome {
                Restoration::Whole => self.whole += 1,
                Restoration::Erased => self.erased += 1,
                Restoration::InPart(warnings) => {
                    self.in_part += 1;
                    let root = &person.root;
                    sender
                        .tell(&format!("restored in part: the person of {root:.100?}: {warnings}"));
                }
            }
        }
        Ok(())
    }

    fn read(&self) -> String {
        let (accepted, rejected) = (grouped(self.rows - self.rejected), grouped(self.rejected));
        let rows = counted(self.rows, "row");
        format!("Read {rows} of persons: {accepted} accepted, {rejected} rejected.\n")
    }
}

pub fn of_dry_run(sender: &Sender, persons: &PersonCounts, room_bytes: Option<u64>) -> Result<()> {
    let (Bookmark { rows, rejected, .. }, report) = (&sender.sent, &sender.report);
    print(format!(
        "Dry run. Read {}: {} would be accepted, {} rejected.\n\
         They would take about {} in the store, and {} in the log until its retention is over or the space is needed.\n",
        counted(*rows, "row"),
        grouped(rows - rejected),
        grouped(*rejected),
        ByteSize(report.store_bytes),
        ByteSize(report.log_bytes),
    ))?;
    if persons.rows > 0 {
        print(persons.read())?;
    }
    room_bytes.map_or(Ok(()), |free_bytes| {
        print(format!("Imports may add {} to the data directory.\n", ByteSize(free_bytes)))
    })
}

/// Prints the summary, from a count of the stored rows and not of the sent ones.
pub fn of_run(
    sender: &Sender,
    persons: &PersonCounts,
    before: Accounting,
    after: &Status,
    is_counted: bool,
) -> Result<()> {
    let Bookmark { run, rows, rejected, .. } = &sender.sent;
    if *rows > 0 || persons.rows == 0 {
        let warned = "CASE WHEN CAST(warnings AS text) != '{}' THEN 1 END";
        let sql = format!(
            "SELECT count(*), count({warned}) FROM events WHERE key_name = {}",
            sql_name(run)
        );
        let [stored, warned] = counts::<2>(sender, sql)?;
        let accepted = rows - rejected;
        let may_have_reused =
            stored < accepted && after.accounting.quarantined > before.quarantined;
        let reused = if may_have_reused { count_reused(sender)?.min(accepted - stored) } else { 0 };
        let has_workers = after.topics.iter().any(|it| it.topic.project().is_some());
        let is_transformed = has_workers || after.accounting.filtered > before.filtered;
        print(format!(
            "Read {}: {} accepted, {} rejected.\nOf the accepted: {} stored, {} there already{}{}{}.\n",
            counted(*rows, "row"),
            grouped(accepted),
            grouped(*rejected),
            grouped(stored),
            grouped(accepted.saturating_sub(stored + reused)),
            if after.accounting.erased > before.erased { " or erased" } else { "" },
            if is_transformed { " or held back by a transform" } else { "" },
            if reused > 0 {
                format!(", {} quarantined as reused_id", grouped(reused))
            } else {
                "".into()
            },
        ))?;
        if stored > 0 {
            print(format!("The new events have key_name = '{run}'.\n"))?;
        }
        if stored > 0 && !is_counted {
            print(
                "The server is still adding them to event_counts, and needs no further command.\n",
            )?;
        }
        if warned > 0 {
            let events = counted(warned, "event");
            print(format!("The column `warnings` has something to say of {events}.\n"))?;
        }
        if *rejected > 0 {
            print(
                "`weir quarantine list --items` has each rejected row, with its line and its cause.\n",
            )?;
        }
    }
    if persons.rows > 0 {
        let [whole, in_part, erased] =
            [persons.whole, persons.in_part, persons.erased].map(grouped);
        print(format!(
            "{}Of their persons: {whole} restored, {in_part} in part, {erased} left out as erased.\n",
            persons.read()
        ))?;
    }
    let read = rows + persons.rows;
    ensure!(read == 0 || rejected + persons.rejected < read, "no row was usable");
    Ok(())
}

/// Counts the rows that were quarantined for reusing another event's id.
fn count_reused(sender: &Sender) -> Result<u64> {
    let run = sql_name(&sender.sent.run);
    let sql =
        format!("SELECT count(*) FROM quarantine WHERE key_name = {run} AND reason = 'reused_id'");
    let [count] = counts::<1>(sender, sql)?;
    Ok(count)
}

/// Runs a query that returns one row of `N` counts.
fn counts<const N: usize>(sender: &Sender, sql: String) -> Result<[u64; N]> {
    let mut rows = Vec::<Vec<String>>::new();
    sender.client.query(sql, None, &mut rows).context("the rows are imported, but not counted")?;
    let counts =
        rows.iter().flatten().map(|it| it.parse::<u64>()).collect::<Result<Vec<_>, _>>()?;
    <[u64; N]>::try_from(counts).ok().context("the count has no row")
}
