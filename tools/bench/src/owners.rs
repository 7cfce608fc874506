//! Measures the owner of a partition of persons on Kafka: updates to one busy person, fencing by
//! transactions, and reading changes that have left the cache back from the changelog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use prometheus_client::registry::Registry;
use rdkafka::ClientConfig;
use rdkafka::producer::{FutureProducer, FutureRecord};
use tempfile::TempDir;
use uuid::Uuid;
use weir_core::{Clock, SystemClock};
use weir_identity::follower::EmbeddedFollower;
use weir_identity::rules::{Op, Part};
use weir_identity::{Action, EntityKey, Lease, Owner, OwnerOptions, Properties, Write};
use weir_log::changelog::{Change, Changelog};
use weir_log::kafka::{KafkaChangelog, KafkaOptions};

const CALLERS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run() -> Result<()> {
    let options = KafkaOptions {
        brokers: std::env::var("WEIR_KAFKA_BROKERS").context("WEIR_KAFKA_BROKERS")?,
        prefix: format!("bench_{:08x}", fastrand::u32(..)),
        group: "bench".into(),
        partitions: 1,
        replication: None,
        retention: Duration::from_secs(3_600),
        max_message_bytes: 0,
        append_timeout: TIMEOUT,
        start_timeout: TIMEOUT,
        client: BTreeMap::new(),
    };
    let open = async |name: &str| {
        let options =
            KafkaOptions { prefix: format!("{}_{name}", options.prefix), ..options.clone() };
        KafkaChangelog::open(options).await.map(Arc::new)
    };
    let plain_topic = format!("{}_plain.identity", options.prefix);
    open("plain").await?;
    fencing(&*open("fenced").await?, &options.brokers, &plain_topic).await?;
    hot_person(open("hot").await?).await?;
    recovery(open("recovery").await?).await
}

/// Times the same writes with and without a transaction, alternately.
async fn fencing(changelog: &KafkaChangelog, brokers: &str, plain_topic: &str) -> Result<()> {
    const ROUNDS: usize = 500;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("enable.idempotence", "true");
    let plain: FutureProducer =
        config.set("linger.ms", "1").set("compression.type", "lz4").create()?;
    let (mut writer, _) = changelog.claim(0).await?;
    for size in [1, 500] {
        let change = |id: usize| Change { key: id.to_string().into(), value: vec![1; 200].into() };
        let (changes, mut times) = (Vec::from_iter((0..size).map(change)), [vec![], vec![]]);
        for _ in 0..ROUNDS {
            let started = Instant::now();
            let sent = changes.iter().map(|Change { key, value }| {
                plain.send(FutureRecord::to(plain_topic).key(&key[..]).payload(&value[..]), TIMEOUT)
            });
            try_join_all(sent).await.map_err(|(error, _)| error)?;
            let between = Instant::now();
            writer.append(&changes).await?;
            times[0].push(between - started);
            times[1].push(between.elapsed());
        }
        let [plain, fenced] = times.map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
        let ratio = fenced.div_duration_f64(plain);
        println!(
            "fencing, {size:>3} changes a write: {fenced:.1?} median, {ratio:.1} times the {plain:.1?} without"
        );
    }
    Ok(())
}

async fn hot_person(changelog: Arc<KafkaChangelog>) -> Result<()> {
    for persons in [CALLERS, 1] {
        let bench = Bench::start(changelog.clone(), 64 << 20, 1).await?;
        let caller = async |caller: usize| {
            for _ in 0..40 {
                bench.owner.call(0, Arc::new(vec![update(caller % persons)])).await?;
            }
            anyhow::Ok(())
        };
        try_join_all((0..CALLERS).map(caller)).await?;
        let mean_ms = |name| {
            let [sum, count] =
                ["sum", "count"].map(|it| bench.metric(&format!("{name}_seconds_{it}")));
            anyhow::Ok(1e3 * sum? / count?)
        };
        let (lock_wait, produce) = (mean_ms("lock_wait")?, mean_ms("produce")?);
        println!(
            "{CALLERS} callers on {persons:>2} persons: mean lock wait {lock_wait:.1} ms, mean produce {produce:.1} ms"
        );
        bench.owner.hold([].into()).await;
    }
    Ok(())
}

/// Times reads of persons from the changelog, with the cache disabled and the database empty.
async fn recovery(changelog: Arc<KafkaChangelog>) -> Result<()> {
    const PERSONS: usize = 50_000;
    const READS: usize = 50;
    let mut baseline = None;
    for readers in [1, 2, 4, 8, 16] {
        let bench = Bench::start(changelog.clone(), 0, readers).await?;
        for ids in (0..PERSONS).step_by(500).filter(|_| baseline.is_none()) {
            bench.owner.call(0, Arc::new((ids..ids + 500).map(update).collect())).await?;
        }
        let caller = async |caller: usize| {
            let mut random = fastrand::Rng::with_seed(caller as u64);
            for _ in 0..READS {
                let read = (key(random.usize(..PERSONS)), Op::Read(Part::Head));
                bench.owner.call(0, Arc::new(vec![read])).await?;
            }
            anyhow::Ok(())
        };
        let started = Instant::now();
        try_join_all((0..CALLERS).map(caller)).await?;
        let rate = (CALLERS * READS) as f64 / started.elapsed().as_secs_f64();
        let recovered = bench.metric(r#"loads_total{source="changelog"}"#)?;
        ensure!(recovered == (CALLERS * READS) as f64, "{recovered} were read from the changelog");
        let ratio = rate / *baseline.get_or_insert(rate);
        println!(
            "recovery, {readers:>2} readers: {rate:.0} reads/s, {ratio:.2} times one reader's"
        );
        bench.owner.hold([].into()).await;
    }
    Ok(())
}

fn key(person: usize) -> EntityKey {
    EntityKey::of_id("default", &format!("user-{person}"))
}

fn update(person: usize) -> (EntityKey, Op) {
    let (at_micros, mut patch) = (SystemClock.now().0, Properties::default());
    let (event, value) = (Uuid::from_u128(fastrand::u128(..)), at_micros.to_string());
    patch.add("seen", Write { at_micros, event, action: Action::Set, value });
    (key(person), Op::Update { at_micros, patch })
}

struct Bench {
    owner: Arc<Owner>,
    registry: Registry,
    _dir: TempDir,
}

impl Bench {
    async fn start(
        changelog: Arc<KafkaChangelog>,
        cache_bytes: usize,
        recovery_readers: usize,
    ) -> Result<Self> {
        let (dir, mut registry) = (tempfile::tempdir()?, Registry::default());
        let follower = Arc::new(EmbeddedFollower::new(dir.path().join("persons.redb"), ""));
        let options = OwnerOptions { cache_bytes, max_unflushed_bytes: 32 << 20, recovery_readers };
        let owner = Owner::new(changelog, follower, Arc::new(SystemClock), options, &mut registry);
        owner.set_lease(Lease::Until(tokio::time::Instant::now() + Duration::from_secs(3_600)));
        owner.hold([0].into()).await;
        let started = Instant::now();
        while !owner.is_warm() {
            ensure!(started.elapsed() < TIMEOUT, "no claim: {:?}", owner.problems());
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Self { owner, registry, _dir: dir })
    }

    fn metric(&self, series: &str) -> Result<f64> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)?;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        Ok(value.with_context(|| format!("no {series}"))?.parse()?)
    }
}
