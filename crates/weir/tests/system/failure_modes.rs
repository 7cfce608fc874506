//! Every setting, metric and test that `docs/failure-modes.md` names is really there.

use std::fs;

use walkdir::WalkDir;

use crate::harness::*;

const TABLE: &str = include_str!("../../../../docs/failure-modes.md");
/// These begin with the first worker, or after a minute of traffic.
const LATER: [&str; 7] = [
    "weir_transform_calls_total",
    "weir_transform_concurrency",
    "weir_transform_split_partitions",
    "weir_transform_wanted_replicas",
    "weir_transform_workers",
    "weir_pipeline_retried_total",
    "weir_partition_skew",
];

fn names_in(column: usize) -> impl Iterator<Item = &'static str> {
    let cells = TABLE.lines().filter_map(move |line| line.split('|').nth(column));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2))
}

#[test]
fn each_row_names_a_test_and_only_tests_and_settings_that_exist() {
    let files = ["..", "../../tools"].map(|it| format!("{}/{it}", env!("CARGO_MANIFEST_DIR")));
    let files = files.into_iter().flat_map(WalkDir::new);
    let paths =
        files.map(|it| it.unwrap().into_path()).filter(|it| it.extension() == Some("rs".as_ref()));
    let source = String::from_iter(paths.map(|it| fs::read_to_string(it).unwrap()));
    names_in(5).for_each(|test| assert!(source.contains(&format!("fn {test}(")), "{test}"));
    assert!(TABLE.lines().filter(|it| it.starts_with('|')).skip(2).all(|it| it.ends_with("` |")));

    let defaults: toml::Value =
        toml::from_str(include_str!("../../src/config/defaults.toml")).unwrap();
    for setting in names_in(3) {
        assert!(
            setting.split('.').try_fold(&defaults, |it, key| it.get(key)).is_some(),
            "{setting}"
        );
    }
}

#[test]
fn each_metric_is_served_in_one_mode_or_the_other() {
    let servers = [Weir::new(), Weir::in_cluster()].map(Weir::started);
    let lacking = || {
        let text = String::from_iter(servers.iter().map(|it| it.admin("/metrics").text));
        let is_served = |name: &&str| text.contains(&format!("\n{name}")) || LATER.contains(name);
        Vec::from_iter(names_in(4).filter(|name| !is_served(name)))
    };
    servers.iter().for_each(|it| it.send(&[event("e", r#","$set":{"a":1}"#), "7".into()]));
    until("all are served", || {
        Some(lacking()).inspect(|it| println!("{it:?}")).filter(Vec::is_empty)
    });
}
