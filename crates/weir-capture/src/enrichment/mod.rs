//! Properties that follow from others, for events whose SDK did not send them.
//!
//! They are added after the fingerprint is taken, so that a change here never makes a retry look like
//! another event, and before a project's rules, which treat them as if the SDK had sent them.

mod groups;
mod user_agent;

use std::sync::LazyLock;

use memchr::memmem::Finder;
use memchr::{memchr, memchr3};
use weir_core::json::{Cursor, Kind, SyntaxError, Value};

pub(crate) use self::groups::{SEGMENT_GROUP, with_group_type};
pub(crate) use self::user_agent::Device;
use crate::item::{Field, present};
use crate::properties::Properties;

const MAX_KNOWN_USER_AGENTS: usize = 64;
static UTM: LazyLock<Finder> = LazyLock::new(|| Finder::new("utm_"));
const DEVICE: [&[u8]; 3] = [b"$browser", b"$os", b"$device_type"];
const CAMPAIGN: [&str; 5] = ["utm_source", "utm_medium", "utm_campaign", "utm_content", "utm_term"];

/// What an event has that enrichment reads, or must not overwrite.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sources<'a> {
    user_agent: Field<'a>,
    url: Field<'a>,
    has_device: [bool; 3],
    has_campaign: bool,
    /// The device that has sent the request, for an event that names no user agent.
    pub sender: Option<&'a Device>,
}

impl<'a> Sources<'a> {
    /// Takes note of one of the event's properties.
    #[inline]
    pub fn note(&mut self, name: &[u8], value: Value<'a>) {
        match name {
            b"$raw_user_agent" | b"$useragent" | b"$user_agent" | b"segment_userAgent" => {
                self.user_agent = self.user_agent.or(present(Some(value)))
            }
            b"$current_url" => self.url = Some(value),
            b"$browser" => self.has_device[0] = true,
            b"$os" => self.has_device[1] = true,
            b"$device_type" => self.has_device[2] = true,
            [b'u', b't', b'm', b'_', ..] => self.has_campaign = true,
            _ => {}
        }
    }

    /// Adds what these properties have. Their user agent and their URL replace the present ones.
    pub fn reading(self, properties: &'a [u8]) -> Result<Self, SyntaxError> {
        // The request's header would tell what a hidden user agent did.
        let sender = self.sender.filter(|_| self.user_agent.is_none());
        let mut read = Self { user_agent: None, url: None, sender, ..self };
        Cursor::new(properties)
            .object(|key, at| at.value().map(|it| read.note(&key.name(), it)))?;
        Ok(read)
    }
}

/// Derives properties for the events of one request, which mostly share a few user agents.
#[derive(Default)]
pub(crate) struct Enricher {
    known: Vec<(Vec<u8>, Device)>,
    derived: Properties,
}

impl Enricher {
    /// The properties with the derived ones, if there are any, for the conditions of rules.
    pub fn enriched(&mut self, properties: &[u8], sources: &Sources) -> Option<Properties> {
        let (derived, mut all) = (self.derive(sources)?, Properties::default());
        all.replace(properties.into());
        all.extend_after_finish(derived);
        Some(all)
    }

    /// The derived properties as an object, if there are any.
    #[inline]
    pub fn derive(&mut self, sources: &Sources) -> Option<&[u8]> {
        let is_text = |it: &Value| it.kind() == Kind::String;
        let url = sources
            .url
            .filter(|it| !sources.has_campaign && is_text(it) && UTM.find(it.raw()).is_some());
        let device = match sources.user_agent.filter(is_text) {
            _ if sources.has_device == [true; 3] => None,
            Some(user_agent) => {
                let at = self.known.iter().position(|it| it.0 == user_agent.raw());
                let at = at.unwrap_or_else(|| {
                    self.known.truncate(MAX_KNOWN_USER_AGENTS - 1);
                    self.known.push((user_agent.raw().into(), Device::of(&user_agent.text())));
                    self.known.len() - 1
                });
                Some(&self.known[at].1)
            }
            None => sources.sender,
        };
        if device.is_none() && url.is_none() {
            return None;
        }
        self.derived.start(None);
        let values = device.into_iter().flat_map(|it| &it.0).zip(DEVICE).zip(sources.has_device);
        for ((value, name), _) in values.filter(|(_, was_sent)| !was_sent) {
            value.iter().for_each(|it| self.derived.add_text(name, it));
        }
        url.into_iter().for_each(|it| add_campaign(&it.text(), &mut self.derived));
        Some(self.derived.finish()).filter(|it| *it != b"{}")
    }
}

fn add_campaign(url: &str, out: &mut Properties) {
    // The `?` may follow a `#`, as in a single-page application.
    let Some(start) = memchr(b'?', url.as_bytes()) else { return };
    let rest = &url[start + 1..];
    let query = &rest[..memchr(b'#', rest.as_bytes()).unwrap_or(rest.len())];
    let mut missing = CAMPAIGN.map(Some);
    let mut add = |name: &str, value: &str| {
        let is_wanted = |it: &mut &str| *it == name && !value.is_empty();
        if let Some(name) = missing.iter_mut().find_map(|it| it.take_if(is_wanted)) {
            out.add_text(name.as_bytes(), value);
        }
    };
    // Most queries have nothing to decode, and decoding would be half the cost of enrichment.
    if memchr3(b'%', b'+', 0, query.as_bytes()).is_none() {
        let pairs = query.split(['&']).filter_map(|it| it.split_once(['=']));
        return pairs.for_each(|(name, value)| add(name, value));
    }
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        // No store takes a NUL in JSON.
        add(&name, &value.replace('\0', "\u{fffd}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_gives_the_same_campaign_whether_or_not_it_needs_decoding() {
        let campaign = |query: &str| {
            let mut out = Properties::empty();
            add_campaign(&format!("https://a.example/?{query}"), &mut out);
            String::from_utf8(out.finish().into()).unwrap()
        };
        let query =
            r#"&utm_term&utm_source=&utm_source=é="b"&utm_source=c&utm_medium=d#&utm_term=e"#;
        let expected = r#"{"utm_source":"é=\"b\"","utm_medium":"d"}"#;
        assert_eq!([query, &format!("a=+{query}")].map(campaign), [expected; 2]);
    }
}
