//! What one command does, by its program: the table in `programs.toml`, and the programs that run others.

use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::Operation;
use super::shell::Shell;
use super::survey::{Change, Subject};
use super::words::Word;
use crate::base::protocol::Risk;
use crate::base::text::one_line;

const SYSTEM_FOLDERS: [&str; 6] = ["/bin", "/usr/bin", "/sbin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];
const MAX_SCRIPT_BYTES: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Does {
    Look,
    Read,
    Edit,
    Replace,
    Wipe,
    Delete,
    Run,
    Destroy,
    Network,
    Remote,
    System,
    Secrets,
    Own,
    Wrap,
    Shell,
    Interpret,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Program {
    names: String,
    #[serde(default)]
    when: String,
    does: Does,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    valued: String,
    #[serde(default)]
    outputs: String,
    #[serde(default)]
    skips: usize,
}

#[derive(Deserialize)]
struct Table {
    destructive_code: String,
    spawning_code: String,
    program: Vec<Program>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| toml::from_str(include_str!("programs.toml")).expect("a fixed file"));

fn fits(pattern: &str, text: &str) -> bool {
    pattern.is_empty() || Regex::new(&format!("(?s){pattern}")).expect("a fixed pattern").is_match(text)
}

fn lists(names: &str, name: &str) -> bool {
    names
        .split_whitespace()
        .any(|own| own == name || own.strip_suffix('*').is_some_and(|start| name.starts_with(start)))
}

/// A command's arguments, sorted out.
pub(super) struct Arguments {
    pub operands: Vec<Word>,
    /// Each option, with its value if it takes one.
    pub options: Vec<(String, Option<Word>)>,
    /// Where the first operand is.
    first: usize,
}

impl Arguments {
    /// `valued` lists the options that take a value.
    pub fn sort(words: &[Word], valued: &str) -> Self {
        let (mut sorted, mut rest) =
            (Self { operands: Vec::new(), options: Vec::new(), first: words.len() }, words.iter().enumerate());
        while let Some((at, word)) = rest.next() {
            let part = |text: &str| Word { text: text.to_owned(), ..word.clone() };
            if word.text == "--" {
                sorted.first = sorted.first.min(at + 1);
                sorted.operands.extend(rest.by_ref().map(|(_, word)| word.clone()));
            } else if !word.is_option() {
                sorted.first = sorted.first.min(at);
                sorted.operands.push(word.clone());
            } else if word.text.starts_with("--") || lists(valued, &word.text) {
                let (name, value) = word
                    .text
                    .split_once('=')
                    .map_or((word.text.as_str(), None), |(name, value)| (name, Some(part(value))));
                let value =
                    value.or_else(|| lists(valued, name).then(|| rest.next()).flatten().map(|(_, word)| word.clone()));
                sorted.options.push((name.to_owned(), value));
            } else {
                for (index, letter) in word.text.char_indices().skip(1) {
                    let (name, joined) = (format!("-{letter}"), &word.text[index + letter.len_utf8()..]);
                    if lists(valued, &name) {
                        let value = if joined.is_empty() {
                            rest.next().map(|(_, word)| word.clone())
                        } else {
                            Some(part(joined))
                        };
                        sorted.options.push((name, value));
                        break;
                    }
                    sorted.options.push((name, None));
                }
            }
        }
        sorted
    }

    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(name, _)| lists(names, name))
    }

    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Word> {
        self.options.iter().filter(|(name, _)| lists(names, name)).filter_map(|(_, value)| value.as_ref())
    }
}

fn joined(words: &[Word]) -> String {
    words.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ")
}

/// The hosts that a command names, or none unless all that it may reach is named.
fn hosts(name: &str, arguments: &Arguments) -> Vec<String> {
    let operands = arguments.operands.iter().map(|word| (word, true));
    let words = operands.chain(arguments.options.iter().filter_map(|(_, value)| Some((value.as_ref()?, false))));
    let mut hosts = Vec::new();
    for (index, (word, is_operand)) in words.enumerate() {
        let is_bare =
            is_operand && (lists("curl wget", name) || index == 0 && lists("ssh sftp ftp telnet nc ncat ping", name));
        let is_remote =
            is_operand && word.text.split_once(':').is_some_and(|(host, _)| !host.is_empty() && !host.contains('/'));
        let address = match () {
            () if word.text.contains("://") && is_operand => word.text.clone(),
            () if is_remote && lists("scp rsync git", name) => {
                format!("ssh://{}", word.text.split(':').next().unwrap_or_default())
            }
            () if is_bare => format!("http://{}", word.text),
            () => continue,
        };
        match url::Url::parse(&address).ok().and_then(|url| Some(url.host_str()?.to_lowercase())).filter(|_| word.known)
        {
            Some(host) => hosts.push(host),
            None => return Vec::new(),
        }
    }
    let reroutes =
        "--proxy* --socks* --resolve --connect-to --config --url --input-file --unix-socket --rsh --preproxy --doh-url";
    let short = match name {
        "curl" => "-x -K",
        "wget" => "-i -e",
        _ => "-o -J -F -e -x -L -R -D -S",
    };
    if arguments.has(reroutes) || arguments.has(short) { Vec::new() } else { hosts }
}

