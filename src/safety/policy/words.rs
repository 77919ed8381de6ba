//! A shell word, expanded as far as that can be done without running anything.

use std::collections::HashMap;
use std::path::Path;

use glob::{MatchOptions, Pattern};
use tree_sitter::Node;

use super::survey::MAX_FILES;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Word {
    pub text: String,
    /// If not, `text` has the source of the part that only running it would tell.
    pub known: bool,
    /// The pattern that its last part was given as.
    pub wildcard: Option<String>,
}

impl Word {
    pub fn plain(text: &str) -> Self {
        Self { text: text.to_owned(), known: true, wildcard: None }
    }

    pub fn unknown(text: &str) -> Self {
        Self { known: false, ..Self::plain(text) }
    }

    pub fn is_option(&self) -> bool {
        self.text.len() > 1 && self.text.starts_with('-')
    }
}

/// A variable that is not here, or is `None`, has a value that cannot be told.
pub type Variables = HashMap<String, Option<Word>>;

/// Each character, and whether it is quoted.
type Letters = Vec<(char, bool)>;

struct Reader<'a> {
    source: &'a str,
    variables: &'a Variables,
    letters: Letters,
    known: bool,
    wildcard: Option<String>,
}

impl Reader<'_> {
    fn push(&mut self, text: &str, quoted: bool) {
        self.letters.extend(text.chars().map(|c| (c, quoted)));
    }

    fn unescape(&mut self, text: &str, quoted: bool) {
        let mut chars = text.chars().peekable();
        while let Some(c) = chars.next() {
            match chars.next_if(|next| c == '\\' && (!quoted || "$`\"\\\n".contains(*next))) {
                Some('\n') => {}
                Some(next) => self.letters.push((next, true)),
                None => self.letters.push((c, quoted)),
            }
        }
    }

    fn read(&mut self, node: Node, quoted: bool) {
        let text = &self.source[node.byte_range()];
        let inner = |skip: usize| text.get(skip..text.len().saturating_sub(1)).unwrap_or_default();
        match node.kind() {
            "word" | "number" | "brace_expression" | "$" | "==" | "=~" => self.unescape(text, quoted),
            "raw_string" => self.push(inner(1), true),
            "ansi_c_string" if !text.contains('\\') => self.push(inner(2), true),
            "concatenation" | "command_name" => {
                node.children(&mut node.walk()).for_each(|part| self.read(part, quoted))
            }
            "string" => {
                let mut at = node.start_byte() + 1;
                for part in node.named_children(&mut node.walk()).filter(|part| part.kind() != "string_content") {
                    // The grammar counts the spaces before an expansion as part of it.
                    let start = part.end_byte() - self.source[part.byte_range()].trim_start().len();
                    self.unescape(self.source.get(at..start).unwrap_or_default(), true);
                    self.read(part, true);
                    at = part.end_byte();
                }
                self.unescape(self.source.get(at..node.end_byte() - 1).unwrap_or_default(), true);
            }
            "process_substitution" => self.push("/dev/fd/63", true),
            "simple_expansion" | "expansion" if let Some(value) = self.value(text.trim_start(), quoted) => {
                self.push(&value.text, quoted);
                self.wildcard = value.wildcard.filter(|_| self.letters.len() == value.text.chars().count());
            }
            _ => {
                self.known = false;
                self.push(text.trim_start(), true);
            }
        }
    }

    /// Of `$name`, `${name}` or `${name%suffix}`.
    fn value(&self, text: &str, quoted: bool) -> Option<Word> {
        let name = text.trim_start_matches(['$', '{']).trim_end_matches('}');
        let (name, suffix) = name.split_once('%').unwrap_or((name, ""));
        let value = self
            .variables
            .get(name)?
            .clone()
            .filter(|_| !suffix.contains(['*', '?', '[', '$', '%', '"', '\'', '\\']))?;
        let value = value.text.strip_suffix(suffix).filter(|_| !suffix.is_empty()).map_or(value.clone(), Word::plain);
        (quoted || !value.text.contains(char::is_whitespace)).then_some(value)
    }
}

