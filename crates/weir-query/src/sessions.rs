//! The view `sessions`. It is computed from `events` by each query, so late events and merges show at once.

use weir_sql::Table;
use weir_sql_functions::Type;

const IDLE_MICROS: i64 = 30 * 60 * 1_000_000;
const SDK_ID: &str = "properties->>'$session_id'";
const IS_PAGEVIEW: &str = "event IN ('$pageview', '$screen')";
/// What SDKs send without the user doing anything.
const PASSIVE_EVENTS: &str = "'$pageleave', '$web_vitals', '$feature_flag_called', '$identify', \
    '$groupidentify', '$create_alias', '$set'";
const CAMPAIGN: [&str; 3] = ["utm_source", "utm_medium", "utm_campaign"];

/// SQL for the value in the first (`min`) or last (`max`) event that has one. Comparing text behind the
/// event's time and id holds one string for each session.
fn at_end(end: &str, value: &str) -> String {
    format!("substr({end}((micros + 2000000000000000000)::text || uuid || {value}), 56)")
}

/// The columns after `person_id`, each with its aggregate.
fn measures() -> Vec<(&'static str, Type, String)> {
    let pageviews = format!("count(*) FILTER (WHERE {IS_PAGEVIEW})");
    let actions = format!("count(*) FILTER (WHERE event NOT IN ({PASSIVE_EVENTS}))");
    let page = "coalesce(pathname, screen_name, substring(url FROM '^[^/?#]*//[^/?#]*([^?#]+)'), \
                CASE WHEN url IS NOT NULL THEN '/' END)";
    let mut measures = vec![
        ("started_at", Type::Timestamptz, "min(timestamp)".into()),
        ("ended_at", Type::Timestamptz, "max(timestamp)".into()),
        ("duration", Type::Interval, "max(timestamp) - min(timestamp)".into()),
        ("events", Type::Int8, "count(*)".into()),
        ("pageviews", Type::Int8, pageviews.clone()),
        ("is_bounce", Type::Bool, format!("CASE WHEN {pageviews} > 0 THEN {actions} = 1 END")),
        ("entry_page", Type::Text, at_end("min", page)),
        ("exit_page", Type::Text, at_end("max", page)),
        ("referrer", Type::Text, at_end("min", "referrer")),
    ];
    // All three come from one event, or they could mix two campaigns.
    let has_campaign = format!("coalesce({}) IS NOT NULL", CAMPAIGN.join(", "));
    measures.extend(CAMPAIGN.map(|name| {
        let value = format!("CASE WHEN {has_campaign} THEN coalesce({name}, '') END");
        (name, Type::Text, format!("nullif({}, '')", at_end("min", &value)))
    }));
    measures
}

fn events_where(condition: &str) -> String {
    let named = [
        ("pathname", "$pathname"),
        ("screen_name", "$screen_name"),
        ("url", "$current_url"),
        ("referrer", "$referrer"),
    ];
    let properties = named.into_iter().chain(CAMPAIGN.map(|it| (it, it)));
    let properties =
        properties.map(|(name, key)| format!(", nullif(properties->>'{key}', '') AS {name}"));
    format!(
        "SELECT project, person_id, uuid, event, timestamp, epoch_us(timestamp) AS micros, {SDK_ID} AS sdk_id{}
         FROM events WHERE {condition}",
        String::from_iter(properties)
    )
}

pub(crate) fn table() -> Table {
    let measures = measures();
    let aggregates = String::from_iter(measures.iter().map(|it| format!(", {} AS {}", it.2, it.0)));
    let in_order = "OVER (PARTITION BY project, person_id ORDER BY micros)";
    let view = format!(
        "SELECT project, sdk_id AS session_id, {} AS person_id{aggregates}
         FROM ({}) AS with_id GROUP BY project, sdk_id
         UNION ALL
         SELECT project, md5(person_id || start::text)::uuid::text, person_id{aggregates} FROM (
             SELECT *, max(CASE WHEN idle IS NULL OR idle > {IDLE_MICROS} THEN micros END) {in_order} AS start
             FROM (SELECT *, micros - lag(micros) {in_order} AS idle FROM ({}) AS without_id) AS gaps
         ) AS started GROUP BY project, person_id, start",
        at_end("max", "person_id"),
        events_where(&format!("{SDK_ID} <> ''")),
        events_where(&format!("coalesce({SDK_ID}, '') = ''")),
    );
    let keys = ["project", "session_id", "person_id"].map(|name| (name, Type::Text));
    Table {
        name: "sessions",
        columns: keys.into_iter().chain(measures.into_iter().map(|it| (it.0, it.1))).collect(),
        view: Some(view),
        is_listed: true,
        is_created: false,
        is_large: false,
        has_extras: false,
    }
}
