//! Identity nodes that join, leave, die and freeze, under writes and reads that are all checked.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use prometheus_client::registry::Registry;
use rustix::process::{Signal, kill_process};
use serde_json::json;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;
use weir_core::SystemClock;
use weir_identity::cluster::{Etcd, MemberOptions, Membership, Rank, View};
use weir_identity::follower::EmbeddedFollower;
use weir_identity::remote::{PATH, Peer};
use weir_identity::rules::{Call, Op, Part};
use weir_identity::{
    Action, EntityKey, Owner, OwnerOptions, Owners, Properties, Route, Router, Write,
};
use weir_log::changelog::Changelog;
use weir_log::kafka::{KafkaChangelog, KafkaOptions};
use weir_runtime::Supervisor;

use crate::harness::*;
use crate::persons::identify;
use crate::services::Services;

const PARTITIONS: u32 = 16;
const WRITERS: u64 = 3;
const IDS_OF_A_WRITER: u64 = 12;

fn key(id: &str) -> EntityKey {
    EntityKey::of_id("default", id)
}

/// Each write adds a property of its own, so none can cover up the loss of another.
fn add(id: &str, name: &str) -> Call {
    let (mut patch, value) = (Properties::default(), "1".into());
    patch.add(name, Write { at_micros: 1, event: Uuid::nil(), action: Action::Set, value });
    (key(id), Op::Update { at_micros: 1, patch })
}

/// Joins the cluster from the test, as a member that only routes.
async fn join(services: &Services) -> (Arc<Router>, Arc<Membership>) {
    let options = KafkaOptions { partitions: PARTITIONS, ..services.kafka_options() };
    let (changelog, registry) =
        (KafkaChangelog::open(options).await.unwrap(), &mut Registry::default());
    let (changelog_id, lease) = (changelog.id().into(), Duration::from_secs(10));
    let options = OwnerOptions { cache_bytes: 0, max_unflushed_bytes: 0, recovery_readers: 1 };
    let unused = Arc::new(EmbeddedFollower::new("".into(), ""));
    let owner = Owner::new(Arc::new(changelog), unused, Arc::new(SystemClock), options, registry);
    let router = Arc::new(Router::new(owner.clone(), Route::Nobody, registry));
    let options = MemberOptions {
        changelog_id,
        url: "test".into(),
        token: "".into(),
        rank: Rank::Router,
        lease,
        reaches_kafka: Box::new(|| true),
    };
    let etcd = Etcd::new(std::slice::from_ref(&services.etcd_url), None).unwrap();
    let (peers, supervisor) = (Peer::network().unwrap(), Supervisor::new(Duration::ZERO, registry));
    (router.clone(), Membership::join(etcd, peers, options, owner, router, &supervisor))
}

/// Writes and reads back until `done`. Returns how many properties each of the writer's ids has.
async fn write_and_read(
    router: Arc<Router>,
    writer: u64,
    rounds: Arc<AtomicU64>,
    done: CancellationToken,
) -> usize {
    let ids = Vec::from_iter((0..IDS_OF_A_WRITER).map(|id| format!("w{writer}-{id}")));
    let retry = async |calls: Vec<Call>| loop {
        if let Ok(replies) = router.call(calls.clone()).await {
            return replies;
        }
    };
    let mut written = 0;
    while !done.is_cancelled() {
        written += 1;
        retry(ids.iter().map(|id| add(id, &written.to_string())).collect()).await;
        for reply in
            retry(ids.iter().map(|id| (key(id), Op::Read(Part::Properties))).collect()).await
        {
            assert_eq!(reply.entity.properties.writes().count(), written);
        }
        rounds.fetch_add(1, SeqCst);
    }
    written
}

/// A TCP relay to `url`, so it carries gRPC, that cuts connections unless `is_open`. Returns its
/// URL.
async fn relay(url: &str, is_open: watch::Receiver<bool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (own, to) = (listener.local_addr().unwrap(), url.trim_start_matches("http://").to_owned());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let (mut far, mut is_open) = (TcpStream::connect(&to).await.unwrap(), is_open.clone());
            // HTTP/2 writes small frames, which Nagle's algorithm would delay.
            near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = is_open.wait_for(|is_open| !is_open) => {}
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                }
            });
        }
    });
    format!("http://{own}")
}

