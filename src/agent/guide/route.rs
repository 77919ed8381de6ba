//! Cutting a request into its parts, and telling what kind each is.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use regex::Regex;
use serde::{Deserialize, Deserializer};

use crate::prompt::Prompts;
use crate::protocol::{Cancel, Model, Question, Sink};
use crate::search::words::{self, opens_with};
use crate::text::{head, one_line};

/// How much a route's odds grow for a cue, and for a verb that opens the request.
const CUE_ODDS: f32 = 8.0;
const VERB_ODDS: f32 = 20.0;
/// What is left of the odds of a route with tools when nothing in the wording points to it.
const UNCUED_ODDS: f32 = 0.2;
const MAX_PARTS: usize = 8;
/// The wording of only this much of a request is weighed.
const WEIGHED_BYTES: usize = 1000;

#[derive(Debug, thiserror::Error)]
#[error("The model could not read the request")]
pub struct Unrouted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Shows {
    Nothing,
    Passages,
    All,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub label: String,
    #[serde(default)]
    pub tools: Vec<String>,
    pub shows: Shows,
    #[serde(default)]
    pub changes: bool,
    #[serde(default, deserialize_with = "phrases")]
    verbs: Vec<String>,
    #[serde(default, deserialize_with = "phrases")]
    cues: Vec<String>,
    #[serde(default)]
    examples: Vec<String>,
}

fn phrases<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(String::deserialize(from)?.split(',').map(words::plain).collect())
}

#[derive(Deserialize)]
pub struct Router {
    heading: String,
    route: Vec<Route>,
}

/// The stretches of `text` between the places where a new request could begin, each with its offset.
fn stretches(text: &str) -> Vec<(usize, &str)> {
    static JOINTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i)[.?!;,]\s+(?:and\s+)?(?:then\s+)?|\s+(?:and then|and|then|so)\s+|\s+[-–—]\s+")
            .expect("a fixed pattern")
    });
    let text = head(text, WEIGHED_BYTES);
    let quotations = words::quoted(text);
    let dictation = words::around(text, "dictating").first().map_or(text.len(), |(before, _)| before.len());
    let is_free =
        |at: &usize| !quotations.iter().any(|inner| inner.as_bytes().as_ptr_range().contains(&text[*at..].as_ptr()));
    let cuts = JOINTS.find_iter(text).filter(|joint| {
        joint.start() < dictation || joint.as_str().contains(['.', '?']) || joint.as_str().contains("then")
    });
    let starts: Vec<_> =
        [0].into_iter().chain(cuts.map(|joint| joint.end()).filter(is_free)).chain([text.len()]).collect();
    starts.windows(2).map(|pair| (pair[0], &text[pair[0]..pair[1]])).collect()
}

impl Route {
    pub fn is_any(&self, labels: &[&str]) -> bool {
        labels.contains(&self.label.as_str())
    }

    /// Whether the wording of `text` points to this route.
    pub fn is_cued(&self, text: &str) -> bool {
        words::holds(text, &self.cues) || self.is_ordered(text)
    }

    fn is_ordered(&self, text: &str) -> bool {
        // "In a.txt change…" has its verb after the file's name.
        let after_name = |stretch: &str| {
            let rest: Vec<_> =
                stretch.split_whitespace().skip_while(|token| !words::is_path(words::bare(token))).skip(1).collect();
            words::after_opening(stretch, words::list("place")).is_some() && opens_with(&rest.join(" "), &self.verbs)
        };
        stretches(text).iter().any(|(_, stretch)| opens_with(stretch, &self.verbs) || after_name(stretch))
    }
}

impl Router {
    pub fn load(prompts: &Prompts) -> Result<Self> {
        let router: Self = prompts.data("routes.toml")?;
        ensure!(
            router.route.iter().any(|route| !route.changes),
            "prompts/routes.toml needs a route that changes nothing."
        );
        Ok(router)
    }

    pub fn get(&self, label: &str) -> Result<&Route> {
        self.route
            .iter()
            .find(|route| route.label == label)
            .with_context(|| format!("prompts/routes.toml needs a route labelled {label}"))
    }

    /// The route for a request that has a web address to be read, and not one to be written down or run.
    pub fn for_addresses(&self, text: &str) -> Option<&Route> {
        let is_order = self.route.iter().any(|route| route.changes && route.is_ordered(text));
        let (instruction, payload) = words::instruction_and_payload(text);
        let is_given = !words::addresses(instruction).is_empty() || words::addresses(payload) == [payload];
        self.get("fetch")
            .ok()
            .filter(|_| is_given && !is_order && !text.contains('`') && !opens_with(text, words::list("forbidding")))
    }

