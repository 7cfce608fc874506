//! A server under test, and what tests of it share.

mod failure;
mod http;
mod rows;
mod using;
mod waiting;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub use self::http::*;
pub use self::rows::*;
pub use self::using::*;
pub use self::waiting::*;
use crate::services::{PARTITIONS, Services};

pub const KEY: &str = "test_key";
pub const TOKEN: &str = "test-admin-token";

pub type Settings = BTreeMap<String, String>;

/// `WEIR_TEST_PROGRAM` names another build, to show that a test fails without its fix.
pub fn program() -> PathBuf {
    std::env::var_os("WEIR_TEST_PROGRAM").unwrap_or(env!("CARGO_BIN_EXE_weir").into()).into()
}

/// A server on a directory of its own, and on ports that the system chooses.
pub struct Weir {
    pub program: PathBuf,
    pub home: TempDir,
    pub settings: Settings,
    pub url: String,
    pub admin_url: String,
    services: Option<Arc<Services>>,
    process: Option<Child>,
}

impl Weir {
    pub fn start() -> Self {
        Self::new().started()
    }

    /// Not yet started.
    pub fn new() -> Self {
        failure::remember();
        let (home, settings) = (tempfile::tempdir().unwrap(), Settings::new());
        Self {
            program: program(),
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
        if let Some(cluster) = &services.clickhouse_cluster {
            weir.set("CLICKHOUSE_CLUSTER", cluster);
        }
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
        self.launch_with(&[]);
    }

    pub fn launch_with(&mut self, flags: &[&str]) {
        let file = |name| File::create(self.home.path().join(name)).unwrap();
        let mut serve = self.serve();
        serve.args(flags);
        // Kept at once, so that one which is slow to start still ends with the test.
        self.process = Some(serve.stdout(file("stdout")).stderr(file("stderr")).spawn().unwrap());
        let line = until("the server runs", || {
            let ended = self.process.take_if(|it| it.try_wait().unwrap().is_some());
            assert!(ended.is_none(), "it ended: {}", self.output("stderr"));
            let log = self.output("stderr");
            serde_json::from_str::<Value>(log.lines().find(|it| it.contains("Weir is running"))?)
                .ok()
        });
        let url = |name| line[name].as_str().map(String::from);
        (self.url, self.admin_url) = (
            url("capture").or(url("worker")).unwrap_or_default(),
            url("admin").unwrap_or_default(),
        );
    }

    pub fn serve(&self) -> Command {
        let mut command = self.command(&["serve"]);
        command.envs(&self.settings);
        command
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).env_clear().current_dir(self.home.path());
        // No test needs the system's authorities, and loading them is most of the cost of a start.
        command.env("SSL_CERT_FILE", "/dev/null");
        command
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().unwrap())
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        kill_process(self.pid(), signal).unwrap();
        self.wait_until_ended()
    }

    pub fn wait_until_ended(&mut self) -> ExitStatus {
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
        // Canaries have no project.
        services
            .clickhouse("SELECT uniqExact(_part) FROM db.event_rows WHERE project != ''")
            .parse()
            .unwrap()
    }

    /// Writes a file where commands run.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.home.path().join(name), content).unwrap();
    }

    /// In the order of their names.
    pub fn files(&self, dir: &str, prefix: &str, suffix: &str) -> Vec<PathBuf> {
        let names = weir_fs::Fs::list(&weir_fs::OsFs, &self.data(dir)).unwrap().into_iter();
        let names = names.filter(|name| name.starts_with(prefix) && name.ends_with(suffix));
        names.map(|name| self.data(dir).join(name)).collect()
    }
}

impl Drop for Weir {
    fn drop(&mut self) {
        if self.process.is_some() {
            self.stop(Signal::KILL);
            if std::thread::panicking() {
                eprintln!("The server's log:\n{}", self.output("stderr"));
                failure::repeat();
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
