//! A test broker that answers nonsense, so that log lines and errors pile up in its clients.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};

use super::KafkaOptions;

pub(super) const TIMEOUT: Duration = Duration::from_secs(120);
/// How many connections fail. Most leave a log line or an error in the client's queue.
const FAILURES: usize = 40;

/// Starts the broker. After `FAILURES` bad answers it goes silent, and hands over each connection.
pub(super) fn broker() -> (KafkaOptions, mpsc::Receiver<TcpStream>) {
    let (listener, (kept, silent)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let brokers = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let mut connections = listener.incoming().map(Result::unwrap);
        // Count only connections that sent a request: the client drops some before it sends any.
        connections.by_ref().filter_map(|it| fail(it).ok()).take(FAILURES).for_each(drop);
        connections.try_for_each(|it| kept.send(it))
    });
    let eager = ["reconnect.backoff.ms", "reconnect.backoff.max.ms"];
    let client = eager.map(|name| (name.into(), "1".into())).into();
    (KafkaOptions { brokers, group: "group".into(), client, ..KafkaOptions::for_test() }, silent)
}

/// Answers with the request's id and no body.
fn fail(mut connection: TcpStream) -> io::Result<()> {
    let mut head = [0; 12];
    connection.read_exact(&mut head)?;
    connection.write_all(&[&[0, 0, 0, 4], &head[8..]].concat())?;
    // The client closes the connection, perhaps with a reset.
    while connection.read(&mut [0; 256]).is_ok_and(|length| length > 0) {}
    Ok(())
}

/// Asserts that the client's queue is empty, apart from a few notices that were in flight.
#[track_caller]
pub(super) fn assert_drained<C: ConsumerContext>(client: &BaseConsumer<C>, notices: fn(&C) -> u64) {
    let before = notices(client.context());
    (0..FAILURES).for_each(|_| drop(client.poll(Duration::ZERO)));
    let left = notices(client.context()) - before;
    assert!(left < 5, "{left} notices were left behind {before}");
}
