use anyhow::{Context, Result};
use weir_jobs::orders::ErasureBook;
use weir_jobs::state::accept_loss;
use weir_store_clickhouse::{EngineSource, ddl, engine_ddl, processed_topic, reader_ddl};

use super::{counted, print};
use crate::cli::{Serve, Store, StoreAction};
use crate::config;
use crate::wiring::move_store;

pub fn run(Store { action, config }: Store) -> Result<()> {
    let data = match &action {
        StoreAction::Move { data } | StoreAction::AcceptLoss { data, .. } => data.clone(),
        _ => None,
    };
    let config = config::load(Serve { config, data, ..Serve::default() })?;
    let options = config.clickhouse_options();
    print(match action {
        StoreAction::Move { .. } => {
            let moved = move_store(&config)?;
            format!(
                "Moved {} of events and quarantine, and {} of persons and groups.\n\
                 Start the server with these settings, on the same directory. Its accounts begin at 0.\n\
                 Then delete {}, which no erasure reaches.\n",
                counted(moved.rows, "row"),
                counted(moved.entities, "id"),
                moved.old_files
            )
        }
        StoreAction::AcceptLoss { paths, .. } => {
            accept_loss(&config.data, &paths)?;
            let mut text = String::from("The next start goes on without it.\n");
            if paths.iter().any(|path| path.starts_with(ErasureBook::DIR)) {
                text.push_str(
                    "Then apply your list of erasures with `weir person erase --list`. Until then, \
                     an import can bring erased persons back.\n",
                );
            }
            text
        }
        StoreAction::Ddl => ddl(&options),
        StoreAction::ReaderDdl { project } => {
            weir_capture::check_name(&project)?;
            reader_ddl(&options, &project, &weir_fs::random_hex::<24>())
        }
        StoreAction::EngineDdl => {
            let kafka = config.engine_options().context("kafka.brokers is not set")?;
            let topic = kafka.name_of(&processed_topic());
            let source = EngineSource { brokers: kafka.brokers, topic, group: kafka.group };
            engine_ddl(&options, &source)
        }
    })
}
