//! Who may do what, over HTTP and over PostgreSQL's protocol.
//!
//! `policy` has a rule for every route, and the server does not start if one lacks it. `guard`
//! applies the rule before the route's handler runs, and writes the audit log.

mod caller;
mod detail;
mod guard;
mod policy;
mod view_editor;
mod wire;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;
use weir_jobs::identity::Identity;

pub use self::caller::{Caller, Gate};
use self::caller::{bearer, unknown_token};
pub use self::guard::Guard;
pub use self::view_editor::ViewEditor;
pub use self::wire::PostgresListener;
use crate::extract::Use;

pub async fn admit_nodes(identity: Use<Identity>, request: Request, next: Next) -> Response {
    match bearer(request.headers())
        .is_some_and(|it| it.as_bytes().ct_eq(identity.token.as_bytes()).into())
    {
        true => next.run(request).await,
        false => unknown_token().into_response(),
    }
}
