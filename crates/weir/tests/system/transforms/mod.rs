//! Workers: real ones for what works, and a scripted one for what fails.

mod incidents;
mod real;
pub mod scripted;

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::call;

const SECRET: &str = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX";

pub fn set_workers(weir: &Weir, urls: &[&str], more: &[&str]) -> String {
    weir.cli(&[&["transform", "set", "--secret", SECRET], urls, more].concat())
}

/// Events `e` with the property `n`.
fn numbered(numbers: std::ops::Range<u64>, user: impl Fn(u64) -> String) -> Vec<String> {
    numbers.map(|n| call("e", &user(n), json!({"n": n}))).collect()
}

fn term(weir: &Weir, name: &str) -> Value {
    weir.status()["accounting"][name].clone()
}

fn pending_in(weir: &Weir, topic: &str) -> u64 {
    let status = weir.status();
    let found = status["topics"].as_array().unwrap().iter().find(|it| it["topic"] == topic);
    found.map_or(0, |it| it["pending"].as_u64().unwrap())
}

fn wait_for_rows(weir: &Weir, condition: &str, count: u64) {
    let query = format!("SELECT count(*) AS n FROM events WHERE {condition}");
    until(&query, || (weir.sql(&query)[0]["n"] == count).then_some(()));
}

fn wait_for_metric(weir: &Weir, series: &str, is_reached: impl Fn(f64) -> bool) {
    until(series, || is_reached(weir.try_metric(series)?).then_some(()));
}

fn quarantined(weir: &Weir) -> Vec<String> {
    let rows = weir.sql("SELECT reason, detail FROM quarantine ORDER BY reason, detail");
    rows.iter().map(|it| format!("{}: {}", text(&it["reason"]), text(&it["detail"]))).collect()
}
