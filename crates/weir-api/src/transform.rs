//! The routes that set a project's transform workers and probe each worker.

use axum::Json;
use futures::future::join_all;
use weir_api_types::{WorkerState, Workers, WorkersChange, WorkersRequest};
use weir_capture::{Project, Routing, Transform};
use weir_fs::random_bytes;
use weir_jobs::projects::ProjectBook;
use weir_jobs::projects::pool_settings;
use weir_pipeline::Pipeline;
use weir_transform::{Invalid, Secret};

use crate::error::Error;
use crate::extract::Use;

const MAX_WORKERS: usize = 64;

pub async fn workers(
    pipeline: Use<Pipeline>,
    projects: Use<ProjectBook>,
    Json(request): Json<WorkersRequest>,
) -> Result<Json<Workers>, Error> {
    let Project { name, routing, .. } =
        projects.current().find(request.project.as_deref())?.clone();
    let before = routing.transform;
    let transform = match request.change {
        Some(WorkersChange { urls, .. }) if urls.is_empty() && before.is_none() => None,
        Some(WorkersChange { mut urls, secret, quarantines_when_down }) => {
            urls.sort();
            urls.dedup();
            if urls.len() > MAX_WORKERS {
                return Err(Invalid(format!("a project may have {MAX_WORKERS} workers")).into());
            }
            let secret = secret.or(before.clone().map(|it| it.secret));
            let secret = secret.unwrap_or_else(|| Secret::text_of(random_bytes())).trim().into();
            let quarantines_when_down = quarantines_when_down
                .unwrap_or(before.as_ref().is_some_and(|it| it.quarantines_when_down));
            Some(Transform { urls, secret, quarantines_when_down })
        }
        None => before.clone(),
    };
    let Some(transform) = transform else { return Ok(Json(Workers::default())) };
    let pool = pipeline.pools.draft(&name, pool_settings(&transform))?;
    if before.as_ref() != Some(&transform) {
        let set = |routing: &mut Routing| {
            routing.transform = Some(transform.clone());
            Ok(())
        };
        projects.change(|projects| Ok(projects.reroute(Some(&name), set)?)).await?;
        projects.wait_for_other_nodes().await;
    }
    let states = pool.workers.iter().map(async |worker| WorkerState {
        url: worker.name.clone(),
        fault: worker.probe().await.err().map(|fault| fault.cause),
    });
    Ok(Json(Workers {
        workers: join_all(Vec::from_iter(states)).await,
        is_new: before.is_none(),
        has_rules: pipeline.rules.cover(&name),
        quarantines_when_down: transform.quarantines_when_down,
        secret: Some(transform.secret),
    }))
}