impl Shell<'_> {
    pub(super) fn command(&mut self, words: &[Word]) {
        let Some((program, rest)) = words.split_first().filter(|_| self.has_room()) else { return };
        if !program.known {
            return self.unreadable("runs a program that cannot be told beforehand");
        }
        let (path, is_known) = (Path::new(&program.text), words.iter().all(|word| word.known));
        let name = path.file_name().and_then(|name| name.to_str()).unwrap_or(&program.text);
        let subject = if is_known { Subject::Command(joined(words)) } else { Subject::Unknown };
        self.survey.add(Risk::Low, Operation::Run, Subject::Command(joined(words)), "runs a program that only reads");
        self.depth += 1;
        if program.text.contains('/')
            && !path.parent().is_some_and(|folder| SYSTEM_FOLDERS.iter().any(|own| folder == Path::new(own)))
        {
            self.run(&program.text, subject.clone());
            self.file_of_code(program, None);
        }
        match name {
            "cd" | "pushd" | "popd" => self.change_folder(name, rest),
            "find" => self.find(rest),
            "cp" | "mv" | "ln" | "install" => self.transfer(name, rest),
            "dd" => self.dd(rest),
            "read" | "mapfile" | "readarray" | "getopts" => {
                self.variables.extend(rest.iter().map(|word| (word.text.clone(), None)))
            }
            "eval" | "watch" | "trap" => self.code(&rest[Arguments::sort(rest, "-n --interval").first..], true),
            "git" => {
                let leading = Arguments::sort(&rest[..Arguments::sort(rest, "-C -c").first], "-C -c");
                if leading.has("-c --exec-path --config-env") {
                    self.survey.unbounded(Risk::High, Operation::Run, "gives git settings that can run any program");
                }
                self.apart(|shell| {
                    leading.values("-C").for_each(|folder| shell.change_folder("cd", std::slice::from_ref(folder)));
                    shell.by_table(name, &rest[Arguments::sort(rest, "-C -c").first..], subject);
                });
            }
            _ => self.by_table(name, rest, subject),
        }
        self.depth -= 1;
    }

    /// A program that may do anything that the sandbox lets it.
    fn run(&mut self, name: &str, subject: Subject) {
        self.survey.opaque = true;
        self.survey.add(
            Risk::Medium,
            Operation::Run,
            subject,
            &format!("runs {} in the workspace", one_line(name, 60)),
        );
        if self.folder.as_ref().is_some_and(|folder| {
            !folder.starts_with(&self.survey.settings.workspace) && !folder.starts_with(super::shell::SCRATCH)
        }) {
            self.change(&Word::plain("."), Change::Edit);
        }
    }

    fn change_folder(&mut self, name: &str, words: &[Word]) {
        let target =
            Arguments::sort(words, "").operands.pop().or_else(|| self.variables.get("HOME").cloned().flatten());
        let path = target.filter(|word| name != "popd" && word.text != "-").and_then(|word| self.path(&word));
        let is_there =
            |path: &std::path::PathBuf| path.is_dir() || self.survey.changed.iter().any(|made| made.starts_with(path));
        self.enter(path.and_then(|path| crate::base::config::real_path(&path).ok()).filter(is_there));
    }

    /// Shell code that is given as words.
    fn code(&mut self, words: &[Word], shares_variables: bool) {
        if words.iter().any(|word| !word.known) {
            self.unreadable("runs code that cannot be told beforehand");
        }
        if shares_variables {
            return self.script(&joined(words));
        }
        self.apart(|shell| {
            shell.variables.retain(|name, _| ["HOME", "TMPDIR", "PWD"].contains(&name.as_str()));
            shell.script(&joined(words));
        });
    }

    /// Looks into a script. Whether it is for the shell goes by its first line, unless that is known.
    fn file_of_code(&mut self, word: &Word, is_shell: Option<bool>) {
        self.read(word);
        let Some(path) = self.path(word).filter(|path| !path.starts_with("/dev")) else {
            return self.unreadable("runs code that cannot be told beforehand");
        };
        if crate::base::config::real_path(&path).is_ok_and(|path| self.survey.changed.contains(&path))
            && is_shell == Some(true)
        {
            return self.unreadable("runs code that it writes itself");
        }
        let is_small = path.metadata().is_ok_and(|facts| facts.is_file() && facts.len() <= MAX_SCRIPT_BYTES);
        let bytes = is_small.then(|| std::fs::read(&path).ok()).flatten();
        let Some((text, _)) = bytes.and_then(|bytes| crate::base::text::decode(&bytes).ok()) else { return };
        let first = text.lines().next().unwrap_or_default();
        if is_shell.unwrap_or(!first.starts_with("#!") || first.split([' ', '/']).any(|word| word.ends_with("sh"))) {
            self.code(&[Word::plain(&text.replace("\r\n", "\n"))], false);
        } else if fits(&TABLE.destructive_code, &text) {
            self.survey.unbounded(
                Risk::High,
                Operation::Delete,
                &format!("runs {}, which has code that deletes or uploads", word.text),
            );
        }
    }

    fn by_table(&mut self, name: &str, words: &[Word], subject: Subject) {
        let text = joined(words);
        let entries = || TABLE.program.iter().filter(|entry| lists(&entry.names, name));
        let Some(entry) = entries().find(|entry| fits(&entry.when, &text)) else { return };
        // The options of a program are listed once, in any of its entries.
        let outputs = entries().map(|entry| entry.outputs.as_str()).collect::<Vec<_>>().join(" ");
        let valued = entries().fold(outputs.clone(), |all, entry| format!("{all} {}", entry.valued));
        let arguments = Arguments::sort(words, &valued);
        let skipped = if arguments.has("-e -f --regexp --expression --file --reference") { 0 } else { entry.skips };
        let files = arguments.operands.get(skipped..).unwrap_or_default();
        if !matches!(entry.does, Does::Look | Does::Wrap) {
            for output in arguments.values(&outputs).filter(|word| word.text != "-") {
                let is_folder = self.path(output).is_some_and(|path| path.is_dir());
                self.change(output, if is_folder || entry.does == Does::Run { Change::Edit } else { Change::Replace });
            }
            let is_pattern = |name: &str| ["-e", "-g", "--regexp", "--exclude", "--include", "--glob"].contains(&name);
            let values =
                arguments.options.iter().filter(|(name, _)| !is_pattern(name)).filter_map(|(_, value)| value.as_ref());
            let reads = !matches!(entry.does, Does::Delete | Does::Wipe | Does::Replace);
            for word in files.iter().filter(|_| reads).chain(values) {
                // As in `-F file=@notes.txt`.
                let named =
                    word.text.rsplit_once(['@', '=']).map(|(_, name)| Word { text: name.to_owned(), ..word.clone() });
                [word]
                    .into_iter()
                    .chain(&named)
                    .filter(|word| !word.text.contains("://"))
                    .for_each(|word| self.read(word));
            }
        }
        let reason = entry.reason.as_str();
        match entry.does {
            Does::Look | Does::Read => {}
            Does::Edit => files.iter().for_each(|file| self.change(file, Change::Edit)),
            Does::Replace => files.iter().for_each(|file| self.change(file, Change::Replace)),
            Does::Wipe | Does::Delete if files.is_empty() => {
                self.unreadable("deletes files that cannot be told beforehand")
            }
            Does::Wipe => files.iter().for_each(|file| self.change(file, Change::Wipe)),
            Does::Delete => files.iter().for_each(|file| self.change(file, Change::Delete)),
            Does::Run => self.run(name, subject),
            Does::Destroy => {
                self.run(name, subject);
                self.survey.unbounded(Risk::High, Operation::Delete, reason);
                // Whatever it destroys, it can only where it is let.
                let is_named_outside = |word: &&Word| word.text.starts_with('/') || word.text.starts_with("../");
                files.last().filter(is_named_outside).into_iter().for_each(|word| self.change(word, Change::Edit));
            }
            Does::Network | Does::Remote => {
                self.survey.opaque = true;
                self.survey.access.credentials |= entry.does == Does::Remote;
                self.survey.connect(&hosts(name, &arguments), subject, reason);
                if arguments.has("--delete* --remove-source-files --force --mirror") {
                    self.survey.unbounded(Risk::High, Operation::Delete, "deletes or overwrites at the other end");
                }
            }
            Does::System => {
                (self.survey.opaque, self.survey.access.unconfined, self.survey.access.credentials) =
                    (true, true, true);
                self.survey.add(Risk::High, Operation::Run, subject, reason);
                if lists("sudo doas pkexec", name) {
                    self.command(&words[arguments.first..]);
                }
            }
            Does::Secrets => {
                (self.survey.opaque, self.survey.access.credentials) = (true, true);
                self.survey.raise(Risk::High, reason);
            }
            Does::Own => self.survey.forbid_own(reason),
            Does::Wrap => self.wrapped(
                name,
                &words[(arguments.first + entry.skips).min(words.len())..],
                &Arguments::sort(&words[..arguments.first], &valued),
            ),
            Does::Shell => match arguments.operands.first() {
                Some(code) if Arguments::sort(&words[..arguments.first], &valued).has("-c") => {
                    self.code(std::slice::from_ref(code), false)
                }
                Some(script) if !arguments.has("-s") => {
                    self.run(&script.text, subject);
                    self.file_of_code(script, Some(true));
                }
                _ => self.unreadable("runs code that it is fed"),
            },
            Does::Interpret => self.interpreted(name, words, &arguments, subject),
        }
    }

    /// A command that another starts.
    fn wrapped(&mut self, name: &str, words: &[Word], own: &Arguments) {
        let settings = words.iter().take_while(|word| name == "env" && word.text.contains('=')).count();
        let mut words = words[settings..].to_vec();
        if own.has("-S --split-string -C --chdir") && name == "env" || own.has("-o --output") && name == "time" {
            return self.unreadable("runs a command in a way that Hestia cannot follow");
        }
        if settings > 0 {
            self.survey.unbounded(Risk::Medium, Operation::Run, "sets variables for a program");
        }
        if lists("xargs parallel", name) && !words.is_empty() {
            let marks: Vec<_> = own.values("-I --replace").map(|mark| mark.text.clone()).chain(["{}".into()]).collect();
            let is_filled = |word: &Word| marks.iter().any(|mark| word.text.contains(mark));
            let has_mark = words.iter().any(is_filled);
            words.iter_mut().filter(|word| is_filled(word)).for_each(|word| word.known = false);
            words.extend((!has_mark).then(|| Word::unknown("…")));
        }
        if name == "parallel" && words.first().is_some_and(|word| word.text.contains(' ')) {
            return self.code(&words, false);
        }
        self.command(&words);
    }

    fn interpreted(&mut self, name: &str, words: &[Word], arguments: &Arguments, subject: Subject) {
        let leading = Arguments::sort(&words[..arguments.first], "-c -e -E -p -r --eval -m -W -X");
        if let Some(module) = leading.values("-m").next().filter(|_| name.starts_with("python")) {
            let rest = words.iter().skip_while(|word| *word != module).skip(1).cloned().collect::<Vec<_>>();
            self.run(name, subject.clone());
            return self.by_table(&module.text, &rest, subject);
        }
        let script = arguments.operands.first().filter(|word| word.text != "-");
        let is_inline = leading.has("-c -e -E -p -r --eval") || script.is_none() && self.statement.contains("<<");
        self.run(script.filter(|_| !is_inline).map_or(name, |script| &script.text), subject);
        if leading.has("-i") && lists("perl ruby", name) {
            arguments.operands.iter().for_each(|file| self.change(file, Change::Edit));
        }
        let code = format!("{} {}", self.statement, joined(words));
        match script {
            _ if is_inline && leading.options.iter().any(|(_, code)| code.as_ref().is_some_and(|code| !code.known)) => {
                self.unreadable("runs code that cannot be told beforehand");
            }
            _ if is_inline
                && [&TABLE.destructive_code, &TABLE.spawning_code].iter().any(|pattern| fits(pattern, &code)) =>
            {
                self.survey.unbounded(Risk::High, Operation::Delete, "runs code that may delete, overwrite or upload");
            }
            _ if is_inline => {}
            Some(script) => self.file_of_code(script, Some(false)),
            None => self.unreadable("runs code that it is fed"),
        }
    }
}

#[test]
fn every_pattern_of_the_table_compiles_and_the_last_entry_takes_all() {
    let patterns = TABLE.program.iter().map(|entry| &entry.when).chain([&TABLE.destructive_code, &TABLE.spawning_code]);
    assert!(patterns.filter(|pattern| fits(pattern, "")).count() > 0);
    assert!(
        TABLE.program.last().is_some_and(|last| last.names == "*" && last.when.is_empty() && last.does == Does::Run)
    );
}
