//! The real log and store on simulated disks, with faults between them.

use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use weir_consume::DispatchLimits;
use weir_core::{DedupKey, Event, Frontier, Record, SystemClock, uuid_from_parts};
use weir_fs::{Faults, SimFs};
use weir_log::Records;
use weir_log::disk::{DiskLog, DiskOptions};
use weir_store::{Batch, StoreAuditor, StoreError, Tally};
use weir_store_parquet::ParquetStore;

use super::*;

/// Commits a write and then reports a failure, or panics, so many times.
struct Unreliable {
    store: ParquetStore,
    lost_replies: AtomicU32,
    panics: AtomicU32,
    batch_bytes: Mutex<Vec<usize>>,
}

fn take_one(count: &AtomicU32) -> bool {
    count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_ok()
}

#[async_trait]
impl StoreWriter for Unreliable {
    async fn write(&self, batch: &Batch<'_>) -> Result<(), StoreError> {
        let sizes = batch.entries.iter().map(|entry| {
            let mut out = Vec::new();
            entry.record.encode(&mut out);
            out.len()
        });
        self.batch_bytes.lock().push(sizes.sum());
        self.store.write(batch).await?;
        assert!(!take_one(&self.panics), "an injected panic");
        if take_one(&self.lost_replies) { Err(io::Error::other("no reply").into()) } else { Ok(()) }
    }
}

/// Events that change no person must not need an owner.
struct NoOwners;

#[async_trait]
impl weir_identity::Owners for NoOwners {
    async fn call(
        &self,
        _: Vec<weir_identity::rules::Call>,
    ) -> Result<Vec<weir_identity::rules::Reply>, weir_identity::Error> {
        Err(weir_identity::Error::NotOwner(0))
    }
}

struct Rig {
    log: Arc<DiskLog>,
    store: Arc<Unreliable>,
    store_disk: SimFs,
    pipeline: Arc<Pipeline>,
    registry: Registry,
}

impl Rig {
    fn new() -> Self {
        let (clock, day) = (Arc::new(SystemClock), Duration::from_secs(86_400));
        let (mut registry, dir, store_disk) = (Registry::default(), Path::new("/d"), SimFs::new(0));
        let options = DiskOptions {
            partitions: 2,
            retention: day,
            max_bytes: u64::MAX,
            reserve_bytes: 0,
            shares: weir_log::disk::Shares::WHOLE,
        };
        let (log_disk, topics) = (Arc::new(SimFs::new(0)), (&[Topic::events()][..], None));
        let log = DiskLog::open(log_disk, clock.clone(), dir, options, topics, &mut registry);
        let disk = Arc::new(store_disk.clone());
        let store = ParquetStore::open(disk, clock.clone(), dir, day, &mut registry).unwrap();
        let store = Arc::new(Unreliable {
            store,
            lost_replies: 0.into(),
            panics: 0.into(),
            batch_bytes: Mutex::default(),
        });
        let log = Arc::new(log.unwrap());
        let persons = Arc::new(weir_identity::Persons::new(Arc::new(NoOwners), &mut registry));
        let limits = DispatchLimits {
            count: 1,
            bytes: 1,
            latency_target: day,
            split_after: day,
            patience: day,
        };
        let stage_options = StageOptions {
            limits,
            queue_bytes: 1,
            concurrency: 1..=1,
            scale_after: day,
            retry_after: [day; _],
        };
        let pools = Pools::new(weir_transform::Calling::new(clock.clone(), day, 1).unwrap());
        let library = Arc::new(Library::open(tempfile::tempdir().unwrap().path().into()).unwrap());
        let transforms = Transforms {
            erasures: Default::default(),
            library,
            rules: Rules::default(),
            pools,
            stage_options,
        };
        let pipeline = Arc::new(Pipeline::new(
            log.clone(),
            persons,
            store.clone(),
            transforms,
            None,
            clock,
            &mut registry,
        ));
        Self { log, store, store_disk, pipeline, registry }
    }

    async fn append(&self, values: impl IntoIterator<Item = Vec<u8>>) {
        let mut records = Records::default();
        values.into_iter().for_each(|value| records.push(None, |out| out.extend(value)));
        self.log.append(&Topic::events(), records).await.unwrap();
    }

    fn start(&self, count: usize, bytes: Option<usize>) -> JoinHandle<()> {
        let limits = BatchLimits { count, bytes, wait: Duration::from_millis(5) };
        self.pipeline.start(Lane { topic: Topic::events(), limits, is_shared: false }).unwrap()
    }

