use std::io::Write;
use std::net::IpAddr;

/// What decides an event's partition, and so its order relative to other events.
///
/// It is always a project and a sender. The project alone would put a whole tenant on one
/// partition, and an empty key would put everyone there. "No key" is `None`.
#[derive(Clone, Copy, Debug)]
pub struct PartitionKey<'a> {
    project: &'a str,
    sender: Sender<'a>,
    event: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
enum Sender<'a> {
    DistinctId(&'a str),
    Address(IpAddr),
}

impl<'a> PartitionKey<'a> {
    /// Builds the key, or `None` if the sender is empty. A cookieless event is keyed by its
    /// client's address, `cookieless_address`, because its derived distinct id changes every day.
    pub fn new(
        project: &'a str,
        distinct_id: &'a str,
        cookieless_address: Option<IpAddr>,
    ) -> Option<Self> {
        let sender = match cookieless_address {
            Some(address) => Sender::Address(address),
            None if distinct_id.is_empty() => return None,
            None => Sender::DistinctId(distinct_id),
        };
        Some(Self { project, sender, event: None })
    }

    /// Adds the event's name to the key, which spreads one sender's events over partitions.
    pub fn with_event(self, name: &'a str) -> Self {
        Self { event: Some(name), ..self }
    }

    /// Appends `project:sender` or `project:sender:event`, the bytes that are hashed.
    pub fn write_to(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.project.as_bytes());
        out.push(b':');
        match self.sender {
            Sender::DistinctId(id) => out.extend_from_slice(id.as_bytes()),
            Sender::Address(ip) => write!(out, "{ip}").expect("a Vec accepts every write"),
        }
        if let Some(name) = self.event {
            out.push(b':');
            out.extend_from_slice(name.as_bytes());
        }
    }
}

/// The partition that Kafka's Java client picks for these key bytes.
pub fn partition_of(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key) & 0x7fff_ffff) % partitions
}

/// 32-bit MurmurHash2 with Kafka's seed.
pub fn murmur2(bytes: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(SEED ^ bytes.len() as u32, |hash, word| {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX)
    });
    if !tail.is_empty() {
        let rest = tail.iter().rfold(0, |word, byte| word << 8 | u32::from(*byte));
        hash = (hash ^ rest).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(key: Option<PartitionKey>) -> Vec<u8> {
        let mut bytes = Vec::new();
        key.unwrap().write_to(&mut bytes);
        bytes
    }

    /// The values are what `Utils.murmur2` of kafka-clients returns.
    #[test]
    fn the_hash_is_the_java_clients() {
        let golden: [(&str, i32); 8] = [
            ("", 275646681),
            ("a", -1563381124),
            ("ab", 316155434),
            ("abc", 479470107),
            ("abcd", -1323649548),
            ("shop:user-1", 1753823607),
            ("shop:203.0.113.9", 188709809),
            ("shop:é世", -393207824),
        ];
        for (key, hash) in golden {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key:?}");
        }
    }

    #[test]
    fn an_empty_key_cannot_be_built() {
        assert!(PartitionKey::new("shop", "", None).is_none());
    }

    #[test]
    fn a_cookieless_event_is_keyed_by_its_address() {
        let address = Some("203.0.113.9".parse().unwrap());
        assert_eq!(bytes_of(PartitionKey::new("shop", "x", address)), b"shop:203.0.113.9");
    }

    #[test]
    fn one_project_spreads_over_every_partition() {
        let mut counts = [0; 8];
        for user in 0..8_000 {
            let key = bytes_of(PartitionKey::new("shop", &format!("user-{user}"), None));
            counts[partition_of(&key, 8) as usize] += 1;
        }
        assert!(counts.iter().all(|count| (850..1_150).contains(count)), "{counts:?}");
    }
}
