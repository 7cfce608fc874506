//! Sessions, funnels and the manual's recipes equal a plain count, on both stores.

mod shop;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use weir_core::Timestamp;

use self::shop::{DAY, MINUTE, START, Visit};
use crate::harness::*;

const RECIPES: &str = include_str!("../../../../../docs/recipes.md");
const CHECKOUT: [&str; 3] = ["$pageview", "added to cart", "order placed"];

#[test]
fn answers_equal_a_plain_count_when_embedded() {
    check(&Weir::start());
}

#[test]
fn answers_equal_a_plain_count_in_a_cluster() {
    let weir = Weir::in_cluster().started();
    check(&weir);
    let plan = weir.cli(&["sql", &format!("EXPLAIN {}", recipes()["Funnel"]), "--format", "csv"]);
    assert!(plan.contains("windowFunnel"), "{plan}");
}

#[test]
fn sessions_that_outgrow_the_memory_are_the_same() {
    let weir = Weir::new().with("QUERY_MAX_MEMORY", "48MiB");
    let mut weir = weir.with("QUERY_MAX_SPILL", "off").started();
    // Each of 100 persons has 500 sessions of two events. A long page makes few events enough.
    let row = |n: i64| {
        let at = Timestamp(START + (n / 200 * 60 + n / 100 % 2) * MINUTE);
        let properties = json!({"$pathname": format!("/{:0>400}", n / 100 % 2)});
        let event = json!({"event": "$pageview", "distinct_id": n % 100, "timestamp": at, "properties": properties});
        format!("{event}\n")
    };
    weir.write("rows", String::from_iter((0..100_000).map(row)));
    weir.cli(&["import", "rows"]);
    let sql = "SELECT right(entry_page, 1) AS entry, right(exit_page, 1) AS exit, events, count(*) FROM sessions GROUP BY 1, 2, 3";
    weir.assert_fails(&["sql", sql], "query.max_memory");
    weir.set("QUERY_MAX_SPILL", "1GiB");
    weir.restart();
    assert_eq!(weir.values(sql), json!([["0", "1", 2, 50_000]]));
}

fn check(weir: &Weir) {
    let all = shop::fill(weir);
    check_sessions(weir, &all);
    check_funnels(weir, &all);
    for (title, sql) in recipes() {
        let expected = match title {
            "Active users" => active_users(&all),
            "Funnel" => json!([([1, 2, 3].map(|it| reaching(&all, &CHECKOUT, DAY, it)))]),
            "Cohort retention" => retention(&all),
            "Bounce rate" => bounce_rate(&all),
            "First-touch attribution" => revenue_by(&all, |order| {
                let is_touch = |it: &&Visit| it.person == order.person && it.at <= order.at;
                Some(all.iter().filter(is_touch).find_map(|it| it.source).unwrap_or("none"))
            }),
            "Revenue by account" => revenue_by(&all, |it| Some(["Zero", "c1", "c2"][it.company?])),
            _ => panic!("the recipe `{title}` has no plain count"),
        };
        assert_eq!(weir.values(sql), expected, "{title}");
    }

    // A row without a time is no step.
    weir.send(&[r#"{"event":"untimed","distinct_id":"a"}"#]);
    weir.accounts();
    for later in ["event = 'none'", "event = 'untimed'"] {
        let [timed, untimed] = ["timestamp", "client_timestamp"]
            .map(|time| format!("window_funnel(9, {time}, event = 'untimed', {later}) AS {time}"));
        assert_eq!(weir.values(&format!("SELECT {timed}, {untimed} FROM events")), json!([[1, 0]]));
    }
}

fn recipes() -> BTreeMap<&'static str, &'static str> {
    let recipe = |section: &'static str| {
        let sql = section.split("```sql\n").nth(1).and_then(|it| it.split("```").next());
        (section.lines().next().unwrap(), sql.unwrap())
    };
    RECIPES.split("\n## ").skip(1).map(recipe).collect()
}

fn grouped<'a, K: Ord>(
    all: impl IntoIterator<Item = &'a Visit>,
    key: impl Fn(&'a Visit) -> Option<K>,
) -> BTreeMap<K, Vec<&'a Visit>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for visit in all {
        key(visit).into_iter().for_each(|key| groups.entry(key).or_default().push(visit));
    }
    groups
}

