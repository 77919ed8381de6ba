//! A checkpoint of an unchanged tree against `git status` on it, at 50,000 files and at a tenth of that.
//!
//!     cargo bench --features internals --bench checkpoint

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hestia::internals::Checkpoints;

fn median_ms(mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..11 {
        let began = Instant::now();
        work()?;
        times.push(1e3 * began.elapsed().as_secs_f64());
    }
    times.sort_by(f64::total_cmp);
    Ok(times[5])
}

fn main() -> Result<()> {
    for files in [5000, 50_000] {
        let root = tempfile::tempdir()?;
        let workspace = root.path().canonicalize()?.join("work");
        for number in 0..files {
            let folder = workspace.join(format!("part{}/unit{}", number / 1000, number / 50));
            std::fs::create_dir_all(&folder)?;
            std::fs::write(folder.join(format!("file{number}.txt")), format!("line {number}\n").repeat(40))?;
        }
        // Both tools read a file again while its time is too recent to trust.
        std::thread::sleep(Duration::from_secs(4));
        let git = |arguments: &str| {
            let settings = "-c user.name=bench -c user.email=bench@example.test -c gc.auto=0".split(' ');
            ensure!(
                Command::new("git")
                    .args(settings.chain(arguments.split(' ')))
                    .current_dir(&workspace)
                    .output()?
                    .status
                    .success(),
                "git {arguments} failed"
            );
            Ok(())
        };
        ["init", "add .", "commit -qm all"].into_iter().try_for_each(git)?;
        let store = Checkpoints {
            folder: root.path().join("store"),
            workspace: workspace.clone(),
            skipped: Vec::new(),
            max_bytes: 1_000_000_000,
        };
        let began = Instant::now();
        store.take(vec![workspace.clone()])?;
        let first = began.elapsed().as_secs_f64();
        // The time until the action may start, and then with the look at what it has changed.
        let mut starts = Vec::new();
        let whole = median_ms(|| {
            let began = Instant::now();
            store
                .take(vec![workspace.clone()])?
                .around("bench", 0, || starts.push(1e3 * began.elapsed().as_secs_f64()))?
                .1
                .map(drop)
        })?;
        starts.sort_by(f64::total_cmp);
        let (checkpoint, status) = (starts[5], median_ms(|| git("status"))?);
        println!(
            "{files} files: git status {status:.0} ms, checkpoint {checkpoint:.0} ms, ratio {:.2}; {whole:.0} ms with the look afterwards; the first took {first:.1} s",
            checkpoint / status
        );
        ensure!(files < 50_000 || checkpoint <= 2.0 * status, "the target is missed");
    }
    Ok(())
}
