//! Replaying items from quarantine, through the same admission step as live events.

use std::net::Ipv6Addr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use weir_core::{Rejected, Timestamp, Warnings, uuid_from_parts};

use crate::admission::Admission;
use crate::dialects::Sender;
use crate::dialects::import::Import;
use crate::dialects::native::Native;
use crate::dialects::posthog::PostHog;
use crate::dialects::segment::Segment;
use crate::directory::Directory;
use crate::draft::Fault;

use crate::request::Request;
use crate::routes::admit_row;
use crate::{Admitted, Capture, Columns, Refusal};

/// A row of the table `quarantine`, perhaps with its original corrected.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ReplayItem {
    pub id: String,
    pub received_at: Timestamp,
    pub key_name: String,
    pub source: String,
    /// The item's text, in hex.
    #[serde(with = "hex")]
    #[schemars(with = "String")]
    pub original: Vec<u8>,
    pub is_corrected: bool,
}

impl Capture {
    /// Appends the items that are valid events now, and returns the fault of each other item. An
    /// item gives the same event every time. `requests` has each item's saved request context, or
    /// `None` if the item has left quarantine.
    pub async fn replay(
        &self,
        project: &str,
        items: &[ReplayItem],
        requests: &[Option<String>],
        is_dry_run: bool,
    ) -> Result<Vec<Option<String>>, Refusal> {
        let (directory, mut all) = (self.directory.load_full(), None::<Admitted>);
        let faults = items.iter().zip(requests).map(|(item, request)| {
            match (self.admit_again(&directory, project, item, request.as_deref()), &mut all) {
                (Ok(one), Some(all)) => all.records.extend(one.records),
                (Ok(one), None) => all = Some(one),
                (Err(Fault { reason, detail }), _) => return Some(format!("{reason}: {detail}")),
            }
            None
        });
        let faults = Vec::from_iter(faults);
        if let Some(admitted) = all.filter(|_| !is_dry_run) {
            self.append(admitted).await?;
        }
        Ok(faults)
    }

    fn admit_again(
        &self,
        directory: &Directory,
        project: &str,
        item: &ReplayItem,
        request: Option<&str>,
    ) -> Result<Admitted, Fault> {
        let request = read_request(request)?;
        let (mut grant, now) = (directory.grant_to(project, &item.key_name), item.received_at);
        // Unless corrected, an item's key stays public, or a replay could force a stranger's merge.
        let is_public = directory.public_keys.contains(&(project.into(), item.key_name.clone()));
        grant.is_public = Arc::new((is_public && !item.is_corrected).into());
        let mut admission = Admission::new(&self.settings, &grant, "replay", now, 0, true);
        if Rejected::ONCE_EVENTS.contains(&&*item.source) {
            // Weir's own form of an event is larger than what was sent.
            admission.max_event_bytes *= 2;
        }
        let seed = uuid_from_parts(&[item.id.as_bytes()]);
        admission.mint_from(seed);
        // With no saved address, fake one per item: a shared one would merge cookieless visitors.
        let address = request.address.unwrap_or(Ipv6Addr::from(seed.as_u128()).into());
        let sender = Sender::new(now, address, request.address.is_some());
        let sender = &Sender { device: request.device.clone(), ..sender };

        match &*item.source {
            "posthog_v0" | "posthog_v1" => {
                let dialect = PostHog {
                    sender,
                    project,
                    salts: &directory.salts,
                    user_agent: "",
                    sent_at: request.sent_at,
                    sdk: request.sdk.as_ref().map(|(name, version)| (&**name, &**version)),
                    default_name: request.route.as_deref(),
                    is_migration: request.is_migration,
                    visitor: request.visitor.as_deref(),
                    is_v1: item.source == "posthog_v1",
                };
                admission.try_admit_text(&dialect, &item.original)
            }
            "segment" => admission.try_admit_text(&segment(sender, &request)?, &item.original),
            "import" => admit_imported(&mut admission, sender, item, &request, seed),
            _ => admission.try_admit_text(&Native, &item.original),
        }?;
        Ok(admission.admitted)
    }
}

fn read_request(kept: Option<&str>) -> Result<Request, Fault> {
    match kept {
        Some("") => Ok(Request::default()),
        Some(json) => serde_json::from_str(json).map_err(Fault::invalid_json),
        None => Err(Fault::new("not_in_quarantine", "it has been replayed or deleted meanwhile")),
    }
}

fn segment<'r>(sender: &'r Sender, request: &'r Request) -> Result<Segment<'r>, Fault> {
    let [context, integrations] = request.shared();
    Ok(Segment {
        sent_at: request.sent_at,
        default_kind: request.route.as_deref(),
        context,
        integrations,
        context_warnings: Warnings(request.context.as_ref().map_or(0, |(_, bits)| *bits)),
        ..Segment::plain(sender)
    })
}

/// Reads a row with its import's flags. A corrected row may use the standard columns instead.
fn admit_imported(
    admission: &mut Admission,
    sender: &Sender,
    item: &ReplayItem,
    request: &Request,
    seed: Uuid,
) -> Result<(), Fault> {
    let mut admit_by = |columns: &Columns, uuid| {
        admit_row(admission, &Import::new(columns, uuid), sender, &item.original)
    };
    let standard = Columns { timestamp_from: Some("timestamp".into()), ..Columns::default() };
    match (&request.import, item.is_corrected) {
        (Some((columns, uuid)), false) => admit_by(columns, *uuid),
        (Some((columns, uuid)), true) => {
            admit_by(columns, *uuid).or_else(|fault| admit_by(&standard, *uuid).or(Err(fault)))
        }
        (None, true) => admit_by(&standard, seed),
        (None, false) => Err(Fault::new(
            "unknown_columns",
            "the flags of its import were not kept. Use --file, with the columns `event`, \
             `distinct_id` and `timestamp`",
        )),
    }
}
