use anyhow::{Context, Result};
use weir_store::clickhouse::{EngineSource, ddl, engine_ddl, processed_topic};

use super::print;
use crate::cli::{Serve, Store, StoreAction};
use crate::config;

pub fn run(Store { action, config }: Store) -> Result<()> {
    let config = config::load(Serve { config, ..Serve::default() })?;
    let options = config.clickhouse_options();
    print(match action {
        StoreAction::Ddl => ddl(&options),
        StoreAction::EngineDdl => {
            let kafka = config.engine_options().context("kafka.brokers is not set")?;
            let topic = kafka.name_of(&processed_topic());
            engine_ddl(
                &options,
                &EngineSource { brokers: kafka.brokers, topic, group: kafka.group },
            )
        }
    })
}
