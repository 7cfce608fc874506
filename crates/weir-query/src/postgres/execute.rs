//! Executes a session's statements. A portal is PostgreSQL's term for a statement ready to run.

use pgwire::error::{ErrorInfo, PgWireResult};
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::copy::{CopyData, CopyDone, CopyOutResponse};
use pgwire::messages::data::{DataRow, FieldDescription, NoData, RowDescription};
use pgwire::messages::extendedquery::PortalSuspended;
use pgwire::messages::response::{CommandComplete, EmptyQueryResponse, TransactionStatus};
use weir_sql_functions::Error;
use weir_store::sql::{PostgresCall, Query};

use super::copy::CopyFormat;
use super::frames::{decode, encode};
use super::running::Running;
use super::session::{Portal, Session};
use super::statement::Statement;
use super::worker::is_binary;
use super::{Access, error, fatal, refusal};

impl Session<'_> {
    /// Starts the portal's query, if it has one that is not running yet.
    pub(super) async fn start(&mut self, portal: &mut Portal) -> PgWireResult<()> {
        let is_ending =
            matches!(portal.statement, None | Some(Statement::Commit | Statement::Rollback(_)));
        if self.transaction.status == TransactionStatus::Error && !is_ending {
            let message =
                "current transaction is aborted, commands ignored until end of transaction block";
            return Err(error("25P02", message));
        }
        let mut call = portal.call.clone();
        let sql = match &portal.statement {
            _ if portal.running.is_some() => return Ok(()),
            Some(Statement::Refused(cause) | Statement::RefusedView(cause)) => {
                return Err(refusal(cause.clone()));
            }
            Some(Statement::Query(sql, _)) => sql,
            Some(Statement::Declare { query, .. }) => {
                (call.is_cursor, call.result_formats) = (true, Vec::new());
                query
            }
            Some(Statement::Copy(sql, format)) => {
                call.result_formats = vec![format.is_binary.into()];
                sql
            }
            _ => return Ok(()),
        };
        let (authority, access) = (&self.sessions.authority, self.access()?);
        if matches!(portal.statement, Some(Statement::Copy(..))) && call.parameters.is_some() {
            // It may read through a view that only this transaction has.
            let views = self.transaction.views.new.values().flatten().map(|it| &**it);
            let text = Vec::from_iter(views.chain([&*sql.text])).join(";");
            authority.note_export(&self.login, &text).await.map_err(refusal)?;
        }
        let views = authority.views(&access, &self.transaction.views);
        if self.sessions.queries.free_turns() <= 0 {
            self.release_slot();
        }
        let (settings, process_id) = (self.transaction.settings().0.clone(), self.cancel_key.0);
        let transaction_start = Some(self.transaction.start());
        let call = PostgresCall { settings, process_id, transaction_start, ..call };
        let snapshot =
            self.transaction.snapshot(self.sessions.queries.time_limit()).map_err(refusal)?;
        let (project, is_confined) = (access.project, access.is_confined);
        let query = Query { sql: sql.text.clone(), project, is_confined, ..Query::default() };
        let query = Query { postgres: Some(call), snapshot, views, ..query };
        let queries = self.sessions.queries.clone();
        portal.running = Some(Running::start(queries, query, sql.clone(), &self.cancel).await?);
        Ok(())
    }

    fn access(&self) -> PgWireResult<Access> {
        self.sessions.authority.access(&self.login).map_err(|it| match it.code() {
            "28P01" => fatal("28000", "the token was revoked, or has expired"),
            code => fatal(code, it.message()),
        })
    }

    /// Outside a transaction block, changes take effect when their message has run without an error.
    pub(super) async fn commit_views_if_idle(&mut self) -> PgWireResult<()> {
        let is_idle = self.transaction.status == TransactionStatus::Idle;
        if is_idle { self.commit_views().await } else { Ok(()) }
    }

    /// A commit that fails ends its transaction, as in PostgreSQL.
    async fn commit_views(&mut self) -> PgWireResult<()> {
        let changes = std::mem::take(&mut self.transaction.views);
        if changes.new.is_empty() {
            return Ok(());
        }
        let committed = self.sessions.authority.commit_views(&self.login, changes).await;
        committed.inspect_err(|_| self.transaction.end(false)).map_err(refusal)
    }

    fn cursor(&mut self, name: &str) -> PgWireResult<&mut Portal> {
        let missing = || error("34000", format!("cursor {} does not exist", Error::quoted(name)));
        self.portals.get_mut(name).filter(|it| it.running.is_some()).ok_or_else(missing)
    }

    pub(super) fn columns(&mut self, portal: &Portal) -> PgWireResult<Reply> {
        let (source, formats) = match &portal.statement {
            Some(Statement::Query(..)) => (portal, &portal.call.result_formats),
            Some(Statement::Fetch { name, is_move: false, .. }) => {
                let cursor = &*self.cursor(name)?;
                (cursor, fetch_formats(portal, cursor))
            }
            _ => return Ok(Reply::NoData(NoData::new())),
        };
        let columns = source.running.iter().flat_map(|it| &it.description.1).enumerate();
        let fields = columns.map(|(at, (name, kind, size))| {
            let format = is_binary(formats, at).into();
            FieldDescription::new(name.clone(), 0, 0, *kind, *size, -1, format)
        });
        Ok(Reply::RowDescription(RowDescription::new(fields.collect())))
    }

    /// Executes a started portal. With `max_rows` of 0, it sends all rows.
    pub(super) async fn execute(&mut self, portal: &mut Portal, max_rows: i32) -> PgWireResult<()> {
        let Some(statement) = portal.statement.clone() else {
            return self.send(Reply::EmptyQueryResponse(EmptyQueryResponse::new())).await;
        };
        let tag = match statement {
            Statement::Query(_, tag) => {
                let limit = u64::try_from(max_rows).ok().filter(|it| *it > 0);
                let formats = portal.call.result_formats.clone();
                match self.send_rows(portal, limit, Some(&formats)).await? {
                    count if Some(count) == limit => {
                        return self.send(Reply::PortalSuspended(PortalSuspended::new())).await;
                    }
                    count if tag == "SELECT" => format!("SELECT {count}"),
                    _ => tag.into(),
                }
            }
            Statement::Copy(_, format) => format!("COPY {}", self.copy(portal, &format).await?),
            Statement::Fetch { name, count, is_move } => {
                let formats = fetch_formats(portal, self.cursor(&name)?).clone();
                let gone = || error("34000", "the cursor is gone");
                let mut cursor = self.portals.remove(&name).ok_or_else(gone)?;
                let count =
                    self.send_rows(&mut cursor, count, (!is_move).then_some(&formats)).await?;
                self.portals.insert(name, cursor);
                format!("{} {count}", if is_move { "MOVE" } else { "FETCH" })
            }
            Statement::Declare { name, query, is_held, is_binary } => {
                if self.transaction.status == TransactionStatus::Idle && !is_held {
                    let message = "DECLARE CURSOR can only be used in transaction blocks";
                    return Err(error("25P01", message));
                }
                let result_formats = vec![is_binary.into()];
                let call = PostgresCall { is_cursor: true, result_formats, ..Default::default() };
                let (statement, running) =
                    (Some(Statement::Query(query, "SELECT")), portal.running.take());
                self.open(name, Portal { statement, call, running, is_held })?;
                "DECLARE CURSOR".into()
            }
            Statement::View(change) => {
                self.access()?;
                let (authority, tag) = (&self.sessions.authority, change.tag());
                let changed =
                    authority.change_views(&self.login, change, &mut self.transaction.views);
                changed.await.map_err(refusal)?;
                tag.into()
            }
            Statement::Commit if self.transaction.status != TransactionStatus::Error => {
                self.commit_views().await?;
                self.change_state(Statement::Commit).map_err(refusal)?.into()
            }
            other => self.change_state(other).map_err(refusal)?.into(),
        };
        self.send(Reply::CommandComplete(CommandComplete::new(tag))).await
    }

    /// Applies a statement that changes only the session, and returns its command tag.
    fn change_state(&mut self, statement: Statement) -> Result<&'static str, Error> {
        let transaction = &mut self.transaction;
        Ok(match statement {
            Statement::Begin(isolation) => {
                transaction.begin(isolation.as_deref())?;
                "BEGIN"
            }
            Statement::Commit | Statement::Rollback(None) => {
                let commits = matches!(statement, Statement::Commit)
                    && transaction.status != TransactionStatus::Error;
                transaction.end(commits);
                self.portals.retain(|_, it| it.is_held);
                if commits { "COMMIT" } else { "ROLLBACK" }
            }
            Statement::Rollback(Some(name)) => {
                transaction.roll_back_to(&name).map(|()| "ROLLBACK")?
            }
            Statement::Savepoint(name) => transaction.save(&name).map(|()| "SAVEPOINT")?,
            Statement::Release(name) => transaction.release(&name).map(|()| "RELEASE")?,
            Statement::Set { name, value, is_local, tag } => {
                transaction.set(&name, value.as_deref(), is_local).map(|()| tag)?
            }
            Statement::ResetAll => {
                transaction.reset_all();
                "RESET"
            }
            Statement::DiscardAll => {
                transaction.reset_all();
                self.statements.clear();
                self.portals.clear();
                "DISCARD ALL"
            }
            Statement::Close(name) => {
                self.portals.retain(|other, _| name.as_ref().is_some_and(|it| it != other));
                "CLOSE CURSOR"
            }
            Statement::Deallocate(name) => {
                self.statements.retain(|other, _| name.as_ref().is_some_and(|it| it != other));
                if name.is_some() { "DEALLOCATE" } else { "DEALLOCATE ALL" }
            }
            Statement::Ignored(tag) => tag,
            other => return Err(Error::unsupported(format!("{other:?} in this place"))),
        })
    }

    async fn running<'p>(&mut self, portal: &'p mut Portal) -> PgWireResult<&'p mut Running> {
        let running =
            portal.running.as_mut().ok_or_else(|| error("55000", "the portal has been run"))?;
        for warning in std::mem::take(&mut running.warnings) {
            let notice = ErrorInfo::new("WARNING".into(), "01000".into(), warning);
            self.send(Reply::NoticeResponse(notice.into())).await?;
        }
        Ok(running)
    }

    /// Sends up to `limit` rows, and returns how many. Without `formats` the rows are skipped.
    async fn send_rows(
        &mut self,
        portal: &mut Portal,
        limit: Option<u64>,
        formats: Option<&Vec<i16>>,
    ) -> PgWireResult<u64> {
        let (is_cursor, mut count, cancel) = (portal.call.is_cursor, 0, self.cancel.clone());
        let running = self.running(portal).await?;
        while Some(count) != limit
            && let Some(mut row) = running.next_row(&cancel).await?
        {
            count += 1;
            let Some(formats) = formats else { continue };
            if is_cursor {
                let fields = decode(&row);
                let pairs = fields.chunks(2).enumerate();
                let chosen = pairs.map(|(at, both)| both[usize::from(is_binary(formats, at))]);
                row = encode(&Vec::from_iter(chosen));
            }
            let width = running.description.1.len() as i16;
            self.send(Reply::DataRow(DataRow::new(bytes::Bytes::from(row).into(), width))).await?;
        }
        Ok(count)
    }

    async fn copy(&mut self, portal: &mut Portal, format: &CopyFormat) -> PgWireResult<u64> {
        let (running, mut count, cancel) = (self.running(portal).await?, 0, self.cancel.clone());
        let columns = &running.description.1;
        let data = |bytes: Vec<u8>| Reply::CopyData(CopyData::new(bytes.into()));
        let formats = vec![format.is_binary.into(); columns.len()];
        let start = CopyOutResponse::new(format.is_binary.into(), columns.len() as i16, formats);
        self.send(Reply::CopyOutResponse(start)).await?;
        let mut pending = format.header(columns.iter().map(|it| &*it.0));
        if !format.is_binary && !pending.is_empty() {
            self.send(data(std::mem::take(&mut pending))).await?;
        }
        // Readers expect the binary header in one message with the first row.
        while let Some(row) = running.next_row(&cancel).await? {
            pending.extend(format.row(&decode(&row)));
            self.send(data(std::mem::take(&mut pending))).await?;
            count += 1;
        }
        pending.extend(format.trailer());
        if !pending.is_empty() {
            self.send(data(pending)).await?;
        }
        self.send(Reply::CopyDone(CopyDone::new())).await.map(|()| count)
    }
}

/// The result formats (text or binary) for a `FETCH`: its own if it has any, else the cursor's.
fn fetch_formats<'a>(fetch: &'a Portal, cursor: &'a Portal) -> &'a Vec<i16> {
    let portal = if fetch.call.result_formats.is_empty() { cursor } else { fetch };
    &portal.call.result_formats
}
