//! Handles one client's messages, in order.
//!
//! pgwire's own handlers would gather all rows of a prepared statement in the server's memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, SinkExt};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{EmptyQueryResponse, ReadyForQuery, TransactionStatus};
use pgwire::messages::startup::ParameterStatus;
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::timeout;
use weir_sql_functions::Error;
use weir_sql_functions::settings::{Settings, TIME_ZONE};
use weir_store::sql::PostgresCall;

use super::frames::{Socket, close_with, receive};
use super::running::Running;
use super::statement::{Statement, split};
use super::transaction::Transaction;
use super::{Login, Sessions, error, fatal, refusal};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// The limits on a session's prepared statements. Drivers cache up to 256, of 5 MiB together.
const MAX_STATEMENTS: usize = 1_000;
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const MAX_PORTALS: usize = 16;
const FETCH_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to wait for the next message, and for a client to read an answer.
const IDLE_TIME: Duration = Duration::from_secs(3_600);

pub(super) struct Session<'a> {
    pub sessions: &'a Sessions,
    socket: Socket,
    pub login: Login,
    pub cancel_key: (i32, i32),
    pub cancel: Arc<Notify>,
    _slot: SemaphorePermit<'a>,
    pub statements: HashMap<String, Prepared>,
    /// Portals and cursors, which share one namespace.
    pub portals: HashMap<String, Portal>,
    pub transaction: Transaction,
    /// The setting values last reported to the client.
    reported: Settings,
}

pub(super) struct Prepared {
    statement: Option<Statement>,
    parameter_types: Vec<u32>,
    size_bytes: usize,
}

pub(super) struct Portal {
    pub statement: Option<Statement>,
    pub call: PostgresCall,
    pub running: Option<Running>,
    /// Whether the portal outlasts its transaction (`WITH HOLD`).
    pub is_held: bool,
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        self.sessions.cancels.lock().remove(&self.cancel_key);
    }
}

impl<'a> Session<'a> {
    pub fn new(
        sessions: &'a Sessions,
        socket: Socket,
        login: Login,
        cancel_key: (i32, i32),
        _slot: SemaphorePermit<'a>,
        reported: Settings,
    ) -> Self {
        let cancel = sessions.cancels.lock().entry(cancel_key).or_default().clone();
        let transaction = Transaction::new(reported.clone());
        let (statements, portals) = Default::default();
        Self {
            sessions,
            socket,
            login,
            cancel_key,
            cancel,
            _slot,
            statements,
            portals,
            transaction,
            reported,
        }
    }

    pub async fn run(mut self) -> PgWireResult<()> {
        let (mut has_failed, mut is_idle) = (false, true);
        loop {
            let request = match self.next_request().await {
                Ok(None | Some(Request::Terminate(_))) => return Ok(()),
                Ok(Some(request)) => request,
                Err(error) => return close_with(&mut self.socket, error).await,
            };
            // After an error, all messages are skipped up to the next `Sync` or simple query.
            let is_last = matches!(request, Request::Query(_) | Request::Sync(_));
            // A cancel request that came between statements must not cancel the next statement.
            if std::mem::replace(&mut is_idle, is_last) {
                self.cancel.notified().now_or_never();
            }
            if !has_failed
                && let Err(error) =
                    timeout(IDLE_TIME, self.handle(request)).await.map_err(std::io::Error::from)?
            {
                let error = ErrorInfo::from(error);
                let is_fatal = error.is_fatal();
                self.socket.send(Reply::ErrorResponse(error.into())).await?;
                if is_fatal {
                    return Ok(());
                }
                self.transaction.fail();
                has_failed = true;
            }
            if is_last {
                has_failed = false;
                self.send_ready().await?;
            }
        }
    }

    async fn send_ready(&mut self) -> PgWireResult<()> {
        if self.transaction.status == TransactionStatus::Idle {
            self.transaction.end(true);
            self.portals.retain(|_, it| it.is_held);
        }
        // Report changed settings, since drivers show times in the last zone reported to them.
        for name in [TIME_ZONE, "application_name"] {
            let value = self.transaction.settings().get(name).map_err(refusal)?;
            if self.reported.get(name).map_err(refusal)? != value {
                let status = ParameterStatus::new(name.into(), value.replace('\0', ""));
                self.socket.feed(Reply::ParameterStatus(status)).await?;
            }
        }
        self.reported = self.transaction.settings().clone();
        let ready = ReadyForQuery::new(self.transaction.status);
        Ok(self.socket.send(Reply::ReadyForQuery(ready)).await?)
    }

    /// Starts the portal, describes and executes it as asked, and gives up at `statement_timeout`.
    async fn in_time(
        &mut self,
        portal: &mut Portal,
        is_described: bool,
        max_rows: Option<i32>,
    ) -> PgWireResult<()> {
        let limit = self.transaction.settings().statement_timeout().map_err(refusal)?;
        let work = async {
            self.start(portal).await?;
            match self.columns(portal) {
                _ if !is_described => {}
                // The simple query protocol has no `NoData` message.
                Ok(Reply::NoData(_)) if max_rows.is_some() => {}
                columns => self.send(columns?).await?,
            }
            let Some(max_rows) = max_rows else { return Ok(()) };
            self.execute(portal, max_rows).await
        };
        let too_long = |_| error("57014", "canceling statement due to statement timeout");
        timeout(limit.unwrap_or(IDLE_TIME).min(IDLE_TIME), work).await.map_err(too_long)?
    }

