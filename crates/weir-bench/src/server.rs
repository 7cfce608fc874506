//! The server under test, with its default settings, seen from outside.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tempfile::TempDir;

use crate::workload::KEY;

pub struct Server {
    pub url: String,
    program: PathBuf,
    process: Child,
    dir: TempDir,
}

impl Server {
    pub fn start(program: &Path) -> Result<Self> {
        // Beside the program, since the usual place for temporary files may be in memory.
        let dir = tempfile::tempdir_in(program.parent().context("the program has no directory")?)?;
        let process = Command::new(program)
            .args(["serve", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--key", KEY])
            .env("WEIR_DATA", dir.path())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut server = Self { url: String::new(), program: program.into(), process, dir };
        let mut log = BufReader::new(server.process.stderr.take().context("no log")?).lines();
        while server.url.is_empty() {
            let line = log.next().context("the server did not start")??;
            let entry: Value = serde_json::from_str(&line).with_context(|| line.clone())?;
            server.url = entry["capture"].as_str().unwrap_or_default().into();
        }
        thread::spawn(move || log.map_while(Result::ok).for_each(|line| eprintln!("{line}")));
        Ok(server)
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
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let line =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
        Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
    }

    /// With the index of identities and the receipts.
    pub fn stored_bytes(&self) -> Result<u64> {
        let files = fs::read_dir(self.dir.path().join("store/parts"))?;
        files.map(|file| Ok(file?.metadata()?.len())).sum()
    }

    fn ask(&self, arguments: &[&str]) -> Result<Value> {
        let output = Command::new(&self.program)
            .args(arguments)
            .arg("--data")
            .arg(self.dir.path())
            .output()?;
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

/// In user and kernel mode, over all threads.
fn cpu_seconds_of(pid: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat.rsplit_once(") ").context("an unknown form of /proc/pid/stat")?;
    let ticks =
        fields.split(' ').skip(11).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}
