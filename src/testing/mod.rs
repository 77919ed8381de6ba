//! What the tests share: a real model, tiny made-up ones, a workspace and a hub.

#[path = "../../tests/loopback.rs"]
pub mod loopback;
#[path = "../../tests/samples.rs"]
pub mod samples;
pub mod synthetic;

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

use crate::agent::tools::ToolContext;
use crate::app::App;
use crate::base::config::{Launch, Paths};
use crate::inference::embed::MiniLm;
use crate::inference::models::Machine;
use crate::knowledge::memory::Memory;
use crate::safety::sandbox::Workspace;

/// An app on an empty home, with the user's own models folder.
pub fn app(home: &Path) -> App {
    let paths = Paths { home: home.into(), profile: home.into(), ..Paths::from_env(None, None).unwrap() };
    App::open(paths, false).unwrap()
}

/// SmolLM2-135M, fetched if need be.
pub fn small_model() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        app(TempDir::new().unwrap().path())
            .models
            .pull("smollm2-135m:Q8_0", &Machine::detect().unwrap(), &mut drop)
            .unwrap()
            .path
    });
    &PATH
}

/// all-MiniLM-L6-v2, fetched if need be.
pub fn embedder() -> MiniLm {
    app(TempDir::new().unwrap().path()).embedder(true, &mut drop).unwrap()
}

/// A user's memory in a home, searched by keywords only.
pub fn memory(home: &Path, user: &str) -> Memory {
    let mut app = app(home);
    app.paths.user = user.into();
    app.records(&mut drop).unwrap()
}

/// llama.cpp's threads spin while they wait, so engines that share cores crawl. Tests take turns.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn launch(model: &Path, home: &Path) -> Launch {
    app(home).choose(model.to_str(), &mut drop).unwrap().1
}

/// A workspace with some files, and a home beside it.
pub struct Folder {
    pub root: TempDir,
    pub cx: Arc<ToolContext>,
}

impl Folder {
    pub fn new(files: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        let (work, home) = (root.path().join("work"), root.path().join("home"));
        std::fs::create_dir(&work).unwrap();
        let memory = memory(&home, "");
        let library = crate::knowledge::library::Library::new(memory.store.clone(), std::time::Duration::from_secs(30));
        let cx = ToolContext::new(Workspace::new(&work, &home).unwrap(), memory, library, home.join("results"), 2000);
        let cx = Arc::new(ToolContext { skills: Some(app(&home).skills(false, &mut drop).unwrap()), ..cx });
        let folder = Self { root, cx };
        folder.configure(|_| {});
        files.iter().for_each(|(name, text)| folder.write(name, text));
        folder
    }

    /// Sets the gate up from the default settings, as `change` leaves them.
    pub fn configure(&self, change: impl FnOnce(&mut crate::base::config::Config)) {
        let mut app = app(&self.root.path().join("home"));
        change(&mut app.config);
        self.cx.gate.configure(
            crate::safety::policy::Settings::new(&app.config, &app.paths, self.cx.workspace.root(), None).unwrap(),
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.cx.workspace.root().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }
}

/// The whole message of the error that `result` has to be.
#[track_caller]
pub fn failure<T>(result: anyhow::Result<T>) -> String {
    format!("{:#}", result.err().expect("an error"))
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
