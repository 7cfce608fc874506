//! The steps that change a destination's events, and how each changes its account.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use weir_core::erasure::Scope;
use weir_core::words::grouped;
use weir_core::{Clock, SystemClock, Timestamp};
use weir_store::feed::{Cursor, Head, Span};

use super::batch::{Batch, BatchSize, Purpose, Sender, Tally};
use super::persons::PersonSync;
use super::session::Session;
use crate::filter::Matcher;
use crate::record::{Applied, Progress, Request, Resend};
use crate::rejections::{MAX_REJECTED, Rejection, Rejections};
use crate::seam::Suspects;
use crate::source::{events_of, from, is_erased};

const ANY_TIME: Timestamp = Timestamp(i64::MIN);
const ALWAYS: Timestamp = Timestamp(i64::MAX);

pub struct Steps<'a> {
    pub session: Session<'a>,
    matcher: Matcher,
    rejections: Option<Rejections>,
    /// What lies between the cursor and the store's head, as that was last seen.
    backlog: Vec<Span>,
    /// The last loss to retention that the rejected events have followed.
    expired_at: Timestamp,
    /// Whether the destination has taken or rejected an event since it was opened.
    pub has_answered: bool,
}

pub enum Sent {
    Nothing,
    /// More events are waiting.
    Some,
    All,
}

impl<'a> Steps<'a> {
    pub fn new(session: Session<'a>) -> Result<Self> {
        let matcher = session.record.matcher()?;
        Ok(Self {
            session,
            matcher,
            rejections: None,
            backlog: Vec::new(),
            expired_at: Timestamp::default(),
            has_answered: false,
        })
    }

    /// Sends the next batch beyond the cursor.
    pub async fn send_new(&mut self, size: &mut BatchSize) -> Result<Sent> {
        let (shared, record) = (self.session.shared, self.session.record.clone());
        let feed = shared.source.feed(&record);
        if self.backlog.is_empty() {
            let head = feed.head().await?;
            self.note_gap(&head).await?;
            self.note_new_log(&head).await?;
            self.backlog = self.session.progress.cursor.spans_to(&head.cursor, &record.project);
            if self.backlog.is_empty() {
                return Ok(Sent::Nothing);
            }
            // After `pause` has returned on any node, no event that is stored later is sent.
            shared.book.refresh().await?;
            if self.session.reload()?.is_paused {
                return Ok(Sent::Nothing);
            }
        }
        let (mut rest, Progress { since, may_hold_before, .. }) =
            (self.backlog.clone(), &self.session.progress);
        let (batch, may_hold_before) =
            (size.take(&feed, &mut rest, *since).await?, *may_hold_before);
        if batch.events > 0 {
            ensure!(
                self.session.progress.failed() < MAX_REJECTED,
                "it has rejected {} events, which is the limit. Fix the cause, and run `weir destination retry`",
                grouped(MAX_REJECTED)
            );
            let Some(tally) =
                self.send(&batch, size, Purpose::Add(may_hold_before), HashSet::new()).await?
            else {
                return Ok(Sent::Some);
            };
            let counts = &mut self.session.progress.counts;
            // The rows that a warehouse had before were counted when it was opened.
            counts.stored += tally.read - tally.held - tally.rewritten;
            counts.filtered += tally.filtered;
            counts.erased += tally.erased;
            self.session.progress.cursor.pass(&batch.spans);
            self.count(tally).await?;
            self.commit().await?;
        }
        self.session.progress.cursor.pass(&batch.spans);
        self.backlog = rest;
        Ok(match (self.backlog.is_empty(), batch.events) {
            (false, _) => Sent::Some,
            (true, 0) => Sent::Nothing,
            (true, _) => Sent::All,
        })
    }