fn sessions(all: &[Visit]) -> Vec<Vec<&Visit>> {
    let mut sessions = Vec::from_iter(grouped(all, |it| it.session.as_ref()).into_values());
    for theirs in grouped(all, |it| it.session.is_none().then_some(it.person)).values() {
        sessions.extend(theirs.chunk_by(|a, b| b.at - a.at <= 30 * MINUTE).map(<[_]>::to_vec));
    }
    sessions
}

fn is_bounce(session: &[&Visit]) -> Option<bool> {
    let actions = session.iter().filter(|it| CHECKOUT.contains(&it.name)).count();
    session.iter().any(|it| it.name == "$pageview").then_some(actions == 1)
}

fn check_sessions(weir: &Weir, all: &[Visit]) {
    let row = |its: Vec<&Visit>| {
        let (first, last) = (its[0], its[its.len() - 1]);
        let pages = Vec::from_iter(its.iter().filter_map(|it| it.page));
        let touch = its.iter().find(|it| it.source.or(it.campaign).is_some());
        json!([
            format!("user-{}", first.person),
            first.session,
            first.at,
            last.at,
            last.at - first.at,
            its.len(),
            pages.len(),
            is_bounce(&its),
            pages.first(),
            pages.last(),
            its.iter().find_map(|it| it.referrer),
            touch.and_then(|it| it.source),
            touch.and_then(|it| it.campaign),
        ])
    };
    let sql = "SELECT distinct_ids[2] AS who, CASE WHEN session_id LIKE 's-%' THEN session_id END AS id,
            epoch_us(started_at) AS first, epoch_us(ended_at) AS last, (extract(epoch FROM duration) * 1000000)::bigint AS micros,
            events, pageviews, is_bounce, entry_page, exit_page, referrer, utm_source, utm_campaign
        FROM sessions JOIN persons USING (person_id)";
    let texts = |rows: &[Value]| {
        let mut texts = Vec::from_iter(rows.iter().map(Value::to_string));
        texts.sort();
        texts
    };
    let expected = Vec::from_iter(sessions(all).into_iter().map(row));
    assert_eq!(texts(weir.values(sql).as_array().unwrap()), texts(&expected));
    assert_eq!(
        weir.values("SELECT count(DISTINCT session_id) FROM sessions"),
        json!([[expected.len()]])
    );
    weir.assert_fails(&["view", "create", "sessions", "SELECT 1"], "sessions");
}

/// Whether the steps after those `taken` can follow, each with an event of its own.
fn goes_on(theirs: &[&Visit], steps: &[&str], window: i64, taken: &[&Visit]) -> bool {
    let Some(step) = steps.get(taken.len()) else { return true };
    theirs.iter().any(|it| {
        it.name == *step
            && taken
                .iter()
                .all(|before| before.uuid != it.uuid && (0..=window).contains(&(it.at - before.at)))
            && goes_on(theirs, steps, window, &[taken, &[*it]].concat())
    })
}

fn reaching(all: &[Visit], steps: &[&str], window: i64, step: usize) -> usize {
    let persons = grouped(all, |it| Some(it.person));
    persons.values().filter(|theirs| goes_on(theirs, &steps[..step], window, &[])).count()
}

