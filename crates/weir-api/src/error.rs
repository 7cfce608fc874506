//! How the admin API answers a request that has failed.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use weir_api_types::Failure;
use weir_capture::{ProjectError, Reason, Refusal};
use weir_jobs::charts::ChartError;

pub struct Error(pub StatusCode, pub String);

impl Error {
    pub fn of_refusal(refusal: Refusal) -> Self {
        match Reason::OURS.contains(&refusal.reason) {
            true => Self(StatusCode::SERVICE_UNAVAILABLE, refusal.detail),
            false => Self(StatusCode::BAD_REQUEST, refusal.detail),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, Json(Failure { message: self.1 })).into_response()
    }
}

impl<E: Into<anyhow::Error>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = if matches!(error.downcast_ref(), Some(ChartError::Exists(_))) {
            StatusCode::CONFLICT
        } else if error.is::<ProjectError>()
            || error.is::<ChartError>()
            || error.is::<weir_transform::Invalid>()
            || error.is::<weir_destinations::Invalid>()
        {
            StatusCode::BAD_REQUEST
        } else if error.is::<weir_identity::Error>() {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::INTERNAL_SERVER_ERROR
        };
        Self(status, format!("{error:#}"))
    }
}

/// Turns the plain-text 4xx responses that axum itself produces into the API's JSON errors.
pub async fn as_failure(response: Response) -> Result<Response, Error> {
    let (status, media_type) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || media_type.is_none_or(|it| it == "application/json") {
        return Ok(response);
    }
    let text = axum::body::to_bytes(response.into_body(), usize::MAX).await?;
    Err(Error(status, String::from_utf8_lossy(&text).into()))
}
