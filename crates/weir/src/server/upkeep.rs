//! Work that nobody asks for. Each kind has a thread, so a long merge delays nothing else.

use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::node::Node;
use crate::data_dir::random_bytes;

pub fn start(node: &Arc<Node>) -> io::Result<()> {
    repeat(
        node,
        "store-upkeep",
        Duration::from_millis(500),
        |node| while node.store.maintain() {},
    )?;
    repeat(node, "refusals", Duration::from_secs(5), Node::save_refusals)?;
    repeat(node, "salts", Duration::from_secs(600), rotate_salts)?;
    let node = node.clone();
    tokio::spawn(async move {
        loop {
            node.status().await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    });
    Ok(())
}

fn repeat(node: &Arc<Node>, name: &str, pause: Duration, work: fn(&Node)) -> io::Result<()> {
    let node = node.clone();
    let forever = move || {
        loop {
            work(&node);
            thread::sleep(pause);
        }
    };
    thread::Builder::new().name(name.into()).spawn(forever).map(drop)
}

fn rotate_salts(node: &Node) {
    let rotated = node.projects.change(&node.capture, |projects| {
        projects.rotate_salts(node.clock.now(), random_bytes);
        Ok(())
    });
    if let Err(error) = rotated {
        tracing::warn!(error = format!("{error:#}"), "cookieless salts are not rotated");
    }
}
