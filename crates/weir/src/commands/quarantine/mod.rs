mod corrections;
mod replay;

use anyhow::{Context, Result};
use weir_api_types::Erase;
use weir_core::erasure::Filter;

use super::client::Client;
use super::rows::printer;
use super::{erase, print, printable, printable_lines, sql_name};
use crate::cli::{QuarantineAction, QuarantineFilter, WithAction};

const MAX_SHOWN_BYTES: usize = 64 << 10;
const FACTS: [&str; 7] = ["id", "received_at", "project", "key_name", "source", "reason", "detail"];

pub fn run(WithAction { action, target }: WithAction<QuarantineAction>) -> Result<()> {
    let client = Client::find(&target.server)?;
    match action {
        QuarantineAction::Replay(arguments) => replay::run(&client, target.project, arguments),
        QuarantineAction::Delete { reason, deletion } => {
            erase::delete(&client, target.project, Erase::Quarantine, reason, deletion)
        }
        QuarantineAction::List { filter, items, limit, format } => {
            let only = condition(&filter);
            let sql = match items || filter.reason.is_some() {
                true => format!(
                    "SELECT id, received_at, project, reason, detail FROM quarantine WHERE {only} \
                     ORDER BY received_at DESC, id LIMIT {limit}"
                ),
                false => format!(
                    "SELECT reason, count(*) AS items, max(received_at) AS latest, max(id) AS an_id, \
                     max(detail) AS a_detail FROM quarantine WHERE {only} GROUP BY reason \
                     ORDER BY items DESC, reason LIMIT {limit}"
                ),
            };
            client.query(sql, target.project, &mut *printer(format))
        }
        QuarantineAction::Show { id, raw } => {
            let (columns, wanted) = (FACTS.join(", "), sql_name(id.trim()));
            let sql =
                format!("SELECT original_bytes, {columns} FROM quarantine WHERE id = {wanted}");
            let mut rows = Vec::<Vec<String>>::new();
            client.query(sql, target.project, &mut rows)?;
            let (original, facts) =
                (rows.first().and_then(|row| row.split_first())).with_context(|| {
                    format!("no item has the id {id:?}; see `weir quarantine list`")
                })?;
            let original = hex::decode(original)?;
            if raw {
                return print(original);
            }
            let lines = FACTS.iter().zip(facts);
            let lines = lines.map(|(name, fact)| format!("{name:<12} {}\n", printable(fact)));
            let shown = &original[..original.len().min(MAX_SHOWN_BYTES)];
            let more = if shown.len() < original.len() { "... (--raw shows all)" } else { "" };
            let original = printable_lines(&String::from_utf8_lossy(shown)) + more;
            print(format!("{}\n{original}\n", String::from_iter(lines)))
        }
    }
}

/// Turns the filter into a SQL `WHERE` condition that both stores accept.
fn condition(QuarantineFilter { reason, since, until }: &QuarantineFilter) -> String {
    let filter = Filter { name: reason.clone(), key_name: None, since: *since, until: *until };
    filter.to_sql(["reason", "received_at"], sql_name)
}
