//! What a process uses, as Linux reports it.

use std::fs;
use std::time::Duration;

use super::ledger::Ledger;
use super::mebibytes;
use crate::Result;
use crate::report::Figures;

/// The unit of CPU time in `/proc`, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    /// User and system time, of all its threads.
    pub fn cpu(self) -> Result<Duration> {
        let stat = fs::read_to_string(self.file("stat"))?;
        let (_, after_name) = stat.rsplit_once(')').ok_or("stat has no command name")?;
        let ticks = after_name.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
        Ok(TICK * ticks.sum::<std::result::Result<u32, _>>()?)
    }

    /// Waits for a second in which it does next to nothing, and so for its background work.
    pub async fn at_rest(self) -> Result {
        for _ in 0..120 {
            let before = self.cpu()?;
            tokio::time::sleep(Duration::from_secs(1)).await;
            if self.cpu()? - before <= TICK * 2 {
                return Ok(());
            }
        }
        Err("the process never came to rest".into())
    }

    pub fn resident_mib(self) -> Result<f64> {
        Ok(mebibytes(self.number("status", "VmRSS:")? << 10))
    }

    /// The most that was resident since it started, or since [`Self::meter`].
    pub fn peak_mib(self) -> Result<f64> {
        Ok(mebibytes(self.number("status", "VmHWM:")? << 10))
    }

    /// What it has read from the disk itself, and not from the page cache.
    pub fn disk_read_mib(self) -> Result<f64> {
        Ok(mebibytes(self.number("io", "read_bytes:")?))
    }

    pub fn open_files(self) -> Result<usize> {
        Ok(fs::read_dir(self.file("fd"))?.count())
    }

    /// Counts CPU time and peak memory afresh.
    pub fn meter(self) -> Result<Meter> {
        fs::write(self.file("clear_refs"), "5")?;
        Ok(Meter { process: self, cpu_before: self.cpu()? })
    }

    fn number(self, file: &str, label: &str) -> Result<u64> {
        let text = fs::read_to_string(self.file(file))?;
        let line = text.lines().find_map(|line| line.strip_prefix(label));
        let number = line.and_then(|line| line.split_whitespace().next());
        Ok(number.ok_or("the process has ended")?.parse()?)
    }

    fn file(self, name: &str) -> String {
        format!("/proc/{}/{name}", self.0)
    }
}

pub struct Meter {
    process: Process,
    cpu_before: Duration,
}

impl Meter {
    pub fn cpu(&self) -> Result<Duration> {
        Ok(self.process.cpu()? - self.cpu_before)
    }

    /// Audits the ledger, and shares out the process's costs among its deliveries.
    pub fn figures(&self, ledger: &Ledger) -> Result<Figures> {
        let (cpu, peak_mib) = (self.cpu()?, self.process.peak_mib()?);
        let tally = ledger.audit()?;
        Ok(Figures { cpu_us: cpu.as_secs_f64() * 1e6 / tally.delivered as f64, peak_mib, tally })
    }
}
