//! Imports Amplitude's events, renaming their fields to PostHog's equivalents.

use weir_core::json::{Cursor, Kind, Value, quoted};

use super::{Import, offer, offer_copies, unwrapped, value_of};
use crate::draft::{Draft, Drafted};
use crate::item::{present, text_of};
use crate::properties::Properties;

const USED_COLUMNS: [&str; 7] = [
    "event_type",
    "event_time",
    "user_id",
    "device_id",
    "uuid",
    "event_properties",
    "user_properties",
];
const RENAMED_COLUMNS: [(&str, &str); 5] = [
    ("ip_address", "$ip"),
    ("city", "$geoip_city_name"),
    ("region", "$geoip_subdivision_1_name"),
    ("country", "$geoip_country_name"),
    ("device_id", "$device_id"),
];
/// Columns that are copied to a PostHog property, and also kept as `amplitude_NAME`.
const COPIED_COLUMNS: [(&str, &str); 3] = [
    ("version_name", "$app_version"),
    ("device_manufacturer", "$device_manufacturer"),
    ("device_model", "$device_model"),
];
const COPIED_PROPERTIES: [(&str, &str); 5] = [
    ("[Amplitude] Page URL", "$current_url"),
    ("[Amplitude] Page Domain", "$host"),
    ("[Amplitude] Page Path", "$pathname"),
    ("referrer", "$referrer"),
    ("referring_domain", "$referring_domain"),
];
/// Maps a word in Amplitude's device or OS name to the values of `$os` and `$device_type`.
const SYSTEMS: [(&str, &str, &str); 9] = [
    ("ipad", "iOS", "Tablet"),
    ("iphone", "iOS", "Mobile"),
    ("ios", "iOS", "Mobile"),
    ("android", "Android", "Mobile"),
    ("windows", "Windows", "Desktop"),
    ("mac", "Mac OS X", "Desktop"),
    ("chromium", "Chrome OS", "Desktop"),
    ("linux", "Linux", "Desktop"),
    ("ubuntu", "Linux", "Desktop"),
];

impl Import<'_> {
    pub(super) fn amplitude<'a>(&self, row: Value<'a>, properties: &mut Properties) -> Drafted<'a> {
        let [name, time, user, device, uuid, sent, user_properties] = row.members(USED_COLUMNS);
        let name = text_of(name)
            .map(|it| if it == "[Amplitude] Page Viewed" { "$pageview".into() } else { it });
        let distinct_id = text_of(user).or(text_of(device));
        let mut draft = Draft::new((name, "event_type"), (distinct_id, "user_id` or `device_id"))?;
        let at = self.time(time, "event_time")?;
        draft.claim.timestamp = Some(at);

        let sent = unwrapped(sent, Kind::Object, &mut draft.warnings)?;
        let sent = sent.as_deref().map(value_of);
        properties.start_for_offers(sent);
        if let Some(user_properties) =
            unwrapped(user_properties, Kind::Object, &mut draft.warnings)?
        {
            let mut set = Properties::empty();
            value_of(&user_properties).for_each_member(|key, value| {
                let is_empty = value.raw() == b"\"EMPTY\"";
                set.add(key.as_written(), if is_empty { b"null" } else { value.raw() })
            });
            offer(properties, "$set", Some(value_of(set.finish())));
        }
        sent.into_iter().for_each(|sent| offer_copies(properties, sent, COPIED_PROPERTIES));
        offer_copies(properties, row, COPIED_COLUMNS);
        offer_device(properties, row);
        let [session, library, groups] = row.members(["session_id", "library", "groups"]);
        // -1 stands for an event outside any session.
        let session = present(session).map(Value::as_key).filter(|it| !matches!(&**it, "-1" | ""));
        offer_text(properties, "$session_id", session.as_deref());
        let library = text_of(library);
        let (library, version) = library.as_deref().and_then(|it| it.rsplit_once('/')).unzip();
        offer_text(properties, "$lib", library);
        offer_text(properties, "$lib_version", version);
        // If `groups` is not an object, it is still kept as `amplitude_groups`.
        if let Ok(Some(groups)) = unwrapped(groups, Kind::Object, &mut draft.warnings) {
            offer_groups(properties, value_of(&groups));
        }
        row.for_each_member(|key, value| {
            let name = String::from_utf8_lossy(key.as_written());
            match RENAMED_COLUMNS.iter().find(|(theirs, _)| *theirs == name) {
                Some((_, ours)) => offer(properties, ours, Some(value)),
                None if USED_COLUMNS.contains(&&*name) => {}
                None => offer(properties, &format!("amplitude_{name}"), Some(value)),
            }
        });
        draft.set_id(present(uuid).or(row.members(["$insert_id"])[0]), properties);
        self.link(text_of(user).as_deref(), text_of(device).as_deref(), at, false);
        Ok(draft)
    }
}

/// Adds the OS, browser and device type. For web events, Amplitude's `os_name` is the browser.
fn offer_device(properties: &mut Properties, row: Value) {
    let [platform, name, version, device, family] = row
        .members(["platform", "os_name", "os_version", "device_type", "device_family"])
        .map(text_of);
    let system_in = |text: Option<&str>| {
        let text = text?.to_lowercase();
        let has = |word| text.split(|it: char| !it.is_alphabetic()).any(|it| it == word);
        SYSTEMS.into_iter().find(|(word, ..)| has(*word))
    };
    let mut system = system_in(device.as_deref()).or_else(|| system_in(family.as_deref()));
    if platform.is_some_and(|it| it.eq_ignore_ascii_case("web")) {
        offer_text(properties, "$browser", name.as_deref());
        offer_text(properties, "$browser_version", version.as_deref());
        offer_text(properties, "$os", system.map(|(_, os, _)| os));
    } else {
        let named = system_in(name.as_deref());
        system = system.or(named);
        offer_text(properties, "$os", named.map(|(_, os, _)| os).or(name.as_deref()));
        offer_text(properties, "$os_version", version.as_deref());
    }
    offer_text(properties, "$device_type", system.map(|(.., kind)| kind));
}

/// Adds `$groups`, with the first group of each type, since Amplitude may list several.
fn offer_groups(properties: &mut Properties, theirs: Value) {
    let mut groups = Properties::empty();
    theirs.for_each_member(|kind, value| {
        let mut first = Some(value).filter(|it| it.kind() != Kind::Array);
        if first.is_none() {
            Cursor::new(value.raw())
                .array(|at| at.value().map(|it| first = first.or(Some(it))))
                .expect("a value scans again as it did before");
        }
        text_of(first).into_iter().for_each(|key| groups.add_text(kind.as_written(), &key));
    });
    offer(properties, "$groups", Some(value_of(groups.finish())));
}

fn offer_text(properties: &mut Properties, name: &str, text: Option<&str>) {
    if let Some(text) = text {
        properties.offer(name.as_bytes(), &quoted(text));
    }
}