fn check_funnels(weir: &Weir, all: &[Visit]) {
    let counts =
        [1, 2, 3].map(|it| format!("count(*) FILTER (WHERE steps >= {it}) AS n{it}")).join(", ");
    let repeated = ["$pageview", "$pageview", "order placed"];
    // ClickHouse cannot be given the second kind of condition.
    for (steps, seconds, column) in [
        (CHECKOUT, 0, "event"),
        (CHECKOUT, 1_800, "event"),
        (CHECKOUT, 1_800, "lower(event)"),
        (repeated, 1_800, "event"),
        (repeated, 900_000, "lower(event)"),
    ] {
        let conditions = steps.map(|it| format!("{column} = '{it}'")).join(", ");
        let sql = format!(
            "SELECT {counts} FROM (SELECT window_funnel({seconds}, timestamp, {conditions}) AS steps FROM events GROUP BY person_id) AS it"
        );
        let expected = [1, 2, 3].map(|it| reaching(all, &steps, seconds * 1_000_000, it));
        assert_eq!(weir.values(&sql), json!([expected]), "{sql}");
    }
    let corners = "SELECT window_funnel(9, timestamp, event = 'none') AS a,
        window_funnel(9, timestamp, properties->>'none' = 'x', true) AS b,
        window_funnel(9, timestamp, true) FILTER (WHERE event = 'none') AS c,
        window_funnel(9e9, timestamp, true, event = '$identify') AS d FROM events";
    assert_eq!(weir.values(corners), json!([[0, 0, 0, 2]]));
    let none = "SELECT (SELECT window_funnel(9, timestamp, true) FROM events WHERE event = it) FROM unnest(ARRAY['none']) AS it";
    assert_eq!(weir.values(none), json!([[0]]));
    weir.assert_fails(
        &["sql", "SELECT window_funnel(-1, timestamp, true) FROM events"],
        "0 seconds or more",
    );
    let many =
        format!("SELECT window_funnel(1, timestamp{}) FROM events", ", event = 'a'".repeat(33));
    weir.assert_fails(&["sql", &many], "at most 32 steps");
}

fn date(day: i64) -> String {
    Timestamp(START + day * DAY).to_string()[..10].into()
}

fn active_users(all: &[Visit]) -> Value {
    let on = |day| {
        BTreeSet::from_iter(all.iter().filter(|it| it.local_day() == day).map(|it| it.person))
    };
    assert!(on(5).is_empty());
    (0..28).map(|day| json!([date(day), on(day).len()])).collect()
}

fn retention(all: &[Visit]) -> Value {
    let mut cohorts = BTreeMap::<_, [usize; 4]>::new();
    for theirs in grouped(all, |it| Some(it.person)).values() {
        let first = theirs[0].local_day() / 7;
        for week in BTreeSet::from_iter(theirs.iter().map(|it| it.local_day() / 7)) {
            cohorts.entry(first).or_default()[(week - first) as usize] += 1;
        }
    }
    let rows = |(week, counts): (i64, [usize; 4])| {
        (0..4).map(move |it| json!([date(week * 7), it, counts[it]]))
    };
    cohorts.into_iter().flat_map(rows).collect()
}

fn bounce_rate(all: &[Visit]) -> Value {
    let mut pages = BTreeMap::<_, (u32, u32)>::new();
    for session in sessions(all) {
        if let Some(is_bounce) = is_bounce(&session) {
            let page = pages.entry(session.iter().find_map(|it| it.page)).or_default();
            *page = (page.0 + 1, page.1 + u32::from(is_bounce));
        }
    }
    let percent = |all, some| (1_000.0 * f64::from(some) / f64::from(all)).round() / 10.0;
    pages
        .into_iter()
        .map(|(page, (all, some))| json!([page, all, some, percent(all, some)]))
        .collect()
}

fn revenue_by<'a>(all: &'a [Visit], key: impl Fn(&'a Visit) -> Option<&'a str>) -> Value {
    let orders = grouped(all.iter().filter(|it| it.name == "order placed"), key);
    let revenue = |its: &[&Visit]| its.iter().filter_map(|it| it.total).sum::<i64>();
    orders.iter().map(|(key, its)| json!([key, its.len(), revenue(its)])).collect()
}
