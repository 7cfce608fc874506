//! Events that are enriched from snapshots.

mod files;
mod geoip;
mod versions;

use serde_json::{Value, json};

use crate::harness::*;
use crate::persons::call;

/// A table in which the account `1` has this tier.
fn load_tier(weir: &Weir, tier: &str, more: &[&str]) -> String {
    weir.write("accounts.csv", format!("account,tier\n1,{tier}\n2,internal\n"));
    weir.cli(&[&["reference", "load", "crm", "accounts.csv", "--key", "account"], more].concat())
}

fn of_account(name: &str, account: u32) -> String {
    call(name, "u", json!({"account": account}))
}

/// The name, the version and the tier of each event.
fn tiers(weir: &Weir) -> Value {
    let tier =
        |it: &Value| json!([it["event"], it["reference_data_version"], properties(it)["crm_tier"]]);
    weir.events().iter().map(tier).collect()
}
