use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::mem::discriminant;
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
use weir_api_types::{LoadRequest, Loaded, PersonsRequest, RemoveRequest};
use weir_capture::{Project, check_name};
use weir_core::reference::{Kind, Lookup};
use weir_core::{Clock, SystemClock};
use weir_jobs::projects::ProjectBook;
use weir_jobs::reference::ReferenceData;
use weir_reference::{Draft, GeoIp, TableBuilder};
use weir_runtime::Supervisor;

use crate::error::Error;
use crate::extract::Use;
use crate::lines;

const MAX_TEXT_BYTES: usize = 256;
const MAX_PERSON_PROPERTIES: usize = 100;
/// The most concurrent uploads. Further ones wait, which bounds memory and spooled files.
static LOADS: Semaphore = Semaphore::const_new(1);

/// Loads an uploaded lookup table or GeoIP file. A table arrives as NDJSON, with one array for each
/// row: `[line number in the user's file, key, {other columns}]`.
pub async fn load(
    projects: Use<ProjectBook>,
    references: Use<ReferenceData>,
    supervisor: Use<Supervisor>,
    Query(request): Query<LoadRequest>,
    body: Body,
) -> Result<Response, Error> {
    let LoadRequest { project, name, key, by, prefix } = request;
    check_name(&name)?;
    check_lengths([&key, &by, &prefix].into_iter().flatten())?;
    let all = projects.current();
    let project = all.find(project.as_deref())?;
    let (kind, usual_by, usual_prefix) = match &key {
        Some(key) => (Kind::Table, key.clone(), format!("{name}_")),
        None => (Kind::GeoIp, "$ip".into(), "$geoip_".into()),
    };
    let old = predecessor(project, &name, &kind)?;
    let as_key = |name| Some(name).filter(|it| it != "distinct_id");
    let by = by.map(as_key).or(old.map(|it| it.by.clone())).unwrap_or(as_key(usual_by));
    let prefix = prefix.or(old.map(|it| it.prefix.clone())).unwrap_or(usual_prefix);

    let (turn, project) = (LOADS.acquire().await?, project.name.clone());
    let file = spool(&references, body).await?;
    Ok(lines::answer(&supervisor, |lines| async move {
        let (draft, progress, is_table) =
            (references.new_draft(), lines.progress.clone(), key.is_some());
        let make = move || {
            let _turn = turn;
            match is_table {
                true => build(&file, &draft, &progress).map(|rows| (draft, Some(rows))),
                false => Ok(GeoIp::open(file.path())?.verify().map(|()| (file, None))?),
            }
        };
        let (draft, rows) = spawn_blocking(make).await??;
        let snapshot = references.keep_snapshot(draft, SystemClock.now(), rows).await?;
        let lookup = Lookup { kind, by, prefix, snapshot };
        let version = references.set_lookup(&project, &name, Some(&lookup)).await?;
        lines.send(Loaded { version, lookup }).await
    }))
}

pub async fn persons(
    projects: Use<ProjectBook>,
    references: Use<ReferenceData>,
    supervisor: Use<Supervisor>,
    Json(request): Json<PersonsRequest>,
) -> Result<Response, Error> {
    let PersonsRequest { project, properties } = request;
    check_lengths(&properties)?;
    if !(1..=MAX_PERSON_PROPERTIES).contains(&properties.len()) {
        return Err(Error(
            StatusCode::BAD_REQUEST,
            format!("name 1 to {MAX_PERSON_PROPERTIES} properties"),
        ));
    }
    let (all, kind) = (projects.current(), Kind::Persons(properties.clone()));
    let project = all.find(project.as_deref())?;
    predecessor(project, "person", &kind)?;
    let project = project.name.clone();
    Ok(lines::answer(&supervisor, |lines| async move {
        let snapshot = references.snapshot_persons(&project, &properties).await?;
        let lookup = Lookup { kind, by: None, prefix: "person_".into(), snapshot };
        let version = references.set_lookup(&project, "person", Some(&lookup)).await?;
        lines.send(Loaded { version, lookup }).await
    }))
}

pub async fn remove(
    projects: Use<ProjectBook>,
    references: Use<ReferenceData>,
    Json(request): Json<RemoveRequest>,
) -> Result<(), Error> {
    let (RemoveRequest { project, name, purge }, all) = (request, projects.current());
    let project = all.find(project.as_deref())?;
    let has_had_it = project.references.versions().iter().any(|it| it.lookups.contains_key(&name));
    if project.references.latest(&name).is_some() {
        references.set_lookup(&project.name, &name, None).await?;
    } else if !(purge && has_had_it) {
        let message = format!("there is no lookup {name:?}; `weir reference list` shows them");
        return Err(Error(StatusCode::NOT_FOUND, message));
    }
    if purge {
        projects
            .change(|all| Ok(all.change_references(&project.name, |it| it.purge(&name))?))
            .await?;
    }
    Ok(())
}

/// Returns the existing lookup named `name`, if any. Fails if its kind differs from `kind`.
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

async fn spool(references: &ReferenceData, body: Body) -> Result<Draft, Error> {
    let (draft, limit) = (references.new_draft(), references.max_bytes);
    let (mut file, mut chunks, mut size) =
        (File::create(draft.path())?, body.into_data_stream(), 0);
    // Read the body to its end, since a client whose upload is cut off never sees the error.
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
