//! Reads the catalog's topic, and writes the definitions that the store lacks.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use tokio_util::sync::CancellationToken;
use weir_consume::Ledgers;
use weir_log::Polled;
use weir_runtime::heartbeat;
use weir_store::StoreError;
use weir_store::summaries::{Definition, Kind, Seen, Term};

use super::first_pass::add;
use super::{Catalog, OVER_CAP, Step, topic};
use crate::Failure;

/// How long records are batched, so that the same name from several processes is written once.
const GATHER: Duration = Duration::from_millis(500);
const MAX_GATHERED: usize = 100_000;
const PAUSE: Duration = Duration::from_secs(1);
const PROJECTS_AT_ONCE: usize = 16;

impl Catalog {
    /// Consumes the catalog topic until stopped or until a failure, which [`Self::fault`]
    /// reports. The next run resumes from the last commit.
    pub async fn run_second_pass(&self, stopping: &CancellationToken) {
        let consume = stopping.run_until_cancelled(crate::failure_of(self.consume()));
        if let Some(cause) = consume.await.flatten() {
            self.note(Step::Reading, Err(cause));
        }
    }

    async fn consume(&self) -> Result<(), Failure> {
        let (mut consumer, mut ledgers) = (self.log.subscribe(&topic()).await?, Ledgers::default());
        let (mut gathered, mut due) = (HashMap::default(), None::<Instant>);
        loop {
            heartbeat();
            let wait = due.map_or(GATHER, |at| at.saturating_duration_since(Instant::now()));
            match consumer.poll(wait).await? {
                Polled::Idle => self.note(Step::Reading, Ok::<_, Failure>(())),
                Polled::Assigned(partitions) => {
                    partitions.into_iter().for_each(|it| ledgers.assign(it))
                }
                Polled::Revoked(partitions) => {
                    partitions.into_iter().for_each(|it| ledgers.revoke(it))
                }
                Polled::Skipped(offsets) => {
                    offsets.into_iter().for_each(|(it, to)| ledgers.skip_to(it, to))
                }
                Polled::Lost(losses) => {
                    for loss in losses {
                        tracing::warn!(%loss, "the catalog lacks some names until they come again");
                        ledgers.skip_to(loss.place.partition, loss.offsets.end);
                    }
                    due.get_or_insert_with(Instant::now);
                }
                Polled::Records(poll) => {
                    for (record, charge) in ledgers.charge(poll)? {
                        match serde_json::from_slice(&record.value) {
                            Ok(definition) => add(&mut gathered, definition),
                            Err(error) => {
                                tracing::warn!(%error, "the catalog's topic has a record that is not Weir's")
                            }
                        }
                        // Settling early is safe: offsets are committed only after the write below.
                        ledgers.settle(charge);
                    }
                    due.get_or_insert(Instant::now() + GATHER);
                }
            }
            if due.take_if(|at| Instant::now() >= *at || gathered.len() >= MAX_GATHERED).is_some() {
                while let Err(error) = self.write(&gathered).await {
                    self.note(Step::Writing, Err(error));
                    tokio::time::sleep(PAUSE).await;
                    heartbeat();
                }
                self.note(Step::Writing, Ok::<_, Failure>(()));
                gathered = HashMap::default();
                consumer.commit(&ledgers.take_commit()?).await?;
            }
            // Polling Kafka never yields to the runtime, so yield here to notice a shutdown.
            tokio::task::yield_now().await;
        }
    }

    async fn write(&self, gathered: &HashMap<Term, Seen>) -> Result<(), StoreError> {
        let mut by_project = BTreeMap::<&str, Vec<_>>::new();
        gathered.iter().for_each(|it| by_project.entry(&it.0.project).or_default().push(it));
        for projects in Vec::from_iter(by_project.keys().copied()).chunks(PROJECTS_AT_ONCE) {
            let known = self.store.definitions(projects).await?;
            let sightings = projects.iter().flat_map(|project| &by_project[project]).copied();
            let news = self.news(&known, sightings.collect());
            if !news.is_empty() {
                self.store.define(&news).await?;
                self.written.inc_by(news.len() as u64);
            }
        }
        Ok(())
    }

    /// The definitions that the store lacks. If a project exceeds `max_names`, the earliest win.
    fn news<'a>(
        &self,
        known: &'a [Definition],
        mut sightings: Vec<(&'a Term, &'a Seen)>,
    ) -> Vec<Definition> {
        let mut names = HashMap::<(&str, Kind), HashSet<&str>>::default();
        for Definition { term, .. } in known {
            names.entry((&term.project, term.kind)).or_default().insert(&term.name);
        }
        sightings.sort_by_key(|(term, seen)| (seen.first, *term));
        let mut admitted = HashMap::default();
        for (term, seen) in sightings {
            let (listed, mut new) =
                (names.entry((&term.project, term.kind)).or_default(), term.clone());
            if term.kind == Kind::Unlisted || listed.len() < self.options.max_names {
                listed.insert(&term.name);
            } else if !listed.contains(&*term.name) {
                (new.kind, new.name, new.variant) =
                    (Kind::Unlisted, term.kind.name().into(), OVER_CAP.into());
            }
            add(&mut admitted, Definition { term: new, seen: seen.clone() });
        }
        let known = HashMap::from_iter(known.iter().map(|it| (&it.term, &it.seen)));
        let is_news = |(term, seen): &(Term, Seen)| {
            known.get(term).is_none_or(|old| {
                seen.first < old.first || seen.last.floor(self.options.precision) > old.last
            })
        };
        admitted.into_iter().filter(is_news).map(|(term, seen)| Definition { term, seen }).collect()
    }
}