    /// Plans to send again what the cursor passed while the store left out rows, once those are back.
    async fn note_gap(&mut self, head: &Head) -> Result<()> {
        let (progress, project) = (&mut self.session.progress, &self.session.record.project);
        let (known, from) = progress.gap.clone().unwrap_or_else(|| (0, progress.cursor.clone()));
        if head.given_up == known {
            return Ok(());
        }
        if head.given_up < known {
            let spans = from.spans_to(&progress.cursor, project);
            progress.resends.push(Resend {
                spans,
                since: progress.since,
                is_uncounted: true,
                is_rewrite: false,
            });
        }
        progress.gap = (head.given_up > 0).then_some((head.given_up, from));
        self.session.save().await
    }

    /// Starts from the first offset if the embedded log and store were both lost, and begin again.
    async fn note_new_log(&mut self, head: &Head) -> Result<()> {
        let Session { shared, record, progress, .. } = &mut self.session;
        let mut ahead = head.cursor.spans_to(&progress.cursor, &record.project);
        ahead.retain(|it| it.log.is_empty() && record.moved_log.is_none());
        if ahead.is_empty() {
            return Ok(());
        }
        let positions = shared.source.log.positions().await?;
        let is_in_log = |span: &Span| {
            positions.iter().any(|it| it.id == span.place && it.end >= span.offsets.end)
        };
        if ahead.iter().all(is_in_log) {
            return Ok(());
        }
        tracing::warn!(destination = record.name, "the log begins again, and so does the cursor");
        if std::mem::take(&mut progress.start) != Cursor::default() {
            progress.since = progress.since.max(record.created_at);
        }
        (progress.cursor, progress.may_hold_before) = (Cursor::default(), SystemClock.now());
        progress.resends.clear();
        self.session.save().await
    }

    /// Takes in the record's requests, and does one batch of what they ask. `false` if none is left.
    pub async fn send_again(&mut self, size: &mut BatchSize) -> Result<bool> {
        let requests = self.session.record.requests.clone();
        for request in &requests {
            self.plan(request).await?;
        }
        if !requests.is_empty() {
            self.session.save_taking(&requests).await?;
        }
        if self.session.progress.retries > 0 {
            return self.retry(size).await.map(|()| true);
        }
        let Some(Resend { mut spans, since, is_uncounted, is_rewrite }) =
            self.session.progress.resends.first().cloned()
        else {
            return Ok(false);
        };
        let record = self.session.record.clone();
        let batch = size.take(&self.session.shared.source.feed(&record), &mut spans, since).await?;
        let named = self.session.progress.rejections.clone();
        let rejected = self.rejections().await?.entries(&named).map(Rejection::dedup_key).collect();
        let purpose = if is_rewrite { Purpose::Replace } else { Purpose::Add(ALWAYS) };
        let Some(tally) = self.send(&batch, size, purpose, rejected).await? else {
            return Ok(true);
        };
        let is_unchanged =
            tally.delivered + tally.rewritten + tally.duplicates == 0 && tally.rejected.is_empty();
        self.session.progress.count_surplus();
        if is_rewrite && record.is_warehouse() {
            // An event's new name or properties may take it into the filter, or out of it.
            let filtered = &mut self.session.progress.counts.filtered;
            *filtered = (*filtered + tally.rewritten)
                .saturating_sub(tally.delivered + tally.rejected.len() as u64);
        }
        if is_uncounted {
            self.session.progress.counts.stored +=
                tally.delivered - tally.rewritten + tally.rejected.len() as u64;
        }
        self.count(tally).await?;
        let progress = &mut self.session.progress;
        progress.count_surplus();
        progress.resends[0].spans = spans;
        progress.resends.retain(|it| !it.spans.is_empty());
        if is_unchanged {
            self.session.save().await?
        } else {
            self.commit().await?
        }
        Ok(true)
    }

