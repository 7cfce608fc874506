//! The names in rules. Dots separate the levels of a path, whether the event nests them or has the
//! dots in one name.

/// Weir's name for a part of a Segment call, and that part's path in the call. A rule that uses
/// either name must also match the other.
const SEGMENT_SOURCES: [(&str, &str); 8] = [
    ("$set", "traits"),
    ("$group_set", "traits"),
    ("traits", "$set"),
    ("$ip", "context.ip"),
    ("$current_url", "context.page.url"),
    ("$pathname", "context.page.path"),
    ("$referrer", "context.page.referrer"),
    ("utm_campaign", "context.campaign.name"),
];

pub(super) type Path = Vec<Vec<u8>>;

/// Splits a JSON key into path levels at dots. `segment_email` yields `context`, `email`.
pub(super) fn levels(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    let in_context = name.strip_prefix(b"segment_");
    let context = in_context.map(|_| &b"context"[..]);
    context.into_iter().chain(in_context.unwrap_or(name).split(|byte| *byte == b'.'))
}

/// All the paths that a rule's name stands for.
pub(super) fn paths_of(name: &str) -> Vec<Path> {
    let (first, rest) = name.split_at(name.find('.').unwrap_or(name.len()));
    let sources = SEGMENT_SOURCES.iter().filter(|(ours, _)| *ours == first);
    let names = (sources.map(|(_, source)| format!("{source}{rest}")))
        .chain(name.strip_prefix("utm_").map(|it| format!("context.campaign.{it}")))
        .chain(name.strip_prefix("properties.").map(String::from))
        .chain([name.into()]);
    names.map(|name| levels(name.as_bytes()).map(Vec::from).collect()).collect()
}
