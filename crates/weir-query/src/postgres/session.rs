//! One client's messages, in turn.
//!
//! The library's own handlers would gather all rows of a prepared statement in the server's memory.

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

use super::frames::receive;
use super::login::{Socket, part_with};
use super::running::Running;
use super::statement::{Statement, split};
use super::transaction::Transaction;
use super::{Sessions, error, fatal, refusal};

const MAX_MESSAGE_BYTES: usize = 1 << 20;
/// Drivers keep up to 256 statements, of 5 MiB together.
const MAX_STATEMENTS: usize = 1_000;
const MAX_STATEMENT_BYTES: usize = 8 << 20;
const MAX_PORTALS: usize = 16;
const FETCH_PATIENCE: Duration = Duration::from_secs(3);
/// For the next message, and for a client to take an answer.
const IDLE_TIME: Duration = Duration::from_secs(3_600);

pub(super) struct Session<'a> {
    pub sessions: &'a Sessions,
    socket: Socket,
    pub token: String,
    pub cancel_key: (i32, i32),
    pub cancel: Arc<Notify>,
    _place: SemaphorePermit<'a>,
    pub statements: HashMap<String, Prepared>,
    /// Cursors too.
    pub portals: HashMap<String, Portal>,
    pub transaction: Transaction,
    /// The settings as the client knows them.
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
    /// Whether it outlasts its transaction.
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
        token: String,
        cancel_key: (i32, i32),
        _place: SemaphorePermit<'a>,
        reported: Settings,
    ) -> Self {
        let cancel = sessions.cancels.lock().entry(cancel_key).or_default().clone();
        let (statements, portals, transaction) =
            (HashMap::new(), HashMap::new(), Transaction::new(reported.clone()));
        Self {
            sessions,
            socket,
            token,
            cancel_key,
            cancel,
            _place,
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
                Err(error) => return part_with(&mut self.socket, error).await,
            };
            // After an error, all is passed over until the client is ready to hear of it.
            let is_last = matches!(request, Request::Query(_) | Request::Sync(_));
            // A request to cancel that came between statements is not for the next.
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
                self.be_ready().await?;
            }
        }
    }

    async fn be_ready(&mut self) -> PgWireResult<()> {
        if self.transaction.status == TransactionStatus::Idle {
            self.transaction.end(true);
            self.portals.retain(|_, it| it.is_held);
        }
        // Drivers show times in the zone that they were last told of.
        for name in [TIME_ZONE, "application_name"] {
            let value = self.transaction.settings().get(name).map_err(refusal)?;
            if self.reported.get(name).map_err(refusal)? != value {
                self.socket
                    .feed(Reply::ParameterStatus(ParameterStatus::new(
                        name.into(),
                        value.replace('\0', ""),
                    )))
                    .await?;
            }
        }
        self.reported = self.transaction.settings().clone();
        Ok(self
            .socket
            .send(Reply::ReadyForQuery(ReadyForQuery::new(self.transaction.status)))
            .await?)
    }

    /// Starts it unless it runs, and gives up at `statement_timeout`.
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
                // A simple query has no message for that.
                Ok(Reply::NoData(_)) if max_rows.is_some() => {}
                columns => self.say(columns?).await?,
            }
            if let Some(max_rows) = max_rows {
                self.execute(portal, max_rows).await
            } else {
                Ok(())
            }
        };
        let too_long = |_| error("57014", "canceling statement due to statement timeout");
        timeout(limit.unwrap_or(IDLE_TIME).min(IDLE_TIME), work).await.map_err(too_long)?
    }

    async fn next_request(&mut self) -> PgWireResult<Option<Request>> {
        let request = async {
            loop {
                match timeout(FETCH_PATIENCE, receive(&mut self.socket, MAX_MESSAGE_BYTES)).await {
                    Ok(request) => break request,
                    Err(_) if self.sessions.queries.free_turns() < 0 => self.give_way(),
                    Err(_) => {}
                }
            }
        };
        timeout(IDLE_TIME, request)
            .await
            .map_err(|_| fatal("57P05", "the session was idle for an hour"))?
    }

    /// Drivers leave a half-read result open, where it would keep its turn until its time is up.
    pub fn give_way(&mut self) {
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
            let mut portal =
                Portal { statement: Some(statement), call, running: None, is_held: false };
            self.in_time(&mut portal, true, Some(0)).await?;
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
        self.open(bind.portal_name.unwrap_or_default(), portal)?;
        self.say(Reply::BindComplete(BindComplete::new())).await
    }

    pub fn open(&mut self, name: String, portal: Portal) -> PgWireResult<()> {
        if self.portals.len() >= MAX_PORTALS && !self.portals.contains_key(&name) {
            return Err(error(
                "54000",
                format!("a session may have {MAX_PORTALS} cursors and portals open"),
            ));
        }
        self.portals.insert(name, portal);
        Ok(())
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
        Ok(Portal { statement: prepared.statement.clone(), call, running: None, is_held: false })
    }

    async fn describe_statement(&mut self, name: &str) -> PgWireResult<()> {
        let mut portal = self.portal_of(name)?;
        self.start(&mut portal).await?;
        let types = portal.running.as_ref().map_or(Vec::new(), |it| it.description.0.clone());
        self.say(Reply::ParameterDescription(ParameterDescription::new(types))).await?;
        let columns = self.columns(&portal)?;
        self.say(columns).await
    }

    /// Executes it for so many rows, or with `None` describes it. One that fails is gone.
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

    pub async fn say(&mut self, reply: Reply) -> PgWireResult<()> {
        Ok(self.socket.feed(reply).await?)
    }
}
