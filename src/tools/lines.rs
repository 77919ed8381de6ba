//! Tools that pick lines by the words in them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::grounding::{best_lines, follows, items, line_by_position, one_of, only, opens_with_file, texts};
use super::{Arguments, Desk, Table, reading};
use crate::protocol::{Action, Scene};
use crate::search::{self, words};
use crate::text::count;

#[derive(Default, Deserialize, JsonSchema)]
struct Filter {
    /// Words or phrases that a line must all have
    #[serde(default)]
    with: Vec<String>,
    /// Words or phrases that it must not have
    #[serde(default)]
    without: Vec<String>,
}

/// Whether `line` has `phrase` as whole words. Case counts only if the phrase has a capital.
fn has(line: &str, phrase: &str) -> bool {
    let line = if phrase.contains(char::is_uppercase) { line.into() } else { line.to_lowercase() };
    let in_word = |c: char| c.is_alphanumeric() && c < '\u{2e80}';
    line.match_indices(phrase).any(|(at, _)| {
        !(line[..at].ends_with(in_word) && phrase.starts_with(in_word)
            || line[at + phrase.len()..].starts_with(in_word) && phrase.ends_with(in_word))
    })
}

impl Filter {
    fn accepts(&self, line: &str) -> bool {
        self.with.iter().all(|phrase| has(line, phrase)) && !self.without.iter().any(|phrase| has(line, phrase))
    }

    fn is_empty(&self) -> bool {
        self.with.is_empty() && self.without.is_empty()
    }

    /// The lines that are picked and the others, with their ends. A line given whole picks only itself.
    fn split<'a>(&self, text: &'a str) -> (Vec<&'a str>, Vec<&'a str>) {
        let is_given = |line: &str| self.without.is_empty() && self.with == [line.trim()];
        let whole = text.lines().any(is_given);
        text.split_inclusive('\n').partition(|line| {
            if whole { is_given(line) } else { self.is_empty() || !line.trim().is_empty() && self.accepts(line) }
        })
    }

    fn describe(&self) -> String {
        let part = |word: &str, phrases: &[String]| {
            if phrases.is_empty() { String::new() } else { format!(" {word} {}", phrases.join(" and ")) }
        };
        part("with", &self.with) + &part("without", &self.without)
    }

    /// The words of `request` that tell lines of `text` apart, spelled as the text spells them.
    fn from_request(request: &str, name: &str, text: &str) -> Self {
        let mut filter = Self::default();
        let quotations: Vec<_> = words::quoted(request).into_iter().filter(|text| !words::is_path(text)).collect();
        let body = if text.starts_with('#') || Table::parse(name, text).is_ok() {
            text.split_once('\n').map_or("", |cut| cut.1)
        } else {
            text
        };
        let mut terms = search::terms(request);
        terms.sort_by_key(|term| !term.exact);
        for term in terms {
            let mut forms: Vec<_> = term.forms(body).take(1000).collect();
            forms.sort_unstable();
            let commonest = forms.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map(|same| same[0]);
            let typed = term.word.chars().all(char::is_uppercase) && forms.contains(&term.word.as_str());
            let phrase = match (quotations.iter().find(|quotation| term.is_in(quotation)), commonest) {
                (Some(quotation), _) => (*quotation).to_owned(),
                (None, Some(_)) if typed => term.word.clone(),
                (None, Some(form)) if form.chars().all(char::is_uppercase) => form.to_owned(),
                (None, Some(form)) => form.to_lowercase(),
                (None, None) if term.exact && !term.is_in(name) => term.word.clone(),
                (None, None) => continue,
            };
            let narrows =
                term.exact || body.lines().any(|line| filter.accepts(line) && has(line, &phrase) != term.negated);
            let list = if term.negated { &mut filter.without } else { &mut filter.with };
            if narrows && !list.contains(&phrase) {
                list.push(phrase);
            }
        }
        filter
    }

    /// `shape` with this filter's arguments added.
    fn narrow(&self, mut shape: Value) -> Value {
        for (key, phrases) in [("with", &self.with), ("without", &self.without)] {
            shape[key] = if phrases.is_empty() { Value::Null } else { only(phrases) };
        }
        shape
    }
}

/// Count lines.
#[derive(Deserialize, JsonSchema)]
pub struct CountLines {
    path: String,
    #[serde(flatten)]
    filter: Filter,
}

