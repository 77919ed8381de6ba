//! Reading a request: what each part of it asks, and of which files.

use anyhow::Result;

use super::look::{self, Guess, Named};
use super::route::{Route, Router, Shows};
use super::stages::Stage;
use crate::agent::{Agent, Ask, last_request};
use crate::memory::Bearing;
use crate::protocol::{Message, Scene, Sink};
use crate::search::{self, Term, speech, words};
use crate::text::{head, one_line};
use crate::tools::is_script;

/// A folder with up to this many files is shown whole to a personal question that matches none.
const FEW_FILES: usize = 6;

pub struct Part {
    pub route: Route,
    pub scene: Scene,
}

pub struct Brief {
    pub parts: Vec<Part>,
    /// The existing files that the whole request is about.
    pub files: Vec<String>,
    pub missing: Vec<String>,
    /// Whether the user surely means their files, so that "not found" is a fair answer.
    pub means_files: bool,
    /// How many files that it may mean were too big, or too many, to look into.
    pub unread: usize,
}

/// What code can tell of a request before the model is asked.
struct Clues<'a> {
    agent: &'a Agent,
    listing: Vec<String>,
    piped: Option<&'a String>,
    named: Named,
    terms: Vec<Term>,
    guess: Guess,
    /// The previous request, with its answer on the next line.
    earlier: String,
    /// The files that the conversation was last about.
    recent: Vec<String>,
    elliptical: bool,
    /// Whether "it", or nothing at all, stands for the recent files.
    points_back: bool,
    personal: bool,
    /// Whether the user has spoken of it themselves, so that the answer may be in the conversation.
    said_before: bool,
    has_payload: bool,
    /// Whether it is a short question such as "what's my blood type?", which only the user can have answered.
    asks_own_thing: bool,
    /// Whether it asks for a piece of writing, and does not say to keep it anywhere.
    wants_prose: bool,
    /// How many of the terms are in what memory has brought up, if it has brought up anything.
    remembered: Option<usize>,
}

impl<'a> Clues<'a> {
    fn gather(
        agent: &'a Agent,
        router: &Router,
        history: &[Message],
        text: &str,
        piped: Option<&'a String>,
        bearing: &Bearing,
    ) -> Self {
        let desk = &agent.desk;
        let listing = desk.workspace.list(desk.workspace.root()).files;
        let answer = history.last().map_or("", |last| head(&last.content, 1000));
        let earlier = last_request(history)
            .map(|index| format!("{}\n{answer}", one_line(&history[index].content, 400)))
            .unwrap_or_default();
        let recent =
            history.iter().rev().map(|message| &message.files).find(|files| !files.is_empty()).into_iter().flatten();
        let recent: Vec<_> = recent.filter(|name| desk.locate(name).is_ok()).cloned().collect();
        let (instruction, payload) = words::instruction_and_payload(text);
        // Beside a web address that is to be read, "it" is that page.
        let recent = if router.for_addresses(text).is_some() { Vec::new() } else { recent };
        let (named, terms) = (look::named(desk, &listing, text), search::terms(instruction));
        let guess = if named.files.is_empty() && piped.is_none() {
            look::guess(desk, &listing, instruction, &terms, &recent)
        } else {
            Guess::default()
        };
        let elliptical = !earlier.is_empty() && router.is_elliptical(text);
        let is_told = |message: &Message| {
            let has_term = |sentence: &&str| terms.iter().any(|term| term.is_in(sentence));
            message.is_request()
                && message.files.is_empty()
                && speech::told_sentences(&message.content).iter().any(has_term)
        };
        let project = bearing.project.iter().map(|project| format!("{} {}", project.intention, project.context));
        let recalled: Vec<_> = bearing.facts.iter().map(|fact| fact.key.clone()).chain(project).collect();
        let is_recalled = |term: &&Term| recalled.iter().any(|text| term.is_in(text));
        Self {
            remembered: (!recalled.is_empty()).then(|| terms.iter().filter(is_recalled).count()),
            points_back: !recent.is_empty() && (elliptical || words::says(instruction, "pointing")) && !guess.by_name,
            personal: words::says(instruction, "personal"),
            said_before: recalled.is_empty() && history.iter().any(is_told),
            asks_own_thing: speech::asks_own(text)
                && terms.len() <= 3
                && words::plain(text).split(' ').take(3).any(|word| ["my", "our"].contains(&word)),
            wants_prose: words::opens_with(instruction, words::list("writing"))
                && words::says(instruction, "prose")
                && !["keeping", "pointing", "personal"].iter().any(|list| words::says(instruction, list)),
            has_payload: !payload.is_empty(),
            agent,
            listing,
            piped,
            named,
            terms,
            guess,
            earlier,
            recent,
            elliptical,
        }
    }

    fn names(&self, text: &str) -> Named {
        look::named(&self.agent.desk, &self.listing, text)
    }

