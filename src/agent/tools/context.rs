//! What every tool works with: the workspace, memory, and long texts put by under a `saved:` name.

use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};

use super::processes::Processes;
use super::text_file::TextFile;
use crate::agent::schedule::DeliveryTargets;
use crate::agent::skills::Skills;
use crate::base::config::{self, private_folder};
use crate::base::protocol::{Cancel, Sink};
use crate::base::store::{Passage, Store};
use crate::base::text;
use crate::knowledge::extract::{self, Format};
use crate::knowledge::library::Library;
use crate::knowledge::memory::Memory;
use crate::knowledge::search;
use crate::safety::policy::Gate;
use crate::safety::sandbox::Workspace;

const SAVED: &str = "saved:";
const ID_LENGTH: usize = 6;
const EXTRACTED: usize = 8;
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct ToolContext {
    pub workspace: Workspace,
    pub memory: Memory,
    pub library: Library,
    /// What the library has put before the model in this turn.
    pub quoted: Mutex<Vec<Passage>>,
    /// The texts of the latest documents that were read, each with its path and time.
    pub extracted: Mutex<VecDeque<(PathBuf, SystemTime, String)>>,
    pub skills: Option<Skills>,
    pub web: config::Web,
    pub post: DeliveryTargets,
    pub saved: PathBuf,
    pub gate: Gate,
    pub processes: Processes,
    pub browser: super::browser::Shared,
    pub sight: super::sight::Sight,
    /// The most that one result puts before the model.
    pub result_bytes: usize,
}

impl ToolContext {
    pub fn new(workspace: Workspace, memory: Memory, library: Library, saved: PathBuf, result_bytes: usize) -> Self {
        let (quoted, extracted, skills, web, post, gate, processes, browser, sight) = Default::default();
        Self {
            workspace,
            memory,
            library,
            quoted,
            extracted,
            skills,
            web,
            post,
            saved,
            gate,
            processes,
            browser,
            sight,
            result_bytes,
        }
    }

    /// A desk on a throwaway folder, with no memory or library. Nothing there needs consent.
    pub fn elsewhere(&self, root: &Path, scratch: &Path) -> Result<Self> {
        let (store, workspace) = (std::sync::Arc::new(Store::in_memory()?), self.workspace.elsewhere(root)?);
        let memory =
            Memory::new(store.clone(), scratch.into(), config::Memory { enabled: false, ..Default::default() }, None);
        let mut settings = self.gate.settings();
        (settings.workspace, settings.mode) = (workspace.root().to_owned(), config::ApprovalMode::Off);
        let library = Library { senses: self.library.senses.clone(), ..Library::new(store, self.library.timeout) };
        let cx = Self {
            web: self.web.clone(),
            ..Self::new(workspace, memory, library, scratch.join("saved"), self.result_bytes)
        };
        cx.gate.configure(settings);
        Ok(cx)
    }

    pub fn quoted(&self) -> MutexGuard<'_, Vec<Passage>> {
        self.quoted.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Where an existing workspace file or a saved text is.
    pub fn locate(&self, name: &str) -> Result<PathBuf> {
        if let Some(id) = name.strip_prefix(SAVED) {
            let path = self.saved.join(id);
            ensure!(id.chars().all(char::is_alphanumeric) && path.is_file(), "{name} is no longer kept");
            return Ok(path);
        }
        let path = self.workspace.resolve(name)?;
        if !path.exists() {
            let files = self.workspace.list(self.workspace.root()).files;
            let same_name =
                files.iter().map(String::as_str).find(|file| Path::new(file).file_name() == path.file_name());
            match same_name.or_else(|| text::closest(name, files.iter().map(String::as_str))) {
                Some(near) => bail!("there is no file {name}; the nearest name is {near}"),
                None => bail!("there is no file {name}"),
            }
        }
        Ok(path)
    }

    /// A file's text. That of a document such as a PDF is extracted.
    pub fn read(&self, name: &str) -> Result<String> {
        self.text(name, |format| format.is_packed() && !format.is_media(), &Cancel::default(), &mut drop)
    }

    /// Like `read`, but a web page is without its markup too, a scan is read and a recording is listened to.
    pub fn readable(&self, name: &str) -> Result<String> {
        self.perceived(name, &Cancel::default(), &mut drop)
    }

    /// The same, for a caller that can show progress or stop it.
    pub fn perceived(&self, name: &str, cancel: &Cancel, sink: Sink) -> Result<String> {
        self.text(name, Format::needs_parser, cancel, sink)
    }