#[test]
#[ignore = "slow; scripts/test --all runs it"]
fn no_write_is_lost_and_no_read_is_stale_while_nodes_join_leave_die_and_freeze() {
    let (services, runtime) = (Services::shared(), Runtime::new().unwrap());
    let node = |role| {
        let node = Weir::on(&services).with_etcd().with("ETCD_LEASE", "8s").with("ROLE", role);
        node.with("IDENTITY_PARTITIONS", &PARTITIONS.to_string()).with("IDENTITY_CACHE", "16KiB")
    };
    let (is_open, gate) = watch::channel(true);
    let zombie = node("identity")
        .with("ETCD_ENDPOINTS", &runtime.block_on(relay(&services.etcd_url, gate)))
        .started();
    let (mut leaver, mut victim) = (node("identity").started(), node("identity").started());
    let front = node("capture,pipeline").started();
    let (router, membership) = runtime.block_on(join(&services));
    let (rounds, done) = (Arc::new(AtomicU64::new(0)), CancellationToken::new());
    let writers = (0..WRITERS)
        .map(|it| runtime.spawn(write_and_read(router.clone(), it, rounds.clone(), done.clone())));
    let (writers, mut users) = (Vec::from_iter(writers), 0);

    // Waits until exactly these nodes own partitions and writes go on. Returns each partition's
    // owner.
    let mut settled = |nodes: &[&Weir]| {
        front.send(&Vec::from_iter(
            (users..users + 20).map(|it| identify(&format!("u{it}"), &format!("a{it}"))),
        ));
        users += 20;
        let owners = until("the partitions have settled", || {
            let View { members, plan, .. } =
                membership.view().filter(|it| it.plan.handoff.is_none())?;
            let owners = plan.owners.values().map(|id| members.get(id).cloned());
            let owners = owners.collect::<Option<Vec<_>>>()?;
            let urls = BTreeSet::from_iter(owners.iter().map(|it| &it.url));
            (urls == nodes.iter().map(|node| &node.admin_url).collect()).then_some(owners)
        });
        let before = rounds.load(SeqCst);
        until("writes go on", || {
            assert!(writers.iter().all(|writer| !writer.is_finished()), "a writer has failed");
            (rounds.load(SeqCst) >= before + 3 * WRITERS).then_some(())
        });
        owners
    };
    let before = settled(&[&zombie, &leaver, &victim]);

    println!("a node joins");
    let newcomer = node("identity").started();
    let after = settled(&[&zombie, &leaver, &victim, &newcomer]);
    let moved = Vec::from_iter(before.iter().zip(&after).filter(|(old, new)| old.url != new.url));
    println!("{} of {PARTITIONS} partitions have moved", moved.len());
    assert!(
        (3..=5).contains(&moved.len())
            && moved.iter().all(|(_, new)| new.url == newcomer.admin_url)
    );

    println!("a node leaves");
    leaver.stop_gently();
    settled(&[&zombie, &victim, &newcomer]);

    println!("a node is killed");
    victim.stop(Signal::KILL);
    let owners = settled(&[&zombie, &newcomer]);

    println!("a node is frozen past its lease, and wakes without word from etcd");
    kill_process(zombie.pid(), Signal::STOP).unwrap();
    is_open.send(false).unwrap();
    settled(&[&newcomer]);
    kill_process(zombie.pid(), Signal::CONT).unwrap();
    let network = Peer::network().unwrap();
    for id in (0..IDS_OF_A_WRITER).map(|id| format!("w0-{id}")) {
        let partition = key(&id).partition(PARTITIONS);
        let (url, token) =
            (owners[partition as usize].url.clone(), owners[partition as usize].token.clone());
        let peer = Peer { network: network.clone(), url, token };
        for call in [add(&id, "zombie"), (key(&id), Op::Read(Part::Head))] {
            assert!(
                peer.url != zombie.admin_url
                    || runtime.block_on(peer.call(partition, &[call])).is_err()
            );
        }
    }
    assert!(zombie.metric("weir_identity_fenced_writes_total") > 0.0);
    is_open.send(true).unwrap();
    settled(&[&zombie, &newcomer]);

    done.cancel();
    let written =
        Vec::from_iter(writers.into_iter().map(|writer| runtime.block_on(writer).unwrap()));
    assert_eq!(front.accounts(), [users, 0, 0, 0]);
    let sizes = front.sql(
        "SELECT DISTINCT left(distinct_ids[1], 2) AS writer, JSONLength(properties) AS n FROM persons \
         WHERE writer LIKE 'w%' ORDER BY writer",
    );
    assert_eq!(
        Vec::from_iter(sizes.iter().map(|row| row["n"].as_u64().unwrap() as usize)),
        written
    );
    assert_eq!(
        front.sql("SELECT count(*) AS n FROM persons WHERE cardinality(distinct_ids) = 2"),
        [json!({"n": users})]
    );
    assert!(front.cli(&["person", "show", "a0"]).contains(r#""u0""#));

    let with_admin_token = [("authorization", &*format!("Bearer {TOKEN}"))];
    for headers in [&[][..], &with_admin_token] {
        assert_eq!(
            request("POST", &format!("{}{PATH}", newcomer.admin_url), headers, b"").unwrap().status,
            401
        );
    }
    runtime.shutdown_background();
}
