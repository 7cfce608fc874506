//! Every route of the admin API.

use std::sync::Arc;

use axum::extract::Query as Parameters;
use axum::{Json, Router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use weir_api_types::*;
use weir_core::erasure::Order;
use weir_destinations::{DestinationStatus, RejectedEvent};
use weir_identity::Person;
use weir_jobs::alerting::Alerting;
use weir_jobs::doctor::Doctor;
use weir_jobs::health::Monitor;
use weir_jobs::services::Services;
use weir_store::sql::{Note, Query};
use weir_watch::{Problem, Trace};

use crate::access::Guard;
use crate::extract::Use;
use crate::openapi::Api;
use crate::{
    bucket, destinations, erasure, evidence, health, nodes, persons, projects, reference, replay,
    sql, summaries, tail, transfer, transform,
};

/// One line of a SQL response: an array for a row, or an object for anything else. A response whose
/// last line has neither `rows` nor `error` was truncated.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes what the engines write")]
enum SqlLine {
    Row(Vec<Value>),
    Note(Note),
}

#[derive(Deserialize)]
struct After {
    after: Option<i64>,
}

/// The routes, with their OpenAPI description.
pub fn all(guard: Arc<Guard>) -> (Router<Arc<Services>>, Value) {
    let mut api = Api::new(guard);
    health(&mut api);
    data(&mut api);
    settings(&mut api);
    delivery(&mut api);
    crate::quality::routes(&mut api);
    crate::charts::routes(&mut api);
    crate::people::routes(&mut api);
    crate::sign_in::routes(&mut api);
    transfers(&mut api);
    api.finish()
}

fn health(api: &mut Api<Arc<Services>>) {
    let history = async |monitor: Use<Monitor>, Parameters(it): Parameters<After>| {
        Json(monitor.history.after(it.after.unwrap_or(0)))
    };
    api.get("/metrics", "Metrics", health::metrics)
        .gives_as::<String>("application/openmetrics-text");
    api.get(
        "/api/status",
        "Health and the accounts, checked now",
        async |monitor: Use<Monitor>| Json(monitor.status().await),
    )
    .gives::<ServerStatus>();
    api.get("/api/history", "Rates of the last hour, as this node has seen them", history)
        .takes_number("after")
        .gives::<Vec<Moment>>();
    api.get("/api/doctor", "What is wrong, and what to do", async |doctor: Use<Doctor>| {
        Json(doctor.diagnose().await)
    })
    .gives::<Diagnosis>();
    api.get("/api/alerts", "The alerts that are firing", async |alerting: Use<Alerting>| {
        Json(alerting.firing())
    })
    .gives::<Vec<Problem>>();
    api.post("/api/alerts/test", "Try the webhook", health::test_alerts).gives_nothing();
    api.post("/api/nodes/forget", "Stop missing the node with this name", nodes::forget)
        .takes::<String>()
        .gives_nothing();
    api.post(
        "/api/audit",
        "Look up the log in the store and the store in each warehouse, and read the bucket",
        evidence::audit,
    )
    .takes::<AuditRequest>()
    .gives_in_time::<Audited>();
    api.post("/api/trace", "Where an event is", evidence::trace)
        .takes::<TraceRequest>()
        .gives_in_time::<Trace>();
    api.post("/api/tail", "Events and refusals as they come", tail::tail)
        .takes::<TailRequest>()
        .gives_in_time::<Tailed>();
}

fn data(api: &mut Api<Arc<Services>>) {
    api.post(
        sql::PATH,
        "Run a query, or change a view. A read token can query too",
        sql::run_or_change,
    )
    .takes::<Query>()
    .gives_lines_of::<SqlLine>();
    api.post(
        "/api/quarantine/replay",
        "Replay items. Gives for each why it stays, or null",
        replay::replay,
    )
    .with_bodies_of(MAX_REPLAY_BYTES)
    .takes::<ReplayPiece>()
    .gives::<Vec<Option<String>>>();
    api.post("/api/persons/show", "A person", persons::show)
        .takes::<PersonRequest>()
        .gives::<Person>();
    api.post(
        "/api/persons/find",
        "The persons who have an address, an id or a value",
        persons::find,
    )
    .takes::<FindRequest>()
    .gives_in_time::<Found>();
    api.post("/api/persons/export", "All that is held on a person", persons::export)
        .takes::<PersonRequest>()
        .gives_in_time::<Held>();
    api.post("/api/persons/split", "Take an id away from its person", persons::split)
        .takes::<PersonRequest>()
        .gives::<Split>();
    api.post("/api/persons/check", "Read all persons against their checksums", persons::check)
        .gives_in_time::<PersonsChecked>();
    api.post("/api/persons/rebuild", "Build persons from the stored events", persons::rebuild)
        .gives_in_time::<Rebuilt>();
    api.get("/api/erasures", "All erasures and deletions", erasure::list).gives::<Vec<Order>>();
    api.post("/api/erasures", "Erase persons or delete junk", erasure::erase)
        .with_bodies_of(MAX_ERASE_BYTES)
        .takes::<EraseRequest>()
        .gives_in_time::<Erased>();
    api.post("/api/windows/recompute", "Count closed windows again", summaries::recompute)
        .takes::<RecomputeRequest>()
        .gives_in_time::<Recomputed>();
    api.post(
        "/api/catalog/forget",
        "Take names out of the catalog. Gives how many",
        summaries::forget,
    )
    .takes::<ForgetRequest>()
    .gives::<usize>();
    api.post(
        "/api/catalog/rebuild",
        "Build the catalog from the stored events",
        summaries::rebuild,
    )
    .gives_in_time::<Rebuilt>();
}

fn settings(api: &mut Api<Arc<Services>>) {
    api.get("/api/keys", "The keys of all projects", projects::keys).gives::<Vec<ListedKey>>();
    api.get("/api/tokens", "The read tokens, without their values", projects::tokens)
        .gives::<Vec<ListedToken>>();
    api.get("/api/blocked", "The block list", projects::blocked).gives::<Vec<String>>();
    api.get("/api/overflow", "What is forced to overflow", projects::forced).gives::<Vec<String>>();
    api.get("/api/upstreams", "The upstreams, with their accounts", projects::upstreams)
        .gives::<Vec<UpstreamStatus>>();
    api.post(
        "/api/projects",
        "Change projects, keys, tokens, overflow, upstreams or the block list",
        projects::change,
    )
    .takes::<ProjectChange>()
    .gives_nothing();
    api.post("/api/transform", "Try a project's workers, after any change", transform::workers)
        .takes::<WorkersRequest>()
        .gives::<Workers>();
    api.get("/api/projects", "The projects as they are stored", projects::list).internal();
}

fn delivery(api: &mut Api<Arc<Services>>) {
    api.get(
        "/api/destinations",
        "The destinations, with their accounts taken now",
        destinations::list,
    )
    .gives::<Vec<DestinationStatus>>();
    api.post("/api/destinations", "Add a destination", destinations::add)
        .takes::<AddDestination>()
        .gives::<AddedDestination>();
    api.post(
        "/api/destinations/change",
        "Pause, resume, rewind, retry or remove one",
        destinations::change,
    )
    .takes::<ChangeDestination>()
    .gives_nothing();
    api.post(
        "/api/destinations/test",
        "Try a destination's address and credentials",
        destinations::test,
    )
    .takes::<DestinationName>()
    .gives_in_time::<bool>();
    api.post(
        "/api/destinations/failures",
        "The events that one has rejected",
        destinations::failures,
    )
    .takes::<FailuresRequest>()
    .gives::<Vec<RejectedEvent>>();
}

fn transfers(api: &mut Api<Arc<Services>>) {
    api.post("/api/import", "A piece of an import", transfer::import).internal();
    api.post("/api/import/state", "How far an import has got", transfer::import_state).internal();
    api.post("/api/import/persons", "Restore persons", transfer::restore)
        .with_bodies_of(MAX_RESTORE_BYTES)
        .internal();
    api.post(transfer::PLAN_PATH, "The query of an export", transfer::plan_export).internal();
    api.post(transfer::ROWS_PATH, "The rows of an export", transfer::export).internal();
    api.post("/api/backup", "The files that a backup lacks", transfer::back_up)
        .with_bodies_of(MAX_STAMPS_BYTES)
        .internal();
    api.post(
        "/api/bucket/rescue",
        "Records that a replaced server had not uploaded",
        bucket::rescue,
    )
    .with_bodies_of(MAX_RESCUED_BYTES)
    .internal();
    api.post("/api/reference/load", "Upload reference data", reference::load).internal();
    api.post("/api/reference/persons", "Enrich events from persons", reference::persons).internal();
    api.post("/api/reference/remove", "End a lookup", reference::remove).internal();
}
