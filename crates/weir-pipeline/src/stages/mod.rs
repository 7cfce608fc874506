//! The pipeline. To add a stage, write one file in this folder and one line in a list below.
//! `rules.rs` is the shortest example. `cargo fmt` misses these files, so run `rustfmt` on them.

use prometheus_client::registry::Registry;
use weir_core::Event;

use crate::envelope::Envelope;
use crate::stage::{Context, Stage};
use crate::{Failure, StallReason};

/// Declares each stage's module, and makes each list a method of `Stages`.
macro_rules! stages {
    ($($list:ident: [$($module:ident::$stage:ident,)*])*) => {
        $($(mod $module;)*)*

        #[derive(Default)]
        pub(crate) struct Stages {
            $($($module: $module::$stage,)*)*
        }

        impl Stages {
            pub fn register(&self, registry: &mut Registry) {
                $($(self.$module.register(registry);)*)*
            }

            $(pub async fn $list(
                &self,
                batch: &mut [Envelope],
                cx: &Context<'_>,
            ) -> Result<(), Failure> {
                $(cx.run(&self.$module, batch).await?;)*
                Ok(())
            })*

            #[cfg(test)]
            pub async fn check_each(&self, batch: &mut [Envelope], cx: &Context<'_>) {
                $($(crate::tests::check_stage(&self.$module, batch, cx).await;)*)*
            }
        }
    };
}

stages! {
    // These stages run on small chunks of a poll, since enrichment may multiply an event's size.
    before_workers: [
        enrich::Enrich,
        withhold_erased::WithholdErased,
        rules::ApplyRules,
    ]
    // These stages run on each batch, whose offsets are committed after the last stage.
    after_workers: [
        erasures::ApplyErasures,
        backfills::MarkBackfills,
        retries::DeferRetries,
        persons::ChangePersons,
        catalog::AddToCatalog,
        store::WriteToStore,
        lateness::MeasureLateness,
        late_windows::MarkLateWindows,
    ]
}

/// The events of a batch that have not been dropped.
fn events(batch: &[Envelope]) -> impl Iterator<Item = &Event<'_>> {
    batch.iter().filter_map(Envelope::event)
}
