//! The routes behind `weir reference`.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::mem::discriminant;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result};
use axum::Json;
use axum::body::Body;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Response;
use bytesize::ByteSize;
use futures::StreamExt;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio::task::{block_in_place, spawn_blocking};
use weir_capture::{Project, check_name};
use weir_core::reference::{Kind, Lookup};
use weir_reference::{Draft, GeoIp, TableBuilder};

use super::{Error, Shared, lines};
use crate::api::{LoadRequest, Loaded, PersonsRequest, RemoveRequest};
use crate::server::node::Node;

const MAX_TEXT_BYTES: usize = 256;
const MAX_PERSON_PROPERTIES: usize = 100;
/// Further ones wait, so that memory and spooled files stay bounded.
static LOADS: Semaphore = Semaphore::const_new(1);

/// The body is a GeoIP file, or for each row of a table a line: its line in the user's file, its
/// key and an object.
pub async fn load(
    node: Shared,
    Query(request): Query<LoadRequest>,
    body: Body,
) -> Result<Response, Error> {
    let LoadRequest { project, name, key, by, prefix } = request;
    check_name(&name)?;
    check_lengths([&key, &by, &prefix].into_iter().flatten())?;
    let projects = node.projects.current();
    let project = projects.find(project.as_deref())?;
    let (kind, usual_by, usual_prefix) = match &key {
        Some(key) => (Kind::Table, key.clone(), format!("{name}_")),
        None => (Kind::GeoIp, "$ip".into(), "$geoip_".into()),
    };
    let old = predecessor(project, &name, &kind)?;
    let as_key = |name| Some(name).filter(|it| it != "distinct_id");
    let by = by.map(as_key).or(old.map(|it| it.by.clone())).unwrap_or(as_key(usual_by));
    let prefix = prefix.or(old.map(|it| it.prefix.clone())).unwrap_or(usual_prefix);

    let (turn, project) = (LOADS.acquire().await?, project.name.clone());
    let file = spool(&node, body).await?;
    Ok(lines::answer(&node.clone(), |lines| async move {
        let (draft, progress, is_table) = (node.new_draft(), lines.progress.clone(), key.is_some());
        let make = move || {
            let _turn = turn;
            match is_table {
                true => build(&file, &draft, &progress).map(|rows| (draft, Some(rows))),
                false => Ok(GeoIp::open(file.path())?.verify().map(|()| (file, None))?),
            }
        };
        let (draft, rows) = spawn_blocking(make).await??;
        let snapshot = node.keep_snapshot(draft, node.clock.now(), rows).await?;
        let lookup = Lookup { kind, by, prefix, snapshot };
        let version = node.set_lookup(&project, &name, Some(&lookup)).await?;
        lines.send(Loaded { version, lookup }).await
    }))
}

pub async fn persons(node: Shared, Json(request): Json<PersonsRequest>) -> Result<Response, Error> {
    let PersonsRequest { project, properties } = request;
    check_lengths(&properties)?;
    if !(1..=MAX_PERSON_PROPERTIES).contains(&properties.len()) {
        return Err(Error(
            StatusCode::BAD_REQUEST,
            format!("name 1 to {MAX_PERSON_PROPERTIES} properties"),
        ));
    }
    let (projects, kind) = (node.projects.current(), Kind::Persons(properties.clone()));
    let project = projects.find(project.as_deref())?;
    predecessor(project, "person", &kind)?;
    let project = project.name.clone();
    Ok(lines::answer(&node.clone(), |lines| async move {
        let snapshot = node.snapshot_persons(&project, &properties).await?;
        let lookup = Lookup { kind, by: None, prefix: "person_".into(), snapshot };
        let version = node.set_lookup(&project, "person", Some(&lookup)).await?;
        lines.send(Loaded { version, lookup }).await
    }))
}

pub async fn remove(node: Shared, Json(request): Json<RemoveRequest>) -> Result<(), Error> {
    let (RemoveRequest { project, name, purge }, projects) = (request, node.projects.current());
    let project = projects.find(project.as_deref())?;
    let has_had_it = project.references.versions().iter().any(|it| it.lookups.contains_key(&name));
    if project.references.latest(&name).is_some() {
        node.set_lookup(&project.name, &name, None).await?;
    } else if !(purge && has_had_it) {
        let message = format!("there is no lookup {name:?}; `weir reference list` shows them");
        return Err(Error(StatusCode::NOT_FOUND, message));
    }
    if purge {
        node.projects
            .change(|all| Ok(all.change_references(&project.name, |it| it.purge(&name))?))
            .await?;
    }
    Ok(())
}

/// The lookup that a new snapshot would replace, which must be of its kind.
fn predecessor<'a>(
    project: &'a Project,
    name: &str,
    kind: &Kind,
) -> Result<Option<&'a Lookup>, Error> {
    match project.references.latest(name) {
        Some(old) if discriminant(&old.kind) != discriminant(kind) => {
            let message = format!(
                "a lookup of another kind is named `{name}`. Choose another name, or remove that one first"
            );
            Err(Error(StatusCode::BAD_REQUEST, message))
        }
        old => Ok(old),
    }
}

fn check_lengths<'a>(texts: impl IntoIterator<Item = &'a String>) -> Result<(), Error> {
    match texts.into_iter().all(|text| text.len() <= MAX_TEXT_BYTES) {
        true => Ok(()),
        false => Err(Error(
            StatusCode::BAD_REQUEST,
            format!("a name has at most {MAX_TEXT_BYTES} bytes"),
        )),
    }
}

async fn spool(node: &Arc<Node>, body: Body) -> Result<Draft, Error> {
    let (draft, limit) = (node.new_draft(), node.reference.max_bytes);
    let (mut file, mut chunks, mut size) =
        (File::create(draft.path())?, body.into_data_stream(), 0);
    // To the end, since a client whose upload is cut off never reads the reason.
    while let Some(chunk) = chunks.next().await.transpose()? {
        size += chunk.len() as u64;
        if size <= limit {
            block_in_place(|| file.write_all(&chunk))?;
        }
    }
    if size > limit {
        let message =
            format!("it has {}, over {} (reference.max_size)", ByteSize(size), ByteSize(limit));
        return Err(Error(StatusCode::PAYLOAD_TOO_LARGE, message));
    }
    Ok(draft)
}

fn build(file: &Draft, draft: &Draft, progress: &AtomicU64) -> Result<u64> {
    let mut table = TableBuilder::create(draft.path())?;
    for line in BufReader::new(File::open(file.path())?).lines() {
        let line = line?;
        let (number, key, row): (u64, String, &RawValue) = serde_json::from_str(&line)?;
        table.add(&key, row.get()).with_context(|| format!("line {number}"))?;
        progress.fetch_add(1, Ordering::Relaxed);
    }
    Ok(table.finish()?)
}
