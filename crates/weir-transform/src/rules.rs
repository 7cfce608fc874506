//! The everyday rules. They change the text of the values that they concern, and no other byte.

use std::net::IpAddr;
use std::ops::Range;
use std::sync::LazyLock;

use ipnet::IpNet;
use isbot::Bots;
use serde::Deserialize;
use weir_core::json::{Cursor, Kind, MAX_DEPTH, SyntaxError};

use crate::{Changes, Verdict};

const USER_AGENTS: [&[u8]; 3] = [b"$raw_user_agent", b"$user_agent", b"segment_userAgent"];

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Rules {
    /// Empty for all.
    projects: Vec<String>,
    drop_events: Vec<String>,
    drop_where: Vec<Condition>,
    redact_properties: Vec<String>,
    truncate_ips: bool,
    label_bots: bool,
}

/// A property's name and its value as text.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Condition(String, String);

impl TryFrom<String> for Condition {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (name, value) = text.split_once('=').ok_or("write each as in \"plan=internal\"")?;
        Ok(Self(name.trim().into(), value.trim().into()))
    }
}

/// Values to replace, in the order of the text.
#[derive(Default)]
struct Edits {
    replacements: Vec<(Range<usize>, String)>,
    is_bot: Option<bool>,
    has_label: bool,
}

impl Rules {
    pub fn are_empty(&self) -> bool {
        self.drop_events.is_empty() && self.drop_where.is_empty() && !self.may_change()
    }

    pub fn cover(&self, project: &str) -> bool {
        !self.are_empty()
            && (self.projects.is_empty() || self.projects.iter().any(|it| it == project))
    }

