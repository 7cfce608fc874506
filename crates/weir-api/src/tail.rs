//! `weir tail`: streams the events that any node appends to the log, and refused requests.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use axum::http::StatusCode;
use axum::response::Response;
use axum::{Extension, Json};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use weir_api_types::{TailRequest, Tailed};
use weir_capture::{AccessRole, Refused};
use weir_core::erasure::InForce;
use weir_core::{PartitionId, Purpose, Record, Topic};
use weir_jobs::counters::Counters;
use weir_jobs::orders::ErasureBook;
use weir_jobs::projects::ProjectBook;
use weir_log::Log;
use weir_log::Scan;
use weir_runtime::Supervisor;
use weir_store::Summary;

use crate::access::{Caller, Guard};
use crate::error::Error;
use crate::extract::Use;
use crate::lines::{self, Lines};

const MAX_TAILS: usize = 8;
static TAILS: Semaphore = Semaphore::const_new(MAX_TAILS);

pub async fn tail(
    counters: Use<Counters>,
    erasures: Use<ErasureBook>,
    projects: Use<ProjectBook>,
    log: Use<dyn Log>,
    supervisor: Use<Supervisor>,
    (Extension(caller), Extension(guard)): (Extension<Caller>, Extension<Arc<Guard>>),
    Json(request): Json<TailRequest>,
) -> Result<Response, Error> {
    if request.project.is_some() {
        projects.current().find(request.project.as_deref())?;
    }
    let turn = TAILS.try_acquire().map_err(|_| {
        Error(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{MAX_TAILS} tails are running on this node already"),
        )
    })?;
    Ok(lines::answer(&supervisor, |lines| async move {
        let _turn = turn;
        // Refused requests belong to no project.
        let counters = caller.has_everywhere(AccessRole::Viewer).then_some(&*counters);
        let until_revoked = async {
            while guard.gate.caller_of(&caller.token).is_ok() {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            bail!("the token was revoked, or has expired")
        };
        tokio::select! {
            ended = follow_all(&*log, &projects, counters, &erasures.in_force, &request, &lines) => ended,
            ended = until_revoked => ended,
        }
    }))
}

async fn follow_all(
    log: &dyn Log,
    projects: &ProjectBook,
    counters: Option<&Counters>,
    erasures: &InForce,
    request: &TailRequest,
    lines: &Lines<Tailed>,
) -> Result<()> {
    let (mut followed, mut scans) = (BTreeSet::new(), FuturesUnordered::new());
    let refused_so_far = || counters.map(Counters::refused).unwrap_or_default();
    let mut refused = refused_so_far();
    loop {
        let is_first = followed.is_empty();
        let is_wanted = |topic: &Topic| {
            let other =
                topic.project().zip(request.project.as_deref()).is_some_and(|(a, b)| a != b);
            !topic.is_retry() && !other
        };
        let topics = projects.current().topics().into_iter().filter(is_wanted);
        let new = Vec::from_iter(topics.filter(|it| followed.insert(it.clone())));
        let positions = if new.is_empty() { Vec::new() } else { log.positions().await? };
        for topic in new {
            let own = positions.iter().filter(|it| it.id.topic == topic);
            let ranges =
                own.map(|it| (it.id.partition, if is_first { it.end } else { it.start }..u64::MAX));
            let scan = log.scan(&topic, &ranges.collect()).await?;
            scans.push(follow(scan, topic, request, erasures, lines));
        }
        if is_first {
            lines.send(Tailed::Following).await?;
        }
        // Report refusals while still polling the scans: one queued to send would block this send.
        let between = async {
            tokio::time::sleep(Duration::from_millis(500)).await;
            let before = std::mem::replace(&mut refused, refused_so_far());
            for (reason, now) in &refused {
                let requests =
                    now.requests.saturating_sub(before.get(reason).map_or(0, |it| it.requests));
                if requests > 0 {
                    let refused = Refused { requests, ..now.clone() };
                    lines.send(Tailed::Refused { reason: reason.clone(), refused }).await?;
                }
            }
            anyhow::Ok(())
        };
        tokio::select! {
            Some(ended) = scans.next() => ended?,
            result = between => result?,
        }
    }
}

async fn follow(
    mut scan: Box<dyn Scan>,
    topic: Topic,
    request: &TailRequest,
    erasures: &InForce,
    lines: &Lines<Tailed>,
) -> Result<()> {
    let allows = |wanted: &Option<String>, value: Option<&str>| {
        wanted.is_none() || wanted.as_deref() == value
    };
    while let Some(records) = scan.next().await? {
        for polled in records {
            // Skip canaries, and records that the pipeline will quarantine as unreadable.
            let Ok(record) = Record::decode(&polled.value) else { continue };
            let event = if let Record::Event(event) = &record { Some(event) } else { None };
            if allows(&request.project, Some(record.project()))
                && allows(&request.event, event.map(|it| it.name))
                && allows(&request.distinct_id, event.map(|it| it.distinct_id))
                && !erasures.load().covers(&record, topic.purpose() == Purpose::Historical)
            {
                let place = PartitionId { topic: topic.clone(), partition: polled.partition };
                let (summary, properties) =
                    (Summary::of(&record), event.map(|it| it.properties.into()));
                lines
                    .send(Tailed::Accepted { place, offset: polled.offset, summary, properties })
                    .await?;
            }
        }
        tokio::task::yield_now().await;
    }
    Ok(())
}
