//! The id of an import, and those of its rows.

use anyhow::{Context, Result};
use serde_json::value::RawValue;
use uuid::Uuid;
use weir_capture::Source;
use weir_core::erasure::IMPORT_PREFIX;
use weir_fs::random_bytes;
use weir_import::import::{Layout, Row, RowIds, object_in};
use weir_store::sql::Query;

use super::sender::Sender;
use crate::commands::rows::{Rows, text_of};

/// The random bytes in an import's id. Weir 0.1 used 6, so its imports are known by id length.
const RUN_BYTES: usize = 7;
const INEXACT_RUN_BYTES: usize = 6;

pub struct Ids {
    rows: RowIds,
    /// Whether the uuids of events imported by Weir 0.1 have yet to be fetched from the store.
    must_ask: bool,
}

pub fn new_run() -> String {
    format!("{IMPORT_PREFIX}{}", hex::encode(random_bytes::<RUN_BYTES>()))
}

impl Ids {
    pub fn new(has_events: bool) -> Self {
        Self { rows: RowIds::default(), must_ask: has_events }
    }

    pub fn begin_file(&mut self) {
        self.rows.begin_file();
    }

    /// Returns the uuid to send with a row. The server uses it if the row has no uuid of its own.
    pub fn of(&mut self, row: &Row, layout: &Layout, sender: &Sender) -> Result<Uuid> {
        // These exports are huge and carry uuids, so skip the on-disk count of identical rows.
        if matches!(layout.columns.source, Source::Weir | Source::PostHog | Source::Amplitude)
            && let Some(own) = own_uuid(row)
        {
            return Ok(own);
        }
        if std::mem::take(&mut self.must_ask) {
            let length = IMPORT_PREFIX.len() + 2 * INEXACT_RUN_BYTES;
            let sql = format!(
                "SELECT uuid FROM events WHERE key_name LIKE '{IMPORT_PREFIX}%' AND length(key_name) = {length}"
            );
            let query = Query { sql, project: sender.project.clone(), ..Default::default() };
            let read = sender.client.export(&query, self);
            read.context("the ids of earlier imports cannot be read")?;
        }
        self.rows.of(&row.values)
    }
}

/// The row's own uuid, unless it is a placeholder such as the nil UUID.
fn own_uuid(row: &Row) -> Option<Uuid> {
    let [uuid] = object_in(&row.text)?.members(["uuid"]);
    Uuid::try_parse(&uuid?.text()).ok().filter(|it| (1..=8).contains(&it.get_version_num()))
}

impl Rows for Ids {
    fn row(&mut self, values: &[&RawValue]) -> Result<()> {
        self.rows.note_inexact(text_of(values[0])?.parse()?)
    }
}