impl Arguments for CountLines {
    const NAME: &str = "count_lines";
    const READ_ONLY: bool = true;
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        reading(desk, move |desk| {
            let text = desk.read(&self.path)?;
            let lines = text.lines().filter(|line| !line.trim().is_empty() && self.filter.accepts(line)).count();
            let blank = if self.filter.is_empty() && text.trim_end().contains("\n\n") {
                ", not counting blank ones"
            } else {
                ""
            };
            Ok(format!("{} has {}{}{blank}.", self.path, count(lines, "line"), self.filter.describe()))
        })
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let counts = words::says(&scene.request, "count")
            || words::says(&scene.earlier, "count") && !words::says(&scene.request, "sum");
        if !counts {
            return Vec::new();
        }
        let is_listed = |name: &str| items(&scene.request).iter().any(|item| opens_with_file(item, name));
        let listed = scene.files.iter().skip(1).filter(|name| scene.named && is_listed(name));
        let further = listed.filter_map(|name| Some((name.as_str(), desk.read(name).ok()?)));
        let files: Vec<_> = texts(desk, scene).take(1).chain(further).collect();
        let shape = |own @ (name, text): &(&str, String)| {
            // A file with no errors has none, where the others show that errors are what is counted.
            let filter = std::iter::once(own)
                .chain(files.iter().filter(|(other, _)| other != name))
                .map(|(name, text)| Filter::from_request(&scene.request, name, text))
                .find(|filter| !filter.is_empty())
                .unwrap_or_default();
            // "How many eggs?" of a recipe asks for a number in one line, not for a count of lines.
            let picked: Vec<_> = text.lines().filter(|line| filter.accepts(line)).collect();
            let is_setting = |line: &&str| {
                line.split_once([':', '='])
                    .is_some_and(|(key, value)| filter.accepts(key) && words::bare(value).parse::<f64>().is_ok())
            };
            let is_lookup = match picked[..] {
                [line] => line.contains(char::is_numeric),
                _ => !filter.is_empty() && !picked.is_empty() && picked.iter().all(is_setting),
            };
            (!is_lookup || !scene.done.is_empty() || words::says(&scene.request, "tallying"))
                .then(|| filter.narrow(json!({ "path": only(name) })))
        };
        files.get(scene.done.len()).and_then(shape).into_iter().collect()
    }
}

/// Remove lines from a file.
#[derive(Deserialize, JsonSchema)]
pub struct RemoveLines {
    path: String,
    #[serde(flatten)]
    filter: Filter,
}

/// The lines that the next item of a request means: all that fit if it says so, or else one.
fn picks(scene: &Scene, name: &str, text: &str) -> Option<Value> {
    if let Some(line) = line_by_position(text, &scene.request) {
        return scene.done.is_empty().then(|| json!({ "with": only([line.trim()]) }));
    }
    if words::says(&scene.request, "every") {
        let filter = Filter::from_request(&scene.request, name, text);
        return (scene.done.is_empty() && !filter.is_empty()).then(|| filter.narrow(json!({})));
    }
    let gone: String = scene.done.iter().map(|done| done["with"].to_string()).collect();
    let is_new = |item: &&str| !search::terms(item).iter().any(|term| term.is_in(&gone));
    // After the first, only a short item counts: a longer one is more likely a reason.
    let is_item = |item: &&str| {
        scene.done.is_empty() || search::terms(item).iter().all(|term| term.is_in(text) || term.is_in(name))
    };
    let is_there = |item: &&str| {
        search::terms(item)
            .iter()
            .all(|term| !term.exact || term.is_in(text) || term.is_in(name) || search::terms(item).len() > 3)
    };
    let mut subjects: Vec<_> =
        items(&scene.request).into_iter().filter(is_new).filter(is_item).filter(is_there).collect();
    if scene.done.is_empty() && words::says(&scene.request, "pointing") && search::terms(&scene.request).is_empty() {
        subjects.push(&scene.earlier);
    }
    let best = subjects.into_iter().map(|item| best_lines(text, item)).find(|hits| !hits.is_empty())?;
    Some(json!({ "with": one_of(best.iter().map(|hit| [hit.text.trim()])) }))
}

impl Arguments for RemoveLines {
    const NAME: &str = "remove_lines";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        ensure!(!self.filter.is_empty(), "say which lines, by giving with or without");
        let file = desk.open(&self.path)?;
        let (picked, rest) = self.filter.split(&file.text);
        ensure!(!picked.is_empty(), "{} has no line{}", self.path, self.filter.describe());
        let (after, report) = (rest.concat(), format!("Removed {} from {}.", count(picked.len(), "line"), self.path));
        file.change(after, report)
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let shape = |(name, text): (&str, String)| {
            let mut shape = picks(scene, name, &text)?;
            shape["path"] = only(name);
            Some(shape)
        };
        texts(desk, scene).filter_map(shape).collect()
    }
}

#[derive(Deserialize, JsonSchema)]
struct Transfer {
    from: String,
    to: String,
    #[serde(flatten)]
    filter: Filter,
}