    /// Stored, duplicate, quarantined and committed.
    async fn drain(&self, lane: JoinHandle<()>) -> [u64; 4] {
        self.pipeline.drain();
        until(|| lane.is_finished()).await;
        assert_eq!(self.pipeline.stalls(), BTreeMap::new());
        let Tally { stored, duplicate, quarantined, .. } =
            self.store.store.tally(&Frontier::new()).await.unwrap();
        [stored, duplicate, quarantined, self.committed().await]
    }

    async fn committed(&self) -> u64 {
        self.log.positions().await.unwrap().iter().map(|position| position.committed).sum()
    }

    async fn until_stall(&self) -> StallReason {
        until(|| !self.pipeline.stalls().is_empty()).await;
        self.pipeline.stalls().into_values().next().unwrap()
    }
}

async fn until(is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !is_so() {
        assert!(Instant::now() < deadline, "the condition never held");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

fn event(number: u32) -> Vec<u8> {
    event_with(number, "{}")
}

fn event_with(number: u32, properties: &str) -> Vec<u8> {
    let (uuid, mut out) = (uuid_from_parts(&[&number.to_le_bytes()]), Vec::new());
    let event = Event {
        project: "shop",
        key_name: "web",
        dedup_key: DedupKey::of("shop", uuid, "paid", "u", None),
        uuid,
        name: "paid",
        distinct_id: "u",
        properties,
        ..Event::BLANK
    };
    Record::Event(event).encode(&mut out);
    out
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_that_cannot_be_read_is_quarantined_and_holds_up_nobody() {
    let rig = Rig::new();
    rig.append([event(0), b"not a record".to_vec(), event(1)[..40].to_vec(), event(2)]).await;
    assert_eq!(rig.drain(rig.start(3, None)).await, [2, 0, 2, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_reply_makes_no_second_row() {
    let rig = Rig::new();
    rig.store.lost_replies.store(1, Ordering::Relaxed);
    rig.append((0..3).map(event)).await;
    assert_eq!(rig.drain(rig.start(100, None)).await, [3, 0, 0, 3]);
    assert_eq!(rig.store.lost_replies.load(Ordering::Relaxed), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failing_store_pauses_the_lane_and_quarantines_nothing() {
    let rig = Rig::new();
    rig.store_disk.set_faults(Faults { capacity_bytes: Some(0), ..Faults::default() });
    rig.append((0..3).map(event)).await;
    let lane = rig.start(100, None);
    assert!(matches!(rig.until_stall().await, StallReason::StoreFails(_)));
    assert_eq!(rig.committed().await, 0);
    rig.store_disk.set_faults(Faults::default());
    assert_eq!(rig.drain(lane).await, [3, 0, 0, 3]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_consumer_says_so_and_starts_again_from_its_commit() {
    let rig = Rig::new();
    rig.store.panics.store(u32::MAX, Ordering::Relaxed);
    rig.append((0..5).map(event)).await;
    let lane = rig.start(2, None);
    assert!(matches!(rig.until_stall().await, StallReason::ConsumerFailed(_)));
    rig.append([event(5)]).await;
    rig.store.panics.store(0, Ordering::Relaxed);
    assert_eq!(rig.drain(lane).await, [6, 0, 0, 6]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_over_the_byte_bound_passes_and_the_metric_names_that_bound() {
    let rig = Rig::new();
    rig.append((0..3).map(event)).await;
    assert_eq!(rig.drain(rig.start(100, Some(1))).await, [3, 0, 0, 3]);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &rig.registry).unwrap();
    assert!(text.contains(r#"batch_utilisation{topic="events",bound="bytes"}"#), "{text}");
    assert!(text.contains(r#"write_seconds_count{topic="events"} 3"#), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
async fn saturated_lanes_of_small_and_of_large_events_hold_the_same_bytes_and_read_full() {
    const LIMIT: usize = 1 << 20;
    for size in [1_000, 43_000] {
        let (rig, properties) = (Rig::new(), format!(r#"{{"p":"{}"}}"#, "x".repeat(size)));
        rig.append((0..(7 * LIMIT / 2 / size) as u32).map(|it| event_with(it, &properties))).await;
        let limits =
            BatchLimits { count: 5_000, bytes: Some(LIMIT), wait: Duration::from_secs(600) };
        let lane = rig.pipeline.start(Lane { topic: Topic::events(), limits, is_shared: false });
        until(|| rig.store.batch_bytes.lock().len() == 3).await;
        let held = rig.store.batch_bytes.lock().clone();
        assert!(held.iter().all(|bytes| (LIMIT..LIMIT + 44_000).contains(bytes)), "{held:?}");
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &rig.registry).unwrap();
        assert!(text.contains(r#"batch_utilisation{topic="events",bound="bytes"} 1.0"#), "{text}");
        rig.drain(lane.unwrap()).await;
    }
}
