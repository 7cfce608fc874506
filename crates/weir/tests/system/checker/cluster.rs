use std::sync::Arc;

use super::*;
use crate::services::{PARTITIONS, Services};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillCapture,
    FreezeCapture,
    KillPipeline,
    StopPipeline,
    /// Until the other has taken over, so that it comes back as a zombie.
    FreezePipeline,
    KillBroker,
    KillClickHouse,
    KillPostgres,
    KillEtcd,
}

use Fault::*;

const OF_NODES: [Fault; 3] = [KillCapture, KillPipeline, FreezePipeline];
const OF_ALL: [Fault; 9] = [
    KillCapture,
    FreezeCapture,
    KillPipeline,
    StopPipeline,
    FreezePipeline,
    KillBroker,
    KillClickHouse,
    KillPostgres,
    KillEtcd,
];
const WRITTEN: &str = r#"weir_pipeline_written_records_total{topic="events"}"#;

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_acknowledged_event_is_read_once_while_nodes_die_and_freeze() {
    check(&Services::shared(), &OF_NODES);
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn every_acknowledged_event_is_read_once_while_services_die_too() {
    check(&Services::own("3"), &OF_ALL);
}

struct Cluster {
    load: Load,
    capture: Weir,
    pipelines: [Weir; 2],
}

fn check(services: &Arc<Services>, faults: &[Fault]) {
    let node = |role| {
        let weir = Weir::on(services).with_etcd().with("ROLE", role);
        let weir = weir.with("KAFKA_CLIENT_SESSION_TIMEOUT_MS", "6000");
        weir.with("BATCH_EVENTS_MAX_WAIT", "500ms").started()
    };
    let (capture, pipelines) = (node("capture"), [node("pipeline"), node("pipeline")]);
    let mut cluster = Cluster { load: start_load(&capture), capture, pipelines };
    run(faults, faults.len(), |fault| {
        cluster.wait_until_each_writes();
        cluster.inflict(fault, services);
        check_a_read(&cluster.capture, &cluster.load).into()
    });
    finish_and_check(cluster.load, &cluster.capture);
    for pipeline in &cluster.pipelines {
        let violations = r#"weir_pipeline_order_violations_total{topic="events"}"#;
        assert_eq!(pipeline.metric(violations), 0.0);
    }
}

fn wait_until_it_grows(series: &str, nodes: &[Weir]) {
    let sum = || nodes.iter().filter_map(|it| it.try_metric(series)).sum::<f64>();
    let before = sum();
    until(series, || (sum() > before).then_some(()));
}

fn partitions_of(node: &Weir) -> usize {
    node.admin("/metrics").text.matches(r#"weir_kafka_lag{topic="events","#).count()
}

fn wait_until_it_has_taken_over(node: &Weir) {
    until("it has every partition", || (partitions_of(node) == PARTITIONS as usize).then_some(()));
    wait_until_it_grows(WRITTEN, std::slice::from_ref(node));
}

impl Cluster {
    /// So each has partitions to lose.
    fn wait_until_each_writes(&self) {
        self.pipelines.chunks(1).for_each(|one| wait_until_it_grows(WRITTEN, one));
    }

    fn inflict(&mut self, fault: Fault, services: &Services) {
        self.pipelines.rotate_left(fastrand::usize(..2));
        let Self { load, capture, pipelines } = self;
        let without = |name: &str, wait: &dyn Fn()| {
            services.order("kill", &[name]);
            wait();
            services.order("revive", &[name]);
        };
        match fault {
            KillCapture => {
                kill(capture);
                wait_until_senders_find_no_server(load);
                capture.launch();
                load.redirect(&[&capture.url]);
            }
            FreezeCapture => freeze_until_senders_time_out(capture, load),
            KillPipeline | StopPipeline => {
                match fault {
                    KillPipeline => kill(&mut pipelines[0]),
                    _ => pipelines[0].stop_gently(),
                }
                wait_until_it_has_taken_over(&pipelines[1]);
                pipelines[0].launch();
            }
            FreezePipeline => {
                while_frozen(&pipelines[0], || wait_until_it_has_taken_over(&pipelines[1]));
                let is_shared_out =
                    || pipelines.iter().map(partitions_of).sum::<usize>() == PARTITIONS as usize;
                until("each shows only its own partitions", || is_shared_out().then_some(()));
            }
            KillBroker => without(&format!("kafka-{}", fastrand::u8(1..=3)), &|| {
                let observer = services.admin();
                until("Kafka misses it", || {
                    let all = observer.inner().fetch_metadata(None, crate::cluster::PATIENCE / 20);
                    all.ok().filter(|it| it.brokers().len() == 2)
                });
                wait_for_requests(load, 20);
            }),
            KillClickHouse => without("clickhouse", &|| {
                wait_until_it_grows(
                    r#"weir_pipeline_write_failures_total{topic="events"}"#,
                    pipelines,
                );
            }),
            KillPostgres => without("postgres", &|| {
                wait_until_it_grows(
                    r#"weir_identity_follower_failures_total{sink="PostgreSQL"}"#,
                    pipelines,
                );
            }),
            KillEtcd => {
                without("etcd", &|| pipelines[0].wait_for_problem("out of touch with etcd"))
            }
        }
    }
}
