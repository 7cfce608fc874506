//! `weir drill`: five faults against a scratch server, and whether each is survived or reported.

mod faults;
mod scratch;

use std::time::Instant;

use anyhow::Result;

use self::scratch::Scratch;
use super::{conclude, print, printable};

/// Returns its numbers, or else what was missed.
type Fault = fn(&mut Scratch) -> Result<String>;

const FAULTS: [(&str, &str, Fault); 5] = [
    ("Kill", "the server gets SIGKILL three times under load", faults::kill),
    ("Full disk", "another file takes all its room under load", faults::full_disk),
    ("Poison event", "one item in a request of 100 is no event", faults::poison),
    ("Hot key", "one user sends 20,000 events at once", faults::hot_key),
    ("Stalled store", "the store cannot write, and events keep coming", faults::stalled_store),
];

pub fn run() -> Result<()> {
    print(
        "Each fault gets a scratch server of its own, with the default settings. No other Weir is \
         touched.\n",
    )?;
    let (started, mut misses) = (Instant::now(), 0);
    for (name, what, fault) in FAULTS {
        print(format!("\n{name}: {what}\n"))?;
        let mut scratch = Scratch::start()?;
        match fault(&mut scratch) {
            Ok(numbers) => {
                print(String::from_iter(numbers.lines().map(|it| format!("  ok    {it}\n"))))?
            }
            Err(miss) => {
                misses += 1;
                let (miss, dir) = (printable(&format!("{miss:#}")), scratch.keep());
                print(format!(
                    "  MISS  {miss}\n        Its data and log are in {}\n",
                    dir.display()
                ))?;
            }
        }
    }
    let (count, seconds) = (FAULTS.len(), started.elapsed().as_secs());
    let summary =
        format!("\n{} of {count} survived or reported, in {seconds} s.\n", count - misses);
    conclude(summary, misses == 0)
}
