//! A stand-in for Slack, on loopback.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 1 << 20;

pub struct Webhook {
    pub url: String,
    /// The text of each post. An unreadable post is an error, since it may have been an alert.
    pub posts: Receiver<Result<String>>,
}

impl Webhook {
    pub fn start() -> Result<Self> {
        let (listener, (sender, posts)) = (TcpListener::bind("127.0.0.1:0")?, mpsc::channel());
        let url = format!("http://{}/", listener.local_addr()?);
        thread::spawn(move || {
            let posts = listener.incoming().map(|stream| receive(stream?));
            posts.map(|it| it.context("a post is unreadable")).try_for_each(|it| sender.send(it))
        });
        Ok(Self { url, posts })
    }
}

fn receive(mut stream: TcpStream) -> Result<String> {
    stream.set_read_timeout(Some(TIMEOUT))?;
    let (mut request, mut length) = (BufReader::new((&stream).take(MAX_REQUEST_BYTES)), 0);
    for line in request.by_ref().lines() {
        let line = line?.to_ascii_lowercase();
        match line.strip_prefix("content-length:") {
            Some(value) => length = value.trim().parse()?,
            None if line.is_empty() => break,
            None => {}
        }
    }
    let body: Value = serde_json::from_reader(request.take(length))?;
    stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")?;
    Ok(body["text"].as_str().context("it has no text")?.into())
}
