//! An upstream that keeps what it is sent, and fails when it is told to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

pub struct StandIn {
    pub url: String,
    /// Of all answers, or 0 to work. It refuses a batch with the word `poison` in any case.
    pub status: Arc<AtomicU16>,
    /// It answers so many more requests with 400.
    pub refusals_left: Arc<AtomicU16>,
    /// The target, headers and body of each request that it has taken.
    pub taken: Arc<Mutex<Vec<(String, HeaderMap, Bytes)>>>,
    _runtime: Runtime,
}

impl StandIn {
    pub fn start() -> Self {
        let (status, taken) = <(Arc<AtomicU16>, Arc<Mutex<Vec<_>>>)>::default();
        let refusals_left = Arc::<AtomicU16>::default();
        let shared = (status.clone(), taken.clone(), refusals_left.clone());
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| -> Response {
            if let Ok(status) = StatusCode::from_u16(shared.0.load(SeqCst)) {
                return (status, [("location", "/elsewhere")]).into_response();
            }
            if String::from_utf8_lossy(&body).contains("unknown_key") {
                return StatusCode::UNAUTHORIZED.into_response();
            }
            let is_in_spell = shared.2.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)).is_ok();
            if is_in_spell || String::from_utf8_lossy(&body).contains("poison") {
                return StatusCode::BAD_REQUEST.into_response();
            }
            shared.1.lock().push((uri.to_string(), headers, body));
            let integrations = json!({"Segment.io": {"apiHost": "api.example.com/v1", "retryQueue": true}, "Other": {}});
            (
                [("set-cookie", "a=b")],
                axum::Json(json!({"from": uri.path(), "integrations": integrations})),
            )
                .into_response()
        };
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes =
            Router::new().fallback(answer).layer(axum::extract::DefaultBodyLimit::disable());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, status, refusals_left, taken, _runtime: runtime }
    }

    pub fn batches(&self, path: &str) -> Vec<Value> {
        let taken = self.taken.lock();
        taken
            .iter()
            .filter(|it| it.0 == path)
            .map(|it| serde_json::from_slice(&it.2).unwrap())
            .collect()
    }

    pub fn events(&self, path: &str) -> Vec<Value> {
        self.batches(path).iter().flat_map(|it| it["batch"].as_array().unwrap().clone()).collect()
    }
}
