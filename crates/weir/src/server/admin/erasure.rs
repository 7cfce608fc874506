//! The routes behind `weir person erase`, and the commands that delete.

use axum::Json;
use axum::response::{IntoResponse, Response};
use weir_core::erasure::Stage;

use super::{Shared, lines};
use crate::api::EraseRequest;

pub async fn erase(node: Shared, Json(request): Json<EraseRequest>) -> Response {
    lines::answer(
        &node.clone(),
        |lines| async move { lines.send(node.erase(request).await?).await },
    )
}

pub async fn list(node: Shared) -> Response {
    Json(node.erasures.up_to(Stage::Done)).into_response()
}
