//! The text of one event. No value here needs escaping.

use fastrand::Rng;
use uuid::{Builder, Uuid};
use weir_core::Timestamp;

use super::{KEY, Kind};

const PAGES: [&str; 8] = ["", "pricing", "docs", "blog", "cart", "checkout", "search", "account"];
const BROWSERS: [(&str, &str, &str); 4] = [
    ("Chrome", "Windows", "Desktop"),
    ("Safari", "iOS", "Mobile"),
    ("Firefox", "Linux", "Desktop"),
    ("Chrome", "Android", "Mobile"),
];

/// Formats JSON object members: `"name": text x` quotes the value, and `"name": json x` does not.
macro_rules! members {
    ($($name:literal: $kind:ident $value:expr),* $(,)?) => {
        format!(concat!($("\"", $name, "\":", members!($kind), ","),*), $($value),*)
    };
    (text) => { "\"{}\"" };
    (json) => { "{}" };
}

pub fn usual(rng: &mut Rng, at: Timestamp, user: u64, is_browser: bool, kind: Kind) -> String {
    let (mut name, mut properties) = match is_browser {
        true => (pick(rng, &["$pageview", "$autocapture", "$pageleave"]), browser(rng, user, at)),
        false => (pick(rng, &["order placed", "invoice paid", "api call"]), server(rng, user)),
    };
    if is_browser && matches!(kind, Kind::UserAgents | Kind::Bare) {
        properties = without_derived(&properties, kind);
    }
    match rng.u8(..100) {
        0 => {
            name = "$identify";
            properties += &members!("$anon_distinct_id": text of_user(user, 1));
        }
        1..=3 => properties += &members!("$set": json object(&subscription(rng))),
        _ => {}
    }
    let uuid = match kind == Kind::RandomIds {
        true => Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid(),
        false => uuid_at(rng, at),
    };
    event(uuid, name, &format!("user-{user}"), at, &properties)
}

/// Builds a `$set` event. Distinct ids are random, the worst case for the persons database.
pub fn update(rng: &mut Rng, at: Timestamp, person: u64) -> String {
    let set = subscription(rng) + &members!("email": text format!("user-{person}@shop.example"));
    let properties = members!("$set": json object(&set));
    event(uuid_at(rng, at), "$set", &of_user(person, 0).to_string(), at, &properties)
}