    async fn plan(&mut self, request: &Request) -> Result<()> {
        let (created_at, session) = (self.session.record.created_at, &mut self.session);
        let progress = &mut session.progress;
        match request {
            Request::Rewind(time) => {
                if progress.start == Cursor::default() {
                    progress.since = progress.since.min(*time);
                } else if *time < created_at {
                    (progress.start, progress.since) = (Cursor::default(), *time);
                }
                session.rewind(*time);
            }
            Request::Repair => session.refill(),
            Request::Resend(spans) | Request::Rewrite(spans) => {
                let is_rewrite = matches!(request, Request::Rewrite(_));
                let passed = spans.iter().map(|Span { log, place, offsets }| {
                    let start = offsets.start.max(progress.start.next_of(log, place));
                    let offsets = start..offsets.end.min(progress.cursor.next_of(log, place));
                    Span { log: log.clone(), place: place.clone(), offsets }
                });
                let spans = Vec::from_iter(passed.filter(|it| !it.offsets.is_empty()));
                progress.resends.extend((!spans.is_empty()).then_some(Resend {
                    spans,
                    since: progress.since,
                    is_uncounted: !is_rewrite,
                    is_rewrite,
                }));
            }
            Request::Retry => progress.retries = progress.rejections.len(),
            Request::AcceptLoss => {
                session.count().await?;
                session.progress.counts.stored = session.progress.explained();
            }
        }
        Ok(())
    }

    /// Sends the first list of rejected events again.
    async fn retry(&mut self, size: &mut BatchSize) -> Result<()> {
        let (record, first) = (self.session.record.clone(), self.session.progress.rejections[0]);
        let all =
            Vec::from_iter(self.rejections().await?.entries(&[first]).map(|it| it.span.clone()));
        let (mut spans, feed) = (all, self.session.shared.source.feed(&record));
        let mut found = 0;
        while !spans.is_empty() {
            let mut rest = spans.clone();
            let batch = size.take(&feed, &mut rest, ANY_TIME).await?;
            if let Some(tally) =
                self.send(&batch, size, Purpose::Add(ANY_TIME), HashSet::new()).await?
            {
                found += tally.read - tally.erased;
                self.session.progress.counts.stored -= tally.held;
                self.count(tally).await?;
                spans = rest;
            }
        }
        let progress = &mut self.session.progress;
        progress.counts.erased += first.1.saturating_sub(found);
        progress.rejections.remove(0);
        progress.retries -= 1;
        self.commit().await
    }

    /// Applies the erasures that the destination lacks. Returns whether there were any.
    pub async fn erase(&mut self, persons: &mut PersonSync) -> Result<bool> {
        let (origin, applied) =
            (&self.session.shared.source.origin, self.session.progress.erasures);
        if origin.count_of_orders() == applied.count {
            return Ok(false);
        }
        let all = origin.finished_orders();
        let mut orders = applied.lacking(&all);
        if orders.is_empty() {
            return Ok(false);
        }
        self.session.progress.erasures = Applied::of(&all);
        orders.retain(|it| self.session.record.needs(it));
        if orders.is_empty() {
            return self.session.save().await.map(|()| false);
        }
        self.session.count().await?;
        let removed = self.session.destination.remove(&orders).await?;
        let counts = &mut self.session.progress.counts;
        (counts.delivered, counts.erased) =
            (counts.delivered.saturating_sub(removed), counts.erased + removed);
        self.forget_gone_rejections().await?;
        if self.session.record.is_warehouse()
            && orders.iter().any(|it| matches!(it.scope, Scope::Persons(_)))
        {
            persons.stage(&mut self.session).await?;
        }
        self.commit().await.map(|()| true)
    }

    /// Forgets the rejected events that retention has deleted, which it has counted as expired.
    pub async fn follow_retention(&mut self) -> Result<()> {
        let at = self.session.record.expired.1;
        if std::mem::replace(&mut self.expired_at, at) != at
            && self.forget_gone_rejections().await?
        {
            self.commit().await?;
        }
        Ok(())
    }

