//! Authenticates a new connection and starts its session.

use futures::{SinkExt, StreamExt};
use pgwire::api::auth::{
    DefaultServerParameterProvider, finish_authentication, protocol_negotiation,
    save_startup_parameters_to_metadata,
};
use pgwire::api::{ClientInfo, PgWireConnectionState};
use pgwire::error::PgWireResult;
use pgwire::messages::startup::{Authentication, SecretKey};
use pgwire::messages::{PgWireBackendMessage as Reply, PgWireFrontendMessage as Request};
use pgwire::tokio::server::negotiate_tls;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio_util::codec::{Framed, FramedParts};
use weir_sql_functions::settings::{SERVER_VERSION, Settings, TIME_ZONE};

use super::frames::{Socket, close_with, receive};
use super::session::Session;
use super::{Login, MAX_SESSIONS, Sessions, fatal};

const MAX_LOGIN_BYTES: u64 = 16 << 10;

impl Sessions {
    pub(super) async fn log_in(&self, stream: TcpStream) -> PgWireResult<Option<Session<'_>>> {
        let Some(socket) = negotiate_tls(stream, self.tls.clone()).await? else { return Ok(None) };
        let old = socket.into_parts();
        let (reader, writer) = tokio::io::split(old.io);
        let io = tokio::io::join(reader.take(MAX_LOGIN_BYTES), writer);
        let mut parts = FramedParts::new::<Reply>(io, old.codec);
        parts.read_buf = old.read_buf;
        let mut socket = Framed::from_parts(parts);

        let admitted = self.ask_for_token(&mut socket).await.and_then(|login| {
            let Some(login) = login else { return Ok(None) };
            let access =
                self.authority.access(&login).map_err(|it| fatal(it.code(), it.message()))?;
            let asked = asked_settings(&socket).map_err(|it| fatal(it.code(), it.message()))?;
            let full = |_| fatal("53300", format!("{MAX_SESSIONS} sessions are open"));
            Ok(Some((login, access, asked, self.slots.try_acquire().map_err(full)?)))
        });
        let (login, access, asked, slot) = match admitted {
            Ok(Some(admitted)) => admitted,
            Ok(None) => return Ok(None),
            Err(error) => return close_with(&mut socket, error).await.map(|()| None),
        };
        let random = getrandom::u64().map_err(|it| std::io::Error::other(it.to_string()))?;
        let cancel_key = ((random >> 32) as i32 & i32::MAX, random as i32);
        socket.set_pid_and_secret_key(cancel_key.0, SecretKey::I32(cancel_key.1));
        let mut settings = DefaultServerParameterProvider::default();
        (settings.server_version, settings.time_zone) =
            (SERVER_VERSION.into(), asked.get(TIME_ZONE).map_err(super::refusal)?.into());
        (settings.date_style, settings.client_encoding) = ("ISO, MDY".into(), Some("UTF8".into()));
        (settings.is_superuser, settings.default_transaction_read_only) =
            (false, !access.may_change_views);
        finish_authentication(&mut socket, &settings).await?;
        Ok(Some(Session::new(self, socket, login, cancel_key, slot, asked)))
    }

    /// Asks for the password. Returns `None` if the client has left,
    /// or connected only to cancel a query.
    async fn ask_for_token(&self, socket: &mut Socket) -> PgWireResult<Option<Login>> {
        let startup = match socket.next().await.transpose()? {
            Some(Request::Startup(startup)) => startup,
            Some(Request::CancelRequest(request)) => {
                let key = request.secret_key.as_i32().map(|secret| (request.pid, secret));
                if let Some(cancel) = key.and_then(|key| self.cancels.lock().get(&key).cloned()) {
                    cancel.notify_one();
                }
                return Ok(None);
            }
            _ => return Ok(None),
        };
        protocol_negotiation(socket, &startup).await?;
        if self.tls.is_some()
            && !socket.is_secure()
            && !socket.socket_addr().ip().to_canonical().is_loopback()
        {
            return Err(fatal("28000", "this server needs TLS. Connect with sslmode=verify-full"));
        }
        save_startup_parameters_to_metadata(socket, &startup);
        socket.set_state(PgWireConnectionState::AuthenticationInProgress);
        socket.send(Reply::Authentication(Authentication::CleartextPassword)).await?;
        let Some(Request::PasswordMessageFamily(message)) =
            receive(socket, MAX_LOGIN_BYTES as usize).await?
        else {
            return Ok(None);
        };
        let token = message.into_password()?.password.trim().to_owned();
        Ok(Some(Login { token, user: socket.metadata().get("user").cloned().unwrap_or_default() }))
    }
}

/// The settings in the startup message: as parameters, or in `options` as `-c name=value`.
fn asked_settings(socket: &Socket) -> weir_sql_functions::Result<Settings> {
    let (mut settings, named) = (Settings::default(), socket.metadata());
    let options = named.get("options").map_or(String::new(), |it| it.replace("\\ ", "\0"));
    for (name, value) in options.split(' ').filter_map(|it| it.split_once('=')) {
        let name = name.strip_prefix("--").or(name.strip_prefix("-c")).unwrap_or(name);
        settings.set(&name.replace('-', "_"), &value.replace('\0', " "))?;
    }
    let is_setting = |name: &str| !matches!(name, "user" | "database" | "options" | "replication");
    let mut others = named.iter().filter(|it| is_setting(it.0));
    others.try_for_each(|(name, value)| settings.set(name, value))?;
    Ok(settings)
}
