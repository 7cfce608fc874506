use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Read;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::Arc;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::bufread::GzEncoder;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use ureq::http::{HeaderMap, Request};
use weir_core::Timestamp;

use crate::services::{PARTITIONS, Services};

pub const KEY: &str = "test_key";
pub const TOKEN: &str = "test-admin-token";

pub type Settings = BTreeMap<String, String>;

/// A server on a directory of its own, and on ports that the system chooses.
pub struct Weir {
    pub home: TempDir,
    pub settings: Settings,
    pub url: String,
    pub admin_url: String,
    services: Option<Arc<Services>>,
    process: Option<Child>,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("no JSON: {}", self.text))
    }
}

impl Weir {
    pub fn start() -> Self {
        Self::new().started()
    }

    /// Not yet started.
    pub fn new() -> Self {
        let (home, settings) = (tempfile::tempdir().unwrap(), Settings::new());
        Self {
            home,
            settings,
            url: String::new(),
            admin_url: String::new(),
            services: None,
            process: None,
        }
        .with("KEY", KEY)
        .with("ADMIN_TOKEN", TOKEN)
        .with("LISTEN", "127.0.0.1:0")
        .with("ADMIN", "127.0.0.1:0")
        .with("BATCH_EVENTS_MAX_WAIT", "20ms")
        .with("BATCH_HISTORICAL_MAX_WAIT", "20ms")
    }

    /// For a test that counts on its events' offsets.
    pub fn without_canaries(self) -> Self {
        self.with("HEALTH_CANARY_INTERVAL", "off")
    }

    pub fn in_cluster() -> Self {
        Self::on(&Services::shared())
    }

    /// Servers on the same services are nodes of one cluster.
    pub fn on(services: &Arc<Services>) -> Self {
        let mut weir = (Self::new().with("KAFKA_BROKERS", &services.brokers))
            .with("KAFKA_PREFIX", &services.name)
            .with("KAFKA_PARTITIONS", &PARTITIONS.to_string())
            .with("IDENTITY_PARTITIONS", "2")
            .with("KAFKA_APPEND_TIMEOUT", "60s")
            .with("KAFKA_CLIENT_HEARTBEAT_INTERVAL_MS", "300")
            .with("KAFKA_CLIENT_FETCH_WAIT_MAX_MS", "500")
            .with("CLICKHOUSE_URL", &services.clickhouse_url)
            .with("CLICKHOUSE_DATABASE", &services.name)
            .with("POSTGRES_URL", &services.postgres_url);
        weir.services = Some(services.clone());
        weir
    }

    /// Without etcd, a cluster has one pipeline node.
    pub fn with_etcd(self) -> Self {
        let url = self.services().etcd_url.clone();
        self.with("ETCD_ENDPOINTS", &url).with("ETCD_LEASE", "5s")
    }

    pub fn is_embedded(&self) -> bool {
        self.services.is_none()
    }

    pub fn services(&self) -> &Arc<Services> {
        self.services.as_ref().unwrap()
    }

    pub fn with(mut self, setting: &str, value: &str) -> Self {
        self.set(setting, value);
        self
    }

    /// For the next start.
    pub fn set(&mut self, setting: &str, value: &str) {
        self.settings.insert(format!("WEIR_{setting}"), value.into());
    }

    pub fn started(mut self) -> Self {
        self.launch();
        self
    }

    pub fn launch(&mut self) {
        let file = |name| File::create(self.home.path().join(name)).unwrap();
        let mut serve = self.serve();
        let mut process = serve.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap();
        let line = until("the server runs", || {
            assert!(process.try_wait().unwrap().is_none(), "it ended: {}", self.output("stderr"));
            let log = self.output("stderr");
            serde_json::from_str::<Value>(log.lines().find(|it| it.contains("Weir is running"))?)
                .ok()
        });
        let url = |name| line[name].as_str().map(String::from);
        (self.url, self.admin_url) = (
            url("capture").or(url("worker")).unwrap_or_default(),
            url("admin").unwrap_or_default(),
        );
        self.process = Some(process);
    }

