use anyhow::Result;
use weir_watch::Problem;

use super::client::Client;
use super::{print, printable};
use crate::cli::{Alerts, AlertsAction};

pub fn run(Alerts { action, server }: Alerts) -> Result<()> {
    let client = Client::find(&server)?;
    match action {
        AlertsAction::Test => {
            client.post("/api/alerts/test", &())?;
            print("The webhook has taken a test message.\n")
        }
        AlertsAction::List => {
            let firing = client.get::<Vec<Problem>>("/api/alerts")?;
            let line = |it: &Problem| format!("{}: {}\n", it.alert.name(), printable(&it.message));
            let text = String::from_iter(firing.iter().map(line));
            print(if firing.is_empty() { "No alert is firing.\n" } else { text.as_str() })
        }
    }
}