    /// Whether the named files refer to files, so that `names` may be meant as text for them.
    fn is_in_files(&self, names: &[String]) -> bool {
        let mut texts = self.named.files.iter().filter_map(|name| self.agent.desk.read(name).ok());
        let extensions: Vec<_> = names.iter().filter_map(|name| name.rfind('.').map(|at| &name[at..])).collect();
        texts.any(|text| extensions.iter().any(|extension| text.contains(extension)))
    }

    fn has_path(&self) -> bool {
        !self.named.files.is_empty() || !self.named.missing.is_empty()
    }

    /// Whether a file matches too well for chance.
    fn is_strong(&self) -> bool {
        self.guess.by_name && (self.personal || self.guess.covers == self.terms.len())
            || self.guess.covers >= self.terms.len().max(2)
    }

    fn odds(&self, route: &Route) -> f32 {
        let has_file = !self.named.files.is_empty() || self.piped.is_some();
        match route.label.as_str() {
            "diff" if self.named.files.len() < 2 => 0.0,
            "python" if self.agent.tool("python").is_none() => 0.0,
            "recall" | "forget" | "plan" | "web" | "process"
                if self.has_path() || self.agent.tool(&route.tools.concat()).is_none() =>
            {
                0.0
            }
            _ if route.changes && self.piped.is_some() && !self.has_path() => 0.0,
            _ if route.changes && self.wants_prose && !self.has_path() && !self.guess.by_name => 0.0,
            "chat" | "list" if has_file => 0.02,
            "chat" if self.asks_own_thing => 0.02,
            "chat" if self.has_path() || self.is_strong() || self.points_back && !self.has_payload => 0.3,
            "search" if has_file => 0.2,
            // An edit has no use for a second name that is no file yet.
            "change" if has_file && !self.named.missing.is_empty() && !self.is_in_files(&self.named.missing) => 0.02,
            _ => 1.0,
        }
    }

    /// Whether a message only tells something, about no file.
    fn is_remark(&self, text: &str) -> bool {
        let (told, instructions) = (speech::told(text), speech::instructions(text));
        let is_said =
            |sentence: &&str| instructions.contains(sentence) || told.facts.iter().any(|fact| sentence.contains(fact));
        let is_aside = |sentence: &&str| speech::tells(sentence) && !instructions.is_empty();
        let only = told.only
            || !instructions.is_empty()
                && speech::sentences(text).iter().all(|sentence| is_said(sentence) || is_aside(sentence));
        let goes_on = self.points_back && !self.personal
            || self.guess.files.first().is_some_and(|name| self.recent.contains(name));
        only && (told.explicit || !self.has_path() && self.piped.is_none() && !goes_on)
    }

    fn route(&self, router: &Router, ask: &Ask, sink: Sink) -> Result<Vec<(String, Route)>> {
        let mut parts: Vec<(String, Route)> = Vec::new();
        for part in router.parts(&ask.text) {
            let is_repeat = self.elliptical && parts.is_empty();
            let odds =
                |route: &Route| if is_repeat && route.changes && part.ends_with('?') { 0.0 } else { self.odds(route) };
            let wording = if is_repeat { self.earlier.lines().next().unwrap_or(part) } else { part };
            let route = match router.for_addresses(part).filter(|_| self.agent.tool("web_fetch").is_some()) {
                Some(route) => route,
                None => router.route(wording, odds, self.agent.model.as_ref(), &ask.cancel, sink)?,
            };
            let route =
                if is_repeat && route.label == "create" && !self.has_path() { router.get("add")? } else { route };
            let own = self.names(part);
            match parts.last_mut() {
                // "Make a.txt and put hello in it" is one write.
                Some((last, kind))
                    if kind.label == "create"
                        && route.is_any(&["create", "add"])
                        && own.files.iter().chain(&own.missing).all(|name| last.contains(name.as_str())) =>
                {
                    *last = format!("{last} and {part}");
                }
                // "Read this page and tell me…" is answered from the page.
                Some((last, kind)) if kind.label == "fetch" && !route.changes && own.files.is_empty() => {
                    *last = format!("{last} and {part}");
                }
                _ => parts.push((part.to_owned(), route.clone())),
            }
        }
        Ok(parts)
    }

    /// The existing files that a request of these kinds is about.
    fn files(&self, routes: &[&Route]) -> Vec<String> {
        let only = |labels: &[&str]| routes.iter().all(|route| route.is_any(labels));
        let changes = routes.iter().any(|route| route.changes);
        let needs_source = changes && (self.is_strong() || self.guess.by_name || !only(&["create", "add"]));
        let is_likely = changes || self.personal || self.guess.by_name || 2 * self.guess.covers > self.terms.len();
        let files = match () {
            () if !self.named.files.is_empty() || self.piped.is_some() => &self.named.files[..],
            () if only(&["recall", "forget", "plan", "web", "fetch", "process"]) => &[],
            () if !changes
                && self
                    .remembered
                    .is_some_and(|covers| covers > self.guess.covers || !self.is_strong() && !self.points_back) =>
            {
                &[]
            }
            () if only(&["list"]) || only(&["chat"]) && !self.is_strong() => &[],
            () if self.points_back && (self.named.missing.is_empty() || changes) => &self.recent,
            () if !self.named.missing.is_empty() && !needs_source => &[],
            () if !self.guess.files.is_empty() && is_likely => &self.guess.files,
            () if !self.recent.is_empty() && (changes || self.terms.is_empty()) => &self.recent,
            () if self.personal && self.listing.len() <= if changes { 1 } else { FEW_FILES } && !self.said_before => {
                &self.listing
            }
            () => &[],
        };
        files.iter().chain(self.piped).cloned().collect()
    }