    fn text(&self, name: &str, is_extracted: fn(Format) -> bool, cancel: &Cancel, sink: Sink) -> Result<String> {
        ensure!(
            !self.is_guarded(name),
            "{name} may hold secrets or is kept by a rule, so it needs read_file and the user's consent"
        );
        let path = self.locate(name)?;
        if !is_extracted(Format::of(&path)) {
            return Ok(TextFile::open(path, name)?.text.replace("\r\n", "\n"));
        }
        let (time, mut kept) =
            (path.metadata()?.modified()?, self.extracted.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((.., text)) = kept.iter().find(|(own, at, _)| (own, at) == (&path, &time)) {
            return Ok(text.clone());
        }
        let document = extract::read_any(&path, self.library.senses.as_deref(), self.library.timeout, cancel, sink);
        let text = document.with_context(|| format!("cannot read {name}"))?.text();
        kept.push_front((path, time, text.clone()));
        kept.truncate(EXTRACTED);
        Ok(text)
    }

    /// Whether the gate has to be asked before a file is read.
    pub fn is_guarded(&self, name: &str) -> bool {
        let path = self.workspace.resolve(name).ok().filter(|_| !name.starts_with(SAVED));
        path.is_some_and(|path| path.is_file() && self.gate.guards(&path))
    }

    /// A workspace file that is to be changed.
    pub(in crate::agent) fn open(&self, name: &str) -> Result<TextFile> {
        ensure!(!name.starts_with(SAVED), "{name} can only be read");
        TextFile::open(self.locate(name)?, name)
    }

    pub(super) fn open_or_new(&self, name: &str) -> Result<TextFile> {
        let path = self.workspace.resolve(name)?;
        ensure!(!name.ends_with(std::path::is_separator), "{name} names a folder; give a file's name");
        if path.exists() || name.starts_with(SAVED) { self.open(name) } else { Ok(TextFile::new(path, name)) }
    }

    /// Puts a text or an image by, and gives the name under which tools can read it.
    pub fn save(&self, bytes: impl AsRef<[u8]>) -> Result<String> {
        private_folder(&self.saved)?;
        for entry in std::fs::read_dir(&self.saved)?.flatten() {
            if entry
                .metadata()
                .and_then(|facts| facts.modified())
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT_FOR))
            {
                drop(std::fs::remove_file(entry.path()));
            }
        }
        let id = text::random_id(ID_LENGTH);
        let mut file = tempfile::NamedTempFile::new_in(&self.saved)?;
        file.write_all(bytes.as_ref()).context("Cannot keep a long text. Free some disk space")?;
        file.persist(self.saved.join(&id))?;
        Ok(format!("{SAVED}{id}"))
    }

    /// `result`, or if it is long its start, its end and the parts that bear on `request`.
    pub fn shorten(&self, result: String, request: &str) -> String {
        if result.len() <= self.result_bytes {
            return result;
        }
        let third = self.result_bytes / 3;
        let (start, end) = (text::head(&result, third), text::tail(&result, third));
        let (start, end) = (
            start.rsplit_once('\n').map_or(start, |cut| cut.0),
            end.trim_end().split_once('\n').map_or(end, |cut| cut.1),
        );
        let middle = search::excerpt(&result[start.len()..result.len() - end.len()], &search::terms(request), third);
        let rest = match self.save(&result) {
            Ok(name) => format!("Read or search {name} for the rest"),
            Err(error) => format!("The rest is lost: {error:#}"),
        };
        let parts: Vec<_> = [start, &middle, end].into_iter().filter(|part| !part.is_empty()).collect();
        format!("{}\n[Cut from {} lines. {rest}.]", parts.join("\n[…]\n"), result.lines().count())
    }
}

/// The input that was piped in with a message about `files`, if any was, from the `folder` that keeps it.
pub fn piped_input(folder: &Path, files: &[String]) -> std::io::Result<Option<String>> {
    let mut ids = files.iter().filter_map(|name| name.strip_prefix(SAVED));
    ids.find(|id| id.chars().all(char::is_alphanumeric)).map(|id| std::fs::read_to_string(folder.join(id))).transpose()
}

/// A result as it was before it was shortened, while that is kept in `folder`.
pub fn whole_result(folder: &Path, result: &str) -> String {
    let id = result.rsplit_once("\n[Cut from ").and_then(|(_, note)| note.split_once(SAVED)?.1.get(..ID_LENGTH));
    let saved = id
        .filter(|id| id.chars().all(char::is_alphanumeric))
        .and_then(|id| std::fs::read_to_string(folder.join(id)).ok());
    saved.unwrap_or_else(|| result.to_owned())
}

/// Deletes the saved texts that `text` refers to.
pub fn forget_saved(folder: &Path, text: &str) {
    for id in text.split(SAVED).skip(1).filter_map(|rest| rest.get(..ID_LENGTH)) {
        if id.chars().all(char::is_alphanumeric) {
            drop(std::fs::remove_file(folder.join(id)));
        }
    }
}
