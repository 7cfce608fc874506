//! Roles, the audit log and views.

mod audit_log;
mod routes;
mod views;

use std::process::Output;

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::call;

const ROLES: [&str; 4] = ["viewer", "analyst", "operator", "admin"];

fn token(weir: &Weir, name: &str, role: &str, more: &[&str]) -> String {
    weir.cli(&[&["token", "create", name, "--role", role], more].concat()).trim().into()
}

fn run_as(weir: &Weir, token: &str, arguments: &[&str]) -> Output {
    weir.command(arguments).env("WEIR_TOKEN", token).output().unwrap()
}

/// Each entry's who, action, project and detail.
fn entries(weir: &Weir) -> Vec<Value> {
    let lines = weir.cli(&["audit-log", "--format", "json", "--limit", "1000"]);
    let entry = |line| {
        let it: Value = serde_json::from_str(line).unwrap();
        json!([it["who"], it["action"], it["project"], it["detail"]])
    };
    lines.lines().map(entry).collect()
}

/// The project `default` has the event `secret`, and `blog` has the event `post`.
fn with_two_projects(weir: Weir) -> Weir {
    let weir = weir.started();
    weir.cli(&["project", "create", "blog", "--key", "blog_key"]);
    weir.send(&[call("secret", "ann", json!({"$set": {"name": "secret"}})), r#""secret""#.into()]);
    weir.post(
        "/e/",
        json!({"api_key": "blog_key", "event": "post", "distinct_id": "bo"}).to_string(),
    );
    assert_eq!(weir.accounts(), [2, 0, 1, 0]);
    weir
}
