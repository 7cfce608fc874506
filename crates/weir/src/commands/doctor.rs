use std::fmt::Write;

use anyhow::Result;
use serde::Deserialize;
use weir_api_types::{Check, Diagnosis, Finding};

use super::client::Client;
use super::{conclude, printable};
use crate::cli::Status;

/// Exits with 3 on findings, with or without `--check`.
pub fn run(Status { json, server, .. }: Status) -> Result<()> {
    let answer = Client::find(&server)?.get::<serde_json::Value>("/api/doctor")?;
    let diagnosis = Diagnosis::deserialize(&answer)?;
    let text = if json { format!("{answer}\n") } else { describe(&diagnosis)? };
    conclude(text, diagnosis.findings.is_empty())
}

fn describe(Diagnosis { health, findings, risks, checklist }: &Diagnosis) -> Result<String> {
    let mut text = format!("Health: {}\n", health.name());
    for (title, all) in [("Finding", findings), ("Risk", risks)] {
        for Finding { kind, what, lost, time_left, action, .. } in all {
            writeln!(text, "\n{title}: {}", printable(kind))?;
            for (label, answer) in
                [("What", what), ("Lost?", lost), ("Time left", time_left), ("To do", action)]
            {
                writeln!(text, "  {label:<11}{}", printable(answer))?;
            }
        }
    }
    text.push_str("\nChecklist:\n");
    for Check { name, is_met, detail } in checklist {
        let mark = if *is_met { "ok" } else { "NO" };
        writeln!(text, "  {mark:<5}{}", printable(&format!("{name}: {detail}")))?;
    }
    Ok(text)
}
