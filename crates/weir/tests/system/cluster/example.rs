//! The example of `weir-consume`, as its readers would run it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use prometheus_client::registry::Registry;
use weir_core::Topic;
use weir_log::Log;
use weir_log::kafka::KafkaLog;

use super::produce;
use crate::harness::{Helper, until};
use crate::services::{Services, wait_for};

#[test]
fn it_prints_each_message_and_then_commits_it() {
    let services = Services::shared();
    let (options, topic) = (services.kafka_options(), services.topic("events"));
    let log =
        wait_for(KafkaLog::open(options.clone(), vec![Topic::events()], &mut Registry::default()))
            .unwrap();
    let lines = Vec::from_iter((0..100).map(|number| number.to_string()));
    produce(&services.kafka(&[]), &topic, lines.iter().cloned().map(String::into_bytes));

    let program = Path::new(env!("CARGO_BIN_EXE_weir")).with_file_name("examples/kafka");
    let example = Command::new(program)
        .args([&options.brokers, &options.group, &topic])
        .stdout(Stdio::piped())
        .spawn();
    let mut example = Helper(example.expect("`cargo test --workspace` builds the example"));
    until("it has committed", || {
        (wait_for(log.positions()).unwrap()[0].committed == 100).then_some(())
    });
    let printed = BufReader::new(example.0.stdout.take().unwrap()).lines().take(100);
    assert_eq!(Vec::from_iter(printed.map(Result::unwrap)), lines);
}
