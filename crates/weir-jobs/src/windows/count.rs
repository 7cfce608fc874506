//! Counting windows in pieces that fit into memory. What does not fit is halved: first by time,
//! then by name, and at last by user. So no sender can keep a window from closing.

use std::ops::Range;

use anyhow::{Context, Result, bail};
use weir_core::{Timestamp, Windows};
use weir_store::summaries::Count;

use super::WindowCloser;

/// The most shards that a window's users are split into. Past it, `query.max_memory` is too low.
const MAX_SHARES: u64 = 1 << 12;
const NAME: &str = "concat(project, ':', event)";

pub struct Counting<'a> {
    pub closer: &'a WindowCloser,
    pub windows: Windows,
    pub project: Option<&'a str>,
    /// Only events received before this are counted. With `None`, each window has its own cutoff.
    pub cutoff: Option<Timestamp>,
    /// The start times of the windows to count. If empty, every window in the time range is
    /// counted.
    pub only: &'a [Timestamp],
}

/// One query's work: the events in `times` whose project and name hash to `share` modulo `shares`.
struct Piece {
    times: Range<Timestamp>,
    share: u64,
    shares: u64,
}

/// A result row: project, event name, window start, event count and user count.
type Row = (String, String, i64, u64, u64);
/// The number of result rows saved, and the number of events that they count.
type Totals = (u64, u64);

impl Counting<'_> {
    pub async fn count(&self, times: Range<Timestamp>) -> Result<Totals> {
        let (mut waiting, mut totals) = (vec![Piece { times, share: 0, shares: 1 }], (0, 0));
        while let Some(piece) = waiting.pop_if(|it| !it.times.is_empty()) {
            let counted = self.count_or_halve(&piece, &mut waiting).await;
            let (rows, events) =
                counted.with_context(|| format!("counting up to {}", piece.times.end))?;
            totals = (totals.0 + rows, totals.1 + events);
        }
        Ok(totals)
    }

    async fn count_or_halve(&self, piece: &Piece, waiting: &mut Vec<Piece>) -> Result<Totals> {
        let error = match self.count_at_once(piece).await {
            Err(error) if is_out_of_memory(&error) => error,
            result => return result,
        };
        let &Piece { times: Range { start, end }, share, shares } = piece;
        let middle = self.windows.start_of(Timestamp(start.0.midpoint(end.0)));
        if middle > start {
            let halves = [middle..end, start..middle];
            waiting.extend(halves.map(|times| Piece { times, share, shares }));
        } else if self.has_one_name(piece).await? {
            return self.count_by_users(piece).await;
        } else if shares < MAX_SHARES * MAX_SHARES {
            let half = |share| Piece { times: start..end, share, shares: 2 * shares };
            waiting.extend([share, share + shares].map(half));
        } else {
            return Err(error);
        }
        Ok((0, 0))
    }

    async fn count_at_once(&self, piece: &Piece) -> Result<Totals> {
        let (mut answer, mut totals) =
            (self.closer.sql.run(self.counts_of(piece, ""), self.project), (0, 0));
        while let Some(rows) = answer.next().await? {
            let (rows, events) = self.save(rows).await?;
            totals = (totals.0 + rows, totals.1 + events);
        }
        Ok(totals)
    }

    async fn has_one_name(&self, piece: &Piece) -> Result<bool> {
        let sql =
            format!("SELECT min({NAME}), max({NAME}) FROM events WHERE {}", self.condition(piece));
        let mut answer = self.closer.sql.run(sql, self.project);
        let ends = answer.next::<(Option<String>, Option<String>)>().await?;
        Ok(ends.into_iter().flatten().all(|(least, most)| least == most))
    }

    /// Counts one name in one window by disjoint sets of users, whose counts add up.
    async fn count_by_users(&self, piece: &Piece) -> Result<Totals> {
        let (queries, mut sum) = (&self.closer.sql, None::<Row>);
        let mut waiting = vec![(0, 2), (1, 2)];
        while let Some((share, shares)) = waiting.pop() {
            let users = format!(" AND {} % {shares} = {share}", queries.hash("person_id"));
            match queries.run(self.counts_of(piece, &users), self.project).next::<Row>().await {
                Err(error) if !is_out_of_memory(&error) || shares >= MAX_SHARES => bail!(error),
                Err(_) => waiting.extend([(share, 2 * shares), (share + shares, 2 * shares)]),
                Ok(rows) => {
                    for (project, event, start, events, users) in rows.into_iter().flatten() {
                        let sum = sum.get_or_insert((project, event, start, 0, 0));
                        (sum.3, sum.4) = (sum.3 + events, sum.4 + users);
                    }
                }
            }
        }
        self.save(Vec::from_iter(sum)).await
    }

    fn counts_of(&self, piece: &Piece, more: &str) -> String {
        let (start, condition) =
            (self.closer.sql.floor("timestamp", self.windows.size), self.condition(piece));
        format!(
            "SELECT project, event, {start}, count(*), count(DISTINCT person_id) FROM events
             WHERE {condition}{more} GROUP BY 1, 2, 3"
        )
    }

    fn condition(&self, Piece { times, share, shares }: &Piece) -> String {
        let (queries, Windows { size, lateness }) = (&self.closer.sql, self.windows);
        let own_cutoff =
            format!("{} + {}", queries.floor("timestamp", size), (size + lateness).as_micros());
        let names =
            (*shares > 1).then(|| format!(" AND {} % {shares} = {share}", queries.hash(NAME)));
        let starts = (!self.only.is_empty()).then(|| {
            let starts = Vec::from_iter(self.only.iter().map(|it| it.0.to_string()));
            format!(" AND {} IN ({})", queries.floor("timestamp", size), starts.join(", "))
        });
        format!(
            "timestamp >= {} AND timestamp < {} AND {} < {}{}{}",
            times.start.to_sql(),
            times.end.to_sql(),
            queries.micros("received_at"),
            self.cutoff.map_or(own_cutoff, |it| it.0.to_string()),
            names.unwrap_or_default(),
            starts.unwrap_or_default()
        )
    }

    async fn save(&self, rows: Vec<Row>) -> Result<Totals> {
        let counts =
            Vec::from_iter(rows.into_iter().map(|(project, event, start, events, users)| {
                let (start, size) = (Timestamp(start), self.windows.size);
                let cutoff = self.cutoff.unwrap_or(self.windows.cutoff_of(start));
                Count { size, project, start, event, cutoff, events, users }
            }));
        self.closer.summaries.save_counts(&counts).await?;
        Ok((counts.len() as u64, counts.iter().map(|it| it.events).sum()))
    }
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    error.to_string().contains("query.max_memory")
}
