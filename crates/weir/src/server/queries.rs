//! Choosing what answers SQL, and having it see the persons as they are.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use weir_core::erasure::InForce;
use weir_identity::follower::Feeds;
use weir_query::Runner;
use weir_store::sql::{Answer, Engine, Limits, Note, Queries, Query};
use weir_store_clickhouse::ClickHouseSql;

use super::identity::Identity;
use super::parts::Parts;
use crate::cli::QUERY_WORKER;
use crate::config::Config;

/// An export may be of everything, and its reader may be slow.
pub const EXPORT_TIME: Duration = Duration::from_secs(86_400);
pub const CONCURRENT_EXPORTS: usize = 2;
const CATCH_UP_TIME: Duration = Duration::from_secs(10);
const OWN_CATCH_UP_TIME: Duration = Duration::from_secs(120);

#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub config: &'a Config,
    pub parts: &'a Parts,
    pub identity: &'a Identity,
    pub erasures: &'a InForce,
}

/// A query that `is_own` has its answer kept, so it fails rather than miss a person.
pub fn open(
    Sources { config, parts, identity, erasures }: Sources,
    limits: Limits,
    is_own: bool,
) -> Result<Queries> {
    let embedded =
        parts.parquet.clone().zip(identity.redb.clone()).zip(parts.embedded_summaries.clone());
    let engine: Box<dyn Engine> = match embedded {
        Some(((store, persons), summaries)) => {
            let (windows, worker) = (config.windows.settings(), (own_program()?, QUERY_WORKER));
            Box::new(Runner {
                store,
                persons,
                summaries,
                erasures: erasures.clone(),
                windows,
                worker,
            })
        }
        None => Box::new(ClickHouseSql::new(&config.clickhouse_options())?),
    };
    let engine = AfterPersons { engine, feeds: identity.feeds.clone(), is_own };
    Ok(Queries::new(Box::new(engine), limits))
}

/// Without it, a query could see an `$identify` and not yet its merge.
struct AfterPersons {
    engine: Box<dyn Engine>,
    feeds: Arc<Feeds>,
    is_own: bool,
}

#[async_trait]
impl Engine for AfterPersons {
    async fn answer(&self, query: Query, limits: Limits, answer: &mut Answer) -> io::Result<()> {
        let patience =
            if self.is_own { OWN_CATCH_UP_TIME } else { CATCH_UP_TIME.min(limits.time / 2) };
        let cause = match tokio::time::timeout(patience, self.feeds.catch_up()).await {
            Ok(Ok(())) => None,
            Ok(Err(cause)) => Some(cause.to_string()),
            Err(_) => Some("the store is still catching up. See `weir status`".into()),
        };
        if let Some(cause) = cause {
            let warning = format!("persons, groups and person_id may be behind: {cause}");
            if self.is_own {
                return Err(io::Error::other(warning));
            }
            answer.write(&Note::Warning(warning).line()).await?;
        }
        self.engine.answer(query, limits, answer).await
    }
}

/// On Linux this stays the running program even after an upgrade has replaced its file.
fn own_program() -> io::Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
