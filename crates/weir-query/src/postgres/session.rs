//! One client's messages, in turn.
//!
//! The library's own handlers would gather all rows of a prepared statement in the server's memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{SinkExt, StreamExt};
use pgwire::error::{ErrorInfo, PgWireError, PgWireResult};
use pgwire::messages::data::{FieldDescription, NoData, ParameterDescription, RowDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, CloseComplete, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_STATEMENT,
};
use pgwire::messages::response::{
    CommandComplete, EmptyQueryResponse, ReadyForQuery, TransactionStatus,
};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use tokio::sync::{Notify, SemaphorePermit};
use tokio::time::timeout;
use weir_store::sql::{PostgresCall, Query};

use super::login::{Socket, part_with};
use super::running::Running;
use super::statement::{Statement, split};
use super::{Description, Sessions, error, fatal};

const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// Drivers keep up to 256 statements, of 5 MiB together.
const MAX_STATEMENTS: usize = 1_000;
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const MAX_PORTALS: usize = 8;
const FETCH_PATIENCE: Duration = Duration::from_secs(3);
/// For the next message, and for a client to take an answer.
const IDLE_TIME: Duration = Duration::from_secs(3_600);

pub(super) struct Session<'a> {
    sessions: &'a Sessions,
    socket: Socket,
    token: String,
    cancel_key: (i32, i32),
    cancel: Arc<Notify>,
    _place: SemaphorePermit<'a>,
    statements: HashMap<String, Prepared>,
    portals: HashMap<String, Portal>,
    status: TransactionStatus,
}

struct Prepared {
    statement: Option<Statement>,
    parameter_types: Vec<u32>,
    size_bytes: usize,
}

