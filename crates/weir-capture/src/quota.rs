//! Quotas on the bytes that each project key, and each client address using it, may add to the log.
//!
//! A request is never split by a quota. If it exceeds the quota, the sender's next requests are
//! refused until the excess has drained.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use ipnet::IpNet;
use parking_lot::Mutex;

use crate::directory::Grant;
use crate::{Rates, Reason, Refusal};

/// A full table is scanned for idle senders at most this often.
const EVICTION_INTERVAL: Duration = Duration::from_secs(1);
/// One IPv6 subscriber has at least a /64, so the whole network counts as one address.
const IPV6_PREFIX: u8 = 64;

#[derive(Clone, Copy, Debug)]
pub struct QuotaSettings {
    pub private: Rates,
    pub public: Rates,
    /// The burst allowance: a sender may use this much time's worth of its quota at once.
    pub burst: Duration,
    pub max_addresses: usize,
}

pub(crate) struct Quotas {
    settings: QuotaSettings,
    hasher: RandomState,
    debts: Mutex<Debts>,
}

#[derive(Default)]
struct Debts {
    /// For each quota bucket, by hash, when the bytes charged to it will have drained.
    paid_until: HashMap<u64, Instant>,
    swept_at: Option<Instant>,
}

/// The two quota buckets that a request is charged to, as `(hash, rate)`: per address, per key.
#[derive(Clone, Copy, Default)]
pub(crate) struct Accounts([Option<(u64, u64)>; 2]);

impl QuotaSettings {
    /// The rates that apply to a key: its own, or else the defaults.
    pub fn rates(&self, is_public: bool, own: Rates) -> Rates {
        let default = if is_public { self.public } else { self.private };
        let [key, address] = [own.key.or(default.key), own.address.or(default.address)]
            .map(|rate| rate.filter(|it| *it > 0));
        Rates { key, address }
    }
}

impl Quotas {
    pub fn new(settings: QuotaSettings) -> Self {
        Self { settings, hasher: RandomState::default(), debts: Mutex::default() }
    }

    pub fn check(&self, grant: &Grant, address: IpAddr, now: Instant) -> Result<Accounts, Refusal> {
        let Grant { project, key_name, quota, .. } = grant;
        let rates = self.settings.rates(grant.is_public(), *quota);
        if rates == Rates::default() {
            return Ok(Accounts::default());
        }
        let prefix = if address.is_ipv4() { 32 } else { IPV6_PREFIX };
        let network = IpNet::new_assert(address, prefix).trunc();
        let of_address = rates.address.map(|rate| self.account((project, key_name, network), rate));
        let of_key = rates.key.map(|rate| self.account((project, key_name), rate));

        let (debts, limit) = (self.debts.lock(), now + self.settings.burst);
        let excess = |account: Option<(u64, u64)>| {
            let (hash, rate) = account?;
            (*debts.paid_until.get(&hash)? > limit).then_some(ByteSize(rate))
        };
        match (excess(of_address), excess(of_key)) {
            (Some(rate), _) => Err(Reason::AddressQuota.because(format!(
                "{network} is over its quota of {rate} a second with the key `{key_name}` of `{project}`"
            ))),
            (_, Some(rate)) => Err(Reason::KeyQuota.because(format!(
                "the key `{key_name}` of `{project}` is over its quota of {rate} a second"
            ))),
            _ => Ok(Accounts([of_address, of_key])),
        }
    }

    /// Charges `bytes` to the buckets. If the table is full, a new address is charged only by key.
    pub fn charge(&self, Accounts([of_address, of_key]): Accounts, bytes: usize, now: Instant) {
        if of_address.or(of_key).is_none() {
            return;
        }
        let mut debts = self.debts.lock();
        let is_full = |debts: &Debts| debts.paid_until.len() >= self.settings.max_addresses;
        if is_full(&debts) && debts.swept_at.is_none_or(|at| now - at >= EVICTION_INTERVAL) {
            debts.paid_until.retain(|_, at| *at > now);
            debts.swept_at = Some(now);
        }
        let of_address =
            of_address.filter(|(hash, _)| !is_full(&debts) || debts.paid_until.contains_key(hash));
        for (hash, rate) in of_address.into_iter().chain(of_key) {
            let paid_until = debts.paid_until.entry(hash).or_insert(now);
            *paid_until =
                (*paid_until).max(now) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }

    /// Identifies a bucket. The hash includes the rate, so changing a quota starts a fresh bucket.
    fn account(&self, owner: impl Hash, rate: u64) -> (u64, u64) {
        (self.hasher.hash_one((owner, rate)), rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Projects;
    use crate::directory::Directory;

    /// The bytes that pass in 100 s, of a request of 100 bytes every 10 ms from each address.
    fn passed(addresses: impl Fn(u64) -> Vec<String>) -> Vec<u64> {
        let rates = Rates { key: Some(3_000), address: Some(1_000) };
        let (burst, max_addresses) = (Duration::from_secs(10), 5);
        let quotas =
            Quotas::new(QuotaSettings { private: rates, public: rates, burst, max_addresses });
        let (start, grant) =
            (Instant::now(), Directory::of(&Projects::default()).grant_to("p", "k"));
        let mut passed = vec![0; addresses(0).len()];
        for step in 0..10_000 {
            let now = start + Duration::from_millis(10 * step);
            for (address, passed) in addresses(step).iter().zip(&mut passed) {
                if let Ok(accounts) = quotas.check(&grant, address.parse().unwrap(), now) {
                    quotas.charge(accounts, 100, now);
                    *passed += 100;
                }
            }
        }
        assert!(quotas.debts.lock().paid_until.len() <= max_addresses + 1);
        passed
    }

    #[test]
    fn each_sender_gets_its_rate_and_its_burst_however_it_changes_addresses() {
        let in_one_network = |step| vec![format!("2001:db8::{step:x}"), "192.0.2.1".into()];
        assert_eq!(passed(in_one_network), [110_000; 2]);
        assert_eq!(passed(|step| vec![format!("2001:db8:{step:x}::1")]), [330_000]);
    }
}
