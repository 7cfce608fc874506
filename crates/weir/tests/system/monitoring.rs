//! The Prometheus rules and the dashboard, held to the server's metrics and to the runbook.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use serde_json::Value;
use weir_watch::Alert;

use crate::harness::{Weir, event, text, until};
use crate::services::SCRIPT;

const DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prometheus");
const RULES: &str = include_str!("../../../../deploy/prometheus/rules.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/weir.json");
const RUNBOOK: &str = include_str!("../../../../docs/runbook.md");

crate::in_every_mode!(every_series_and_label_of_the_rules_and_the_dashboard_is_served);

#[test]
fn promtool_accepts_the_rules_and_the_example() {
    promtool(&["check", "rules", "--lint-fatal", "rules.yml"]);
    promtool(&["check", "config", "--syntax-only", "prometheus.yml"]);
}

#[test]
fn the_rules_fire_and_stay_quiet_as_their_tests_say() {
    let files = ["tests/minutes.yml", "tests/days.yml"];
    promtool(&[["test", "rules"], files].concat());

    let tests = files.map(|it| fs::read_to_string(format!("{DIR}/{it}")).unwrap()).concat();
    for alert in values_of("- alert") {
        let (fires, is_quiet) = (format!("{alert}\n"), format!("{alert}, exp_alerts: []"));
        assert!(tests.contains(&fires) && tests.contains(&is_quiet), "{alert} lacks a test");
    }
}

#[test]
fn promtool_accepts_every_query_of_the_dashboard() {
    let rule = |query: &String| {
        let query = query.replace("$__rate_interval", "1m");
        serde_json::json!({"record": "panel", "expr": query})
    };
    let rules = Vec::from_iter(queries().iter().map(rule));
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = serde_json::json!({"groups": [{"name": "panels", "rules": rules}]});
    fs::write(&file, groups.to_string()).unwrap();
    promtool(&["check", "rules", "--lint=none", file.path().to_str().unwrap()]);
}

#[test]
fn the_runbook_has_an_entry_for_each_alert_and_no_other() {
    let mut linked = BTreeSet::new();
    for link in values_of("runbook") {
        match link.strip_prefix("docs/runbook.md#").unwrap() {
            "{{ $labels.alert }}" => linked.extend(Alert::ALL.map(|it| it.name().to_owned())),
            anchor => linked.extend([anchor.to_owned()]),
        }
    }
    let headings = RUNBOOK.lines().filter_map(|line| line.strip_prefix("## "));
    assert_eq!(linked, headings.map(str::to_lowercase).collect());
    for alert in values_of("- alert") {
        assert!(alert == "WeirProblem" || linked.contains(&alert.to_lowercase()), "{alert}");
    }
}

fn every_series_and_label_of_the_rules_and_the_dashboard_is_served(weir: Weir) {
    let weir = weir.started();
    weir.send(&[event("signed_up", "")]);
    let queries = queries().join("\n");
    let mut wanted = [selectors(RULES), selectors(&queries)].concat();
    if !weir.settings.contains_key("WEIR_KAFKA_BROKERS") {
        wanted.retain(|(name, _)| !name.starts_with("weir_kafka_"));
    }

    // Some series begin with the first event, canary or survey of the lanes.
    let mut lacking = Vec::new();
    until("all are served", || {
        let metrics = weir.admin("/metrics").text;
        let now = Vec::from_iter(wanted.iter().filter(|it| !is_served(it, &metrics)));
        if now != lacking {
            eprintln!("Not served: {now:?}");
            lacking = now;
        }
        lacking.is_empty().then_some(())
    });
}

fn is_served(&(name, matchers): &(&str, &str), metrics: &str) -> bool {
    let is_its = |line: &&str| line.split(['{', ' ']).next() == Some(name);
    let series = String::from_iter(metrics.lines().filter(is_its));
    !series.is_empty() && matchers.split(',').flat_map(labels_for).all(|it| series.contains(&it))
}

/// The name of each of Weir's series, and what is between its braces.
fn selectors(text: &str) -> Vec<(&str, &str)> {
    let selector = |(start, _)| {
        let rest: &str = &text[start..];
        let end = rest.find(|it: char| it != '_' && !it.is_ascii_alphanumeric());
        let (name, rest) = rest.split_at(end.unwrap_or(rest.len()));
        (name, rest.strip_prefix('{').map_or("", |it| it.split_once('}').unwrap().0))
    };
    let all = Vec::from_iter(text.match_indices("weir_").map(selector));
    assert!(!all.is_empty());
    all
}

/// What the series must have for a matcher to mean anything.
fn labels_for(matcher: &str) -> Vec<String> {
    let Some((label, values)) = matcher.split_once('"') else { return Vec::new() };
    let label = label.trim_matches([' ', '=', '!', '~']);
    let wanted = |value: &str| match value.contains(['*', '$']) || value == "import" {
        // A pattern, a variable, or a source that has sent nothing.
        true => format!("{label}=\""),
        false => format!("{label}=\"{value}\""),
    };
    // Prometheus adds `job`.
    values.trim_end_matches('"').split('|').filter(|_| label != "job").map(wanted).collect()
}

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter().filter(|it| it["type"] != "row");
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    targets.map(|target| text(&target["expr"]).into()).collect()
}

fn values_of(key: &str) -> BTreeSet<&'static str> {
    let value = |line: &'static str| line.trim().strip_prefix(key)?.strip_prefix(": ");
    let values = BTreeSet::from_iter(RULES.lines().filter_map(value));
    assert!(!values.is_empty(), "the rules have no {key}");
    values
}

#[track_caller]
fn promtool(arguments: &[&str]) {
    let path = succeed(Command::new(SCRIPT).arg("promtool"));
    succeed(Command::new(path.trim_end()).args(arguments).current_dir(DIR));
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}: {out}{error}");
    out
}
