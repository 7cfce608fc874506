//! Whether a commit to the store costs the same with 100,000 parts as with 100.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use prometheus_client::registry::Registry;
use tempfile::TempDir;
use uuid::Builder;
use weir_core::{DedupKey, Event, Record, SystemClock, Timestamp, Topic};
use weir_fs::OsFs;
use weir_store::{Batch, Entry, StoreWriter};
use weir_store_parquet::ParquetStore;

const ROUNDS: usize = 10;
/// Enough for one snapshot of the list of parts in each round.
const ROUND_COMMITS: u64 = 65;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to put the stores
    dir: PathBuf,
    #[arg(long, default_value = "100000")]
    parts: u64,
}

/// A store that is never compacted. Each commit adds a part of one event and one of its receipt.
struct Store {
    store: ParquetStore,
    commits: u64,
    _dir: TempDir,
}

impl Store {
    async fn with_parts(dir: &Path, parts: u64) -> Result<Self> {
        let (_dir, registry) = (tempfile::tempdir_in(dir)?, &mut Registry::default());
        let store = ParquetStore::open(
            Arc::new(OsFs),
            Arc::new(SystemClock),
            _dir.path(),
            Duration::MAX,
            registry,
        )?;
        let mut store = Self { store, commits: 0, _dir };
        store.commit(parts / 2).await.map(|_| store)
    }

    async fn commit(&mut self, count: u64) -> Result<Duration> {
        let started = Instant::now();
        for offset in self.commits..self.commits + count {
            // One event a minute.
            let uuid = Builder::from_unix_timestamp_millis(offset * 60_000, &[0; 10]).into_uuid();
            let dedup_key =
                DedupKey::of("", uuid, "", "", Some(Timestamp(offset as i64 * 60_000_000)));
            let record = Record::Event(Event { uuid, dedup_key, ..Event::BLANK });
            self.store
                .write(&Batch::of(&Topic::events(), &[Entry { partition: 0, offset, record }]))
                .await?;
        }
        self.commits += count;
        Ok(started.elapsed())
    }
}

pub async fn run(Arguments { dir, parts }: Arguments) -> Result<()> {
    let (mut large, mut times) = (Store::with_parts(&dir, parts).await?, [Duration::ZERO; 2]);
    for _ in 0..ROUNDS {
        times[0] +=
            Store::with_parts(&dir, 100 - ROUND_COMMITS).await?.commit(ROUND_COMMITS).await?;
        times[1] += large.commit(ROUND_COMMITS).await?;
    }
    let [few, many] = times.map(|it| it / (ROUNDS as u32 * ROUND_COMMITS as u32));
    let ratio = many.div_duration_f64(few);
    println!(
        "a commit takes {few:.2?} with 100 parts, and {many:.2?} with {parts}: {ratio:.2} times"
    );
    Ok(())
}
