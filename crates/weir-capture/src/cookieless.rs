//! Ids for cookieless visitors: a keyed hash of address, site and browser, new every day.

use std::collections::BTreeMap;
use std::hash::Hasher;
use std::net::IpAddr;

use chrono_tz::Tz;
use serde::{Deserialize, Serialize};
use siphasher::sip128::{Hasher128, SipHasher};
use weir_core::Timestamp;

/// The distinct id that every cookieless browser sends. Unreplaced, it would make them one person.
pub(crate) const PLACEHOLDER_ID: &str = "$posthog_cookieless";
/// Days of salts kept each side of today: one for time zones, and one more for late events.
const DAYS_EACH_WAY: i32 = 2;
const MAX_EXTRA_CHARS: usize = 100;

/// A secret salt for each day. Once a salt is deleted, its day's ids cannot be tied to addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Salts(BTreeMap<i32, Salt>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Salt(#[serde(with = "hex")] [u8; 16]);

pub(crate) struct Visitor<'a> {
    pub address: IpAddr,
    pub host: &'a str,
    pub user_agent: &'a str,
    pub time_zone: &'a str,
    pub extra: &'a str,
}

impl Salts {
    pub fn rotate(&mut self, now: Timestamp, mut random: impl FnMut() -> [u8; 16]) {
        let days = now.day() - DAYS_EACH_WAY..=now.day() + DAYS_EACH_WAY;
        self.0.retain(|day, _| days.contains(day));
        for day in days {
            self.0.entry(day).or_insert_with(|| Salt(random()));
        }
    }

    /// Derives a visitor's id with the nearest day's salt. `None` only before the first rotation.
    pub fn distinct_id(&self, project: &str, visitor: &Visitor, at: Timestamp) -> Option<String> {
        let zone = visitor.time_zone.parse().unwrap_or(Tz::UTC);
        let local = at.to_utc().with_timezone(&zone).naive_local();
        let day = Timestamp(local.and_utc().timestamp_micros()).day();
        let (_, salt) = self.0.iter().min_by_key(|(other, _)| other.abs_diff(day))?;

        let host = visitor.host.to_ascii_lowercase();
        let extra = String::from_iter(visitor.extra.chars().take(MAX_EXTRA_CHARS));
        let address = visitor.address.to_string();
        let mut hasher = SipHasher::new_with_key(&salt.0);
        for part in [project, &address, site_of(&host), visitor.user_agent, &extra] {
            hasher.write(&(part.len() as u64).to_le_bytes());
            hasher.write(part.as_bytes());
        }
        Some(format!("cookieless_{:032x}", hasher.finish128().as_u128()))
    }
}

/// The registrable domain, so that `www.` and `shop.` see the same visitor.
fn site_of(host: &str) -> &str {
    let name = host.rsplit_once(':').map_or(host, |(name, _port)| name);
    psl::domain_str(name).filter(|_| name.parse::<IpAddr>().is_err()).unwrap_or(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(time: &str) -> Timestamp {
        Timestamp::parse(time).unwrap()
    }

    fn salts_on(day: &str) -> Salts {
        let mut salts = Salts::default();
        let mut rng = fastrand::Rng::with_seed(1);
        salts.rotate(at(day), || rng.u128(..).to_le_bytes());
        salts
    }

    const VISITOR: Visitor = Visitor {
        address: IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1)),
        host: "www.example.co.uk",
        user_agent: "Firefox",
        time_zone: "Asia/Tokyo",
        extra: "",
    };

    #[test]
    fn an_id_lasts_for_the_visitors_own_day() {
        let salts = salts_on("2026-03-10");
        let id = |time| salts.distinct_id("shop", &VISITOR, at(time)).unwrap();
        assert_eq!(id("2026-03-09T15:00:00Z"), id("2026-03-10T14:59:59Z"));
        assert_ne!(id("2026-03-10T14:59:59Z"), id("2026-03-10T15:00:00Z"));
    }

    #[test]
    fn an_id_spans_subdomains_and_nothing_else() {
        let salts = salts_on("2026-03-10");
        let id = |project, visitor| salts.distinct_id(project, &visitor, at("2026-03-10"));
        let usual = id("shop", VISITOR);
        assert_eq!(usual, id("shop", Visitor { host: "Shop.example.co.uk:8443", ..VISITOR }));
        assert_ne!(usual, id("blog", VISITOR));
        assert_ne!(usual, id("shop", Visitor { host: "www.other.co.uk", ..VISITOR }));
        assert_ne!(usual, id("shop", Visitor { user_agent: "Safari", ..VISITOR }));
        assert_ne!(usual, id("shop", Visitor { extra: "seat 2", ..VISITOR }));
        assert_ne!(usual, id("shop", Visitor { address: [192, 0, 2, 2].into(), ..VISITOR }));
    }

    #[test]
    fn rotation_keeps_todays_salt_and_destroys_old_ones() {
        let (before, today) = (salts_on("2026-03-10"), at("2026-03-11").day());
        let mut after = before.clone();
        after.rotate(at("2026-03-11"), || [7; 16]);
        assert_eq!(after.0[&today], before.0[&today]);
        assert_eq!(Vec::from_iter(after.0.into_keys()), Vec::from_iter(today - 2..=today + 2));
    }
}
