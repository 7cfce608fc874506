//! Calls to the admin API.

use std::env;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use ureq::http::{Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};
use ureq::{Agent, AsSendBody, Body};
use weir_api_types::{Failure, Line, ServerStatus};
use weir_jobs::data_dir;
use weir_store::sql::{Note, Query};

use super::rows::Rows;
use crate::cli::Server;

pub struct Client {
    agent: Agent,
    url: String,
    authorization: String,
}

/// A 503: the request may succeed if it is retried.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unavailable(String);

impl Client {
    pub fn find(server: &Server) -> Result<Self> {
        let url =
            server.url.clone().or(env::var("WEIR_URL").ok().filter(|_| server.data.is_none()));
        // Use the system's root certificates, as the server does.
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
        let mut config = Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(10)))
            .timeout_recv_response(Some(Duration::from_secs(60)));
        let (url, token) = match url {
            Some(url) => {
                let token = env::var("WEIR_TOKEN").or_else(|_| env::var("WEIR_ADMIN_TOKEN"));
                let token = token
                    .context("--url needs WEIR_ADMIN_TOKEN, or your own token in WEIR_TOKEN")?;
                (if url.contains("://") { url } else { format!("http://{url}") }, token)
            }
            None => {
                // The server is on this machine, and no proxy needs to see its token.
                config = config.proxy(None);
                let contact = data_dir::find(&data_dir::chosen(server.data.clone()))?;
                (contact.admin_url, env::var("WEIR_TOKEN").unwrap_or(contact.admin_token))
            }
        };
        let (url, authorization) =
            (url.trim_end_matches('/').into(), format!("Bearer {}", token.trim()));
        Ok(Self { agent: config.build().into(), url, authorization })
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let request = self.agent.get(format!("{}{path}", self.url));
        read_json(self.check(request.header("authorization", &self.authorization).call())?)
    }

    pub fn post(&self, path: &str, content: &impl Serialize) -> Result<Body> {
        let request = self.agent.post(format!("{}{path}", self.url));
        self.check(request.header("authorization", &self.authorization).send_json(content))
    }

    /// Posts `bytes` as the body, with the string fields of `query` as the query string.
    pub fn upload(
        &self,
        path: &str,
        query: &impl Serialize,
        bytes: impl AsSendBody,
    ) -> Result<Body> {
        let query = serde_json::to_value(query)?;
        let members = query.as_object().into_iter().flatten();
        let pairs = members.filter_map(|(name, value)| Some((name, value.as_str()?)));
        let request = self.agent.post(format!("{}{path}", self.url)).query_pairs(pairs);
        self.check(request.header("authorization", &self.authorization).send(bytes))
    }

    pub fn status(&self) -> Result<ServerStatus> {
        self.get("/api/status")
    }

    /// Posts a long-running request, and calls `progress` and `take` as counts and results arrive.
    pub fn follow<T: DeserializeOwned>(
        &self,
        path: &str,
        request: &impl Serialize,
        progress: impl FnMut(u64),
        take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        read_lines(self.post(path, request)?, progress, take)
    }

    /// Waits for the single result of a long request, and returns it as raw JSON.
    pub fn wait_for(
        &self,
        path: &str,
        request: &impl Serialize,
        progress: impl FnMut(u64),
    ) -> Result<Value> {
        result_in(self.post(path, request)?, progress)
    }

    /// Runs a SQL query, and passes each row to `rows` as it arrives.
    pub fn query(&self, sql: String, project: Option<String>, rows: &mut dyn Rows) -> Result<()> {
        self.run(&Query { sql, project, ..Query::default() }, rows)
    }

    pub fn run(&self, query: &Query, rows: &mut dyn Rows) -> Result<()> {
        self.query_at("/api/sql", query, rows)
    }

    /// Like [`Self::run`], but without the time limit on queries.
    pub fn export(&self, query: &Query, rows: &mut dyn Rows) -> Result<()> {
        self.query_at("/api/export/rows", query, rows)
    }

    /// Posts a request, and parses a JSON answer of any size.
    pub fn ask<T: DeserializeOwned>(&self, path: &str, request: &impl Serialize) -> Result<T> {
        read_json(self.post(path, request)?)
    }

    fn query_at(&self, path: &str, query: &Query, rows: &mut dyn Rows) -> Result<()> {
        let body = self.post(path, query)?;
        for line in BufReader::new(body.into_reader()).lines() {
            let line = line.context("the answer was cut short")?;
            if line.starts_with('[') {
                rows.row(&serde_json::from_str::<Vec<&RawValue>>(&line)?)?;
                continue;
            }
            match serde_json::from_str(&line)? {
                Note::Columns(names) => rows.columns(names)?,
                Note::Types(types) => rows.types(types)?,
                Note::Warning(message) => rows.warning(&message)?,
                Note::Rows(_) => return rows.end(),
                Note::Error(message) => bail!(message),
            }
        }
        bail!("the answer was cut short")
    }

    fn check(&self, response: Result<Response<Body>, ureq::Error>) -> Result<Body> {
        let response = response.with_context(|| format!("no answer from {}", self.url))?;
        let (status, mut body) = (response.status(), response.into_body());
        if status.is_success() {
            return Ok(body);
        }
        let text = body.read_to_string()?;
        let message = serde_json::from_str(&text).map_or_else(
            |_| format!("{} answered {status}: {text:.200}", self.url),
            |it: Failure| it.message,
        );
        ensure!(status != StatusCode::SERVICE_UNAVAILABLE, Unavailable(message));
        bail!(message)
    }
}

fn read_json<T: DeserializeOwned>(answer: Body) -> Result<T> {
    serde_json::from_reader(BufReader::new(answer.into_reader()))
        .context("the answer is not Weir's")
}

/// Reads the streamed response to a long-running request, and returns its single result.
pub fn result_in<T: DeserializeOwned>(answer: Body, progress: impl FnMut(u64)) -> Result<T> {
    let mut result = None;
    read_lines(answer, progress, |value| {
        result = Some(value);
        Ok(())
    })?;
    result.context("the answer was cut short")
}

fn read_lines<T: DeserializeOwned>(
    answer: Body,
    mut progress: impl FnMut(u64),
    mut take: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    for line in BufReader::new(answer.into_reader()).lines() {
        match serde_json::from_str(&line.context("the answer was cut short")?)? {
            Line::Progress(count) => progress(count),
            Line::Result(result) => take(result)?,
            Line::Error(message) => bail!(message),
        }
    }
    Ok(())
}