impl Transfer {
    /// The action that adds the lines to `to`, and the text that `from` has without them.
    fn copy(&self, desk: &Desk, text: &str, verb: &str) -> Result<(Action, String)> {
        let target = desk.open_or_new(&self.to)?;
        ensure!(desk.locate(&self.from)? != desk.workspace.resolve(&self.to)?, "from and to are the same file");
        let header = Table::parse(&self.from, text).ok().and(text.split_inclusive('\n').next()).unwrap_or("");
        let (picked, rest) = self.filter.split(&text[header.len()..]);
        ensure!(!picked.is_empty(), "{} has no line{}", self.from, self.filter.describe());
        let start = if target.text.is_empty() && Table::is_named_as_one(&self.to) { header } else { &target.text };
        let ended =
            |text: &str| if text.is_empty() || text.ends_with('\n') { text.to_owned() } else { format!("{text}\n") };
        let (after, report) = (
            ended(start) + &ended(&picked.concat()),
            format!("{verb} {} to {}.", count(picked.len(), "line"), self.to),
        );
        Ok((target.change(after, report)?, header.to_owned() + &rest.concat()))
    }

    /// The next file to take lines from, its text, and the file to put them in.
    fn ends<'a>(desk: &Desk, scene: &'a Scene) -> Option<(&'a str, String, &'a String)> {
        let existing = scene.files.iter().find(|name| follows(&scene.request, "destination", name));
        let to = scene.new_paths.last().or(existing)?;
        let (from, text) =
            texts(desk, scene).find(|(name, _)| name != to && !scene.done.iter().any(|done| done["from"] == *name))?;
        (scene.named || scene.done.is_empty()).then_some((from, text, to))
    }
}

/// Copy lines to the end of another file.
#[derive(Deserialize, JsonSchema)]
pub struct CopyLines(Transfer);

impl Arguments for CopyLines {
    const NAME: &str = "copy_lines";
    const REPEATS: bool = true;

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        Ok(self.0.copy(desk, &desk.read(&self.0.from)?, "Copied")?.0)
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let Some((from, text, to)) = Transfer::ends(desk, scene) else { return Vec::new() };
        let filter = match line_by_position(&text, &scene.request) {
            Some(line) => Filter { with: vec![line.trim().to_owned()], ..Filter::default() },
            None => Filter::from_request(&scene.request, from, &text),
        };
        // Lines picked in a way that no word captures are for the model to write out.
        let whole = !words::says(&scene.request, "parts") && scene.files.len() > 1;
        if filter.is_empty() && !whole {
            Vec::new()
        } else {
            vec![filter.narrow(json!({ "from": only(from), "to": only(to) }))]
        }
    }
}

/// Move lines to the end of another file.
#[derive(Deserialize, JsonSchema)]
pub struct MoveLines(Transfer);

impl Arguments for MoveLines {
    const NAME: &str = "move_lines";

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        let source = desk.open(&self.0.from)?;
        let (copy, rest) = self.0.copy(desk, &source.text, "Moved")?;
        let remove = source.change(rest, String::new())?;
        let run = move |permit: &_| (copy.run)(permit).and_then(|report| (remove.run)(permit).map(|_| report));
        Ok(Action { effects: [copy.effects, remove.effects].concat(), run: Box::new(run) })
    }

    fn ground(desk: &Desk, scene: &Scene) -> Vec<Value> {
        let shape = Transfer::ends(desk, scene).and_then(|(from, text, to)| {
            let mut shape = picks(scene, from, &text)?;
            (shape["from"], shape["to"]) = (only(from), only(to));
            Some(shape)
        });
        shape.into_iter().collect()
    }
}

/// Sort a file's lines.
#[derive(Deserialize, JsonSchema)]
pub struct SortLines {
    path: String,
    #[serde(default)]
    reverse: bool,
    /// A new file for the result, in place of changing this one
    to: Option<String>,
}

impl Arguments for SortLines {
    const NAME: &str = "sort_lines";

    fn plan(self, desk: &Arc<Desk>) -> Result<Action> {
        let (text, to) = (desk.read(&self.path)?, self.to.as_ref().unwrap_or(&self.path));
        ensure!(
            !Table::is_named_as_one(&self.path),
            "{} is a table; sort it by a column with a terminal command",
            self.path
        );
        let mut lines: Vec<_> = text.trim_end().lines().collect();
        let number = |line: &str| {
            line.split_whitespace().next().and_then(|word| word.parse::<f64>().ok()).unwrap_or(f64::INFINITY)
        };
        lines.sort_by_cached_key(|line| line.to_lowercase());
        lines.sort_by(|a, b| number(a).total_cmp(&number(b)));
        if self.reverse {
            lines.reverse();
        }
        desk.open_or_new(to)?
            .change(lines.join("\n") + "\n", format!("Sorted {} into {to}.", count(lines.len(), "line")))
    }

    fn ground(_: &Desk, scene: &Scene) -> Vec<Value> {
        let reverse = words::says(&scene.request, "reversed").then(|| only(true));
        scene
            .files
            .first()
            .map(|name| json!({ "path": only(name), "reverse": reverse, "to": scene.new_paths.last().map(only) }))
            .into_iter()
            .collect()
    }
}
