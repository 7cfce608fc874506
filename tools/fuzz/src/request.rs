//! The input is a request: its method and path, its headers, an empty line, and its body.

use std::net::SocketAddr;

use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::http::Request;
use tower::ServiceExt;

use crate::harness::HARNESS;

fn parse(input: &[u8]) -> Option<Request<Body>> {
    let (head, body) = input.split_at(input.windows(2).position(|it| it == b"\n\n")?);
    let mut lines = str::from_utf8(head).ok()?.lines();
    let (method, path) = lines.next()?.split_once(' ')?;
    let peer = ConnectInfo(SocketAddr::from(([192, 0, 2, 1], 1)));
    let request = Request::builder().method(method).uri(path).extension(peer);
    let headers = lines.filter_map(|line| line.split_once(": "));
    let request = headers.fold(request, |request, (name, value)| request.header(name, value));
    request.body(body[2..].to_vec().into()).ok().filter(|_| path.starts_with('/'))
}

pub fn run(input: &[u8]) -> usize {
    let Some(request) = parse(input) else { return 0 };
    let Ok(response) = HARNESS.runtime.block_on(HARNESS.routes.clone().oneshot(request));
    let (status, count) = (response.status(), HARNESS.take_count_of_records());
    assert!(!status.is_server_error(), "{status}");
    assert!(status.is_success() || count == 0, "a refused request has left records");
    count
}
