use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;
use weir_api_types::{TailRequest, Tailed};
use weir_core::Timestamp;

use super::client::Client;
use super::trace::headline;
use super::{counted, print, printable};
use crate::cli::Tail;

pub fn run(Tail { event, distinct_id, json, target }: Tail) -> Result<()> {
    let request = TailRequest { project: target.project, event, distinct_id };
    Client::find(&target.server)?.follow("/api/tail", &request, drop, |line: Value| {
        let time = |at: Timestamp| at.to_utc().format("%H:%M:%S%.3f");
        match Tailed::deserialize(&line)? {
            Tailed::Following => {
                eprintln!("Following new events and refusals, with times in UTC. Ctrl-C ends it.");
                Ok(())
            }
            _ if json => print(format!("{line}\n")),
            Tailed::Accepted { summary, properties, .. } => {
                let warnings =
                    String::from_iter(summary.warnings.iter().map(|it| format!("[{it}] ")));
                let fault = summary.fault.as_ref().map(|it| format!("for quarantine, {it}"));
                let detail = fault.or(properties).unwrap_or_default();
                let detail = printable(&format!("{warnings}{detail:.120}"));
                let (at, project) = (time(summary.received_at), printable(&summary.project));
                print(format!("{at}  {project}  {}  {detail}\n", headline(&summary)))
            }
            Tailed::Refused { reason, refused } => {
                let (at, requests) = (time(refused.last_at), counted(refused.requests, "request"));
                let detail = printable(&format!("{reason}: {}", refused.last_detail));
                print(format!("{at}  REFUSED {requests}  {detail}\n"))
            }
        }
    })?;
    bail!("the server has ended the tail")
}
