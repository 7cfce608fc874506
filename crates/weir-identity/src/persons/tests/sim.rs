//! Simulated owners that reorder, fail and repeat calls at random, reproducibly from a seed.

use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;

use crate::rules::{Call, Reply};
use crate::{Entity, EntityKey, Error, Owners, Subject};

pub struct SimOwners(Mutex<State>);

struct State {
    random: Rng,
    fault_rate: f64,
    entities: BTreeMap<EntityKey, Entity>,
    /// Calls that may still take effect, although their callers have given up.
    stragglers: Vec<Call>,
}

impl State {
    fn apply(&mut self, (key, op): &Call) -> Reply {
        let entity = self.entities.entry(key.clone()).or_default();
        let before = entity.clone();
        let (reply, has_changed) = op.apply(entity);
        assert_eq!(has_changed, *entity != before, "{op:?}");
        let mut key = key.clone();
        for _ in 0..=self.entities.len() {
            match self.entities.get(&key).and_then(|entity| entity.head.link.as_ref()) {
                Some(link) => key = EntityKey::of_id(super::PROJECT, &link.root),
                None => return reply,
            }
        }
        panic!("links form a cycle after {op:?}");
    }

    fn is_faulty(&mut self) -> bool {
        self.random.f64() < self.fault_rate
    }
}

impl SimOwners {
    pub fn new(seed: u64, fault_rate: f64) -> Self {
        let (entities, stragglers) = Default::default();
        Self(Mutex::new(State { random: Rng::with_seed(seed), fault_rate, entities, stragglers }))
    }

    pub fn stop_faults(&self) {
        let state = &mut *self.0.lock();
        state.fault_rate = 0.0;
        std::mem::take(&mut state.stragglers).iter().for_each(|call| drop(state.apply(call)));
    }

    pub fn ids(&self) -> BTreeMap<String, Entity> {
        let state = self.0.lock();
        let ids = state.entities.iter().filter_map(|(key, entity)| match key.parts()?.1 {
            Subject::DistinctId(id) => Some((id.into(), entity.clone())),
            _ => None,
        });
        ids.collect()
    }

    /// Runs the tasks to completion, polling a random task at each step.
    pub fn run<'a>(&self, mut tasks: Vec<Pin<Box<dyn Future<Output = ()> + 'a>>>) {
        while !tasks.is_empty() {
            let index = self.0.lock().random.usize(..tasks.len());
            if tasks[index].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
                drop(tasks.swap_remove(index));
            }
        }
    }
}

#[async_trait]
impl Owners for SimOwners {
    async fn call(&self, calls: Vec<Call>) -> Result<Vec<Reply>, Error> {
        let mut replies = vec![Reply::default(); calls.len()];
        let mut waiting = VecDeque::from_iter(0..calls.len());
        while !waiting.is_empty() {
            let mut is_ready = false;
            let yielded = |_: &mut Context| match std::mem::replace(&mut is_ready, true) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            };
            std::future::poll_fn(yielded).await;
            let state = &mut *self.0.lock();
            if state.is_faulty() {
                state.stragglers.extend(waiting.iter().map(|index| calls[*index].clone()));
                return Err(Error::NotOwner(0));
            }
            if !state.stragglers.is_empty() && state.random.u8(..8) == 0 {
                let call =
                    state.stragglers.swap_remove(state.random.usize(..state.stragglers.len()));
                state.apply(&call);
            }
            let key = &calls[waiting[state.random.usize(..waiting.len())]].0;
            let first = waiting.iter().position(|index| calls[*index].0 == *key).unwrap();
            let index = waiting.remove(first).unwrap();
            replies[index] = state.apply(&calls[index]);
            if state.is_faulty() {
                state.stragglers.push(calls[index].clone());
            }
        }
        Ok(replies)
    }
}
