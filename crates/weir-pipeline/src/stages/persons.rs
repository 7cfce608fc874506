//! Applies events' changes to persons, and adds a warning to each event whose change is refused.

use super::{Context, Envelope, Stage, StallReason, events};
use crate::breakers::Dependency;

#[derive(Default)]
pub(super) struct ChangePersons;

impl Stage for ChangePersons {
    const PHASE: &'static str = "changing persons";

    async fn process(&self, batch: &mut [Envelope], cx: &Context<'_>) -> Result<(), StallReason> {
        let mut copies = Vec::from_iter(events(batch).copied());
        // Pass `false` for the batch, since each event already carries its own historical flag.
        let applied = cx.pipeline.persons.apply(&mut Vec::from_iter(&mut copies), false).await;
        applied.map_err(|error| StallReason::PersonsFail(error.to_string()))?;
        let warnings = Vec::from_iter(copies.iter().map(|event| event.warnings));
        let envelopes = batch.iter_mut().filter(|it| it.event().is_some());
        envelopes.zip(warnings).for_each(|(envelope, warnings)| envelope.add_warnings(warnings));
        Ok(())
    }

    fn dependency(&self, batch: &[Envelope]) -> Option<Dependency> {
        events(batch).next().map(|_| Dependency::Persons)
    }
}
