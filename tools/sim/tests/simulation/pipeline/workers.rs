//! Simulated workers, and the network in front of them.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use axum::http;
use reqwest::{Request, Response};
use serde_json::{Value, json};
use tokio::time::sleep;
use weir_transform::network::{Connection, Network};
use weir_transform::{Fault, FaultKind};

use super::Scene;
use super::events::{Kind, Sent};
use super::process::Process;
use crate::world::World;

pub const URLS: [&str; 2] = ["http://a.invalid/", "http://b.invalid/"];
const TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Mood {
    #[default]
    Well,
    Slow,
    Lying,
    Busy,
    Down,
}

impl Mood {
    pub fn draw(world: &World) -> Self {
        world.one_of([Self::Well, Self::Slow, Self::Lying, Self::Lying, Self::Busy, Self::Down])
    }
}

pub struct Workers(pub Arc<Process>);

fn respond(status: u16, body: String) -> Result<Response, Fault> {
    Ok(http::Response::builder().status(status).body(body).unwrap().into())
}

fn fail(kind: FaultKind) -> Result<Response, Fault> {
    Err(Fault { kind, cause: "injected".into() })
}

fn result_for(sent: &mut Sent) -> Value {
    match sent.kind {
        Kind::Changed => {
            json!({"action": "keep", "properties": {"number": sent.number, "changed": true}})
        }
        Kind::Filtered => json!({"action": "filter"}),
        Kind::Rejected => json!({"action": "reject"}),
        Kind::Deferred(times) if sent.failures < times => {
            sent.failures += 1;
            json!({"action": "retry"})
        }
        _ => json!({"action": "keep"}),
    }
}

/// A wrong answer with status 200, which would lose, double or mix up events if it were believed.
fn lie(world: &World, mut results: Vec<Value>) -> String {
    match world.number(0..=4) {
        0 => _ = results.pop(),
        1 => results.push(results[0].clone()),
        2 if results.len() > 1 => results.rotate_left(1),
        3 => return json!({ "results": results }).to_string()[..20].into(),
        _ => results[0] = json!({"id": "0", "action": "filter"}),
    }
    json!({ "results": results }).to_string()
}

#[async_trait]
impl Network for Workers {
    async fn send(&self, request: Request, _: Connection) -> Result<Response, Fault> {
        let Scene { world, model, .. } = &*self.0.scene;
        let worker = URLS.iter().position(|url| *url == request.url().as_str()).unwrap();
        let body = request.body().and_then(|it| it.as_bytes()).unwrap();
        let body: Value = serde_json::from_slice(body).unwrap();
        let events = body["events"].as_array().unwrap();
        // A probe event has no number.
        let number = |event: &Value| event["properties"]["number"].as_u64().map(|it| it as usize);
        let numbers = Vec::from_iter(events.iter().filter_map(number));
        let blame = || numbers.iter().for_each(|it| model.lock().events[*it].failures += 1);
        let has = |kind| numbers.iter().any(|it| model.lock().events[*it].kind == kind);
        world.note("call", (worker, &numbers));
        world.delay().await;

        let mood = self.0.moods.lock()[worker];
        if mood == Mood::Down && world.strikes("worker down", 1) {
            return fail(FaultKind::Unreachable);
        }
        if mood == Mood::Busy && world.strikes("busy worker", 2) {
            blame();
            return respond(503, String::new());
        }
        if mood == Mood::Slow && world.strikes("slow worker", 1) {
            let time = world.millis(100..=1_400);
            sleep(time.min(TIMEOUT)).await;
            if time > TIMEOUT {
                blame();
                return fail(FaultKind::TimedOut);
            }
        }
        if has(Kind::Oversized) {
            return respond(413, String::new());
        }
        if has(Kind::Poison) {
            // Count the failure only against poison events: the others must not be quarantined.
            numbers.iter().for_each(|it| {
                let sent = &mut model.lock().events[*it];
                sent.failures += usize::from(sent.kind == Kind::Poison);
            });
            return respond(500, String::new());
        }
        let results = Vec::from_iter(events.iter().map(|event| {
            let keep = || json!({"action": "keep"});
            let mut result =
                number(event).map_or_else(keep, |it| result_for(&mut model.lock().events[it]));
            result["id"] = event["id"].clone();
            result
        }));
        if mood == Mood::Lying && world.strikes("lying worker", 2) {
            blame();
            return respond(200, lie(world, results));
        }
        respond(200, json!({ "results": results }).to_string())
    }
}
