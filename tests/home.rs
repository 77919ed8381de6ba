//! A throwaway home and workspace in which to run the program.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::Value;
use tempfile::TempDir;

pub struct Home {
    root: TempDir,
    /// llama.cpp's threads spin while they wait, so tests take turns.
    _alone: MutexGuard<'static, ()>,
}

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub json: Value,
    pub stderr: String,
}

pub fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let (json, stderr) =
        (serde_json::from_slice(&output.stdout).unwrap_or_default(), String::from_utf8_lossy(&output.stderr).into());
    Run { code: output.status.code().expect("an exit, not a signal"), json, stderr }
}

impl Home {
    pub fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let home = Self { _alone: TURN.lock().unwrap_or_else(PoisonError::into_inner), root: TempDir::new().unwrap() };
        ["home", "work"].iter().for_each(|name| std::fs::create_dir(home.path(name)).unwrap());
        home
    }

    /// A path under `home` or `work`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The files of the home that have a text, in any case.
    pub fn holders(&self, text: &str) -> Vec<PathBuf> {
        let files = ignore::WalkBuilder::new(self.path("home")).standard_filters(false).build().flatten();
        let has_it = |bytes: Vec<u8>| bytes.windows(text.len()).any(|part| part.eq_ignore_ascii_case(text.as_bytes()));
        files.map(|entry| entry.into_path()).filter(|path| std::fs::read(path).is_ok_and(has_it)).collect()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hestia"));
        command.args(arguments).current_dir(self.path("work")).env("HESTIA_HOME", self.path("home"));
        command.env_remove("HESTIA_PROFILE").env_remove("HESTIA_USER").stdin(Stdio::null());
        command
    }

    pub fn json(&self, arguments: &[&str]) -> Run {
        run(self.command(arguments).arg("--json"))
    }

    /// `hestia ask` on SmolLM2-135M, which is fetched if need be.
    pub fn asking(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&["ask", "--json", "--model", "smollm2-135m"]);
        command.args(arguments);
        command
    }

    pub fn ask(&self, arguments: &[&str]) -> Run {
        run(&mut self.asking(arguments))
    }
}

impl Run {
    #[track_caller]
    pub fn done(self) -> Value {
        assert_eq!(self.code, 0, "{self:?}");
        self.json
    }

    #[track_caller]
    pub fn fails(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.stderr.contains(cause), "expected {code} and {cause:?}: {self:?}");
    }
}
