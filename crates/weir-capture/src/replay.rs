//! Items from quarantine, through the same admission as at first.

use std::net::Ipv6Addr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Rejected, Timestamp, uuid_from_parts};

use crate::admission::{Admission, Dialect, Fault};
use crate::dialects::Sender;
use crate::dialects::import::Import;
use crate::dialects::kept::Kept;
use crate::dialects::posthog::PostHog;
use crate::dialects::segment::Segment;
use crate::directory::Directory;
use crate::item::Item;
use crate::routes::admit_row;
use crate::{Admitted, Capture, Columns, Refusal, Settings};

/// A row of the table `quarantine`, perhaps with its original corrected.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplayItem {
    pub id: String,
    pub received_at: Timestamp,
    pub key_name: String,
    pub source: String,
    /// In hex.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub original: Vec<u8>,
    pub is_corrected: bool,
}

impl Capture {
    /// Appends the items that are events now, and returns for each other why it is none. An item
    /// gives the same event every time.
    pub async fn replay(
        &self,
        project: &str,
        items: &[ReplayItem],
        is_dry_run: bool,
    ) -> Result<Vec<Option<String>>, Refusal> {
        let (admitted, faults) = self.admit_again(&self.directory.load(), project, items);
        if let Some(admitted) = admitted.filter(|_| !is_dry_run) {
            self.append(admitted).await?;
        }
        Ok(faults)
    }

    fn admit_again(
        &self,
        directory: &Directory,
        project: &str,
        items: &[ReplayItem],
    ) -> (Option<Admitted>, Vec<Option<String>>) {
        let (mut all, mut faults) = (None::<Admitted>, Vec::new());
        for item in items {
            let (mut grant, now) = (directory.grant_to(project, &item.key_name), item.received_at);
            // Or replaying everything would carry out a stranger's forced merge.
            grant.is_public = !item.is_corrected
                && directory.public_keys.contains(&(project.into(), item.key_name.clone()));
            // Weir's own form of an event is larger than what was sent.
            let has_passed = Rejected::ONCE_EVENTS.contains(&&*item.source);
            let max_event_bytes = self.settings.max_event_bytes << u8::from(has_passed);
            let settings = Settings { max_event_bytes, ..self.settings.clone() };
            let mut admission =
                Admission::new(&settings, &grant, "replay", now, 0).historical(true);
            let seed = uuid_from_parts(&[item.id.as_bytes()]);
            admission.mint_from(seed);
            // The request was not kept. One address for all would make cookieless visitors one.
            let address = Ipv6Addr::from(seed.as_u128()).into();
            let sender = &Sender { now, address, recorded_address: None };
            let (to, text) = (&mut admission, &item.original[..]);
            let result = match &*item.source {
                "posthog_v0" | "posthog_v1" => {
                    let is_v1 = item.source == "posthog_v1";
                    admit(
                        to,
                        &PostHog { is_v1, ..PostHog::plain(sender, project, &directory.salts) },
                        text,
                    )
                }
                "segment" => admit(to, &Segment::plain(sender), text),
                "import" if !item.is_corrected => Err(Fault {
                    reason: "unknown_columns",
                    detail: "the flags of its import were not kept. Use --file, with the columns \
                             `event`, `distinct_id` and `timestamp`"
                        .into(),
                }),
                "import" => {
                    let columns =
                        Columns { timestamp_from: Some("timestamp".into()), ..Columns::default() };
                    admit_row(to, &Import::new(&columns, seed), text)
                }
                _ => admit(to, &Kept, text),
            };
            faults.push(result.err().map(|fault| format!("{}: {}", fault.reason, fault.detail)));
            let one = admission.finish();
            match &mut all {
                Some(all) => all.records.extend(one.records),
                None => all = Some(one),
            }
        }
        (all, faults)
    }
}

fn admit(admission: &mut Admission, dialect: &impl Dialect, text: &[u8]) -> Result<(), Fault> {
    admission.try_admit(dialect, &Item::parse(text).map_err(Fault::invalid_json)?).map(drop)
}
