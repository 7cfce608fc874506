use axum::Json;
use axum::http::StatusCode;
use weir_jobs::cluster::Cluster;
use weir_jobs::cluster::NotMissing;

use crate::error::Error;
use crate::extract::Use;

pub async fn forget(cluster: Use<Cluster>, Json(name): Json<String>) -> Result<(), Error> {
    cluster.forget(&name).await.map_err(|error| match error.is::<NotMissing>() {
        true => Error(StatusCode::NOT_FOUND, error.to_string()),
        false => error.into(),
    })?;
    tracing::info!(name, "a missing node was forgotten");
    Ok(())
}
