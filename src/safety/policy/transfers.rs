//! The commands whose files take working out: `cp`, `mv`, `ln`, `dd` and `find`.

use std::path::Path;

use glob::{MatchOptions, Pattern};

use super::programs::Arguments;
use super::shell::Shell;
use super::survey::{Change, MAX_FILES};
use super::words::Word;

/// The most entries that are looked through for what `find` would find.
const MAX_SEARCHED: usize = 10 * MAX_FILES;

impl Shell<'_> {
    pub(super) fn transfer(&mut self, name: &str, words: &[Word]) {
        let arguments = Arguments::sort(words, "-t --target-directory -S --suffix -m --mode -o -g");
        let mut sources = arguments.operands.clone();
        let folder = arguments.values("-t --target-directory").next().cloned();
        let alone = (name == "ln" && sources.len() == 1).then(|| Word::plain("."));
        let is_into = folder.is_some() || sources.len() > 2;
        let Some(target) = folder.or(alone).or_else(|| sources.pop()) else { return };
        let is_folder = target.text.ends_with('/')
            || self.path(&target).is_some_and(|path| path.is_dir() || !path.exists() && is_into);
        let keeps = arguments.has("-n --no-clobber") || name == "ln" && !arguments.has("-f --force");
        for source in &sources {
            match name {
                "mv" => self.change(source, if target.text == "/dev/null" { Change::Delete } else { Change::Move }),
                _ => self.read(source),
            }
            let base = Path::new(&source.text)
                .file_name()
                .filter(|_| is_folder && !arguments.has("-T") && !source.text.ends_with("/."));
            let inside = base.map(|base| Path::new(&target.text).join(base).to_string_lossy().into_owned());
            let place = Word {
                text: inside.unwrap_or(target.text.clone()),
                known: target.known && (source.known || !is_folder),
                wildcard: None,
            };
            let change = match () {
                () if source.text == "/dev/null" => Change::Wipe,
                () if keeps => Change::Edit,
                () => Change::Replace,
            };
            self.change(&place, change);
        }
    }

    pub(super) fn dd(&mut self, words: &[Word]) {
        for word in words {
            match word.text.split_once('=').map(|(key, text)| (key, Word { text: text.to_owned(), ..word.clone() })) {
                Some(("if", source)) => self.read(&source),
                Some(("of", target)) => self.change(&target, Change::Wipe),
                _ => {}
            }
        }
    }

    pub(super) fn find(&mut self, words: &[Word]) {
        let words = &words[words.iter().take_while(|word| ["-H", "-L", "-P"].contains(&word.text.as_str())).count()..];
        let (roots, tests) =
            words.split_at(words.iter().take_while(|word| !word.text.starts_with(['-', '(', '!'])).count());
        let mut rest = tests.iter().enumerate();
        while let Some((at, word)) = rest.next() {
            match word.text.as_str() {
                "-delete" => self.found(roots, &tests[..at]).iter().for_each(|file| self.change(file, Change::Delete)),
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => {
                    rest.next().into_iter().for_each(|(_, file)| self.change(file, Change::Replace))
                }
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command: Vec<_> = rest
                        .by_ref()
                        .map(|(_, word)| word)
                        .take_while(|word| ![";", "+"].contains(&word.text.as_str()))
                        .collect();
                    let is_plain = !word.text.ends_with("dir");
                    let found = if is_plain { self.found(roots, &tests[..at]) } else { vec![Word::unknown("{}")] };
                    let fill = |word: &&Word| match word.text.as_str() {
                        "{}" => found.clone(),
                        text => vec![Word { known: word.known && !text.contains("{}"), ..(*word).clone() }],
                    };
                    self.apart(|shell| {
                        shell.folder.take_if(|_| !is_plain);
                        shell.command(&command.iter().flat_map(fill).collect::<Vec<_>>());
                    });
                }
                _ => {}
            }
        }
    }

    /// The files that the tests select, or more. It is one unknown word if they cannot be listed, or are none.
    fn found(&self, roots: &[Word], tests: &[Word]) -> Vec<Word> {
        let unknown = || vec![Word::unknown(roots.first().map_or("{}", |root| &root.text))];
        // Tests that only narrow the choice can be left out.
        let narrows = |word: &Word| {
            word.known
                && ![
                    "-o", "-or", "!", "-not", ",", "-follow", "-mtime", "-mmin", "-size", "-empty", "-newer", "-path",
                    "-regex", "-atime", "-ctime",
                ]
                .contains(&word.text.as_str())
        };
        let value = |name: &str| tests.windows(2).find(|pair| pair[0].text == name).map(|pair| pair[1].text.as_str());
        let name = value("-name").or(value("-iname"));
        let Some(pattern) = Pattern::new(name.unwrap_or("*")).ok().filter(|_| tests.iter().all(narrows)) else {
            return unknown();
        };
        let options = MatchOptions { case_sensitive: value("-name").is_some(), ..MatchOptions::new() };
        let (here, mut found) = ([Word::plain(".")], Vec::new());
        for root in if roots.is_empty() { &here } else { roots } {
            let Some(path) = self
                .path(root)
                .filter(|path| path.starts_with(&self.survey.settings.workspace) && !root.text.contains(".."))
            else {
                return unknown();
            };
            let mut walk = ignore::WalkBuilder::new(path);
            walk.standard_filters(false)
                .sort_by_file_name(Ord::cmp)
                .max_depth(value("-maxdepth").and_then(|depth| depth.parse().ok()));
            for (searched, entry) in walk.build().flatten().enumerate() {
                if searched == MAX_SEARCHED || found.len() == MAX_FILES {
                    return unknown();
                }
                let is_folder = entry.file_type().is_some_and(|kind| kind.is_dir());
                if pattern.matches_with(&entry.file_name().to_string_lossy(), options)
                    && value("-type") != Some(if is_folder { "f" } else { "d" })
                {
                    found.push(Word {
                        wildcard: name.map(String::from),
                        known: entry.path().to_str().is_some(),
                        text: entry.path().to_string_lossy().into_owned(),
                    });
                }
            }
        }
        if found.is_empty() { unknown() } else { found }
    }
}