    /// A rejection's reason may quote the event, so it goes when the event does.
    async fn forget_gone_rejections(&mut self) -> Result<bool> {
        let (source, record) = (&self.session.shared.source, self.session.record.clone());
        let named = self.session.progress.rejections.clone();
        let mut entries = Vec::from_iter(self.rejections().await?.entries(&named).cloned());
        let (erasures, mut left) = (source.erasures.load_full(), HashSet::new());
        for entries in entries.chunks(crate::rejections::MAX_PER_LIST) {
            let spans = Vec::from_iter(entries.iter().map(|it| it.span.clone()));
            let mut pages = source.feed(&record).read(&spans, from(ANY_TIME)).await?;
            while let Some(page) = pages.next().await? {
                let events =
                    events_of(&*page).into_iter().filter(|it| !is_erased(&erasures, &it.event));
                left.extend(events.map(|it| it.event.dedup_key));
            }
        }
        let cutoff = self.session.shared.expired_before();
        let gone = entries.extract_if(.., |it| !left.contains(&it.dedup_key()));
        let expired = gone.filter(|it| it.received_at < cutoff).count() as u64;
        let progress = &mut self.session.progress;
        let gone = progress.failed().saturating_sub(entries.len() as u64);
        if gone > 0 {
            let was_retrying = std::mem::take(&mut progress.retries) > 0;
            progress.counts.erased += gone - expired;
            progress.counts.stored -= expired;
            progress.rejections.clear();
            self.keep_rejected(entries).await?;
            let progress = &mut self.session.progress;
            progress.retries = if was_retrying { progress.rejections.len() } else { 0 };
        }
        Ok(gone > 0)
    }

    async fn send(
        &mut self,
        batch: &Batch,
        size: &mut BatchSize,
        purpose: Purpose,
        skipped: HashSet<weir_core::DedupKey>,
    ) -> Result<Option<Tally>> {
        self.session.count().await?;
        let (session, matcher) = (&mut self.session, &self.matcher);
        // The store's deduplication knows no event that a restore or retention has taken from it.
        let received_before = session.progress.may_hold_before.max(session.shared.expired_before());
        let latest = session.shared.source.store.settles_after();
        let suspects = Suspects { received_before, latest, ..Suspects::default() };
        Sender { session, matcher, purpose, skipped, suspects }.send(batch, size).await
    }

    /// Counts what the destination has taken or rejected.
    async fn count(&mut self, tally: Tally) -> Result<()> {
        self.has_answered |= tally.delivered + tally.held > 0 || !tally.rejected.is_empty();
        let progress = &mut self.session.progress;
        progress.counts.delivered = (progress.counts.delivered + tally.delivered)
            .saturating_sub(tally.duplicates + tally.rewritten);
        progress.counts.stored = progress.counts.stored.saturating_sub(tally.duplicates);
        if !tally.rejected.is_empty() {
            progress.rejected_at = SystemClock.now();
            self.keep_rejected(tally.rejected).await?;
        }
        Ok(())
    }

    async fn keep_rejected(&mut self, entries: Vec<Rejection>) -> Result<()> {
        self.rejections().await?;
        let (meta, Progress { rejections, retries, .. }) =
            (&*self.session.shared.book.meta, &mut self.session.progress);
        let lists = self.rejections.get_or_insert_default();
        lists.append(meta, (rejections, *retries), entries, SystemClock.now()).await
    }

    async fn commit(&mut self) -> Result<()> {
        self.session.commit().await?;
        let (meta, named) = (&*self.session.shared.book.meta, &self.session.progress.rejections);
        match &mut self.rejections {
            Some(lists) => lists.retain(meta, named).await,
            None => Ok(()),
        }
    }

    async fn rejections(&mut self) -> Result<&Rejections> {
        if self.rejections.is_none() {
            let Session { shared, record, .. } = &self.session;
            self.rejections = Some(Rejections::load(&shared.book.meta, record.id()).await?);
        }
        Ok(self.rejections.get_or_insert_default())
    }
}
