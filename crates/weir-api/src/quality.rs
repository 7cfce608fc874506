//! The routes behind `weir apply`, `weir alerts`, `weir plan`, `weir rules` and fixes.

use std::sync::Arc;

use axum::response::Response;
use axum::{Extension, Json};
use serde::Serialize;
use weir_api_types::*;
use weir_capture::AccessRole::{Operator, Viewer};
use weir_capture::PlanVersion;
use weir_jobs::fixes::Fixer;
use weir_jobs::projects::ProjectBook;
use weir_jobs::quality::{DataAlerts, Plans};
use weir_jobs::services::Services;
use weir_jobs::setup::Applier;
use weir_plan::{MAX_PLAN_BYTES, WrittenPlan};
use weir_runtime::Supervisor;

use crate::access::Caller;
use crate::charts::may_see;
use crate::error::Error;
use crate::extract::Use;
use crate::lines;
use crate::openapi::Api;

/// Answers with the one result of work that may take long.
fn in_time<T: Serialize + Send + 'static>(
    supervisor: &Supervisor,
    work: impl Future<Output = anyhow::Result<T>> + Send + 'static,
) -> Response {
    lines::answer(supervisor, |lines| async move { lines.send(work.await?).await })
}

pub fn routes(api: &mut Api<Arc<Services>>) {
    setup(api);
    alerts(api);
    plans(api);
    fixes(api);
}

fn setup(api: &mut Api<Arc<Services>>) {
    let present = async |applier: Use<Applier>| Ok::<_, Error>(Json(applier.present().await?));
    api.get("/api/setup", "The set-up of all projects, without secrets", present).gives::<Setup>();
    let apply = async |applier: Use<Applier>,
                       supervisor: Use<Supervisor>,
                       Json(request): Json<ApplyRequest>| {
        in_time(&supervisor, async move { applier.apply(&request).await })
    };
    api.post("/api/setup", "Make projects match a set-up, or say what would change", apply)
        .with_bodies_of(MAX_SETUP_BYTES)
        .takes::<ApplyRequest>()
        .gives_in_time::<Applied>();
}

fn alerts(api: &mut Api<Arc<Services>>) {
    let list = async |alerts: Use<DataAlerts>, Extension(caller): Extension<Caller>| {
        let all = alerts.firing.read().await?.alerts().into_iter();
        Ok::<_, Error>(Json(Vec::from_iter(all.filter(|it| may_see(&caller, it)))))
    };
    api.get("/api/alerts/data", "The alerts about events, muted ones too", list)
        .gives::<Vec<DataAlert>>();
    let check =
        async |alerts: Use<DataAlerts>, supervisor: Use<Supervisor>, Json(CheckAlerts { at })| {
            in_time(&supervisor, async move {
                if let Some(time) = at {
                    return alerts.as_of(time).await;
                }
                alerts.check(true).await?;
                alerts.own.run(true).await?;
                Ok(alerts.firing.known().alerts())
            })
        };
    api.post("/api/alerts/check", "Look for anomalies, and run the alerts in SQL", check)
        .takes::<CheckAlerts>()
        .gives_in_time::<Vec<DataAlert>>();
    let mute =
        async |alerts: Use<DataAlerts>, Json(request)| Ok::<_, Error>(alerts.mute(request).await?);
    api.post("/api/alerts/mute", "Mute an alert about events, or end that", mute)
        .takes::<MuteAlert>()
        .gives_nothing();
}

fn plans(api: &mut Api<Arc<Services>>) {
    let versions = async |projects: Use<ProjectBook>,
                          Extension(caller): Extension<Caller>,
                          Json(project): Json<Option<String>>| {
        let project = caller.project(project.as_deref(), Viewer)?;
        projects.refresh().await?;
        Ok::<_, Error>(Json(projects.current().find(project.as_deref())?.policy.plans().to_vec()))
    };
    api.post("/api/plans/versions", "The latest versions of a project's tracking plan", versions)
        .takes::<Option<String>>()
        .gives::<Vec<PlanVersion>>();
    let infer = async |plans: Use<Plans>, supervisor: Use<Supervisor>, Json(request)| {
        in_time(&supervisor, async move { plans.infer(request).await })
    };
    api.post("/api/plans/infer", "A plan that the stored events meet", infer)
        .takes::<InferRequest>()
        .gives_in_time::<WrittenPlan>();
    let check = async |plans: Use<Plans>, supervisor: Use<Supervisor>, Json(request)| {
        in_time(&supervisor, async move { plans.check(request).await })
    };
    api.post("/api/plans/check", "Try a plan on the stored events", check)
        .with_bodies_of(2 * MAX_PLAN_BYTES)
        .takes::<CheckPlanRequest>()
        .gives_in_time::<PlanChecked>();
}

fn fixes(api: &mut Api<Arc<Services>>) {
    let try_rules = async |fixer: Use<Fixer>, supervisor: Use<Supervisor>, Json(request)| {
        in_time(&supervisor, async move { fixer.previewer.try_on_recent_events(request).await })
    };
    api.post("/api/rules/try", "What rules would do to the latest events", try_rules)
        .takes::<TryRules>()
        .gives_in_time::<Preview>();
    let list = async |fixer: Use<Fixer>, Extension(caller): Extension<Caller>| {
        let all = fixer.list().await?.into_iter();
        Ok::<_, Error>(Json(Vec::from_iter(all.filter(|it| caller.has_in(&it.project, Operator)))))
    };
    api.get("/api/fixes", "The fixes that are under way or can be undone", list)
        .gives::<Vec<FixStatus>>();
    let fix = async |fixer: Use<Fixer>, supervisor: Use<Supervisor>, Json(request)| {
        in_time(&supervisor, async move { fixer.fix(request).await })
    };
    api.post("/api/fixes", "Apply rules to stored events", fix)
        .takes::<FixRequest>()
        .gives_in_time::<Fixed>();
    let undo = async |fixer: Use<Fixer>, supervisor: Use<Supervisor>, Json(UndoRequest { id })| {
        in_time(&supervisor, async move { fixer.undo(id).await })
    };
    api.post("/api/fixes/undo", "Undo a fix", undo).takes::<UndoRequest>().gives_in_time::<Fixed>();
}