    async fn next_request(&mut self) -> PgWireResult<Option<Request>> {
        let request = async {
            loop {
                self.transaction.expire_snapshot(self.sessions.queries.time_limit());
                match timeout(FETCH_TIMEOUT, receive(&mut self.socket, MAX_MESSAGE_BYTES)).await {
                    Ok(request) => break request,
                    Err(_) if self.sessions.queries.free_turns() < 0 => self.release_slot(),
                    Err(_) => {}
                }
            }
        };
        let idle = |_| fatal("57P05", "the session was idle for an hour");
        timeout(IDLE_TIME, request).await.map_err(idle)?
    }

    /// Ends this session's running queries. Drivers leave half-read results open, which would
    /// otherwise count against `query.max_concurrent` until they time out.
    pub fn release_slot(&mut self) {
        self.portals.values_mut().flat_map(|it| &mut it.running).for_each(Running::release_slot);
    }

    async fn handle(&mut self, request: Request) -> PgWireResult<()> {
        match request {
            Request::Query(query) => self.run_all(&query.query).await,
            Request::Parse(parse) => self.prepare(parse).await,
            Request::Bind(bind) => self.bind(bind).await,
            Request::Describe(it) if it.target_type == TARGET_TYPE_BYTE_STATEMENT => {
                self.describe_statement(&it.name.unwrap_or_default()).await
            }
            Request::Describe(it) => self.with_portal(it.name, None).await,
            Request::Execute(it) => self.with_portal(it.name, Some(it.max_rows)).await,
            Request::Close(it) => {
                let name = it.name.unwrap_or_default();
                match it.target_type {
                    TARGET_TYPE_BYTE_STATEMENT => _ = self.statements.remove(&name),
                    _ => _ = self.portals.remove(&name),
                }
                self.send(Reply::CloseComplete(CloseComplete::new())).await
            }
            Request::Flush(_) => Ok(self.socket.flush().await?),
            Request::Sync(_) => self.commit_views_if_idle().await,
            _ => Err(fatal("08P01", "that message has no place in a session that writes no rows")),
        }
    }

    async fn run_all(&mut self, text: &str) -> PgWireResult<()> {
        let statements = split(text);
        if statements.is_empty() {
            return self.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        for statement in statements {
            let call = PostgresCall { parameters: Some(Vec::new()), ..PostgresCall::default() };
            let mut portal =
                Portal { statement: Some(statement), call, running: None, is_held: false };
            self.in_time(&mut portal, true, Some(0)).await?;
        }
        self.commit_views_if_idle().await
    }

    async fn prepare(&mut self, Parse { name, query, type_oids, .. }: Parse) -> PgWireResult<()> {
        let (name, mut statements) = (name.unwrap_or_default(), split(&query));
        if statements.len() > 1 {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(error("42601", message));
        }
        self.statements.remove(&name);
        let size_bytes = name.len() + query.len() + 4 * type_oids.len();
        let held_bytes: usize = self.statements.values().map(|it| it.size_bytes).sum();
        if self.statements.len() >= MAX_STATEMENTS || held_bytes + size_bytes > MAX_STATEMENT_BYTES
        {
            let message =
                format!("a session may prepare {MAX_STATEMENTS} statements, of 8 MiB together");
            return Err(error("54000", message));
        }
        let prepared =
            Prepared { statement: statements.pop(), parameter_types: type_oids, size_bytes };
        self.statements.insert(name, prepared);
        self.send(Reply::ParseComplete(ParseComplete::new())).await
    }

    async fn bind(&mut self, bind: Bind) -> PgWireResult<()> {
        let parameters = bind.parameters.iter().map(|it| it.as_deref().map(Vec::from)).collect();
        let mut portal = self.portal_of(&bind.statement_name.unwrap_or_default())?;
        portal.call.parameters = Some(parameters);
        portal.call.parameter_formats = bind.parameter_format_codes;
        portal.call.result_formats = bind.result_column_format_codes;
        self.open(bind.portal_name.unwrap_or_default(), portal)?;
        self.send(Reply::BindComplete(BindComplete::new())).await
    }

    pub fn open(&mut self, name: String, portal: Portal) -> PgWireResult<()> {
        if self.portals.len() >= MAX_PORTALS && !self.portals.contains_key(&name) {
            let message = format!("a session may have {MAX_PORTALS} cursors and portals open");
            return Err(error("54000", message));
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    fn portal_of(&self, statement: &str) -> PgWireResult<Portal> {
        let missing = || PgWireError::StatementNotFound(statement.into());
        let prepared = self.statements.get(statement).ok_or_else(missing)?;
        let parameter_types = prepared.parameter_types.clone();
        let call = PostgresCall { parameter_types, ..PostgresCall::default() };
        Ok(Portal { statement: prepared.statement.clone(), call, running: None, is_held: false })
    }

    async fn describe_statement(&mut self, name: &str) -> PgWireResult<()> {
        let mut portal = self.portal_of(name)?;
        self.start(&mut portal).await?;
        let types = portal.running.as_ref().map_or(Vec::new(), |it| it.description.0.clone());
        self.send(Reply::ParameterDescription(ParameterDescription::new(types))).await?;
        let columns = self.columns(&portal)?;
        self.send(columns).await
    }

    /// Runs a portal for up to `max_rows` rows, or describes it if `None`. An error closes it.
    async fn with_portal(
        &mut self,
        name: Option<String>,
        max_rows: Option<i32>,
    ) -> PgWireResult<()> {
        let name = name.unwrap_or_default();
        let missing = || error("34000", format!("portal {} does not exist", Error::quoted(&name)));
        let mut portal = self.portals.remove(&name).ok_or_else(missing)?;
        self.in_time(&mut portal, max_rows.is_none(), max_rows).await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub async fn send(&mut self, reply: Reply) -> PgWireResult<()> {
        Ok(self.socket.feed(reply).await?)
    }
}
