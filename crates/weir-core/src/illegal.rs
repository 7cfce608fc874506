//! Recognises values, such as `undefined`, that buggy clients send as a distinct id or an event id.

const ILLEGAL_IN_ANY_CASE: [&str; 10] = [
    "anonymous",
    "guest",
    "distinctid",
    "distinct_id",
    "id",
    "not_authenticated",
    "email",
    "undefined",
    "true",
    "false",
];
const ILLEGAL_AS_WRITTEN: [&str; 8] =
    ["[object Object]", "NaN", "None", "none", "null", "0", "$posthog_cookieless", "[redacted]"];
const ILLEGAL_IN_V1: [&str; 5] =
    ["anonymous-user", "backend", "system", "user", "00000000-0000-0000-0000-000000000000"];

/// What programming languages print for a missing value, and what sample code uses as an id.
const PLACEHOLDERS: [&str; 16] = [
    "undefined",
    "null",
    "(null)",
    "nil",
    "<nil>",
    "none",
    "nan",
    "n/a",
    "true",
    "false",
    "[object Object]",
    "{}",
    "[]",
    "string",
    "uuid",
    "[redacted]",
];

/// Whether an event id is a placeholder such as `null`. If unrelated events share any other id,
/// their fingerprints (content hashes) tell them apart.
pub fn is_placeholder_id(id: &str) -> bool {
    let id = id.trim();
    match uuid::Uuid::try_parse(id) {
        Ok(uuid) => is_placeholder_uuid(uuid),
        Err(_) => PLACEHOLDERS.iter().any(|it| it.eq_ignore_ascii_case(id)),
    }
}

pub fn is_placeholder_uuid(uuid: uuid::Uuid) -> bool {
    uuid.is_nil() || uuid.is_max()
}

/// Whether an id, such as `guest`, is shared by unrelated users and so must never be merged.
pub fn is_illegal_to_merge(id: &str) -> bool {
    let unquote = |quote| id.trim().strip_prefix(quote)?.strip_suffix(quote);
    let id = unquote('"').or_else(|| unquote('\'')).unwrap_or(id).trim();
    id.is_empty()
        || ILLEGAL_AS_WRITTEN.contains(&id)
        || ILLEGAL_IN_ANY_CASE.iter().any(|illegal| illegal.eq_ignore_ascii_case(id))
}

/// Whether PostHog's v1 capture protocol switches person processing off for this distinct id.
pub fn is_illegal_in_v1(id: &str) -> bool {
    let mut illegal =
        ILLEGAL_IN_ANY_CASE.iter().chain(&ILLEGAL_AS_WRITTEN[..6]).chain(&ILLEGAL_IN_V1);
    let id = id.trim();
    illegal.any(|illegal| illegal.eq_ignore_ascii_case(id))
}
