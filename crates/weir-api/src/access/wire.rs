//! The listener for PostgreSQL's protocol, and what its sessions may do.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use weir_capture::AccessRole::{Analyst, Viewer};
use weir_jobs::queries::Sql;
use weir_jobs::services::Services;
use weir_listen::Socket;
use weir_query::postgres::{
    Access, Authority, Error as SqlError, Login, MAX_SESSIONS, Sessions, ViewChanges, ViewStatement,
};
use weir_runtime::{Job, Spec, long_step};
use weir_store::sql::Views;

use super::caller::Caller;
use super::detail::tables_in;
use super::guard::Guard;
use super::view_editor::{ViewEditor, with_changes};

/// The allowance, beyond SQL sessions, for connections that log in, cancel a query or are refused.
const MAX_OTHER_CONNECTIONS: usize = 128;

type Result<T> = std::result::Result<T, SqlError>;

pub struct PostgresListener {
    socket: Socket,
    sessions: Arc<Sessions>,
    places: Arc<Semaphore>,
}

struct Rules {
    guard: Arc<Guard>,
    /// `None` on a read-only server.
    editor: Option<ViewEditor>,
}

impl PostgresListener {
    /// Without `services`, views cannot be changed.
    pub fn new(
        socket: Socket,
        tls: Option<TlsAcceptor>,
        guard: Arc<Guard>,
        sql: Arc<Sql>,
        services: Option<Arc<Services>>,
    ) -> Self {
        if tls.is_none() && !socket.address.ip().is_loopback() {
            tracing::warn!("without [tls], tokens and rows pass postgres_listen unencrypted");
        }
        let editor = services.map(|services| ViewEditor { services, guard: guard.clone() });
        let sessions = Sessions::new(sql.users.clone(), tls, Box::new(Rules { guard, editor }));
        let places = Arc::new(Semaphore::new(MAX_SESSIONS + MAX_OTHER_CONNECTIONS));
        Self { socket, sessions: Arc::new(sessions), places }
    }
}

#[async_trait]
impl Job for PostgresListener {
    fn spec(&self) -> Spec {
        Spec::continuous("accepting SQL connections")
    }

    async fn run(&self) -> anyhow::Result<()> {
        let _may_idle = long_step(Duration::MAX);
        loop {
            let place = self.places.clone().acquire_owned().await?;
            let (sessions, (stream, _)) = (self.sessions.clone(), self.socket.accept().await);
            tokio::spawn(async move {
                if let Err(error) = sessions.converse(stream).await {
                    tracing::debug!(%error, "a reader's connection ended badly");
                }
                drop(place);
            });
        }
    }
}

impl Rules {
    /// The caller, and the session's project. A named token chooses that with the user name.
    fn session(&self, Login { user, token }: &Login) -> Result<(Caller, Option<String>)> {
        let gate = &self.guard.gate;
        let caller = gate.caller_of(token).map_err(|_| {
            let message = "password authentication failed: it must be the admin token, or a token \
                           from `weir token create` that has not expired";
            SqlError::new("28P01", message)
        })?;
        let projects = gate.projects.get();
        let is_named = projects.named_token(token).is_some();
        let names_project =
            is_named && projects.find(Some(user)).is_ok() && caller.has_in(user, Viewer);
        let project = caller.project(names_project.then_some(user), Viewer).map_err(|_| {
            let names = Vec::from_iter(caller.rights.projects.keys().cloned()).join(", ");
            SqlError::new(
                "28000",
                format!("connect with one of the token's projects as the user name: {names}"),
            )
        })?;
        Ok((caller, project))
    }

    fn editor(&self, login: &Login) -> Result<(&ViewEditor, Caller, String)> {
        let (caller, project) = self.session(login)?;
        let denied = |message: String| SqlError::new("42501", message);
        let project = caller.project(project.as_deref(), Analyst).map_err(|it| denied(it.1))?;
        let projects = self.guard.gate.projects.get();
        let project = projects.find(project.as_deref()).map_err(|_| {
            denied("a view belongs to one project. Connect with a named token, and the project as the user name".into())
        })?;
        let read_only =
            || SqlError::new("25006", "this server is read-only. Ask the one that has the bucket");
        Ok((self.editor.as_ref().ok_or_else(read_only)?, caller, project.name.clone()))
    }
}

#[async_trait]
impl Authority for Rules {
    fn access(&self, login: &Login) -> Result<Access> {
        let (caller, project) = self.session(login)?;
        let may_change_views = self.editor(login).is_ok();
        Ok(Access { project, is_confined: !caller.has_everywhere(Viewer), may_change_views })
    }

    fn views(&self, access: &Access, changes: &ViewChanges) -> Option<Views> {
        let projects = self.guard.gate.projects.get();
        let project =
            projects.find(access.project.as_deref()).ok().filter(|_| !changes.new.is_empty())?;
        Some(with_changes(&project.policy.views, &changes.new))
    }

    async fn change_views(
        &self,
        login: &Login,
        statement: ViewStatement,
        changes: &mut ViewChanges,
    ) -> Result<()> {
        let (editor, _, project) = self.editor(login)?;
        editor.apply(&project, statement, changes).await
    }

    async fn commit_views(&self, login: &Login, changes: ViewChanges) -> Result<()> {
        let (editor, caller, project) = self.editor(login)?;
        editor.commit(&caller.name, &project, &changes).await
    }

    async fn note_export(&self, login: &Login, sql: &str) -> Result<()> {
        let (caller, project) = self.session(login)?;
        let tables = tables_in(sql, project.as_deref(), &self.guard.gate.projects.get());
        // Drivers read the catalog with `COPY` too.
        if tables.is_empty() {
            return Ok(());
        }
        let recorded = self.guard.record_export(&caller.name, project.as_deref(), sql).await;
        recorded.map_err(|it| SqlError::new("58000", it.1))
    }
}