    /// Each part's scene. One that names no file carries on with those of the part before.
    fn scenes(&self, routed: Vec<(String, Route)>, files: &[String]) -> Vec<Part> {
        let (mut carried, mut earlier) = (Named { files: files.to_vec(), missing: Vec::new() }, self.earlier.clone());
        let mut parts: Vec<Part> = Vec::new();
        for (request, route) in routed {
            let own = self.names(&request);
            let takes_over = own.files.is_empty()
                || words::says(&request, "pointing") && !parts.is_empty() && route.is_any(&["copy", "move"]);
            let mut files = look::distinct(carried.files.iter().filter(|_| takes_over).chain(&own.files).cloned());
            let named = !self.named.files.is_empty() || self.points_back;
            if !named && route.changes {
                files.truncate(1);
            }
            let new_paths = if own.missing.is_empty() && own.files.is_empty() { carried.missing } else { own.missing };
            // "Find the late ones and copy them to b.txt" says what to pick only in its first part.
            let looked = parts.last().is_some_and(|last| !last.route.changes);
            let is_bare = search::terms(&request).is_empty() && route.is_any(&["copy", "move", "remove", "count"]);
            let wording = if looked && is_bare { format!("{earlier} and {request}") } else { request.clone() };
            carried = Named { files: files.clone(), missing: new_paths.clone() };
            let earlier = std::mem::replace(&mut earlier, request);
            parts.push(Part {
                route,
                scene: Scene { request: wording, files, named, new_paths, earlier, ..Scene::default() },
            });
        }
        parts
    }
}

impl Brief {
    pub fn new(
        agent: &Agent,
        router: &Router,
        history: &[Message],
        ask: &Ask,
        piped: Option<&String>,
        bearing: &Bearing,
        sink: Sink,
    ) -> Result<Self> {
        let clues = Clues::gather(agent, router, history, &ask.text, piped, bearing);
        if clues.is_remark(&ask.text) {
            return Ok(Self {
                parts: Vec::new(),
                files: Vec::new(),
                missing: Vec::new(),
                means_files: false,
                unread: 0,
            });
        }
        let routed = clues.route(router, ask, sink)?;
        let files = clues.files(&routed.iter().map(|(_, route)| route).collect::<Vec<_>>());
        let is_chat = routed
            .iter()
            .all(|(_, route)| route.is_any(&["chat", "recall", "forget", "plan", "web", "fetch", "process"]));
        let unread = if clues.is_strong() || is_chat { 0 } else { clues.guess.unread };
        let is_theirs = !clues.said_before && (clues.personal || clues.guess.by_name && !files.is_empty());
        let means_files = !is_chat && (clues.has_path() || clues.points_back && !clues.has_payload || is_theirs);
        Ok(Self { parts: clues.scenes(routed, &files), files, missing: clues.named.missing, means_files, unread })
    }

    /// The stages that carry out the parts.
    pub fn stages(&self, router: &Router, request: &str) -> Result<Vec<Stage>> {
        let has_script = |part: &Part| part.scene.files.iter().any(|name| is_script(name));
        let repairs = |part: &Part| part.route.label == "fix" && has_script(part) && words::says(request, "broken");
        let (count, run, create) = (router.get("count")?, router.get("run")?, router.get("create")?);
        let mut stages = Vec::new();
        for part in &self.parts {
            let stage = |route| Stage::new(route, &part.scene);
            let (instruction, _) = words::instruction_and_payload(&part.scene.request);
            let has_source =
                stages.is_empty() && self.files.len() + self.missing.len() > 1 && words::quoted(instruction).is_empty();
            // "Save the total of a.csv in b.txt" has to work the total out first.
            let saves = part.route.is_any(&["create", "add", "copy"]) && has_source;
            match part.route.label.as_str() {
                _ if repairs(part) => stages.push(stage(&part.route).repair()),
                "run" if self.parts.iter().any(repairs) => {}
                _ if saves && has_script(part) && words::says(instruction, "printing") => {
                    stages.extend([stage(run), stage(create)])
                }
                _ if saves && count.is_cued(instruction) => stages.extend([stage(count), stage(create)]),
                _ if part.route.tools.is_empty() => {}
                _ => stages.push(stage(&part.route)),
            }
        }
        Ok(stages)
    }

    pub fn changes(&self) -> bool {
        self.parts.iter().any(|part| part.route.changes)
    }

    pub fn shows(&self) -> Shows {
        self.parts.iter().map(|part| part.route.shows).max().unwrap_or(Shows::Nothing)
    }
}
