//! Whether a query's time depends on links between ids that it does not use.
//!
//! Both servers get the same events. The further links are written straight into the file of
//! persons, since sending 20 million `$identify` events would also add 20 million rows.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use uuid::Uuid;
use weir_core::Offsets;
use weir_identity::follower::{EmbeddedFollower, Sink, Values};
use weir_identity::{Cause, Entity, EntityKey, Link, MergeKind};

use crate::load;
use crate::queries::median;
use crate::server::Server;
use crate::workload::{Kind, Workload};

const EVENTS: usize = 1_000_000;
const LINKS_PER_PERSON: u64 = 4;
const PERSONS_AT_ONCE: u64 = 250_000;

#[derive(clap::Args)]
pub struct Arguments {
    /// The `weir` program to measure
    weir: PathBuf,
    /// The links of the larger store. The smaller has a hundredth of them
    #[arg(long, default_value = "20000000")]
    links: u64,
}

pub fn run(Arguments { weir, links }: &Arguments) -> Result<()> {
    let history = Workload::history(Kind::Standard, EVENTS, 30);
    let pair = [with_links(weir, &history, links / 100)?, with_links(weir, &history, *links)?];
    println!("{:<28}{} links; {links}", "", links / 100);
    let history_of = |id: &str| {
        let person = pair[0]
            .text(&format!("SELECT min(person_id) FROM events WHERE distinct_id = '{id}'"))?;
        anyhow::Ok(format!(
            "SELECT * FROM events WHERE person_id = '{person}' ORDER BY timestamp, uuid"
        ))
    };
    let questions = [
        ("one row", "SELECT * FROM events LIMIT 1".into()),
        ("one person's history", history_of("user-100")?),
        ("event_counts", "SELECT sum(users) FROM event_counts".into()),
        ("distinct persons", "SELECT count(DISTINCT person_id) FROM events".into()),
    ];
    for (name, sql) in questions {
        let [few, many] = [median(|| pair[0].sql(&sql))?, median(|| pair[1].sql(&sql))?];
        ensure!(few.1.len() == many.1.len() && !few.1.is_empty(), "{name}: the answers differ");
        println!(
            "{name:<28}{:.0}; {:.0} ms, {:.2} times",
            few.0 * 1e3,
            many.0 * 1e3,
            many.0 / few.0
        );
    }
    Ok(())
}

fn with_links(weir: &Path, history: &Workload, links: u64) -> Result<Server> {
    let mut server = Server::start(weir)?;
    load::fill(&server, history, 0..EVENTS)?;
    server.stop_gently()?;
    let (follower, persons) =
        (EmbeddedFollower::new(server.persons_file(), ""), links / LINKS_PER_PERSON);
    let runtime = tokio::runtime::Runtime::new()?;
    for first in (0..persons).step_by(PERSONS_AT_ONCE as usize) {
        runtime.block_on(
            follower.put(&linked(first..persons.min(first + PERSONS_AT_ONCE)), &Offsets::new()),
        )?;
    }
    drop(follower);
    server.kill_and_start()?;
    server.wait_until_idle().map(|()| server)
}

fn linked(persons: Range<u64>) -> Values {
    let mut values = Values::new();
    let cause = Cause { kind: MergeKind::Identify, event: Uuid::nil(), at_micros: 0 };
    for root in persons.map(|it| format!("member-{it:09}")) {
        let members = (0..LINKS_PER_PERSON).map(|it| format!("{root}-{it}")).collect();
        let (mut person, mut member) = (Entity { members, ..Entity::default() }, Entity::default());
        person.head.is_identified = true;
        member.head.link = Some(Link { root: root.clone(), via: root.clone(), cause });
        for (id, entity) in person.members.iter().map(|it| (it, &member)).chain([(&root, &person)])
        {
            values.insert(EntityKey::of_id("default", id), entity.encode(1).into());
        }
    }
    values
}
