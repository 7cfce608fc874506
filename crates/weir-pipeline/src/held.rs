//! A record on its way from a poll to the store, and what a verdict makes of it.

use weir_consume::Charge;
use weir_core::erasure::Erasures;
use weir_core::{DedupKey, Event, Purpose, Record, Rejected, Topic};
use weir_log::LogRecord;
use weir_store::DropKind;
use weir_transform::{Changes, Rules, Verdict};

pub(crate) struct Held {
    pub record: LogRecord,
    pub charge: Charge,
    /// Set if it is to leave no row.
    pub aside: Option<Box<Aside>>,
    /// It is no event, or is to leave no row, and so may pass those of its key that are with workers.
    pub skips_workers: bool,
}

pub(crate) struct Aside {
    pub outcome: DropKind,
    pub dedup_key: DedupKey,
    pub reason: String,
}

impl Held {
    pub fn new(record: LogRecord, charge: Charge) -> Self {
        Self { record, charge, aside: None, skips_workers: false }
    }

    pub fn event(&self) -> Option<Event<'_>> {
        match Record::decode(&self.record.value) {
            Ok(Record::Event(event)) => Some(event),
            _ => None,
        }
    }

    /// Sets it aside if an erasure covers it, whatever its verdict was.
    pub fn erase(&mut self, erasures: &Erasures, topic: &Topic) {
        let is_historical = |record: &Record| {
            topic.purpose() == Purpose::Historical
                || matches!(record, Record::Event(Event { is_historical: true, .. }))
        };
        if !erasures.is_empty()
            && Record::decode(&self.record.value)
                .is_ok_and(|it| erasures.covers(&it, is_historical(&it)))
        {
            let (dedup_key, reason) = (DedupKey(0), String::new());
            self.aside = Some(Box::new(Aside { outcome: DropKind::Erased, dedup_key, reason }));
        }
    }

    pub fn apply_rules(&mut self, rules: &Rules) {
        if rules.are_empty() || self.aside.is_some() {
            return;
        }
        let Some(event) = self.event() else { return };
        self.obey(match rules.apply(event.project, event.name, event.properties) {
            Verdict::Keep | Verdict::Change(_) if event.is_dropped => {
                Verdict::Filter("drop_where: a redacted value".into())
            }
            verdict => verdict,
        });
    }

    /// The identity never changes, so no transform can make two events of one.
    pub fn obey(&mut self, verdict: Verdict) {
        let Some(event) = (verdict != Verdict::Keep).then(|| self.event()).flatten() else {
            return;
        };
        let (dedup_key, mut value) = (event.dedup_key, Vec::new());
        let aside = |outcome, reason| Some(Box::new(Aside { outcome, dedup_key, reason }));
        match verdict {
            Verdict::Keep => return,
            Verdict::Filter(reason) => return self.aside = aside(DropKind::Filtered, reason),
            Verdict::Retry(reason) => return self.aside = aside(DropKind::Retried, reason),
            Verdict::Change(changes) => {
                let Changes { name, distinct_id, timestamp, properties, warnings } = &*changes;
                let changed = Event {
                    name: name.as_deref().unwrap_or(event.name),
                    distinct_id: distinct_id.as_deref().unwrap_or(event.distinct_id),
                    timestamp: timestamp.unwrap_or(event.timestamp),
                    properties: properties.as_deref().unwrap_or(event.properties),
                    warnings: event.warnings | *warnings,
                    ..event
                };
                Record::Event(changed).encode(&mut value);
            }
            Verdict::Reject(reason, detail) => {
                let mut json = Vec::new();
                event.write_json(&mut json);
                let item = Rejected::of_event(&event, ["transform", reason, &detail], &json);
                Record::Rejected(item).encode(&mut value);
            }
        }
        (self.record.value, self.aside) = (value.into(), None);
    }
}
