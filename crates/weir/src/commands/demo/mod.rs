//! `weir demo`: a scratch server, and a made-up shop that sends to it.

mod shop;

use std::thread;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use weir_core::{Clock, SystemClock};
use weir_listen::Sockets;

use self::shop::Shop;
use super::print;
use crate::cli::{Demo, Serve};
use crate::wiring::serve_with;

const KEY: &str = "phc_demo";
const TICK: Duration = Duration::from_millis(250);

pub fn run(Demo { listen, admin }: Demo) -> Result<()> {
    let (dir, token) =
        (tempfile::Builder::new().prefix("weir-demo-").tempdir()?, weir_fs::random_hex::<24>());
    let data = dir.path().display().to_string();
    let flags = Serve {
        data: Some(data.clone()),
        listen: Some(listen),
        admin: Some(admin),
        key: Some(KEY.into()),
        ..Serve::default()
    };
    // The environment's settings are ignored, since they may name a real cluster.
    let settings = [
        ("ADMIN_TOKEN", &*token),
        ("LOGGING_LEVEL", "warn"),
        ("DISK_MAX_SIZE", "2GiB"),
        ("STORE_EVENT_RETENTION", "1d"),
    ];
    let variables = settings.map(|(name, value)| (format!("WEIR_{name}"), value.to_owned()));
    let config = crate::config::layer(flags, variables.into_iter())?;
    serve_with(config, Sockets::default(), |welcome| {
        let greeting = format!(
            "A made-up shop is sending to a scratch Weir. Open its console:\n\n  {}/#token={token}\n\n\
             Commands work too, as in: weir status --data {data}\nCtrl-C ends it, and deletes its data.\n",
            welcome.admin_url
        );
        let url = format!("{}/batch/", welcome.url);
        thread::spawn(move || {
            if let Err(error) = print(greeting).and_then(|()| send(&url)) {
                eprintln!("The shop has stopped sending: {error:#}");
            }
        });
    })
}

fn send(url: &str) -> Result<()> {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = ureq::Agent::from(config.build());
    let post = |key: &str, is_historical: bool, events: &[Value]| {
        let body = json!({"api_key": key, "historical_migration": is_historical, "batch": events});
        agent.post(url).send(body.to_string()).and_then(|it| it.into_body().read_to_vec())
    };
    let mut shop = Shop::new(SystemClock.now());
    let past = shop.past();
    // History is sent in small batches, or its spike would dwarf live traffic in the charts.
    let mut past = past.chunks(100);
    for tick in 0_u64.. {
        if let Some(events) = past.next() {
            post(KEY, true, events)?;
        }
        let events = shop.next(tick, SystemClock.now());
        // Now and then a batch is sent twice, as by an SDK that got no answer.
        for _ in (0..if tick % 40 == 7 { 2 } else { 1 }).filter(|_| !events.is_empty()) {
            post(KEY, false, &events)?;
        }
        if tick % 200 == 12 {
            let event = json!({"event": "app opened", "distinct_id": "user-1"});
            post("phc_key_of_an_old_release", false, &[event])?;
        }
        thread::sleep(TICK);
    }
    Ok(())
}
