use std::sync::Arc;

use super::chores::Chores;
use super::node::{Node, Service};
use super::*;
use crate::destinations::sinks::{Kind, Sinks, settled};
use crate::services::{PARTITIONS, Services};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillCapture,
    FreezeCapture,
    CutOffCapture(Service),
    KillPipeline,
    StopPipeline,
    /// Until the other has taken over, so that it comes back as a zombie.
    FreezePipeline,
    CutOffPipeline(Service),
    Kill(Service),
}

use Fault::*;
use Service::*;

const SERVICES: [Service; 4] = [Kafka, ClickHouse, Postgres, Etcd];
const OF_NODES: [Fault; 5] =
    [KillCapture, FreezeCapture, KillPipeline, StopPipeline, FreezePipeline];
const WRITTEN: &str = r#"weir_pipeline_written_records_total{topic="events"}"#;
const FAILED_WRITES: &str = r#"weir_pipeline_write_failures_total{topic="events"}"#;

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_acknowledged_event_is_read_once_while_nodes_die_and_freeze() {
    check(&Services::shared(), &[KillCapture, KillPipeline, FreezePipeline]);
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_acknowledged_event_is_read_once_while_services_die_too() {
    let services = Services::own("3");
    // A capture node does not use etcd.
    let of_capture = [Kafka, ClickHouse, Postgres].map(CutOffCapture);
    let mut faults =
        [&OF_NODES[..], &of_capture, &SERVICES.map(CutOffPipeline), &SERVICES.map(Kill)].concat();
    // That one is not the test's to kill.
    faults.retain(|it| *it != Kill(ClickHouse) || services.clickhouse_cluster.is_none());
    check(&services, &faults);
}

fn check(services: &Arc<Services>, faults: &[Fault]) {
    let sinks = Sinks::on(services);
    let node = |role| {
        let mut weir = Weir::on(services).with_etcd().with("ROLE", role);
        sinks.equip(&mut weir);
        weir.set("KAFKA_CLIENT_SESSION_TIMEOUT_MS", "6000");
        // A node that is cut off hands its persons over only once its writes have timed out.
        weir.settings.remove("WEIR_KAFKA_APPEND_TIMEOUT");
        Node::start(
            weir.with("BATCH_EVENTS_MAX_WAIT", "500ms").with("BATCH_HISTORICAL_MAX_WAIT", "500ms"),
        )
    };
    let (mut capture, mut pipelines) = (node("capture"), [node("pipeline"), node("pipeline")]);
    capture.weir.cli(&["destination", "add", Kind::Delta.name(), &sinks.url(Kind::Delta)]);
    let (load, mut chores) = (start_load(&capture.weir), Chores::default());
    run(faults, faults.len(), |fault| {
        // So each has partitions to lose.
        pipelines.chunks(1).for_each(|one| wait_until_it_grows(WRITTEN, one));
        pipelines.rotate_left(fastrand::usize(..2));
        chores.keep_running(&capture.weir);
        inflict(fault, &mut capture, &mut pipelines, &load, services);
        check_a_read(&capture.weir, &load).into()
    });
    let weir = &capture.weir;
    let history = finish_and_check_beside(load, weir, chores.finish(weir));
    for pipeline in &pipelines {
        let violations = r#"weir_pipeline_order_violations_total{topic="events"}"#;
        assert_eq!(pipeline.weir.metric(violations), 0.0);
    }

    let account = settled(weir, Kind::Delta);
    assert_eq!([&account["failed"], &account["unexplained"]], [0, 0]);
    let checked = "SELECT uuid, distinct_id, properties FROM @events WHERE event = 'checked'";
    let delivered = destinations::rows_of(&sinks, Kind::Delta, checked);
    history.check_has_all(&delivered).and(history.check_read(&delivered)).unwrap();
    let imported =
        "SELECT distinct_id, count() FROM @events WHERE event = 'imported' GROUP BY 1 ORDER BY 1";
    let left = chores.left().into_iter().map(|(id, count)| [id, count.to_string()]);
    assert_eq!(sinks.query(Kind::Delta, imported), Vec::from_iter(left));
}

fn wait_until_it_grows(series: &str, nodes: &[Node]) {
    let sum = || nodes.iter().filter_map(|it| it.weir.try_metric(series)).sum::<f64>();
    let before = sum();
    until(series, || (sum() > before).then_some(()));
}

fn partitions_of(node: &Node) -> usize {
    node.weir.admin("/metrics").text.matches(r#"weir_kafka_lag{topic="events","#).count()
}

fn wait_until_it_has_taken_over(node: &Node) {
    until("it has every partition", || (partitions_of(node) == PARTITIONS as usize).then_some(()));
    wait_until_it_grows(WRITTEN, std::slice::from_ref(node));
}

fn wait_until_partitions_are_shared_out(nodes: &[Node]) {
    let is_shared_out = || nodes.iter().map(partitions_of).sum::<usize>() == PARTITIONS as usize;
    until("each shows only its own partitions", || is_shared_out().then_some(()));
}

fn inflict(
    fault: Fault,
    capture: &mut Node,
    pipelines: &mut [Node; 2],
    load: &Load,
    services: &Services,
) {
    let without = |name: &str, wait: &dyn Fn()| {
        services.order("kill", &[name]);
        wait();
        services.order("revive", &[name]);
    };
    let until_postgres_is_missed =
        |node: &Node| node.weir.wait_for_problem("the problems of other nodes do not show here");
    let until_etcd_is_missed = |node: &Node| node.weir.wait_for_problem("out of touch with etcd");
    match fault {
        KillCapture => {
            kill(&mut capture.weir);
            wait_until_senders_find_no_server(load);
            capture.weir.launch();
            load.redirect(&[&capture.weir.url]);
        }
        FreezeCapture => freeze_until_senders_time_out(&capture.weir, load),
        CutOffCapture(service) => {
            let before = load.attempts();
            capture.set_cut_off(service, true);
            match service {
                Kafka => until("senders are put off", || {
                    (load.has_timed_out_since(before) || load.attempts().deferred > before.deferred)
                        .then_some(())
                }),
                Postgres => until_postgres_is_missed(capture),
                _ => capture.weir.assert_fails(&["sql", "SELECT count(*) FROM events"], "error"),
            }
            capture.set_cut_off(service, false);
        }
        KillPipeline | StopPipeline => {
            match fault {
                KillPipeline => kill(&mut pipelines[0].weir),
                _ => pipelines[0].weir.stop_gently(),
            }
            wait_until_it_has_taken_over(&pipelines[1]);
            pipelines[0].weir.launch();
        }
        FreezePipeline => {
            while_frozen(&pipelines[0].weir, || wait_until_it_has_taken_over(&pipelines[1]));
            wait_until_partitions_are_shared_out(pipelines);
        }
        CutOffPipeline(service) => {
            pipelines[0].set_cut_off(service, true);
            match service {
                Kafka => wait_until_it_has_taken_over(&pipelines[1]),
                ClickHouse => wait_until_it_grows(FAILED_WRITES, &pipelines[..1]),
                Postgres => until_postgres_is_missed(&pipelines[0]),
                Etcd => until_etcd_is_missed(&pipelines[0]),
            }
            pipelines[0].set_cut_off(service, false);
            wait_until_partitions_are_shared_out(pipelines);
        }
        Kill(Kafka) => without(&format!("kafka-{}", fastrand::u8(1..=3)), &|| {
            let observer = services.admin();
            until("Kafka misses it", || {
                let all = observer.inner().fetch_metadata(None, crate::cluster::PATIENCE / 20);
                all.ok().filter(|it| it.brokers().len() == 2)
            });
            wait_for_requests(load, 20);
        }),
        Kill(ClickHouse) => {
            without("clickhouse", &|| wait_until_it_grows(FAILED_WRITES, pipelines))
        }
        Kill(Postgres) => without("postgres", &|| {
            wait_until_it_grows(
                r#"weir_identity_follower_failures_total{sink="PostgreSQL"}"#,
                pipelines,
            );
        }),
        Kill(Etcd) => without("etcd", &|| until_etcd_is_missed(&pipelines[0])),
    }
}
