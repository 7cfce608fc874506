//! How records are spread: over partitions, over keys and in size.

use weir_core::words::grouped;

use super::{Verdict, worst};
use crate::facts::{Facts, Misplaced, Partition, Placement, Sizes};
use crate::words::{counted, percent, size};

const LAG_FACTOR: u64 = 3;
const LEAST_LAG: u64 = 1_000;
const BYTE_FACTOR: u64 = 2;
/// The fewest sampled records for a byte skew finding. A smaller sample may be uneven by chance.
const LEAST_RECORDS: u64 = 200;
/// Other partitioners put some keys where CRC32 would. So a finding needs `CHANCE_FACTOR` times the
/// number of such keys expected by chance, plus this many.
const LEAST_CRC32_KEYS: u64 = 5;
const CHANCE_FACTOR: u64 = 3;
const GIANT_PERCENT: u64 = 10;

pub fn lag_skew(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        let others = mean_of_others(facts, it, |other| Some(other.lag))?;
        if it.lag < others.saturating_mul(LAG_FACTOR).max(LEAST_LAG) {
            return None;
        }
        let (id, lag, others, hot) = (it.partition, grouped(it.lag), grouped(others), hot_keys(it));
        let message = format!(
            "Partition {id} lags by {lag} offsets, and the others by {others} on average. {hot}\n\
             Its keys arrive later than the rest, which the total lag does not show.\n\
             More consumers will not help one partition. Look for a hot key, or for a slow or \
             stuck consumer."
        );
        Some((it.lag, message))
    })
}

pub fn byte_skew(facts: &Facts) -> Option<Verdict> {
    worst(facts, |it| {
        let (bytes, others) = (it.bytes?, mean_of_others(facts, it, |other| other.bytes)?);
        if it.sampled_records < LEAST_RECORDS || bytes < others.saturating_mul(BYTE_FACTOR).max(1) {
            return None;
        }
        let (id, taken, others, hot) = (it.partition, size(bytes), size(others), hot_keys(it));
        let message = format!(
            "Partition {id} took about {taken}, and the others {others} on average. {hot}\n\
             Nothing is lost, but it will fall behind first, with every key that shares it.\n\
             Key by something finer, such as tenant and user, or send hot keys to a topic of \
             their own."
        );
        Some((bytes, message))
    })
}

fn mean_of_others(
    facts: &Facts,
    one: &Partition,
    value: impl Fn(&Partition) -> Option<u64>,
) -> Option<u64> {
    let others =
        facts.partitions.iter().filter(|it| it.partition != one.partition).filter_map(value);
    let (sum, count) =
        others.fold((0_u64, 0), |(sum, count), it| (sum.saturating_add(it), count + 1));
    sum.checked_div(count)
}

fn hot_keys(partition: &Partition) -> String {
    let keys = partition.hot_keys.iter().map(|hot| format!("{:?} {}%", hot.key, hot.percent));
    match Vec::from_iter(keys).join(", ") {
        none if none.is_empty() => "No sampled key stands out.".into(),
        keys => format!("Its hot keys, by bytes: {keys}."),
    }
}

pub fn empty_keys(facts: &Facts) -> Option<Verdict> {
    let sample = &facts.sample;
    let (empty, all) = (grouped(sample.empty_keys), counted(sample.records, "sampled record"));
    let message = format!(
        "The key is empty in {empty} of {all}.\n\
         An empty key is hashed like any other by most clients, so unrelated records pile up on \
         one partition.\n\
         Have the producer send the missing id, or no key at all."
    );
    let partitions = sample.partitions_with_empty_keys.clone();
    (sample.empty_keys > 0).then_some(Verdict { partitions, message })
}

pub fn crc32_keys(facts: &Facts) -> Option<Verdict> {
    let Placement { murmur2, crc32, elsewhere, split, example } = &facts.sample.placement;
    let Misplaced { key, crc32: found, murmur2: expected } = example.as_ref()?;
    let by_chance = (CHANCE_FACTOR * elsewhere)
        .checked_div((facts.partitions.len() as u64).saturating_sub(1))?;
    let meaning = match split {
        0 => "No sampled key is in both places. Any that a murmur2 client, such as Java's, also \
              sends will lose its order."
            .into(),
        _ => format!(
            "With {} seen in both places, those records are out of order.",
            counted(*split, "key")
        ),
    };
    let (misplaced, all) = (grouped(*crc32), grouped(murmur2 + crc32 + elsewhere - split));
    let message = format!(
        "{misplaced} of {all} sampled keys sit where CRC32 and not murmur2 puts them: {key:?} is \
         in partition {found}, not {expected}.\n\
         {meaning}\n\
         Set partitioner=murmur2_random in every producer built on librdkafka. Keys move once \
         when you do."
    );
    (*crc32 >= LEAST_CRC32_KEYS + by_chance).then_some(Verdict { partitions: Vec::new(), message })
}

pub fn size_spread(facts: &Facts) -> Option<Verdict> {
    let sizes = &facts.sample.sizes;
    let share = percent(sizes.giant_bytes, sizes.total_bytes);
    let (median, largest) = (size(sizes.median_bytes), size(sizes.max_bytes));
    let (giants, factor) = (counted(sizes.giants, "value"), Sizes::GIANT);
    let message = format!(
        "The median value has {median} and the largest {largest}. {share}% of the sampled bytes \
         are in {giants} of {factor} times the median or more.\n\
         A limit that counts records does not bound memory, and a run of large ones can kill the \
         consumer.\n\
         Limit batches and queues in bytes, or give large payloads a topic of their own."
    );
    (share >= GIANT_PERCENT).then_some(Verdict { partitions: Vec::new(), message })
}