struct Portal {
    statement: Option<Statement>,
    call: PostgresCall,
    running: Option<Running>,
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
        token: String,
        cancel_key: (i32, i32),
        _place: SemaphorePermit<'a>,
    ) -> Self {
        let cancel = sessions.cancels.lock().entry(cancel_key).or_default().clone();
        let (statements, portals, status) =
            (HashMap::new(), HashMap::new(), TransactionStatus::Idle);
        Self { sessions, socket, token, cancel_key, cancel, _place, statements, portals, status }
    }

    pub async fn run(mut self) -> PgWireResult<()> {
        let mut has_failed = false;
        loop {
            let request = match self.next_request().await {
                Ok(None | Some(Request::Terminate(_))) => return Ok(()),
                Ok(Some(request)) => request,
                Err(error) => return part_with(&mut self.socket, error).await,
            };
            // After an error, all is passed over until the client is ready to hear of it.
            let is_last = matches!(request, Request::Query(_) | Request::Sync(_));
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
                has_failed = true;
            }
            if is_last {
                has_failed = false;
                self.portals.retain(|_, _| self.status != TransactionStatus::Idle);
                self.socket.send(Reply::ReadyForQuery(ReadyForQuery::new(self.status))).await?;
            }
        }
    }

    async fn next_request(&mut self) -> PgWireResult<Option<Request>> {
        let allowance = MAX_MESSAGE_BYTES.saturating_sub(self.socket.read_buffer().len() as u64);
        self.socket.get_mut().reader_mut().set_limit(allowance);
        let request = async {
            loop {
                match timeout(FETCH_PATIENCE, self.socket.next()).await {
                    Ok(request) => break request,
                    Err(_) if self.sessions.queries.free_turns() < 0 => self.give_way(),
                    Err(_) => {}
                }
            }
        };
        match timeout(IDLE_TIME, request).await {
            Err(_) => Err(fatal("57P05", "the session was idle for an hour")),
            Ok(Some(Err(_))) if self.socket.get_ref().reader().limit() == 0 => {
                Err(fatal("54000", "a statement, or its parameters, may have up to 1 MiB"))
            }
            Ok(request) => request.transpose(),
        }
    }

    /// Drivers leave a half-read result open, where it would keep its turn until its time is up.
    fn give_way(&mut self) {
        self.portals.values_mut().flat_map(|it| &mut it.running).for_each(Running::give_way);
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
                self.say(Reply::CloseComplete(CloseComplete::new())).await
            }
            Request::Flush(_) => Ok(self.socket.flush().await?),
            Request::Sync(_) => Ok(()),
            _ => Err(fatal("08P01", "that message has no place in a session that only reads")),
        }
    }

    async fn run_all(&mut self, text: &str) -> PgWireResult<()> {
        let statements = split(text);
        if statements.is_empty() {
            return self.say(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        }
        for statement in statements {
            let call = PostgresCall { parameters: Some(Vec::new()), ..PostgresCall::default() };
            let mut portal = Portal { statement: Some(statement), call, running: None };
            if let Some(running) = self.start(&mut portal).await? {
                self.say(columns(&running.description)).await?;
            }
            self.execute(&mut portal, 0).await?;
        }
        Ok(())
    }

    async fn prepare(&mut self, Parse { name, query, type_oids, .. }: Parse) -> PgWireResult<()> {
        let (name, mut statements) = (name.unwrap_or_default(), split(&query));
        if statements.len() > 1 {
            return Err(error(
                "42601",
                "cannot insert multiple commands into a prepared statement",
            ));
        }
        self.statements.remove(&name);
        let size_bytes = name.len() + query.len() + 4 * type_oids.len();
        let held_bytes: usize = self.statements.values().map(|it| it.size_bytes).sum();
        if self.statements.len() >= MAX_STATEMENTS || held_bytes + size_bytes > MAX_STATEMENT_BYTES
        {
            return Err(error(
                "54000",
                format!("a session may prepare {MAX_STATEMENTS} statements, of 8 MiB together"),
            ));
        }
        self.statements.insert(
            name,
            Prepared { statement: statements.pop(), parameter_types: type_oids, size_bytes },
        );
        self.say(Reply::ParseComplete(ParseComplete::new())).await
    }

    async fn bind(&mut self, bind: Bind) -> PgWireResult<()> {
        let parameters = bind.parameters.iter().map(|it| it.as_deref().map(Vec::from)).collect();
        let mut portal = self.portal_of(&bind.statement_name.unwrap_or_default())?;
        portal.call.parameters = Some(parameters);
        portal.call.parameter_formats = bind.parameter_format_codes;
        portal.call.result_formats = bind.result_column_format_codes;
        let name = bind.portal_name.unwrap_or_default();
        if self.portals.len() >= MAX_PORTALS && !self.portals.contains_key(&name) {
            return Err(error("54000", format!("a session may have {MAX_PORTALS} portals open")));
        }
        self.portals.insert(name, portal);
        self.say(Reply::BindComplete(BindComplete::new())).await
    }

    fn portal_of(&self, statement: &str) -> PgWireResult<Portal> {
        let prepared = self
            .statements
            .get(statement)
            .ok_or_else(|| PgWireError::StatementNotFound(statement.into()))?;
        let call = PostgresCall {
            parameter_types: prepared.parameter_types.clone(),
            ..PostgresCall::default()
        };
        Ok(Portal { statement: prepared.statement.clone(), call, running: None })
    }

    async fn describe_statement(&mut self, name: &str) -> PgWireResult<()> {
        let (mut portal, none) = (self.portal_of(name)?, Description::default());
        let description = self.start(&mut portal).await?.map_or(&none, |it| &it.description);
        self.say(Reply::ParameterDescription(ParameterDescription::new(description.0.clone())))
            .await?;
        self.say(columns(description)).await
    }

    /// Executes it for so many rows, or with `None` describes it. One that fails is gone.
    async fn with_portal(
        &mut self,
        name: Option<String>,
        max_rows: Option<i32>,
    ) -> PgWireResult<()> {
        let name = name.unwrap_or_default();
        let mut portal =
            self.portals.remove(&name).ok_or_else(|| PgWireError::PortalNotFound(name.clone()))?;
        let running = self.start(&mut portal).await?;
        match max_rows {
            None => {
                self.say(columns(running.map_or(&Description::default(), |it| &it.description)))
                    .await?
            }
            Some(max_rows) => self.execute(&mut portal, max_rows).await?,
        }
        self.portals.insert(name, portal);
        Ok(())
    }

    /// If it is a query, and unless it runs already.
    async fn start<'p>(&mut self, portal: &'p mut Portal) -> PgWireResult<Option<&'p Running>> {
        if let (Some(Statement::Query(sql)), None) = (&portal.statement, &portal.running) {
            let access = (self.sessions.access_of)(&self.token)
                .ok_or_else(|| fatal("28000", "the token was revoked"))?;
            if self.sessions.queries.free_turns() <= 0 {
                self.give_way();
            }
            let query = Query { postgres: Some(portal.call.clone()), ..access.query(sql.clone()) };
            portal.running =
                Some(Running::start(self.sessions.queries.clone(), query, &self.cancel).await?);
        }
        Ok(portal.running.as_ref())
    }

    async fn execute(&mut self, portal: &mut Portal, max_rows: i32) -> PgWireResult<()> {
        let tag = match (&portal.statement, &mut portal.running) {
            (_, Some(running)) => return self.send_rows(running, max_rows).await,
            (None | Some(Statement::Query(_)), _) => {
                return self.say(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
            }
            (Some(Statement::Begin), _) => {
                self.status = TransactionStatus::Transaction;
                "BEGIN"
            }
            (Some(Statement::End(tag)), _) => {
                self.status = TransactionStatus::Idle;
                self.portals.clear();
                tag
            }
            (Some(Statement::Deallocate(name)), _) => {
                self.statements.retain(|other, _| name.as_ref().is_some_and(|it| it != other));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            (Some(Statement::Ignored(tag, asks_for_zone)), _) => {
                if *asks_for_zone {
                    self.warn("times stay in UTC. Use to_local_time(timestamp AT TIME ZONE 'Europe/Berlin')".into()).await?;
                }
                tag
            }
        };
        self.say(Reply::CommandComplete(CommandComplete::new(tag.into()))).await
    }

    /// With `max_rows` of 0, all.
    async fn send_rows(&mut self, running: &mut Running, max_rows: i32) -> PgWireResult<()> {
        let (mut count, cancel) = (0_i64, self.cancel.clone());
        for warning in std::mem::take(&mut running.warnings) {
            self.warn(warning).await?;
        }
        while max_rows <= 0 || count < max_rows.into() {
            let Some(row) = running.next_row(&cancel).await? else {
                return self
                    .say(Reply::CommandComplete(CommandComplete::new(format!("SELECT {count}"))))
                    .await;
            };
            self.say(Reply::DataRow(row)).await?;
            count += 1;
        }
        self.say(Reply::PortalSuspended(PortalSuspended::new())).await
    }

    async fn warn(&mut self, message: String) -> PgWireResult<()> {
        self.say(Reply::NoticeResponse(
            ErrorInfo::new("WARNING".into(), "01000".into(), message).into(),
        ))
        .await
    }

    async fn say(&mut self, reply: Reply) -> PgWireResult<()> {
        Ok(self.socket.feed(reply).await?)
    }
}

fn columns(Description(_, columns): &Description) -> Reply {
    let fields = columns.iter().map(|(name, kind, format)| {
        FieldDescription::new(name.clone(), 0, 0, *kind, -1, -1, *format)
    });
    match columns[..] {
        [] => Reply::NoData(NoData::new()),
        _ => Reply::RowDescription(RowDescription::new(fields.collect())),
    }
}
