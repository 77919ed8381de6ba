//! Putting a question to the library, without the user having to say so.

use anyhow::Result;
use serde_json::json;

use super::brief::Brief;
use crate::agent::{Agent, Ask, last_request};
use crate::library::{Evidence, Support};
use crate::protocol::{Event, Message, Sink};
use crate::search::{self, speech, words};
use crate::text::one_line;
use crate::tools::Table;

/// The most documents that are compared, and how much of each one's start stands for it.
const COMPARED: usize = 4;
const OPENING_BYTES: usize = 500;

impl Agent {
    /// What the library has on a question. Each document that it names is looked at apart.
    pub fn evidence(&self, question: &str, ask: &Ask, sink: Sink) -> Result<Evidence> {
        let library = &self.desk.library;
        let named = library.named(question)?;
        let bare = named
            .iter()
            .filter_map(|path| path.rsplit('/').next())
            .fold(question.to_owned(), |text, name| text.replace(name, "the document"));
        let is_survey = search::terms(&bare)
            .iter()
            .all(|term| ["surveying", "comparing", "framing"].iter().any(|list| words::listed(list, &term.word)));
        let is_survey = is_survey && !bare.contains(crate::text::is_cjk);
        if named.len() < 2 && !(is_survey && named.len() == 1) {
            let evidence = library.evidence(&bare, &named, &ask.cancel)?;
            let is_meant = !named.is_empty() || words::says(question, "sourcing");
            return Ok(Evidence {
                support: evidence.support.max(if is_meant { Support::Lacking } else { Support::Unrelated }),
                ..evidence
            });
        }
        let mut quotes = Vec::new();
        for path in named.iter().take(COMPARED) {
            let own = if is_survey {
                library.opening(path, OPENING_BYTES)?
            } else {
                library.evidence(&bare, std::slice::from_ref(path), &ask.cancel)?.quotes
            };
            quotes.extend(own);
        }
        sink(Event::Notice(match is_survey {
            true => {
                "Only the start of each document is read for this. `hestia library summarize` reads all of one.".into()
            }
            false => format!("Looked through {}.", crate::text::count(named.len().min(COMPARED), "document")),
        }));
        Ok(Evidence { support: if quotes.is_empty() { Support::Lacking } else { Support::Found }, quotes })
    }

    /// The quotes as the model reads them.
    pub fn render_quotes(&self, evidence: &Evidence) -> Result<String> {
        let block = |quotes: &[crate::library::Quote]| {
            let passage = &quotes[0].passage;
            let (name, text) = (
                passage.path.rsplit('/').next(),
                quotes.iter().map(|quote| quote.shown()).collect::<Vec<_>>().join("\n"),
            );
            let mut about = [&passage.title, &passage.heading].map(|part| one_line(part, 100)).to_vec();
            about.dedup();
            about.retain(|part| !text.contains(part));
            let about = about.join(". ");
            self.prompts.phrase("quoted", json!({ "name": name, "about": about, "text": text }))
        };
        Ok(evidence
            .quotes
            .chunk_by(|a, b| a.passage.id == b.passage.id)
            .map(block)
            .collect::<Result<Vec<_>>>()?
            .join("\n\n"))
    }
}

/// What the library has on a message, if that is a question for it. `brief` loses the files that the library has spoken for.
pub fn library(
    agent: &Agent,
    history: &[Message],
    brief: Option<&mut Brief>,
    ask: &Ask,
    sink: Sink,
) -> Result<Option<Evidence>> {
    let text = &ask.text;
    let (_, payload) = words::instruction_and_payload(text);
    let asks = speech::sentences(text)
        .iter()
        .any(|sentence| speech::asks(sentence) || words::opens_with(sentence, words::list("inquiring")));
    let is_plain = ask.piped.is_none()
        && text.len() <= 1000
        && words::addresses(text).is_empty()
        && (payload.is_empty() || speech::asks(payload));
    if agent.tool("library_search").is_none() || !asks || !is_plain {
        return Ok(None);
    }
    let (store, root) = (&agent.store, agent.desk.workspace.root());
    let is_filed = |name: &String| {
        store
            .documents(&root.join(name).to_string_lossy())
            .is_ok_and(|all| all.iter().any(|filed| filed.failure.is_empty()))
    };
    let goes_on = history.last().is_some_and(|last| !last.citations.is_empty())
        && (words::after_opening(text, words::list("continuing")).is_some() || words::says(text, "referring"));
    let earlier =
        last_request(history).filter(|_| goes_on).map(|at| format!("{} ", one_line(&history[at].content, 200)));
    let question = earlier.unwrap_or_default() + text;
    if let Some(brief) = &brief {
        let is_named = brief.parts.iter().any(|part| part.scene.named);
        let counts = brief.parts.iter().any(|part| part.route.label == "count")
            && is_named
            && brief.files.iter().any(|name| Table::is_named_as_one(name));
        let is_personal = words::says(text, "personal") && !words::says(text, "sourcing");
        let is_theirs = !brief.files.iter().all(is_filed) && !goes_on && (is_named || is_personal);
        let is_other = !brief.parts.iter().all(|part| part.route.is_any(&["chat", "find", "read", "search", "count"]));
        if brief.parts.is_empty() || counts || is_theirs || is_other {
            return Ok(None);
        }
    }
    if search::terms(&question).is_empty() && agent.desk.library.named(&question)?.is_empty() {
        return Ok(None);
    }
    let evidence = agent.evidence(&question, ask, sink)?;
    if let Some(brief) = brief {
        brief.files.retain(|name| evidence.support != Support::Found && !is_filed(name));
        brief.missing.retain(|name| agent.desk.library.named(name).is_ok_and(|found| found.is_empty()));
        brief.parts.iter_mut().for_each(|part| part.scene.files.retain(|name| brief.files.contains(name)));
    }
    Ok(Some(evidence))
}