    pub fn serve(&self) -> Command {
        let mut command = self.command(&["serve"]);
        command.envs(&self.settings);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_weir"));
        command.args(arguments).env_clear().current_dir(self.home.path());
        command
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().unwrap())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.pid(), signal).unwrap();
        let status =
            until("the server ends", || self.process.as_mut().unwrap().try_wait().unwrap());
        self.process = None;
        status
    }

    #[track_caller]
    pub fn stop_gently(&mut self) {
        let status = self.stop(Signal::TERM);
        assert!(status.success(), "{status}: {}", self.output("stderr"));
    }

    pub fn restart(&mut self) {
        self.stop_gently();
        self.launch();
    }

    /// The server's `stdout` or `stderr` since its last start.
    pub fn output(&self, stream: &str) -> String {
        fs::read_to_string(self.home.path().join(stream)).unwrap()
    }

    pub fn data(&self, path: &str) -> PathBuf {
        self.home.path().join("weir-data").join(path)
    }

    pub fn event_files(&self) -> usize {
        let Some(services) = &self.services else {
            return self.files("store/parts", "events-", ".parquet").len();
        };
        let ours =
            format!("database = '{}' AND table LIKE '%event_rows' AND active", services.name);
        services
            .clickhouse(&format!("SELECT count() FROM system.parts WHERE {ours}"))
            .parse()
            .unwrap()
    }

    /// Writes a file where commands run.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.home.path().join(name), content).unwrap();
    }

    /// Until a query gives these rows, each as a list of its values.
    #[track_caller]
    pub fn wait_for_rows(&self, query: &str, expected: Value) {
        let started = Instant::now();
        while self.values(query) != expected && started.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(200).max(pause_after(started)));
        }
        assert_eq!(self.values(query), expected, "{query}");
    }

    #[track_caller]
    pub fn values(&self, query: &str) -> Value {
        let values = |row: &Value| Value::from_iter(row.as_object().unwrap().values().cloned());
        self.sql(query).iter().map(values).collect()
    }

    /// In the order of their names.
    pub fn files(&self, dir: &str, prefix: &str, suffix: &str) -> Vec<PathBuf> {
        let names = weir_fs::Fs::list(&weir_fs::OsFs, &self.data(dir)).unwrap().into_iter();
        let names = names.filter(|name| name.starts_with(prefix) && name.ends_with(suffix));
        names.map(|name| self.data(dir).join(name)).collect()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command(arguments).output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        let output = self.run(arguments);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn assert_fails(&self, arguments: &[&str], message: &str) {
        assert_failed(self.run(arguments), message);
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> Vec<Value> {
        let lines = self.cli(&["sql", query, "--format", "json"]);
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn post(&self, path: &str, body: impl AsRef<[u8]>) -> Answer {
        self.request("POST", path, &[], body)
    }

    pub fn request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Answer {
        request(method, &format!("{}{path}", self.url), headers, body.as_ref()).unwrap()
    }

    /// Sends items as one batch, which must be accepted.
    #[track_caller]
    pub fn send(&self, items: &[impl AsRef<[u8]>]) {
        // On a busy machine Kafka can miss two probes, and nothing is appended until it answers.
        let answer = until("Kafka answers", || {
            Some(self.post("/batch/", batch(items))).filter(|it| !it.text.contains("Kafka is away"))
        });
        assert_eq!(answer.status, 200, "{}", answer.text);
    }

    pub fn admin(&self, path: &str) -> Answer {
        let headers = [("authorization", &*format!("Bearer {TOKEN}"))];
        request("GET", &format!("{}{path}", self.admin_url), &headers, b"").unwrap()
    }

    pub fn status(&self) -> Value {
        self.admin("/api/status").json()
    }

    /// The value of the series whose line begins so.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        self.try_metric(series).unwrap_or_else(|| panic!("no {series}"))
    }

    pub fn try_metric(&self, series: &str) -> Option<f64> {
        let text = self.admin("/metrics").text;
        let value = text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.map(|value| value.parse().unwrap())
    }

    pub fn wait_for_problem(&self, words: &str) {
        until(words, || self.status()["problems"].to_string().contains(words).then_some(()));
    }

    pub fn refused(&self, reason: &str) -> u64 {
        self.status()["refused"][reason]["requests"].as_u64().unwrap_or(0)
    }

    /// Stored, duplicate, quarantined and unexplained, once nothing is pending.
    pub fn accounts(&self) -> [i64; 4] {
        let status = until("nothing is pending", || {
            Some(self.status())
                .filter(|it| it["health"] != "unknown" && it["accounting"]["pending"] == 0)
        });
        let term = |name: &str| status["accounting"][name].as_i64().unwrap();
        let outcomes = ["stored", "duplicate", "quarantined", "unexplained"].map(term);
        assert_eq!(
            term("accepted") - term("filtered") - term("erased"),
            outcomes.iter().sum::<i64>()
        );
        outcomes
    }

    pub fn erased(&self) -> i64 {
        self.accounts();
        self.status()["accounting"]["erased"].as_i64().unwrap()
    }

    #[track_caller]
    pub fn assert_clean_audit(&self) {
        let report: Value = serde_json::from_str(&self.cli(&["audit", "--json"])).unwrap();
        assert_eq!([&report["missing"], &report["unverifiable"]], [0, 0], "{report}");
    }

    /// Where commands run, for a command of another server.
    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    /// All rows, once every accepted event is accounted for.
    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let [stored, _, _, unexplained] = self.accounts();
        let rows = self.sql("SELECT * FROM events ORDER BY event, distinct_id");
        assert_eq!((rows.len() as i64, unexplained), (stored, 0));
        rows
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop(Signal::KILL);
            if std::thread::panicking() {
                eprintln!("The server's log:\n{}", self.output("stderr"));
            }
        }
    }
}