    /// Whether `text` only asks something, or forbids it.
    pub fn only_asks(&self, text: &str) -> bool {
        let is_order = self.route.iter().any(|route| route.changes && route.is_ordered(text));
        let asks = stretches(text).iter().any(|(_, stretch)| {
            opens_with(stretch, words::list("question")) || opens_with(stretch, words::list("forbidding"))
        });
        let is_question = text.trim_end().ends_with(['?', '？']) && !words::says(text, "polite");
        opens_with(text, words::list("question")) || !is_order && (asks || is_question)
    }

    /// Whether `text` leaves it to the previous request to say what is to be done, as in "and Bo's?".
    pub fn is_elliptical(&self, text: &str) -> bool {
        let stands_alone = |rest: &str| {
            opens_with(rest, words::list("question"))
                || self.route.iter().any(|route| route.is_ordered(rest) || route.changes && route.is_cued(rest))
        };
        words::after_opening(text, words::list("continuing")).is_some_and(|rest| !stands_alone(&rest))
    }

    /// The things that `text` asks for, in order. A remark stays with the request beside it.
    pub fn parts<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let (instruction, _) = words::instruction_and_payload(text);
        let (mut starts, mut begun) = (vec![0], false);
        for (at, stretch) in stretches(instruction) {
            let opens = opens_with(stretch, words::list("question"))
                || self.route.iter().any(|route| route.is_ordered(stretch));
            // What follows "how do I…" is part of the question.
            let so_far = &text[starts[starts.len() - 1]..at];
            let in_question = opens_with(so_far, words::list("wondering")) && !so_far.trim_end().ends_with(['?', '.']);
            if opens && begun && starts.len() < MAX_PARTS && !in_question {
                starts.push(at);
            }
            begun |= opens;
        }
        starts.push(text.len());
        let trim = |part: &'t str| {
            part.trim_end().trim_end_matches(" then").trim_end_matches(" and").trim_end_matches([',', ';'])
        };
        starts.windows(2).map(|pair| trim(&text[pair[0]..pair[1]])).collect()
    }

    /// The routes that the model chooses among.
    fn labelled(&self) -> impl Iterator<Item = &Route> {
        self.route.iter().filter(|route| !route.examples.is_empty())
    }

    pub fn question(&self, text: &str, cancel: &Cancel) -> Question {
        let mut examples: Vec<_> = self
            .route
            .iter()
            .flat_map(|route| route.examples.iter().map(move |example| (example, &route.label)))
            .collect();
        // A fixed shuffle: a small model favours whatever label it has just seen a run of.
        examples.sort_by_key(|(example, _)| xxhash_rust::xxh3::xxh3_64(example.as_bytes()));
        let lines: String = examples.iter().map(|(example, label)| format!("{example} => {label}\n")).collect();
        Question {
            examples: format!("{}\n\n{lines}", self.heading),
            case: format!("{} =>", one_line(text, 200)),
            options: self.labelled().map(|route| format!(" {}\n", route.label)).collect(),
            cancel: cancel.clone(),
        }
    }

    /// The model's choice of route, weighed with the wording. `odds` adds what is known of the workspace.
    pub fn route(
        &self,
        text: &str,
        odds: impl Fn(&Route) -> f32,
        model: &dyn Model,
        cancel: &Cancel,
        sink: Sink,
    ) -> Result<&Route> {
        let instruction = head(words::instruction_and_payload(text).0, WEIGHED_BYTES);
        let only_asks = self.only_asks(instruction);
        let is_allowed = |route: &Route| !(route.changes && (only_asks || odds(route) == 0.0));
        let is_worded = |route: &&Route| route.examples.is_empty() && route.is_cued(instruction) && odds(route) > 0.0;
        if let Some(route) = self.route.iter().filter(is_worded).find(|route| is_allowed(route)) {
            return Ok(route);
        }
        let shares = model.choose(self.question(text, cancel), sink).context(Unrouted)?;
        let score = |route: &Route, share: f32| {
            let wording = match (route.is_ordered(instruction), words::holds(instruction, &route.cues)) {
                (true, true) => 2.0 * VERB_ODDS,
                (true, false) => VERB_ODDS,
                (false, true) => CUE_ODDS,
                (false, false) if route.tools.is_empty() => 1.0,
                (false, false) => UNCUED_ODDS,
            };
            share * wording * odds(route)
        };
        self.labelled()
            .zip(shares)
            .filter(|(route, _)| is_allowed(route))
            .map(|(route, share)| (score(route, share), route))
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, route)| route)
            .context("No route applies")
    }
}
