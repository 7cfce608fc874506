//! Senders that behave as SDKs do: a batch is sent again, unchanged, until it gets a 200.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;

use crate::harness::*;

const SENDERS: usize = 6;
const BATCH_EVENTS: usize = 20;

#[derive(Default)]
struct Shared {
    /// Its own, since the port of a killed server may go to the server of another test.
    key: String,
    urls: Mutex<Vec<String>>,
    next_batch: AtomicUsize,
    /// Of the batches that are acknowledged.
    numbers: Mutex<Vec<usize>>,
    is_gentle: AtomicBool,
    is_over: AtomicBool,
}

pub struct Load {
    shared: Arc<Shared>,
    senders: Vec<JoinHandle<()>>,
}

impl Load {
    pub fn start(weir: &Weir) -> Self {
        let key = weir.cli(&["project", "add-key", "load"]).trim().into();
        let mut load =
            Self { shared: Arc::new(Shared { key, ..Shared::default() }), senders: vec![] };
        load.redirect(&[&weir.url]);
        for _ in 0..SENDERS {
            let shared = load.shared.clone();
            load.senders.push(thread::spawn(move || send(&shared)));
        }
        load
    }

    /// Leaves some of the machine to the services.
    pub fn gently(self) -> Self {
        self.shared.is_gentle.store(true, Ordering::Relaxed);
        self
    }

    pub fn redirect(&self, urls: &[&str]) {
        *self.shared.urls.lock() = urls.iter().map(|url| format!("{url}/batch/")).collect();
    }

    /// The names of all events whose batches have been acknowledged.
    pub fn acknowledged(&self) -> Vec<usize> {
        self.shared
            .numbers
            .lock()
            .iter()
            .flat_map(|it| (it * BATCH_EVENTS..).take(BATCH_EVENTS))
            .collect()
    }

    /// Until so many more are acknowledged.
    pub fn wait_for_batches(&self, more: usize) {
        let count = || self.shared.numbers.lock().len();
        let goal = count() + more;
        until("batches are acknowledged", || (count() >= goal).then_some(()));
    }

    /// Every acknowledged event must be read exactly once, and nothing may be unexplained.
    pub fn finish_and_check(mut self, weir: &Weir) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        self.senders.drain(..).for_each(|sender| sender.join().unwrap());
        let sent = self.shared.numbers.lock().len() * BATCH_EVENTS;
        let [stored, duplicate, quarantined, unexplained] = weir.accounts();
        assert_eq!([stored, quarantined, unexplained], [sent as i64, 0, 0]);
        let names = weir.cli(&["sql", "SELECT event FROM events", "--format", "csv"]);
        let mut numbers =
            Vec::from_iter(names.lines().skip(1).map(|it| it.parse::<usize>().unwrap()));
        numbers.sort_unstable();
        assert!(numbers.into_iter().eq(0..sent));
        println!("{sent} events were each read once; {duplicate} copies were dropped");
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.urls.lock().clear();
    }
}

fn send(shared: &Shared) {
    while !shared.is_over.load(Ordering::Relaxed) {
        let number = shared.next_batch.fetch_add(1, Ordering::Relaxed);
        let item =
            |n| format!(r#"{{"event":"{n}","uuid":"{n}","distinct_id":"user-{}"}}"#, n % 997);
        let items = Vec::from_iter((number * BATCH_EVENTS..).take(BATCH_EVENTS).map(item));
        let body = format!(r#"{{"api_key":"{}","batch":[{}]}}"#, shared.key, items.join(","));
        loop {
            let Some(url) = fastrand::choice(shared.urls.lock().clone()) else { return };
            if request("POST", &url, &[], body.as_bytes()).is_ok_and(|answer| answer.status == 200)
            {
                break;
            }
            thread::sleep(Duration::from_millis(5));
        }
        shared.numbers.lock().push(number);
        if shared.is_gentle.load(Ordering::Relaxed) {
            thread::sleep(Duration::from_millis(50));
        }
    }
}