/// Builds an event whose name, property and app version are all made from one number.
pub fn made_up(rng: &mut Rng, at: Timestamp, number: usize) -> String {
    let properties = format!(r#""$lib":"web","$app_version":"1.{number}","field {number}":1"#);
    event(
        uuid_at(rng, at),
        &format!("event {number}"),
        &format!("user-{}", rng.u16(..)),
        at,
        &properties,
    )
}

fn event(uuid: Uuid, name: &str, distinct_id: &str, at: Timestamp, properties: &str) -> String {
    object(&members! {
        "uuid": text uuid,
        "event": text name,
        "distinct_id": text distinct_id,
        "timestamp": text at,
        "properties": json object(properties),
    })
}

fn object(members: &str) -> String {
    format!("{{{}}}", members.trim_end_matches(','))
}

fn subscription(rng: &mut Rng) -> String {
    members!("plan": text pick(rng, &["free", "pro"]), "seats": json rng.u8(..))
}

fn browser(rng: &mut Rng, user: u64, at: Timestamp) -> String {
    let (browser, os, device) = BROWSERS[user as usize % BROWSERS.len()];
    let (path, version) = (format!("/{}/{}", pick(rng, &PAGES), rng.u16(..500)), 120 + user % 20);
    let (width, height) = [(1_920, 1_080), (390, 844), (1_440, 900)][user as usize % 3];
    members! {
        "$os": text os,
        "$os_version": text format!("{}.0", 10 + user % 8),
        "$browser": text browser,
        "$browser_version": json version,
        "$browser_language": text ["en-US", "de-DE", "ja-JP"][user as usize % 3],
        "$device_type": text device,
        "$device_id": text of_user(user, 1),
        "$session_id": text of_user(user, 2),
        "$window_id": text of_user(user, 3),
        "$insert_id": text String::from_iter((0..16).map(|_| rng.digit(36))),
        "$time": json at.0 as f64 / 1e6,
        "$timezone": text ["America/New_York", "Europe/Berlin", "Asia/Tokyo"][user as usize % 3],
        "$current_url": text format!("https://shop.example{path}"),
        "$host": text "shop.example",
        "$pathname": text path,
        "$referrer": text pick(rng, &["$direct", "https://search.example/", "https://news.example/"]),
        "$raw_user_agent": text format!("Mozilla/5.0 ({os}) AppleWebKit/537.36 {browser}/{version}.0"),
        "$screen_height": json height,
        "$screen_width": json width,
        "$viewport_height": json height - rng.u16(80..200),
        "$viewport_width": json width,
        "$lib": text "web",
        "$lib_version": text "1.455.2",
        "$is_identified": json !user.is_multiple_of(3),
        "$process_person_profile": json !user.is_multiple_of(3),
        "$recording_status": text "disabled",
        "$active_feature_flags": json r#"["new-cart"]"#,
        "$feature/new-cart": json user.is_multiple_of(2),
        "$session_timeout_ms": json 1_800_000,
        "$prev_pageview_duration": json f64::from(rng.u16(..)) / 100.0,
        "$max_scroll": json rng.u16(..4_000),
        "$event_type": text pick(rng, &["click", "submit", "change"]),
        "$el_text": text pick(rng, &["Add to cart", "Sign in", "Read more", "Next"]),
        "utm_source": text pick(rng, &["mail", "search", "social"]),
        "utm_medium": text pick(rng, &["cpc", "organic"]),
        "utm_campaign": text format!("winter-{}", rng.u8(..12)),
        "title": text format!("Shop | {}", pick(rng, &PAGES)),
        "cart_items": json rng.u8(..6),
        "theme": text pick(rng, &["light", "dark"]),
        "token": text KEY,
    }
}

/// Takes out what follows from the user agent, and for `Bare` moves the campaign into the URL.
fn without_derived(members: &str, kind: Kind) -> String {
    let (mut query, mut kept) = (Vec::new(), String::new());
    for member in members.split_inclusive(',') {
        match member.split('"').nth(1).unwrap_or_default() {
            "$os" | "$browser" | "$device_type" => {}
            name if name.starts_with("utm_") && kind == Kind::Bare => {
                query.push(member.replace(['"', ','], "").replace(':', "="))
            }
            // No real user agent says iOS, so no system would follow from it.
            "$raw_user_agent" => kept += &member.replace("(iOS)", "(iPhone)"),
            _ => kept += member,
        }
    }
    if query.is_empty() {
        return kept;
    }
    kept.replace(r#"","$host""#, &format!(r#"?{}","$host""#, query.join("&")))
}

fn server(rng: &mut Rng, user: u64) -> String {
    members! {
        "order_id": text format!("order-{}", rng.u32(..)),
        "total": json f64::from(rng.u16(..)) / 100.0,
        "currency": text pick(rng, &["USD", "EUR", "JPY"]),
        "items": json rng.u8(1..9),
        "region": text pick(rng, &["us-east", "eu-central", "ap-northeast"]),
        "duration_ms": json rng.u16(..900),
        "$groups": json format!(r#"{{"company":"company-{}"}}"#, user / 20),
        "$lib": text "posthog-python",
        "$lib_version": text "8.20.1",
        "$geoip_disable": json true,
        "$is_server": json true,
    }
}

fn uuid_at(rng: &mut Rng, at: Timestamp) -> Uuid {
    let random = std::array::from_fn(|_| rng.u8(..));
    Builder::from_unix_timestamp_millis(at.0 as u64 / 1_000, &random).into_uuid()
}

fn of_user(user: u64, kind: u64) -> Uuid {
    Uuid::from_u128(Rng::with_seed(user * 4 + kind).u128(..))
}

fn pick(rng: &mut Rng, choices: &[&'static str]) -> &'static str {
    choices[rng.usize(..choices.len())]
}
