//! What a process costs, as Linux counts it.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result};

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn in_file(path: &Path) -> Result<Self> {
        let pid = fs::read_to_string(path).with_context(|| path.display().to_string())?;
        Ok(Self(pid.trim().parse()?))
    }

    /// The CPU time used so far, in user and kernel mode, by all threads and all exited children.
    pub fn cpu_seconds(self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0))?;
        let (_, fields) = stat.rsplit_once(") ").context("an unknown form of /proc/pid/stat")?;
        let ticks =
            fields.split(' ').skip(11).take(4).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    pub fn peak_memory_bytes(self) -> Result<u64> {
        self.size("VmHWM:")
    }

    pub fn memory_bytes(self) -> Result<u64> {
        self.size("VmRSS:")
    }

    /// The part of [`Self::memory_bytes`] that is not the files of the program and its libraries.
    pub fn anonymous_bytes(self) -> Result<u64> {
        self.size("RssAnon:")
    }

    /// How many cores the process keeps busy, measured from now.
    pub fn cores_over(self, time: Duration) -> Result<f64> {
        let before = self.cpu_seconds()?;
        sleep(time);
        Ok((self.cpu_seconds()? - before) / time.as_secs_f64())
    }

    /// Waits until the process uses under 5% of a core, so its background merges count as cost.
    pub fn wait_until_idle(self) -> Result<()> {
        while self.cores_over(Duration::from_secs(2))? >= 0.05 {}
        Ok(())
    }

    fn size(self, name: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0))?;
        let line = status.lines().find_map(|line| line.strip_prefix(name));
        let line = line.with_context(|| format!("the process has no {name}"))?;
        Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
    }
}