/// What `{a,b}` and `{1..3}` make of a word, or `None` if that is too many.
fn braces(letters: Letters) -> Option<Vec<Letters>> {
    let (mut waiting, mut done, mut made) = (vec![letters], Vec::new(), 0);
    while let Some(letters) = waiting.pop() {
        let options = |open: usize| {
            let close = open + letters[open..].iter().position(|letter| *letter == ('}', false))?;
            let inner = &letters[open + 1..close];
            let text: String = inner.iter().map(|(c, _)| c).collect();
            let range = text.split_once("..").and_then(|(from, to)| Some(from.parse::<u32>().ok()?..=to.parse().ok()?));
            let width = if text.starts_with('0') { text.find('.').unwrap_or(0) } else { 0 };
            let number = |number| format!("{number:0width$}").chars().map(|c| (c, true)).collect();
            let options: Vec<Letters> = match range {
                Some(range) => range.take(MAX_FILES).map(number).collect(),
                None => inner.split(|letter| *letter == (',', false)).map(<[_]>::to_vec).collect(),
            };
            (options.len() > 1).then_some((open, close, options))
        };
        match (0..letters.len()).rev().filter(|at| letters[*at] == ('{', false)).take(16).find_map(options) {
            Some((open, close, options)) => {
                made += options.len() * (1 + letters.len() / 100);
                (made < MAX_FILES).then_some(())?;
                waiting.extend(
                    options.iter().rev().map(|option| [&letters[..open], option, &letters[close + 1..]].concat()),
                );
            }
            None => done.push(letters),
        }
    }
    Some(done)
}

/// The files that a word's wildcards stand for, or the word itself.
fn matches(letters: &Letters, folder: Option<&Path>, wildcard: Option<String>) -> Vec<Word> {
    let text: String = letters.iter().map(|(c, _)| c).collect();
    let is_wild = |(c, quoted): &(char, bool)| !quoted && "*?[]".contains(*c);
    if !letters.iter().any(|letter| is_wild(letter) && letter.0 != ']') || text == "[" {
        return vec![Word { wildcard, ..Word::plain(&text) }];
    }
    let piece = |letter: &(char, bool)| {
        if is_wild(letter) { letter.0.to_string() } else { Pattern::escape(&letter.0.to_string()) }
    };
    let mut pattern = letters.iter().map(piece).collect::<String>().replace("[^", "[!");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    let Some(folder) = folder.or(Some(Path::new("/")).filter(|_| text.starts_with('/'))) else {
        return vec![Word::unknown(&text)];
    };
    let full = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(&pattern);
    let (name, dots) = (
        pattern.rsplit('/').next().unwrap_or_default(),
        MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() },
    );
    // The library's own option for dots also drops the hidden files that `.*` asks for.
    let shown = Pattern::new(name).ok();
    let is_shown = |path: &std::path::PathBuf| {
        name.is_empty()
            || shown
                .as_ref()
                .zip(path.file_name())
                .is_some_and(|(shown, own)| shown.matches_with(&own.to_string_lossy(), dots))
    };
    let found = glob::glob(&full.to_string_lossy()).into_iter().flatten().flatten().filter(is_shown).take(MAX_FILES);
    let wildcard = Some(name.to_owned()).filter(|name| name.contains(['*', '?', '[']));
    let word = |path: std::path::PathBuf| {
        let path = path.strip_prefix(folder).ok().filter(|_| !text.starts_with('/')).unwrap_or(&path);
        Word { text: path.to_string_lossy().into_owned(), known: path.to_str().is_some(), wildcard: wildcard.clone() }
    };
    match found.map(word).collect::<Vec<_>>() {
        words if words.is_empty() => vec![Word { wildcard, ..Word::plain(&text) }],
        // A file that is named like an option would be taken for one.
        words if words.len() == MAX_FILES || words.iter().any(Word::is_option) => vec![Word::unknown(&text)],
        words => words,
    }
}

/// The words that a node becomes in `folder`. With `whole`, it stays one, as in an assignment.
pub fn expand(node: Node, source: &str, variables: &Variables, folder: Option<&Path>, whole: bool) -> Vec<Word> {
    let mut reader = Reader { source, variables, letters: Vec::new(), known: true, wildcard: None };
    reader.read(node, false);
    let Reader { mut letters, mut known, wildcard, .. } = reader;
    if letters.first() == Some(&('~', false)) {
        match variables.get("HOME").cloned().flatten().filter(|_| letters.get(1).is_none_or(|next| next.0 == '/')) {
            Some(home) => drop(letters.splice(..1, home.text.chars().map(|c| (c, true)))),
            None => known = false,
        }
    }
    let text: String = letters.iter().map(|(c, _)| c).collect();
    match braces(letters).filter(|_| known) {
        Some(_) if whole => vec![Word::plain(&text)],
        Some(all) => {
            all.iter().flat_map(|letters| matches(letters, folder, wildcard.clone())).take(2 * MAX_FILES).collect()
        }
        None => vec![Word::unknown(&text)],
    }
}
