//! A description with a place for each of a skill's inputs, such as `Copy <source> to <target>, then sort <source>`.

use regex::{Regex, escape};
use serde_json::{Map, Value};

use super::{Skill, schema, shown};
use crate::base::protocol::parameters;

/// A model cannot be trusted to restate a longer one.
const MOST_CHARS: usize = 400;
const ANY_VALUE: &str = r"[^\n]{1,200}";

enum Part<'a> {
    Words(&'a str),
    /// An input's name and schema.
    Place(&'a str, &'a Value),
}

pub struct Form<'a>(Vec<Part<'a>>);

impl Skill {
    /// Its description, if that has a place for each input that it needs. With no place, only a learned one says all of its job.
    pub fn form(&self) -> Option<Form<'_>> {
        let form = Form::of(&self.description, &self.program().ok()?.input)?;
        (self.learned.is_some() || form.places().next().is_some()).then_some(form)
    }
}

impl<'a> Form<'a> {
    pub fn of(text: &'a str, inputs: &'a Value) -> Option<Self> {
        let (mut parts, mut from) = (Vec::new(), 0);
        for (at, _) in text.match_indices('<') {
            let name = text[at + 1..].split_once('>').map_or("", |cut| cut.0);
            if let Some(field) = inputs["properties"].get(name).filter(|_| at >= from) {
                parts.extend([Part::Words(&text[from..at]), Part::Place(name, field)]);
                from = at + name.len() + 2;
            }
        }
        parts.push(Part::Words(&text[from..]));
        let form = Self(parts);
        let has_all = parameters(inputs).all(|(name, _, required)| !required || form.places().any(|own| own.0 == name));
        (has_all && text.chars().count() <= MOST_CHARS && !text.contains('\n')).then_some(form)
    }

    fn places(&self) -> impl Iterator<Item = (&'a str, &'a Value)> {
        self.0.iter().filter_map(|part| if let Part::Place(name, field) = part { Some((*name, *field)) } else { None })
    }

    /// Whether it has as many inputs as there are files, and a file for each input that is one.
    pub fn has_room_for(&self, files: &[String]) -> bool {
        let inputs: std::collections::BTreeMap<_, _> = self.places().collect();
        (inputs.values().filter(|field| schema::is_file(field)).count()..=inputs.len()).contains(&files.len())
    }

    fn spelled(&self, words: impl Fn(&str) -> String, place: impl Fn(&str, &Value) -> String) -> String {
        let spell = |part: &Part| match part {
            Part::Words(text) => words(text),
            Part::Place(name, field) => place(name, field),
        };
        self.0.iter().map(spell).collect()
    }

    /// A regular expression for it, with a group for each place. That of a file takes one of `files`.
    pub fn pattern(&self, files: &[String]) -> String {
        let files = files.iter().map(|name| escape(name)).collect::<Vec<_>>().join("|");
        self.spelled(escape, |_, field| format!("({})", if schema::is_file(field) { &files } else { ANY_VALUE }))
    }

    /// The inputs that a filled form has, each from its first place.
    pub fn read(&self, text: &str, files: &[String]) -> Option<Map<String, Value>> {
        let found = Regex::new(&format!("^{}$", self.pattern(files))).ok()?.captures(text)?;
        let mut input = Map::new();
        for ((name, field), value) in self.places().zip(found.iter().skip(1).flatten()) {
            let value =
                if field["type"] == "string" { value.as_str().into() } else { schema::read(value.as_str(), field) };
            input.entry(name).or_insert(value);
        }
        Some(input)
    }

    pub fn filled(&self, input: &Map<String, Value>) -> String {
        self.spelled(str::to_owned, |name, _| input.get(name).map(shown).unwrap_or_default())
    }
}

#[test]
fn a_form_gives_back_the_inputs_that_it_was_filled_with() {
    use serde_json::json;
    let inputs = schema::expand(&json!({ "text": "string", "to": "path", "times": "integer" })).unwrap();
    let form = Form::of("Put <b> (\"<text>\") in <to> <times> times; sort <to>", &inputs).unwrap();
    let files = ["a (1).txt".to_owned(), "b.txt".to_owned()];
    for text in ["007", "<to>", "a\") in b.txt", "第 1 行"] {
        let input = json!({ "text": text, "to": "a (1).txt", "times": 3 });
        assert_eq!(form.read(&form.filled(input.as_object().unwrap()), &files).map(Value::from), Some(input));
    }
    assert!(form.read("Put <b> (\"x\") in c.txt 3 times; sort c.txt", &files).is_none());
    assert!(Form::of("Put <text> in <to>", &inputs).is_none() && !form.has_room_for(&[]));
}