/// Another program, which ends with the test.
pub struct Helper(pub Child);

impl Drop for Helper {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub fn request(
    method: &str,
    url: &str,
    headers: &[(&str, &str)],
    body: &[u8],
) -> Result<Answer, ureq::Error> {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
    let agent = ureq::Agent::from(config.timeout_global(Some(PATIENCE)).build());
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
    let response = if method == "POST" {
        agent.run(request.body(body)?)
    } else {
        agent.run(request.body(())?)
    };
    let (head, mut body) = response?.into_parts();
    Ok(Answer { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string()? })
}

const PATIENCE: Duration = Duration::from_secs(120);

/// On two cores, asking often is what keeps a condition from coming true.
fn pause_after(started: Instant) -> Duration {
    (started.elapsed() / 4).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

#[track_caller]
pub fn until<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(started.elapsed() < PATIENCE, "never came true: {what}");
        std::thread::sleep(pause_after(started));
    }
}

#[track_caller]
pub fn assert_failed(output: Output, message: &str) {
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(1) && error.contains(message),
        "{}: {error}",
        output.status
    );
}

pub fn batch(items: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let items = Vec::from_iter(items.iter().map(AsRef::as_ref)).join(&b',');
    [format!(r#"{{"api_key":"{KEY}","batch":["#).as_bytes(), &items, b"]}"].concat()
}

/// `more` is further members, each with a comma before it.
pub fn event(name: &str, more: &str) -> String {
    format!(r#"{{"event":"{name}","distinct_id":"user-1"{more}}}"#)
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut out).unwrap();
    out
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("no string: {value}"))
}

#[track_caller]
pub fn time(value: &Value) -> Timestamp {
    Timestamp::parse(text(value)).unwrap()
}

pub fn properties(row: &Value) -> Value {
    serde_json::from_str(text(&row["properties"])).unwrap()
}

pub fn column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| text(&row[name])).collect()
}
