//! Walking a shell command's syntax tree. What is not understood is never taken to be harmless.

use std::path::{Path, PathBuf};

use tree_sitter::{Node, Parser};

use super::Operation;
use super::survey::{Change, MAX_FILES, Subject, Survey};
use super::words::{self, Variables, Word};
use crate::base::protocol::Risk;
use crate::base::secrets;

/// Stands for the command's own temporary folder.
pub const SCRATCH: &str = "/dev/scratch";
const MAX_BYTES: usize = 100_000;
const MAX_DEPTH: usize = 150;
/// A loop is followed for each of up to this many values.
const MAX_ROUNDS: usize = 500;
/// The most syntax nodes and words that are looked at.
const MAX_WORK: usize = 10 * MAX_FILES;

pub(super) struct Shell<'a> {
    pub survey: &'a mut Survey,
    /// `None` once it cannot be told.
    pub folder: Option<PathBuf>,
    pub variables: Variables,
    /// The statement in hand, with any text that it feeds to its program.
    pub statement: String,
    /// Whether a loop over files is being followed, in which a variable may be set anew.
    looping: bool,
    pub depth: usize,
    work: usize,
}

pub(super) fn survey(command: &str, survey: &mut Survey) {
    let home = dirs::home_dir().map(|home| Word::plain(&home.to_string_lossy()));
    let variables = [("HOME".into(), home), ("TMPDIR".into(), Some(Word::plain(SCRATCH)))].into();
    let mut shell =
        Shell { folder: None, survey, variables, statement: String::new(), looping: false, depth: 0, work: 0 };
    shell.enter(Some(shell.survey.settings.workspace.clone()));
    shell.script(command);
}

