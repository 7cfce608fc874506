//! Servers that stand between Weir and the real services, and misbehave on request.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::runtime::Runtime;

use crate::harness::Weir;

/// Serves on loopback for as long as the runtime lives.
pub fn serve(routes: Router) -> (u16, Runtime) {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    runtime.spawn(async { axum::serve(listener, routes).await });
    (port, runtime)
}

#[derive(Clone, Copy)]
pub enum Misdeed {
    Hang,
    Delay(Duration),
    FailPercent(u8),
}

pub struct BeforeClickHouse {
    /// For the requests that contain some words.
    misdeed: Arc<Mutex<Option<(&'static str, Misdeed)>>>,
    _runtime: Runtime,
}

impl BeforeClickHouse {
    pub fn of(weir: &mut Weir) -> Self {
        let mut url = Url::parse(&weir.settings["WEIR_CLICKHOUSE_URL"]).unwrap();
        let (misdeed, real) =
            (Arc::<Mutex<Option<_>>>::default(), url.origin().ascii_serialization());
        let client =
            reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap();
        let (shared, rng) = (misdeed.clone(), Arc::new(Mutex::new(fastrand::Rng::with_seed(6))));
        let pass_on = async move |method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes| {
            let text = format!("{uri} {}", String::from_utf8_lossy(&body));
            let current = || {
                shared.lock().filter(|(words, _): &(&str, _)| text.contains(words)).map(|it| it.1)
            };
            while let Some(Misdeed::Hang) = current() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            match current() {
                Some(Misdeed::Delay(time)) => tokio::time::sleep(time).await,
                Some(Misdeed::FailPercent(percent)) if rng.lock().u8(..100) < percent => {
                    return (StatusCode::BAD_GATEWAY, "a replica is away").into_response();
                }
                _ => {}
            }
            headers.remove("transfer-encoding");
            let request = client.request(method, format!("{real}{uri}")).headers(headers);
            let answer = request.body(body).send().await.unwrap();
            let (status, mut headers) = (answer.status(), answer.headers().clone());
            headers.remove("transfer-encoding");
            (status, headers, answer.bytes().await.unwrap()).into_response()
        };
        let (port, runtime) = serve(Router::new().fallback(pass_on));
        url.set_port(Some(port)).unwrap();
        weir.set("CLICKHOUSE_URL", url.as_str());
        Self { misdeed, _runtime: runtime }
    }

    pub fn on_requests_with(&self, words: &'static str, misdeed: Misdeed) {
        *self.misdeed.lock() = Some((words, misdeed));
    }

    pub fn behave(&self) {
        *self.misdeed.lock() = None;
    }
}

const OFFSET_COMMIT: [u8; 2] = [0, 8];

/// While the flag that this returns is set, the pipeline's commits are swapped for earlier ones.
/// So the broker itself says that each has succeeded. It takes a cluster of one broker.
pub fn before_kafka(weir: &mut Weir) -> Arc<AtomicBool> {
    let (real, listener) =
        (weir.services().brokers.clone(), TcpListener::bind("127.0.0.1:0").unwrap());
    let own = listener.local_addr().unwrap();
    let (is_lying, group) = (Arc::<AtomicBool>::default(), weir.services().topic("pipeline"));
    weir.set("KAFKA_BROKERS", &own.to_string());
    let address = |port: u16| [b"127.0.0.1", &u32::from(port).to_be_bytes()[..]].concat();
    let (advertised, ours) =
        (address(real.rsplit(':').next().unwrap().parse().unwrap()), address(own.port()));
    let flag = is_lying.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let broker = TcpStream::connect(&real).unwrap();
            let (advertised, ours) = (advertised.clone(), ours.clone());
            relay(&broker, &client, move |answer| {
                while let Some(at) = find(answer, &advertised) {
                    answer[at..][..ours.len()].copy_from_slice(&ours);
                }
            });
            let (is_lying, group, mut earlier) = (flag.clone(), group.clone(), None::<Vec<u8>>);
            relay(&client, &broker, move |request| {
                if request.starts_with(&OFFSET_COMMIT)
                    && let Some(at) = find(request, group.as_bytes())
                {
                    // A topic begins as the group does, and its length is in the byte before.
                    let prefix = group.trim_end_matches("pipeline").as_bytes();
                    let topics = at + find(&request[at + 1..], prefix).unwrap();
                    match earlier.as_ref().filter(|_| is_lying.load(SeqCst)) {
                        // With its own head, since a rebalance outdates that of an earlier one.
                        Some(earlier) => drop(request.splice(topics.., earlier.clone())),
                        None => earlier = Some(request[topics..].to_vec()),
                    }
                }
            });
        }
    });
    is_lying
}

fn find(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|it| it == part)
}

/// Passes on frames that begin with their length, until either side has left.
fn relay(from: &TcpStream, to: &TcpStream, mut change: impl FnMut(&mut Vec<u8>) + Send + 'static) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let mut pass_one = || -> io::Result<()> {
            let mut length = [0; 4];
            from.read_exact(&mut length)?;
            let mut frame = vec![0; u32::from_be_bytes(length) as usize];
            from.read_exact(&mut frame)?;
            change(&mut frame);
            to.write_all(&[&(frame.len() as u32).to_be_bytes()[..], &frame].concat())
        };
        while pass_one().is_ok() {}
        to.shutdown(Shutdown::Both)
    });
}
