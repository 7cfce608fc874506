//! What a session asks of the server: who its client is, and changes to views.

use async_trait::async_trait;
use weir_sql_functions::Result;
use weir_store::sql::Views;

use super::views::{ViewChanges, ViewStatement};

pub struct Login {
    pub user: String,
    pub token: String,
}

pub struct Access {
    /// `None` for all projects.
    pub project: Option<String>,
    /// Whether the client must learn nothing of other projects.
    pub is_confined: bool,
    pub may_change_views: bool,
}

#[async_trait]
pub trait Authority: Send + Sync {
    /// Called before each statement, so that a revocation is instant.
    fn access(&self, login: &Login) -> Result<Access>;

    /// The views that a query sees, if its transaction has changed any.
    fn views(&self, access: &Access, changes: &ViewChanges) -> Option<Views>;

    /// Checks a statement, and adds what it does to `changes`.
    async fn change_views(
        &self,
        login: &Login,
        statement: ViewStatement,
        changes: &mut ViewChanges,
    ) -> Result<()>;

    async fn commit_views(&self, login: &Login, changes: ViewChanges) -> Result<()>;

    /// Called before a `COPY` runs.
    async fn note_export(&self, login: &Login, sql: &str) -> Result<()>;
}
