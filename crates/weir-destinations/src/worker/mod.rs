//! The one writer of a destination. It works in rounds, each of which does whatever is due.

mod batch;
mod periodic;
mod persons;
mod session;
mod steps;

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::RwLock;
use tokio::time::sleep;
use weir_core::{Clock, SystemClock, Timestamp};
use weir_runtime::long_step;

use self::batch::BatchSize;
use self::periodic::{FIRST_PAUSE, LONGEST_PAUSE, Periodic};
use self::persons::PersonSync;
use self::session::Session;
use self::steps::Steps;
use crate::address::Kind;
use crate::book::Book;
use crate::kinds::{self, Options};
use crate::record::{Fault, Record, Request};
use crate::seam::Failure;
use crate::source::Source;

const POLL: Duration = Duration::from_millis(100);
/// How often the store is asked for new events while it has none.
const IDLE_POLL: Duration = Duration::from_secs(1);
/// A repair that has not ended after this long is taken to have died with its process.
const LONGEST_REPAIR: Duration = Duration::from_secs(600);

pub struct Settings {
    pub options: Options,
    /// How long past its interval a destination may be behind before health degrades.
    pub lag_after: Duration,
    pub event_retention: Option<Duration>,
}

/// What all workers use.
pub struct Shared {
    pub book: Book,
    pub source: Source,
    pub settings: Settings,
    /// Each round holds it for reading, so a shutdown can wait for those under way.
    pub rounds: RwLock<()>,
}

impl Shared {
    /// Retention may have deleted what was received before this time.
    fn expired_before(&self) -> Timestamp {
        let retention = self.settings.event_retention;
        retention.map_or(Timestamp(i64::MIN), |it| SystemClock.now().minus(it))
    }
}

/// What a worker keeps when it opens its destination again.
struct Memory {
    size: BatchSize,
    persons: PersonSync,
    pause: Duration,
    vacuum: Periodic,
    maintenance: Periodic,
}

/// Runs while the destination is paused or fails too, since an erasure has promised it a time.
/// Only Delta keeps old files, and opening another kind would take a connection for nothing.
async fn vacuum(shared: &Shared, record: &Record) -> Result<Duration> {
    if record.address()?.kind == Kind::Delta
        && let Some(warehouse) = kinds::open(record, &shared.settings.options)?.warehouse()
    {
        warehouse.vacuum().await?;
    }
    Ok(shared.settings.options.vacuum_after / 2)
}

/// Delivers to a destination until it is removed. Its failures go into its record.
pub async fn run(shared: &Shared, record: &Record) -> Result<()> {
    // Each request has its own time limit, and health reports a destination that falls behind.
    let _step = long_step(Duration::MAX);
    let (size, persons) = (BatchSize::new(record.address()?.kind), PersonSync::default());
    let mut memory = Memory {
        size,
        persons,
        pause: FIRST_PAUSE,
        vacuum: Periodic::default(),
        maintenance: Periodic::default(),
    };
    while let Ok(record) = shared.book.latest(record) {
        if let Err(error) = serve(shared, &record, &mut memory).await {
            if shared.book.latest(&record).is_err() {
                break;
            }
            let (cause, now) = (record.describe(&error), SystemClock.now());
            let noted = shared.book.update(&record, |it| {
                if it.fault.as_ref().is_none_or(|it| it.cause != cause) {
                    tracing::warn!(it.project, destination = it.name, cause, "a destination fails");
                }
                let since = it.fault.as_ref().map_or(now, |it| it.since);
                it.fault = Some(Fault { since, cause: cause.clone() });
                Ok(())
            });
            let Ok(record) = noted.await.inspect_err(|error| {
                tracing::warn!(
                    cause,
                    error = format!("{error:#}"),
                    "a destination's failure cannot be saved"
                );
            }) else {
                sleep(LONGEST_PAUSE / 5).await;
                continue;
            };
            let asked = error.downcast_ref::<Failure>().map(|it| it.retry_after);
            back_off(shared, &record, asked.unwrap_or_default(), memory.pause).await;
            memory.pause = LONGEST_PAUSE.min(2 * memory.pause);
        }
    }
    Ok(())
}

/// Waits for as long as the destination has asked, and beyond that until `pause` or a command.
async fn back_off(shared: &Shared, record: &Record, asked: Duration, pause: Duration) {
    let started = Instant::now();
    sleep(asked).await;
    let is_unchanged = |it: Arc<Record>| {
        !it.is_paused && it.requests == record.requests && it.has_settings_of(record)
    };
    while started.elapsed() < pause && shared.book.latest(record).is_ok_and(is_unchanged) {
        sleep(POLL).await;
    }
}

/// Opens the destination, and runs rounds until it is paused or something fails.
async fn serve(shared: &Shared, record: &Record, memory: &mut Memory) -> Result<()> {
    if record.progress.commit.is_some() {
        memory.vacuum.run_if_due(vacuum(shared, record)).await?;
    }
    if record.is_paused {
        sleep(POLL).await;
        return Ok(());
    }
    let mut steps = Steps::new(Session::open(shared, record).await?)?;
    let (mut events_at, mut is_opened_for_repair) = (Instant::now(), true);
    loop {
        let round = shared.rounds.read().await;
        let (now, interval) = (Instant::now(), record.interval());
        let has_died = |began| SystemClock.now().since(began) >= LONGEST_REPAIR;
        if steps.session.reload()?.repairs.iter().any(|it| has_died(it.0)) {
            shared.book.update(record, |it| it.end_repairs(has_died)).await?;
        }
        // A repair opens the destination anew, which finds the tables and files that are gone.
        let latest = steps.session.reload()?;
        if latest.is_paused
            || !latest.has_settings_of(record)
            || !is_opened_for_repair && latest.requests.contains(&Request::Repair)
        {
            return Ok(());
        }
        steps.follow_retention().await?;
        let mut is_busy =
            steps.erase(&mut memory.persons).await? || steps.send_again(&mut memory.size).await?;
        let mut has_backlog = is_busy;
        if !is_busy {
            if now >= events_at {
                events_at = now
                    + match steps.send_new(&mut memory.size).await? {
                        steps::Sent::Nothing => interval.min(IDLE_POLL),
                        steps::Sent::All => interval,
                        steps::Sent::Some => Duration::ZERO,
                    };
            }
            has_backlog = now >= events_at;
            if steps.has_answered || !has_backlog {
                memory.pause = FIRST_PAUSE;
            }
            let maintain = async {
                memory.persons.sync_if_due(&mut steps.session).await?;
                let has_more = steps.session.maintain().await?;
                Ok(if has_more { Duration::ZERO } else { interval.max(IDLE_POLL) })
            };
            memory.maintenance.run_if_due(maintain).await?;
            is_busy = has_backlog || memory.maintenance.is_due();
        }
        memory.vacuum.run_if_due(vacuum(shared, record)).await?;
        // A batch with nothing for the destination succeeds even while that is down.
        if steps.has_answered || !has_backlog {
            if !memory.vacuum.has_failed() && !memory.maintenance.has_failed() {
                steps.session.clear_fault().await?;
            }
            memory.pause = FIRST_PAUSE;
        }
        is_opened_for_repair &= steps.session.record.requests.contains(&Request::Repair);
        drop(round);
        // A round may have had nothing to wait for, and cancellation needs an `await`.
        sleep(if is_busy { Duration::ZERO } else { POLL }).await;
    }
}
