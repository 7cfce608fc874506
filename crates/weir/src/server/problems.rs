//! What is wrong in this process, which neither the log nor the store can show.

use std::time::{Duration, Instant};

use weir_capture::Reason;
use weir_core::Topic;
use weir_core::words::roughly;
use weir_pipeline::StallReason;
use weir_watch::{Alert, Problem};

use super::node::Node;

/// How long a refusal for lack of capacity keeps health down.
const RECENT: Duration = Duration::from_secs(60);

impl Node {
    pub fn own_problems(&self) -> Vec<Problem> {
        let all_of = |alert: Alert, messages: Vec<String>| {
            messages.into_iter().map(move |it| alert.because(it))
        };
        let disorder = self.pipeline.disordered().into_iter().map(|topic| {
            let message = format!(
                "Events of `{topic}` were stored out of order, which is a bug. None is lost."
            );
            Alert::Disorder.about(topic, message)
        });
        let pools = self.pipeline.pools.problems().into_iter();
        (self.pipeline.stalls().into_iter().map(describe_stall))
            .chain(self.wedged_lanes())
            .chain(all_of(Alert::Refusing, self.refusing()))
            .chain(disorder)
            .chain(all_of(Alert::LogFault, self.parts.log.problems()))
            .chain(all_of(Alert::IdentityFault, self.identity.problems()))
            .chain(pools.map(|(project, message)| Alert::WorkersDown.about(project, message)))
            .chain(self.upstream_problems())
            .chain(self.audit.problems())
            .chain(self.state_problems())
            .chain(self.chores.problems())
            .chain(self.queues.problems())
            .chain(self.ratios.problems())
            .chain(self.checkers.problems(Instant::now()))
            .chain(self.alerting.problem())
            .collect()
    }

    pub fn wedged_lanes(&self) -> Vec<Problem> {
        let silences = self.pipeline.silences().into_iter();
        let wedged = silences.filter(|(_, (time, _))| *time >= self.wedged_after);
        let describe = |(topic, (time, phase)): (Topic, _)| {
            let message = format!(
                "The lane of `{topic}` has been {phase} for {}, with no sign of life. Nothing is \
                 lost: its events wait in the log.",
                roughly(time)
            );
            Alert::Wedged.about(topic, message)
        };
        wedged.map(describe).collect()
    }

    fn refusing(&self) -> Vec<String> {
        let now = self.parts.log.append_fault().map(|fault| {
            format!(
                "Capture answers 503, because {fault}. Accepted events are safe, but SDKs drop \
                 new ones after a few retries. It recovers by itself once that is fixed."
            )
        });
        let refused = self.capture.refusals.by_reason();
        let shortages =
            [Reason::Overloaded, Reason::TooManyConnections, Reason::LaneFull, Reason::KeyQuota]
                .into_iter();
        let shortages = shortages.filter_map(|reason| refused.get(reason.name()));
        let recent = shortages.filter(|it| self.clock.now().since(it.last_at) < RECENT).map(|it| {
            format!(
                "Capture has refused events within the last minute, because {}. SDKs drop events \
                 after a few retries.",
                it.last_detail
            )
        });
        now.into_iter().chain(recent).collect()
    }
}

fn describe_stall((topic, stall): (Topic, StallReason)) -> Problem {
    let message = format!(
        "{stall}. Nothing is lost: events of `{topic}` wait in the log, and Weir keeps trying."
    );
    match stall {
        StallReason::ConsumerFailed(_) => Alert::ConsumerFailed.about(topic, message),
        _ => Alert::DependencyDown.about(topic, message),
    }
}