    pub fn apply(&self, project: &str, name: &str, properties: &str) -> Verdict {
        if !self.cover(project) {
            return Verdict::Keep;
        }
        let matches =
            |it: &&String| it.strip_suffix('*').map_or(*it == name, |it| name.starts_with(it));
        if let Some(pattern) = self.drop_events.iter().find(matches) {
            return Verdict::Filter(format!("drop_events: {pattern}"));
        }
        for Condition(name, value) in &self.drop_where {
            match Cursor::new(properties.as_bytes()).members([name]) {
                Ok([Some(found)]) if found.text() == *value => {
                    return Verdict::Filter(format!("drop_where: {name}={value}"));
                }
                Ok(_) => {}
                Err(error) => return Verdict::Reject("invalid_properties", error.to_string()),
            }
        }
        if !self.may_change() {
            return Verdict::Keep;
        }
        let (mut edits, mut cursor) = (Edits::default(), Cursor::new(properties.as_bytes()));
        if let Err(error) = self.visit(properties, &mut cursor, 0, &mut edits) {
            return Verdict::Reject("invalid_properties", error.to_string());
        }
        if let Some(is_bot) = edits.is_bot.filter(|_| !edits.has_label) {
            let end = properties.trim_end().len() - 1;
            edits.replacements.push((end..end, format!(r#","$is_bot":{is_bot}"#)));
        }
        if edits.replacements.is_empty() {
            return Verdict::Keep;
        }
        let (mut changed, mut copied) = (String::with_capacity(properties.len()), 0);
        for (range, value) in edits.replacements {
            changed.extend([&properties[copied..range.start], &value]);
            copied = range.end;
        }
        let properties = Some(changed + &properties[copied..]);
        Verdict::Change(Changes { properties, ..Changes::default() }.into())
    }

    fn may_change(&self) -> bool {
        !self.redact_properties.is_empty() || self.truncate_ips || self.label_bots
    }

    fn visit(
        &self,
        text: &str,
        cursor: &mut Cursor,
        depth: u32,
        edits: &mut Edits,
    ) -> Result<(), SyntaxError> {
        match cursor.peek() {
            // Capture lets in nothing deeper.
            _ if depth > 2 * MAX_DEPTH => cursor.value(),
            Kind::Array => cursor.array(|cursor| self.visit(text, cursor, depth + 1, edits)),
            Kind::Object => cursor.object(|key, cursor| {
                let name = key.name();
                let is_secret = self
                    .redact_properties
                    .iter()
                    .any(|it| it.as_bytes().eq_ignore_ascii_case(&name));
                let is_ip = self.truncate_ips && *name == *b"$ip";
                let is_agent = self.label_bots && depth == 0 && USER_AGENTS.contains(&&*name);
                edits.has_label |= depth == 0 && *name == *b"$is_bot";
                if !is_secret && !is_ip && !is_agent {
                    return self.visit(text, cursor, depth + 1, edits);
                }
                let value = cursor.value()?;
                if is_agent && value.kind() == Kind::String {
                    static BOTS: LazyLock<Bots> = LazyLock::new(Bots::default);
                    edits.is_bot = Some(BOTS.is_bot(&value.text()));
                }
                if is_secret || is_ip && value.kind() != Kind::Null {
                    // What cannot be truncated may still name an address.
                    let new = network_of(&value.text())
                        .filter(|_| !is_secret)
                        .unwrap_or("[redacted]".into());
                    let start = value.raw().as_ptr().addr() - text.as_ptr().addr();
                    edits
                        .replacements
                        .push((start..start + value.raw().len(), format!("\"{new}\"")));
                }
                Ok(())
            }),
            _ => cursor.value(),
        }
        .map(drop)
    }
}

fn network_of(address: &str) -> Option<String> {
    let address = address.trim().parse::<IpAddr>().ok()?.to_canonical();
    Some(IpNet::new(address, if address.is_ipv4() { 24 } else { 48 }).ok()?.network().to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> Rules {
        Rules {
            projects: vec!["shop".into()],
            drop_events: vec!["$pageleave".into(), "debug *".into()],
            drop_where: Vec::new(),
            redact_properties: vec!["email".into()],
            truncate_ips: true,
            label_bots: true,
        }
    }

    #[test]
    fn events_are_dropped_by_name_or_prefix_in_the_chosen_projects() {
        let events = [
            ("shop", "$pageleave"),
            ("shop", "debug x"),
            ("shop", "debug"),
            ("blog", "$pageleave"),
        ];
        let dropped =
            events.map(|(project, name)| rules().apply(project, name, "{}") != Verdict::Keep);
        assert_eq!(dropped, [true, true, false, false]);
    }

    #[test]
    fn only_the_values_that_a_rule_concerns_change() {
        let browser =
            r#"{"$raw_user_agent":"Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Firefox/128.0""#;
        for (sent, expected) in [
            (
                r#"{"Email":{"a":1}, "n": 1e400,"$set":{"\u0065mail":"é"},"l":[{"email":1,"email":2}]}"#,
                r#"{"Email":"[redacted]", "n": 1e400,"$set":{"\u0065mail":"[redacted]"},"l":[{"email":"[redacted]","email":"[redacted]"}]}"#,
            ),
            (r#"{"$ip":"::ffff:203.0.113.9"}"#, r#"{"$ip":"203.0.113.0"}"#),
            (r#"{"$set":{"$ip":"2001:db8:1:2::9"}}"#, r#"{"$set":{"$ip":"2001:db8:1::"}}"#),
            (r#"{"$ip":"203.0.113.9:80"}"#, r#"{"$ip":"[redacted]"}"#),
            (
                r#"{"$user_agent":"Googlebot/2.1" }"#,
                r#"{"$user_agent":"Googlebot/2.1" ,"$is_bot":true}"#,
            ),
            (&format!("{browser}}}"), &format!(r#"{browser},"$is_bot":false}}"#)),
        ] {
            let changes = Changes { properties: Some(expected.into()), ..Changes::default() };
            assert_eq!(rules().apply("shop", "e", sent), Verdict::Change(changes.into()));
        }
    }
}
