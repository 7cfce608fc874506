use std::sync::Arc;
use std::time::Duration;

use tempfile::TempDir;
use weir_meta::file::FileMetaStore;
use weir_meta::{BlobStore, Changes, Fenced, Lease, MetaStore, Watch, with_lease};
use weir_postgres::Postgres;

use crate::services::Services;

const LONG: Duration = Duration::from_secs(600);

pub enum Home {
    File(TempDir),
    Postgres(Arc<Services>),
}

impl Home {
    pub fn open(&self) -> Arc<dyn MetaStore> {
        match self {
            Self::File(dir) => Arc::new(FileMetaStore::new(dir.path())),
            Self::Postgres(it) => Arc::new(Postgres::new(&it.postgres_url, None).unwrap()),
        }
    }
}

/// Whether the poll was complete, and each document as `key=content`.
async fn poll(watch: &mut Watch) -> (bool, Vec<String>) {
    let Changes { documents, is_complete } = watch.poll().await.unwrap();
    watch.acknowledge();
    (is_complete, documents.iter().map(|it| format!("{}={}", it.key, it.content)).collect())
}

async fn a_document_outlives_its_writer_and_stays_in_its_collection(home: &Home) {
    let store = home.open();
    for key in ["one", "one/host:1", "ones/a"] {
        store.put(key, r#"{"b": "\u0000é", "a": 1.0}"#, None).await.unwrap().unwrap();
    }
    let documents = poll(&mut Watch::new(home.open(), "one")).await.1;
    assert_eq!(
        documents,
        ["one", "one/host:1"].map(|it| format!(r#"{it}={{"b": "\u0000é", "a": 1.0}}"#))
    );
}

async fn only_a_writer_that_has_seen_the_last_version_replaces_it(home: &Home) {
    let store = home.open();
    assert_eq!(store.put("a", "0", Some(1)).await.unwrap(), None);
    let first = store.put("a", "1", None).await.unwrap();
    let second = store.put("a", "2", first).await.unwrap();
    assert!(first.is_some() && second > first);
    for stale in [None, first] {
        assert_eq!(store.put("a", "3", stale).await.unwrap(), None);
    }
    assert_eq!(poll(&mut Watch::new(store, "a")).await.1, ["a=2"]);
}

async fn writers_that_race_lose_no_update(home: &Home) {
    let store = home.open();
    let add_ten = async || {
        let (mut watch, mut added) = (Watch::new(store.clone(), "count"), 0);
        while added < 10 {
            let documents = watch.poll().await.unwrap().documents;
            let count: u32 = documents.first().map_or(0, |it| it.content.parse().unwrap());
            tokio::task::yield_now().await;
            added += u32::from(watch.put("count", &(count + 1).to_string()).await.unwrap());
        }
    };
    tokio::join!(add_ten(), add_ten(), add_ten());
    assert_eq!(poll(&mut Watch::new(store, "count")).await.1, ["count=30"]);
}

async fn a_watch_gets_only_changes_until_one_is_a_deletion_or_goes_unacknowledged(home: &Home) {
    let store = home.open();
    let (mut writer, mut reader) = (Watch::new(store.clone(), "c"), Watch::new(store.clone(), "c"));
    for number in 10..50 {
        assert!(writer.put(&format!("c/{number}"), "0").await.unwrap());
    }
    let size = |(is_complete, documents): (bool, Vec<String>)| (is_complete, documents.len());
    assert_eq!(size(poll(&mut reader).await), (true, 40));
    assert_eq!(poll(&mut reader).await, (false, vec![]));
    assert!(writer.put("c/10", "1").await.unwrap());
    assert_eq!(poll(&mut reader).await, (false, vec!["c/10=1".into()]));
    store.delete("c/11").await.unwrap();
    assert_eq!(size(poll(&mut reader).await), (true, 39));
    reader.poll().await.unwrap();
    assert_eq!(size(poll(&mut reader).await), (true, 39));
}

async fn a_lease_has_one_holder_and_its_token_fences_the_one_before(home: &Home) {
    let store = home.open();
    let acquire = async |holder, ttl| store.acquire("job", holder, ttl).await.unwrap();
    let first = acquire("a", LONG).await.unwrap();
    assert_eq!(acquire("b", LONG).await, None);
    let version = Lease::fence(Some(first), store.put("x", "1", None)).await.unwrap();

    assert!(store.renew(first, Duration::ZERO).await.unwrap());
    let second = acquire("b", LONG).await.unwrap();
    assert!(second.token > first.token && !store.renew(first, LONG).await.unwrap());
    for (key, expected) in [("x", version), ("x/new", None)] {
        let refused = Lease::fence(Some(first), store.put(key, "2", expected)).await;
        assert!(refused.unwrap_err().is::<Fenced>());
    }
    assert!(Lease::fence(Some(first), store.delete("x")).await.unwrap_err().is::<Fenced>());
    assert_eq!(poll(&mut Watch::new(store.clone(), "x")).await.1, ["x=1"]);
    if let Home::Postgres(it) = home {
        let blobs: &dyn BlobStore = &Postgres::new(&it.postgres_url, None).unwrap();
        Lease::fence(Some(second), blobs.put_chunk("a", 0, b"1")).await.unwrap();
        for write in [blobs.put_chunk("a", 1, b"2"), blobs.delete("a")] {
            assert!(Lease::fence(Some(first), write).await.unwrap_err().is::<Fenced>());
        }
        assert_eq!(blobs.retain(&[]).await.unwrap(), [("a".into(), 1)]);
    }
    assert!(acquire("b", LONG).await.unwrap().token > second.token);
}

async fn work_under_one_lease_never_overlaps(home: &Home) {
    let (store, inside) = (home.open(), parking_lot::Mutex::new(Vec::new()));
    let work = async || {
        let work = async {
            inside.lock().push("begin");
            store.list("any", (0, "")).await.unwrap();
            tokio::task::yield_now().await;
            inside.lock().push("end");
        };
        with_lease(&*store, "work", work).await.unwrap()
    };
    tokio::join!(work(), work(), work());
    assert_eq!(*inside.lock(), ["begin", "end"].repeat(3));
}

on_every_meta_store!(
    a_document_outlives_its_writer_and_stays_in_its_collection,
    only_a_writer_that_has_seen_the_last_version_replaces_it,
    writers_that_race_lose_no_update,
    a_watch_gets_only_changes_until_one_is_a_deletion_or_goes_unacknowledged,
    a_lease_has_one_holder_and_its_token_fences_the_one_before,
    work_under_one_lease_never_overlaps,
);
