//! Replays items from quarantine into the log. An item leaves quarantine only once it is durable in
//! the log, so a failure between the two steps can duplicate an item but never lose it.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use axum::http::StatusCode;
use axum::{Extension, Json};
use weir_api_types::ReplayPiece;
use weir_capture::ReplayItem;
use weir_capture::{AccessRole, Capture};
use weir_core::{PartitionId, Topic};
use weir_jobs::projects::ProjectBook;
use weir_jobs::queries::Sql;
use weir_jobs::retention::Remover;
use weir_meta::MetaStore;
use weir_meta::with_lease;
use weir_store::{Quarantined, StoreRemover};

use crate::access::Caller;
use crate::error::Error;
use crate::extract::Use;

/// Replays items, and returns for each one the reason it was not replayed, or null if it was.
pub async fn replay(
    capture: Use<Capture>,
    projects: Use<ProjectBook>,
    remover: Use<Remover>,
    meta: Use<dyn MetaStore>,
    sql: Use<Sql>,
    Extension(caller): Extension<Caller>,
    Json(piece): Json<ReplayPiece>,
) -> Result<Json<Vec<Option<String>>>, Error> {
    projects.name_of(Some(&piece.project))?;
    if !caller.has_everywhere(AccessRole::Operator) {
        check_own(&sql, &piece).await?;
    }
    // Spawned, so that a disconnect cannot cancel it between appending items and removing them.
    let faults = tokio::spawn(async move {
        // Without the lease, two concurrent replays could both find an item and append it twice.
        let replay = replay_piece(&capture, &*remover.store, piece);
        with_lease(&*meta, "replay", replay).await.context("the replay did not finish")?
    });
    let faults = faults.await.context("the replay has failed")?;
    faults.map(Json)
}

/// An item's id says nothing of its project, and a replay takes the item out of quarantine.
async fn check_own(
    sql: &Sql,
    ReplayPiece { project, items, .. }: &ReplayPiece,
) -> Result<(), Error> {
    let mut unseen = BTreeSet::from_iter(items.iter().map(|it| (it.id.clone(), it.received_at.0)));
    let mut answer =
        sql.run_for_user("SELECT id, epoch_us(received_at) FROM quarantine".into(), project);
    while let Some(rows) = answer.next::<(String, i64)>().await? {
        rows.iter().for_each(|it| _ = unseen.remove(it));
    }
    let missing = |it: &(String, _)| {
        Error(StatusCode::NOT_FOUND, format!("{:?} is not in the project's quarantine", it.0))
    };
    unseen.first().map(missing).map_or(Ok(()), Err)
}

async fn replay_piece(
    capture: &Capture,
    store: &dyn StoreRemover,
    piece: ReplayPiece,
) -> Result<Vec<Option<String>>, Error> {
    let ReplayPiece { project, items, is_dry_run } = piece;

    let names = items.iter().map(name_of).collect::<Result<Vec<_>, _>>()?;

    let requests = store.requests_of(&names).await.context("no item was replayed")?;
    let faults = capture.replay(&project, &items, &requests, is_dry_run).await;
    let faults = faults.map_err(Error::of_refusal)?;
    let replayed =
        names.into_iter().zip(&faults).filter(|(_, fault)| fault.is_none() && !is_dry_run);
    let replayed = Vec::from_iter(replayed.map(|(name, _)| name));
    if !replayed.is_empty() {
        let released = store.release(&replayed).await;
        released
            .context("the events are in the log, and still in quarantine too. Replay them again")?;
        tracing::info!(project, items = replayed.len(), "replayed from quarantine");
    }
    Ok(faults)
}

fn name_of(ReplayItem { id, received_at, .. }: &ReplayItem) -> Result<Quarantined, Error> {
    let parse = || {
        let [topic, partition, offset] = Vec::from_iter(id.split('/')).try_into().ok()?;
        let place = PartitionId { topic: Topic::new(topic), partition: partition.parse().ok()? };
        Some(Quarantined { place, offset: offset.parse().ok()?, received_at: *received_at })
    };
    let message = || format!("{id:?} is no id of an item in quarantine");
    parse().ok_or_else(|| Error(StatusCode::BAD_REQUEST, message()))
}