impl Shell<'_> {
    pub fn unreadable(&mut self, reason: &str) {
        self.survey.unbounded(Risk::High, Operation::Delete, reason);
    }

    pub fn script(&mut self, source: &str) {
        let mut parser = Parser::new();
        let is_ready = source.len() <= MAX_BYTES && parser.set_language(&tree_sitter_bash::LANGUAGE.into()).is_ok();
        // The shell joins continued lines before it splits words, and the grammar after.
        let source = source.replace("\\\n", "");
        match is_ready.then(|| parser.parse(&source, None)).flatten() {
            None => self.unreadable("is too long to check"),
            Some(tree) => {
                if tree.root_node().has_error() || source.contains(['\0', '\r']) {
                    self.unreadable("has shell syntax that Hestia cannot follow");
                }
                self.walk(tree.root_node(), &source);
            }
        }
    }

    pub fn enter(&mut self, folder: Option<PathBuf>) {
        self.variables.insert("PWD".into(), folder.as_ref().map(|folder| Word::plain(&folder.to_string_lossy())));
        self.folder = folder;
    }

    /// Follows what happens in another process, whose folder and variables are its own.
    pub fn apart(&mut self, follow: impl FnOnce(&mut Self)) {
        let before = (self.folder.clone(), self.variables.clone());
        follow(self);
        (self.folder, self.variables) = before;
    }

    pub fn path(&self, word: &Word) -> Option<PathBuf> {
        let folder = self.folder.as_deref().or(Some(Path::new("/")).filter(|_| word.text.starts_with('/')));
        folder.filter(|_| word.known).map(|folder| folder.join(&word.text))
    }

    pub fn read(&mut self, word: &Word) {
        match self.path(word) {
            Some(path) if word.text.len() <= 4096 => self.survey.read(&path),
            _ if word.text.contains("HESTIA_HOME") => self.survey.forbid_own("reads Hestia's own files"),
            _ if secrets::is_named_as_one(&Path::new("/").join(&word.text)) => {
                self.survey.raise(Risk::High, "reads secrets")
            }
            _ => {}
        }
    }

    pub fn change(&mut self, word: &Word, change: Change) {
        let (operation, verb) = match change {
            Change::Delete => (Operation::Delete, "deletes"),
            Change::Move => (Operation::Move, "moves"),
            Change::Edit => (Operation::Write, "changes"),
            Change::Replace | Change::Wipe => (Operation::Write, "may overwrite"),
        };
        match self.path(word) {
            Some(path) => self.survey.change(&path, change, word.wildcard.clone()),
            None => {
                let may_leave =
                    word.text.starts_with(['/', '~']) || word.text.contains("..") || word.text.contains("HOME");
                let risk =
                    if matches!(change, Change::Edit | Change::Move) && !may_leave { Risk::Medium } else { Risk::High };
                self.read(word);
                self.survey.unbounded(risk, operation, &format!("{verb} files that cannot be told beforehand"));
            }
        }
    }

    fn words(&mut self, node: Node, source: &str) -> Vec<Word> {
        self.walk(node, source);
        let words = words::expand(node, source, &self.variables, self.folder.as_deref(), false);
        self.work += words.len();
        words
    }

    fn all_words(&mut self, node: Node, field: &str, source: &str) -> Vec<Word> {
        let nodes: Vec<_> = node.children_by_field_name(field, &mut node.walk()).collect();
        nodes.into_iter().flat_map(|node| self.words(node, source)).collect()
    }

    fn children(&mut self, node: Node, source: &str) {
        node.named_children(&mut node.walk()).for_each(|child| self.walk(child, source));
    }

    /// Whether there is room to go one level deeper.
    pub fn has_room(&mut self) -> bool {
        self.work += 1;
        let has_room = self.depth < MAX_DEPTH && self.work < MAX_WORK;
        if !has_room && self.work < usize::MAX / 2 {
            self.work = usize::MAX / 2;
            self.unreadable("is too involved to check");
        }
        has_room
    }

    fn walk(&mut self, node: Node, source: &str) {
        if !self.has_room() {
            return;
        }
        self.depth += 1;
        let text = &source[node.byte_range()];
        match node.kind() {
            "command" | "redirected_statement" => self.statement(node, source),
            "file_redirect" => {
                if !self.redirect(node, source, false).is_empty() {
                    self.unreadable("has shell syntax that Hestia cannot follow");
                }
            }
            "pipeline" => {
                node.named_children(&mut node.walk()).for_each(|part| self.apart(|shell| shell.walk(part, source)))
            }
            "subshell" | "command_substitution" | "process_substitution" => {
                self.apart(|shell| shell.children(node, source))
            }
            "for_statement" => self.repeat(node, source),
            "variable_assignment" => self.assign(node, source, true),
            "function_definition" => {
                let name = node.child_by_field_name("name").map_or("", |name| &source[name.byte_range()]);
                if text.contains(&format!("{name}|{name}")) || text.contains(&format!("{name} | {name}")) {
                    self.survey.raise(Risk::High, "starts itself without end");
                }
                // It may be called from anywhere, and with anything.
                self.apart(|shell| {
                    shell.variables.retain(|name, _| ["HOME", "TMPDIR"].contains(&name.as_str()));
                    shell.children(node, source);
                });
                self.survey.unbounded(Risk::Medium, Operation::Run, "defines a function");
            }
            "variable_name"
                if secrets::is_variable(text, "")
                    && !self.variables.contains_key(text)
                    && std::env::var_os(text).is_some()
                    || text.ends_with("_KEY") =>
            {
                self.survey.access.credentials = true;
                self.survey.raise(Risk::High, &format!("reads the secret in {text}"));
            }
            "heredoc_body"
                if text.contains('`')
                    && node
                        .prev_named_sibling()
                        .is_some_and(|start| !source[start.byte_range()].contains(['\'', '"', '\\'])) =>
            {
                self.unreadable("runs a command inside a here-document");
            }
            _ => self.children(node, source),
        }
        self.depth -= 1;
    }

    fn assign(&mut self, node: Node, source: &str, lasts: bool) {
        let name = node.child_by_field_name("name").map_or("", |name| &source[name.byte_range()]);
        let value = node.child_by_field_name("value").and_then(|value| {
            self.walk(value, source);
            words::expand(value, source, &self.variables, None, true).pop().filter(|word| word.known)
        });
        let steers =
            ["PATH", "IFS", "ENV", "LD_", "DYLD_", "BASH", "GIT_", "PAGER", "LESS", "EDITOR", "GLOBIGNORE", "PS4"];
        if steers.iter().any(|start| name.starts_with(start)) || name.ends_with("PATH") {
            self.survey.unbounded(Risk::Medium, Operation::Run, &format!("sets {name}"));
        }
        if lasts {
            // A second assignment may lie on a branch that is not taken.
            let is_first = self.looping || !self.variables.contains_key(name);
            self.variables.insert(name.to_owned(), value.filter(|_| is_first));
        }
    }

    fn repeat(&mut self, node: Node, source: &str) {
        let name = node.child_by_field_name("variable").map_or("", |name| &source[name.byte_range()]);
        let mut values = self.all_words(node, "value", source);
        if values.is_empty() || values.len() > MAX_ROUNDS {
            values = vec![Word::unknown("")];
        }
        let was_looping = std::mem::replace(&mut self.looping, true);
        for value in values {
            self.variables.insert(name.to_owned(), Some(value).filter(|value| value.known));
            node.child_by_field_name("body").into_iter().for_each(|body| self.walk(body, source));
        }
        self.looping = was_looping;
    }

    /// Gives the words after its target, which the grammar takes for part of it and the shell for arguments.
    fn redirect(&mut self, node: Node, source: &str, is_silent: bool) -> Vec<Word> {
        let operator = node.children(&mut node.walk()).find(|part| !part.is_named()).map_or("", |part| part.kind());
        let mut targets = node.children_by_field_name("destination", &mut node.walk()).collect::<Vec<_>>().into_iter();
        for target in targets.next().map(|target| self.words(target, source)).unwrap_or_default() {
            let host =
                ["/dev/tcp/", "/dev/udp/"].iter().find_map(|start| target.text.strip_prefix(start)?.split('/').next());
            match operator {
                _ if let Some(host) = host => {
                    self.survey.connect(&[host.to_owned()], Subject::Unknown, "sends data over the network")
                }
                ">&" | "<&" if target.text == "-" || target.text.parse::<u8>().is_ok() => {}
                "<" => self.read(&target),
                ">>" | "&>>" => self.change(&target, Change::Edit),
                _ => self.change(&target, if is_silent { Change::Wipe } else { Change::Replace }),
            }
        }
        targets.flat_map(|extra| self.words(extra, source)).collect()
    }

    /// A command, or any statement with redirects.
    fn statement(&mut self, node: Node, source: &str) {
        let body = if node.kind() == "command" { Some(node) } else { node.child_by_field_name("body") };
        // A redirect after a list or a pipeline belongs to its last command.
        let last = std::iter::successors(body, |part| {
            part.named_children(&mut part.walk()).last().filter(|_| ["list", "pipeline"].contains(&part.kind()))
        });
        let printed = last.last().map_or("", |last| &source[last.byte_range()]);
        let is_silent = ["", ":", "true", "echo", "echo -n", "cat /dev/null", "printf"]
            .contains(&printed.trim_end_matches(['"', '\'', ' ']));
        let command = body.filter(|body| body.kind() == "command");
        self.statement = source[node.byte_range()].to_owned();
        body.filter(|_| command.is_none()).into_iter().for_each(|body| self.walk(body, source));
        let mut words = command
            .map(|command| {
                [self.all_words(command, "name", source), self.all_words(command, "argument", source)].concat()
            })
            .unwrap_or_default();
        let holders = [node].into_iter().chain(command.filter(|command| *command != node));
        for part in holders.flat_map(|holder| holder.named_children(&mut holder.walk()).collect::<Vec<_>>()) {
            match part.kind() {
                "file_redirect" => {
                    let extra = self.redirect(part, source, is_silent);
                    if command.is_none() && !extra.is_empty() {
                        self.unreadable("has shell syntax that Hestia cannot follow");
                    }
                    words.extend(extra);
                }
                "variable_assignment" => self.assign(part, source, false),
                "heredoc_redirect" | "herestring_redirect" => {
                    words.extend(self.all_words(part, "argument", source));
                    self.walk(part, source);
                }
                "subshell" if command.is_some() => self.walk(part, source),
                _ => {}
            }
        }
        if command.is_some() {
            // A here-document after a list lies outside the node of the command that it feeds.
            let outer = std::iter::successors(Some(node), Node::parent)
                .take(3)
                .find(|outer| outer.kind() == "redirected_statement");
            self.statement = source[outer.unwrap_or(node).byte_range()].to_owned();
            self.command(&words);
        }
    }
}
