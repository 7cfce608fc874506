//! The server under test, with its default settings, seen from outside.

use std::fs;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::workload::KEY;

/// Three times the default `shutdown_timeout`.
const STOP_DEADLINE: Duration = Duration::from_secs(30);

pub struct Server {
    pub url: String,
    pub admin_url: String,
    program: PathBuf,
    process: Child,
    dir: TempDir,
}

impl Server {
    pub fn start(program: &Path) -> Result<Self> {
        let (server, log) = Self::start_with(program, |command| command)?;
        thread::spawn(move || log.iter().for_each(|line| eprintln!("{line}")));
        Ok(server)
    }

    /// Also returns its log, without what a normal start says.
    pub fn start_with(
        program: &Path,
        adjust: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<(Self, Receiver<String>)> {
        // Beside the program, since the usual place for temporary files may be in memory.
        let dir = tempfile::tempdir_in(program.parent().context("the program has no directory")?)?;
        let process = adjust(&mut Command::new(program))
            .args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--key", KEY])
            .env("WEIR_DATA", dir.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let (url, admin_url) = Default::default();
        let mut server = Self { url, admin_url, program: program.into(), process, dir };
        let mut log = BufReader::new(server.process.stderr.take().context("no log")?).lines();
        let (lines, receiver) = mpsc::channel();
        while server.url.is_empty() {
            let said = || Vec::from_iter(receiver.try_iter()).join("\n");
            let line =
                log.next().with_context(|| format!("the server did not start\n{}", said()))??;
            let entry: Value = serde_json::from_str(&line).with_context(|| line.clone())?;
            server.url = entry["capture"].as_str().unwrap_or_default().into();
            server.admin_url = entry["admin"].as_str().unwrap_or_default().into();
            if entry["level"] != "INFO" {
                lines.send(line)?;
            }
        }
        let text = |line: io::Result<_>| line.unwrap_or_else(|it| format!("unreadable: {it}"));
        thread::spawn(move || log.map(text).try_for_each(|line| lines.send(line)));
        Ok((server, receiver))
    }

    pub fn stop_gently(&mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        let told = Instant::now();
        while self.process.try_wait()?.is_none() {
            ensure!(told.elapsed() < STOP_DEADLINE, "it runs {STOP_DEADLINE:?} after SIGTERM");
            sleep(Duration::from_millis(50));
        }
        let status = self.process.wait()?;
        ensure!(status.success(), "it ended with {status}");
        Ok(())
    }

    pub fn wait_until_stored(&self) -> Result<()> {
        loop {
            let status = self.ask(&["status", "--json"])?;
            let is_counted = status["health"] != "unknown";
            ensure!(!is_counted || status["health"] == "ok", "the server is not well: {status}");
            if is_counted && status["accounting"]["pending"] == 0 {
                return Ok(());
            }
            // Each question costs ClickHouse a query, which would count against it.
            let pending = status["accounting"]["pending"].as_u64().unwrap_or(0);
            sleep(Duration::from_millis((pending / 200).clamp(50, 5_000)));
        }
    }

    /// The merges that the load has caused are part of its cost, and so is the follower's work.
    pub fn wait_until_idle(&self) -> Result<()> {
        // A query waits for the follower.
        self.ask(&["sql", "SELECT 1", "--format", "json"])?;
        loop {
            let before = self.cpu_seconds()?;
            sleep(Duration::from_secs(2));
            if self.cpu_seconds()? - before < 0.1 {
                return Ok(());
            }
        }
    }

    pub fn count_rows(&self, table: &str) -> Result<usize> {
        let query = format!("SELECT count(person_id) AS n FROM {table} WHERE properties <> '{{}}'");
        let answer = self.ask(&["sql", &query, "--format", "json"])?;
        Ok(answer["n"].as_u64().context("no count")? as usize)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        cpu_seconds_of(self.process.id())
    }

    pub fn peak_memory_bytes(&self) -> Result<u64> {
        peak_memory_bytes_of(self.process.id())
    }

    /// With the index of identities and the receipts.
    pub fn stored_bytes(&self) -> Result<u64> {
        let files = fs::read_dir(self.dir.path().join("store/parts"))?;
        files.map(|file| Ok(file?.metadata()?.len())).sum()
    }

    pub fn command(&self, arguments: &[&str]) -> io::Result<Output> {
        self.prepare(arguments).output()
    }

    pub fn prepare(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.args(arguments).arg("--data").arg(self.dir.path());
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> Result<Value> {
        let output = self.command(arguments)?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Err(error) = self.process.kill().and_then(|()| self.process.wait()) {
            eprintln!("the server could not be stopped: {error}");
        }
    }
}

pub fn services_cpu_seconds(dir: &Path) -> Result<Vec<(&'static str, f64)>> {
    let of = |name| {
        let pid = fs::read_to_string(dir.join(format!("{name}.pid"))).context(name)?;
        Ok((name, cpu_seconds_of(pid.trim().parse()?)?))
    };
    ["kafka-1", "clickhouse"].map(of).into_iter().collect()
}

pub fn peak_memory_bytes_of(pid: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
}

/// In user and kernel mode, over all threads and the children that have ended.
fn cpu_seconds_of(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("an unknown form of /proc/pid/stat")?;
    let ticks =
        fields.split(' ').skip(11).take(4).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
