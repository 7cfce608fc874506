mod damage;
mod maintenance;
mod model;
mod shredding;

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use prometheus_client::registry::Registry;
use weir_core::{
    DedupKey, Event, ManualClock, Record, Rejected, Timestamp, Topic, uuid_from_parts,
};
use weir_fs::{Fs, SimFs};
use weir_store::{Batch, Entry};

use super::{ParquetStore, Table};

const DAY: Duration = Duration::from_secs(86_400);

struct Rig {
    fs: SimFs,
    clock: Arc<ManualClock>,
}

impl Rig {
    fn new(seed: u64) -> Self {
        Self { fs: SimFs::new(seed), clock: Arc::new(ManualClock::new(Timestamp(0))) }
    }

    fn try_open(&self) -> io::Result<ParquetStore> {
        let (fs, clock) = (Arc::new(self.fs.clone()), self.clock.clone());
        ParquetStore::open(fs, clock, Path::new("/store"), 3 * DAY, &mut Registry::default())
    }

    fn open(&self) -> ParquetStore {
        self.try_open().unwrap()
    }

    fn files(&self, prefix: &str, suffix: &str) -> Vec<PathBuf> {
        let dir = Path::new("/store/parts");
        let names = self.fs.list(dir).unwrap().into_iter();
        let names = names.filter(|name| name.starts_with(prefix) && name.ends_with(suffix));
        names.map(|name| dir.join(name)).collect()
    }
}

/// The event number for which `record` builds a quarantined item instead of an event.
const JUNK: u64 = u64::MAX;

/// Builds a test event, with `number` as its `timestamp` so that it can be recognised.
pub(super) fn record(number: u64) -> Record<'static> {
    let (received_at, project, key_name) = (Timestamp(0), "shop", "web");
    if number == JUNK {
        let (source, reason, detail, original) = ("segment", "not_an_object", "a number", b"7");
        return Record::Rejected(Rejected {
            received_at,
            project,
            key_name,
            source,
            reason,
            detail,
            original,
            request: "",
        });
    }
    let uuid = uuid_from_parts(&[&number.to_le_bytes()]);
    Record::Event(Event {
        received_at,
        project,
        key_name,
        dedup_key: DedupKey::of(project, uuid, "paid", "u", None),
        uuid,
        timestamp: Timestamp(number as i64),
        name: "paid",
        distinct_id: "u",
        properties: [r#"{"a": 1.0}"#, r#"{"a":2,"b":{"c":[]}}"#][number as usize % 2],
        ..Event::BLANK
    })
}

fn write_at(store: &ParquetStore, topic: &Topic, first: u64, numbers: &[u64]) -> io::Result<()> {
    let entry =
        |(offset, number): (u64, &u64)| Entry { partition: 0, offset, record: record(*number) };
    let entries = Vec::from_iter((first..).zip(numbers).map(entry));
    store.writer.ingest(&Batch::of(topic, &entries))
}

fn covered(store: &ParquetStore, topic: &Topic) -> u64 {
    store.covered().get(topic).map_or(0, |offsets| offsets[&0])
}

/// Writes events at the next offsets.
fn write(store: &ParquetStore, numbers: Range<u64>) {
    let topic = Topic::events();
    write_at(store, &topic, covered(store, &topic), &Vec::from_iter(numbers)).unwrap();
}

/// The number and the origin offset of every readable event, sorted.
fn read_events(store: &ParquetStore) -> Vec<(u64, u64)> {
    let mut events = Vec::new();
    for part in store.parts.catalog.current().parts_of(Table::Events) {
        store.parts.dir.verify(part).unwrap();
        let read = store.parts.dir.read(part, |rows| {
            let times =
                rows["timestamp"].as_primitive::<arrow::datatypes::TimestampMicrosecondType>();
            let texts = rows["properties"].as_string::<i32>().iter().flatten();
            for (number, text) in times.values().iter().zip(texts) {
                assert!(
                    matches!(record(*number as u64), Record::Event(it) if it.properties == text)
                );
            }
            let offsets = rows["origin_offset"].as_primitive::<UInt64Type>().values();
            events.extend(
                times.values().iter().map(|time| *time as u64).zip(offsets.iter().copied()),
            );
            Ok(())
        });
        read.unwrap();
    }
    events.sort_unstable();
    events
}

fn read_numbers(store: &ParquetStore) -> Vec<u64> {
    read_events(store).into_iter().map(|(number, _)| number).collect()
}

/// Returns the counts of stored, duplicate and quarantined records.
fn counts(store: &ParquetStore) -> [u64; 3] {
    let tally = store.tally_now(&Default::default());
    [tally.stored, tally.duplicate, tally.quarantined]
}

fn settle(store: &ParquetStore) {
    while store.maintain() {}
}
