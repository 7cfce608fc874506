//! The events of a made-up web shop, with the mistakes that real senders make.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use weir_core::{Timestamp, mint_uuid};

const DAY: Duration = Duration::from_secs(86_400);
const PAST_DAYS: u32 = 21;
const PRODUCTS: [(&str, f64); 5] =
    [("kettle", 39.0), ("teapot", 24.5), ("green-tea", 7.9), ("mug", 12.0), ("strainer", 5.5)];

pub struct Shop {
    random: Rng,
    now: Timestamp,
    visitors: u32,
    /// The future events of visits in progress, by time and insertion order.
    coming: BTreeMap<(Timestamp, usize), Value>,
}

impl Shop {
    pub fn new(now: Timestamp) -> Self {
        Self { random: Rng::with_seed(1), now, visitors: 0, coming: BTreeMap::new() }
    }

    pub fn past(&mut self) -> Vec<Value> {
        for days in (1..=PAST_DAYS).rev() {
            for _ in 0..self.random.u32(110..140) + 3 * (PAST_DAYS - days) {
                let into_the_day = (DAY - Duration::from_secs(60)).mul_f64(self.random.f64());
                self.visit(self.now.minus(DAY * days).plus(into_the_day));
            }
        }
        std::mem::take(&mut self.coming).into_values().collect()
    }

    /// Returns the events that are due. There are four ticks a second.
    pub fn next(&mut self, tick: u64, now: Timestamp) -> Vec<Value> {
        if self.random.f64() < 0.5 + 0.3 * (tick as f64 / 60.0).sin() {
            self.visit(now);
        }
        let later = self.coming.split_off(&(now, usize::MAX));
        let mut events = Vec::from_iter(std::mem::replace(&mut self.coming, later).into_values());
        let order = json!({"total": "19.99", "$lib": "posthog-ios"});
        match tick % 240 {
            4 | 124 => events.push(
                json!({"event": "order placed", "timestamp": now, "properties": {"total": 19.99}}),
            ),
            8 => events.push(
                json!({"event": "searched", "distinct_id": "user-2", "properties": "green tea"}),
            ),
            16 => events.push(self.event(now, "order placed", "user-3", order)),
            // A burst from one automated sender, which makes a hot partition key.
            40..64 => events.extend((0..75).map(|_| {
                self.event(now, "price checked", "price-robot", json!({"$lib": "posthog-python"}))
            })),
            _ => {}
        }
        events
    }

    fn visit(&mut self, mut at: Timestamp) {
        // Recent visitors are the likeliest to return.
        let is_new = self.visitors < 50 || self.random.f64() < 0.45;
        self.visitors += u32::from(is_new);
        let recent = f64::from(self.visitors.min(600));
        let back = if is_new { 0 } else { (self.random.f64().powi(2) * recent) as u32 };
        let number = self.visitors - back;
        let (device, user) = (format!("device-{number}"), format!("user-{number}"));
        let (product, price) = PRODUCTS[self.random.usize(..PRODUCTS.len())];
        let [browser, plan] = [["Chrome", "Safari", "Firefox"], ["free", "free", "club"]]
            .map(|it| it[number as usize % 3]);
        let set =
            json!({"plan": plan, "last_product": product, "email": format!("{user}@shop.example")});
        let steps = [
            (1.0, "$pageview", &device, json!({"$pathname": "/"})),
            (0.8, "$pageview", &device, json!({"$pathname": format!("/products/{product}")})),
            (0.45, "added to cart", &device, json!({"product": product, "price": price})),
            (0.6, "$identify", &user, json!({"$anon_distinct_id": device, "$set": set})),
            (0.7, "order placed", &user, json!({"total": price + 4.5, "currency": "EUR"})),
        ];
        for (chance, name, id, mut properties) in steps {
            if self.random.f64() >= chance {
                return;
            }
            (properties["$lib"], properties["$browser"]) = ("web".into(), browser.into());
            let event = self.event(at, name, id, properties);
            self.coming.insert((at, self.coming.len()), event);
            at = at.plus(Duration::from_millis(self.random.u64(500..4_000)));
        }
    }

    fn event(&mut self, at: Timestamp, name: &str, id: &str, properties: Value) -> Value {
        let uuid = mint_uuid(at, std::array::from_fn(|_| self.random.u8(..)));
        json!({"uuid": uuid, "event": name, "distinct_id": id, "timestamp": at, "properties": properties})
    }
}
