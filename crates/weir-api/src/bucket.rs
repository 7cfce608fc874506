//! The routes' part in replication to a bucket.

use axum::body::Bytes;
use axum::extract::{Query, Request};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use weir_api_types::RescuedRecords;
use weir_jobs::bucket::BucketService;

use crate::error::Error;
use crate::extract::Use;

/// The routes that have changed settings or persons by the time they answer. Erasures wait by themselves.
const CHANGES: [&str; 10] = [
    "/api/sign-out",
    "/api/people",
    "/api/charts",
    "/api/projects",
    "/api/transform",
    "/api/destinations",
    "/api/destinations/change",
    "/api/persons/split",
    "/api/import/persons",
    "/api/reference/remove",
];

/// Under `bucket.ack`, a command's success means that the bucket has its change too.
pub async fn confirm(
    bucket: Use<BucketService>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let is_change = request.method() == Method::POST && CHANGES.contains(&request.uri().path());
    let response = next.run(request).await;
    if is_change && response.status().is_success() {
        let unavailable = |error| Error(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"));
        bucket.confirm().await.map_err(unavailable)?;
    }
    Ok(response)
}

pub async fn rescue(
    bucket: Use<BucketService>,
    Query(RescuedRecords { installation, topic }): Query<RescuedRecords>,
    records: Bytes,
) -> Result<(), Error> {
    Ok(bucket.take_rescued(&installation, &topic, records.into()).await?)
}
