//! Made-up traffic of a web shop.

use std::io::Write;

use anyhow::Result;
use fastrand::Rng;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use uuid::{Builder, Uuid};
use weir_core::{Clock, SystemClock, Timestamp};

pub const KEY: &str = "phc_benchmark";
pub const BATCH_EVENTS: usize = 100;
pub const PERSONS: usize = 1_000_000;
const USERS: f64 = 100_000.0;
const PAGES: [&str; 8] = ["", "pricing", "docs", "blog", "cart", "checkout", "search", "account"];
const BROWSERS: [(&str, &str, &str); 4] = [
    ("Chrome", "Windows", "Desktop"),
    ("Safari", "iOS", "Mobile"),
    ("Firefox", "Linux", "Desktop"),
    ("Chrome", "Android", "Mobile"),
];

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Kind {
    Standard,
    /// With random (version 4) ids, which are the slowest to check for duplicates
    RandomIds,
    /// Each event updates one of a million persons, in turn
    Persons,
}

pub struct Request {
    pub path: &'static str,
    pub gzip: Vec<u8>,
}

pub fn generate(kind: Kind, batches: usize) -> Result<Vec<Request>> {
    let (mut rng, start) = (Rng::with_seed(1), SystemClock.now());
    let at = |index| Timestamp(start.0 + index as i64 * 1_000);
    (0..batches).map(|index| request(kind, &mut rng, index, at(index))).collect()
}

/// Batches of browser events in capture v0, in turn with batches of server events in v1.
pub fn request(kind: Kind, rng: &mut Rng, index: usize, at: Timestamp) -> Result<Request> {
    let is_browser = index.is_multiple_of(2);
    let batch = Vec::from_iter((0..BATCH_EVENTS).map(|place| match kind {
        Kind::Persons => update(rng, at, (index * BATCH_EVENTS + place) % PERSONS),
        _ => event(rng, at, is_browser, kind == Kind::RandomIds),
    }));
    let (path, body) = match is_browser {
        true => ("/e/", json!({"api_key": KEY, "batch": batch, "sent_at": at})),
        false => ("/i/v1/analytics/events", json!({"created_at": at, "batch": batch})),
    };
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(&serde_json::to_vec(&body)?)?;
    Ok(Request { path, gzip: gzip.finish()? })
}

fn event(rng: &mut Rng, at: Timestamp, is_browser: bool, random_id: bool) -> Value {
    let user = (USERS * rng.f64().powi(3)) as u64;
    let (mut name, mut properties) = match is_browser {
        true => (pick(rng, &["$pageview", "$autocapture", "$pageleave"]), browser(rng, user, at)),
        false => (pick(rng, &["order placed", "invoice paid", "api call"]), server(rng, user)),
    };
    match rng.u8(..100) {
        0 => (name, properties["$anon_distinct_id"]) = ("$identify", json!(of_user(user, 1))),
        1..=3 => {
            properties["$set"] = json!({"plan": pick(rng, &["free", "pro"]), "seats": rng.u8(..)})
        }
        _ => {}
    }
    let ordered = uuid_at(rng, at);
    let uuid = match random_id {
        true => Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid(),
        false => ordered,
    };
    let id = format!("user-{user}");
    json!({"uuid": uuid, "event": name, "distinct_id": id, "timestamp": at, "properties": properties})
}

/// The ids are random, which is the worst for the follower.
fn update(rng: &mut Rng, at: Timestamp, person: usize) -> Value {
    let (plan, email) = (pick(rng, &["free", "pro"]), format!("user-{person}@shop.example"));
    let properties = json!({"$set": {"plan": plan, "seats": rng.u8(..), "email": email}});
    let (uuid, id) = (uuid_at(rng, at), of_user(person as u64, 0));
    json!({"uuid": uuid, "event": "$set", "distinct_id": id, "timestamp": at, "properties": properties})
}

fn uuid_at(rng: &mut Rng, at: Timestamp) -> Uuid {
    let random = std::array::from_fn(|_| rng.u8(..));
    Builder::from_unix_timestamp_millis(at.0 as u64 / 1_000, &random).into_uuid()
}

fn browser(rng: &mut Rng, user: u64, at: Timestamp) -> Value {
    let (browser, os, device) = BROWSERS[user as usize % BROWSERS.len()];
    let (path, version) = (format!("/{}/{}", pick(rng, &PAGES), rng.u16(..500)), 120 + user % 20);
    let (width, height) = [(1_920, 1_080), (390, 844), (1_440, 900)][user as usize % 3];
    let mut properties = json!({
        "$os": os,
        "$os_version": format!("{}.0", 10 + user % 8),
        "$browser": browser,
        "$browser_version": version,
        "$browser_language": (["en-US", "de-DE", "ja-JP"][user as usize % 3]),
        "$device_type": device,
        "$device_id": of_user(user, 1),
        "$session_id": of_user(user, 2),
        "$window_id": of_user(user, 3),
        "$insert_id": String::from_iter((0..16).map(|_| rng.digit(36))),
        "$time": at.0 as f64 / 1e6,
        "$timezone": (["America/New_York", "Europe/Berlin", "Asia/Tokyo"][user as usize % 3]),
        "$current_url": format!("https://shop.example{path}"),
        "$host": "shop.example",
        "$pathname": path,
        "$referrer": pick(rng, &["$direct", "https://search.example/", "https://news.example/"]),
        "$raw_user_agent": format!("Mozilla/5.0 ({os}) AppleWebKit/537.36 {browser}/{version}.0"),
        "$screen_height": height,
        "$screen_width": width,
        "$viewport_height": height - rng.u16(80..200),
    });
    let rest = json!({
        "$viewport_width": width,
        "$lib": "web",
        "$lib_version": "1.455.2",
        "$is_identified": !user.is_multiple_of(3),
        "$process_person_profile": !user.is_multiple_of(3),
        "$recording_status": "disabled",
        "$active_feature_flags": ["new-cart"],
        "$feature/new-cart": user.is_multiple_of(2),
        "$session_timeout_ms": 1_800_000,
        "$prev_pageview_duration": f64::from(rng.u16(..)) / 100.0,
        "$max_scroll": rng.u16(..4_000),
        "$event_type": pick(rng, &["click", "submit", "change"]),
        "$el_text": pick(rng, &["Add to cart", "Sign in", "Read more", "Next"]),
        "utm_source": pick(rng, &["mail", "search", "social"]),
        "utm_medium": pick(rng, &["cpc", "organic"]),
        "utm_campaign": format!("winter-{}", rng.u8(..12)),
        "title": format!("Shop | {}", pick(rng, &PAGES)),
        "cart_items": rng.u8(..6),
        "theme": pick(rng, &["light", "dark"]),
        "token": KEY,
    });
    for (name, value) in rest.as_object().into_iter().flatten() {
        properties[name] = value.clone();
    }
    properties
}

fn server(rng: &mut Rng, user: u64) -> Value {
    json!({
        "order_id": format!("order-{}", rng.u32(..)),
        "total": f64::from(rng.u16(..)) / 100.0,
        "currency": pick(rng, &["USD", "EUR", "JPY"]),
        "items": rng.u8(1..9),
        "region": pick(rng, &["us-east", "eu-central", "ap-northeast"]),
        "duration_ms": rng.u16(..900),
        "$groups": {"company": format!("company-{}", user / 20)},
        "$lib": "posthog-python",
        "$lib_version": "8.20.1",
        "$geoip_disable": true,
        "$is_server": true,
    })
}

fn of_user(user: u64, kind: u64) -> Uuid {
    Uuid::from_u128(Rng::with_seed(user * 4 + kind).u128(..))
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}
