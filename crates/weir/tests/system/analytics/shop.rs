//! Seeded visits to a shop, with ties, late events, merges and a change of clocks.

use fastrand::Rng;
use serde_json::{Value, json};
use uuid::Uuid;
use weir_core::Timestamp;

use crate::harness::*;

pub const MINUTE: i64 = 60_000_000;
pub const DAY: i64 = 1_440 * MINUTE;
/// Monday, 14 October 2024, at midnight in UTC.
pub const START: i64 = 20_010 * DAY;
/// When Berlin went from two hours ahead of UTC to one.
const CLOCKS_CHANGE: i64 = START + 13 * DAY + 60 * MINUTE;
const PERSONS: usize = 40;

#[derive(Clone, Default)]
pub struct Visit {
    pub uuid: String,
    pub person: usize,
    pub is_anonymous: bool,
    pub at: i64,
    pub name: &'static str,
    pub session: Option<String>,
    pub page: Option<&'static str>,
    pub referrer: Option<&'static str>,
    pub source: Option<&'static str>,
    pub campaign: Option<&'static str>,
    pub total: Option<i64>,
    pub company: Option<usize>,
}

impl Visit {
    /// Days in Berlin since [`START`].
    pub fn local_day(&self) -> i64 {
        let offset = if self.at < CLOCKS_CHANGE { 120 } else { 60 } * MINUTE;
        (self.at + offset - START).div_euclid(DAY)
    }

    fn json(&self) -> String {
        let id = |kind| format!("{kind}-{}", self.person);
        let mut properties = json!({
            "$session_id": self.session, "$referrer": self.referrer, "utm_source": self.source,
            "utm_campaign": self.campaign, "total": self.total,
            "$groups": self.company.map(|it| json!({"company": format!("c{it}")})),
        });
        match (self.page, self.person % 2) {
            (Some(page), 0) => properties["$pathname"] = page.into(),
            (Some(page), _) => {
                properties["$current_url"] = format!("https://a.example{page}?x=/").into()
            }
            _ => {}
        }
        match self.name {
            "$identify" => properties["$anon_distinct_id"] = id("anon").into(),
            "$groupidentify" => {
                properties = json!({"$group_type": "company", "$group_key": "c0", "$group_set": {"name": "Zero"}});
            }
            _ => {}
        }
        properties.as_object_mut().unwrap().retain(|_, it: &mut Value| !it.is_null());
        let distinct_id = id(if self.is_anonymous { "anon" } else { "user" });
        json!({"uuid": self.uuid, "event": self.name, "distinct_id": distinct_id, "timestamp": Timestamp(self.at), "properties": properties})
            .to_string()
    }
}

fn sometimes<T: Copy>(random: &mut Rng, choices: &[T]) -> Option<T> {
    choices.get(random.usize(..2 * choices.len())).copied()
}

fn visits(random: &mut Rng) -> Vec<Visit> {
    let mut all = Vec::new();
    for (person, stay) in
        (0..PERSONS).flat_map(|person| (0..=person % 7).map(move |it| (person, it)))
    {
        // Each begins near midnight in Berlin, and one day has none.
        let day = Some(random.i64(0..26)).filter(|it| ![4, 5].contains(it)).unwrap_or(13);
        let mut at = START + day * DAY + random.i64(129..141) * 10 * MINUTE;
        let session = random.bool().then(|| format!("s-{person}-{stay}"));
        for _ in 0..random.usize(1..7) {
            at += random.choice([0, 0, 0, 1, MINUTE, 30 * MINUTE, 30 * MINUTE + 1]).unwrap();
            let names = ["$pageview", "$pageview", "$pageleave", "added to cart", "order placed"];
            let name = random.choice(names).unwrap();
            let mut visit =
                Visit { person, at, name, session: session.clone(), ..Visit::default() };
            visit.is_anonymous = random.bool();
            if name == "$pageview" {
                visit.page = random.choice(["/", "/pricing", "/docs/a"]);
                visit.referrer = sometimes(random, &["$direct", "https://b.example/"]);
                visit.source = sometimes(random, &["mail", "search"]);
                visit.campaign = sometimes(random, &["autumn", "winter"]);
            } else if name == "order placed" {
                (visit.total, visit.company) =
                    (Some(random.i64(1..100)), sometimes(random, &[0, 1, 2]));
            }
            all.push(visit);
        }
    }
    random.shuffle(&mut all);
    let at = START + 20 * DAY;
    all.push(Visit { at, name: "$groupidentify", ..Visit::default() });
    all.extend((0..PERSONS).map(|person| Visit {
        person,
        at,
        name: "$identify",
        ..Visit::default()
    }));
    all.iter_mut().for_each(|it| it.uuid = Uuid::from_u128(random.u128(..)).to_string());
    all
}

/// Half of the events, and all merges, come after the others have been queried. Returns them by time and id.
pub fn fill(weir: &Weir) -> Vec<Visit> {
    let mut all = visits(&mut Rng::with_seed(26));
    for half in all.chunks(all.len().div_ceil(2)) {
        weir.send(&Vec::from_iter(half.iter().map(Visit::json)));
        weir.accounts();
        assert_eq!(weir.values("SELECT count(*) > 0 FROM sessions"), json!([[true]]));
    }
    assert_eq!(weir.accounts(), [all.len() as i64, 0, 0, 0]);
    weir.wait_for_rows("SELECT count(DISTINCT person_id) FROM events", json!([[PERSONS]]));
    weir.wait_for_rows("SELECT count(*) FROM groups WHERE properties ? 'name'", json!([[1]]));
    all.sort_by_key(|it| (it.at, it.uuid.clone()));
    all
}
