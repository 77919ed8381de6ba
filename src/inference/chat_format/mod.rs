//! How a model writes tools, calls, results and thinking. All of it is worked out from the model's chat template.

mod atoms;
mod call_form;
mod call_grammar;
#[cfg(any(test, feature = "internals"))]
pub mod conformance;
mod grammar;
mod guided;
mod history;
mod probe;
mod read;
mod scan;
mod schema;
#[cfg(test)]
pub mod tests;
mod values;
mod wording;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::base::config::DialectName;
use crate::base::prompt::{self, ChatTemplate};
use crate::base::protocol::{Offer, ToolSpec};
use call_form::{CallForm, IDS, NAMES};
use grammar::{Rules, literal};
use history::Shape;
use probe::{Probe, Results};
use wording::Wording;

pub use history::{Conversation, Wanted, tool_json};
pub use scan::{Begun, Phase, Scanned, Scanner};

/// A call's name and arguments.
type Call = (String, Value);
/// What opens something, and what closes it.
type Marks = [String; 2];

/// The spellings of a model's special tokens.
#[derive(Default)]
pub struct Specials {
    pub bos: String,
    pub eos: String,
    /// Those that end a reply.
    pub ends: Vec<String>,
    pub all: Vec<String>,
}

/// How a model that has a tool format is told of tools and calls them.
struct Native {
    /// The model's own first, and then others that are read as calls too.
    forms: Vec<CallForm>,
    shape: Shape,
    results: Results,
    lists_tools: bool,
    keeps_text: bool,
    /// See `Probe::instructions`.
    instructions: [String; 2],
    how_to_call: Option<String>,
    /// Whether the first of the format's wrappers is around every answer.
    wraps_answers: bool,
}

pub struct ChatFormat {
    template: ChatTemplate,
    wording: Wording,
    /// `None` in the guided dialect.
    native: Option<Native>,
    keeps_system: bool,
    thinking: Marks,
    /// How the prompt ends after a user's message, with thinking and without.
    openings: [String; 2],
    /// The same before a past answer.
    past_opening: String,
    wrappers: Vec<Marks>,
}

/// The guided dialect for a template that knows nothing of tools, or else the template's own.
pub fn detect(source: &str) -> DialectName {
    let knows_tools = ChatTemplate::new(source, "", "").is_ok_and(|template| {
        let probe = Probe::new(&template, &[]);
        probe.lists_tools() || probe.knows_results(Shape::default()) || probe.calls("").is_some()
    });
    if knows_tools { DialectName::Template } else { DialectName::Guided }
}

fn closing_tag([_, close]: &Marks) -> &str {
    atoms::markers(close).next().map_or("", |tag| &close[tag])
}

impl Native {
    /// `close` is the marker that ends the thinking.
    fn new(probe: &Probe, wording: &Wording, close: &str, thinks_in_blocks: bool) -> Result<(Self, Option<Marks>)> {
        let listed =
            |source: &str, calls: &[Call]| wording::write(source, calls.iter().map(|(name, value)| (name, value)));
        let (shape, own) = probe.calls(close).unzip();
        let shape = Shape { thinks_in_blocks, ..shape.unwrap_or_default() };
        // An id that is a field of its own is the client's to give, so a model may well leave it out.
        let id_field = regex::Regex::new(&format!(r#",\s*"[a-z_]+":\s*"({})""#, IDS.join("|")))?;
        let without_id =
            |calls: &[Call]| Some(id_field.replace_all(&probe.write(shape, calls, close)?, "").into_owned());
        let mut forms: Vec<_> = own.iter().filter_map(|_| CallForm::derive(&without_id)).collect();
        forms.extend(own);
        forms.dedup();
        for source in wording.form.iter().map(|form| &form.calls).chain(&wording.slips) {
            let derived = CallForm::derive(&|calls| listed(source, calls).ok());
            forms.push(derived.with_context(|| format!("prompts/calls.toml cannot be read back: {source}"))?);
        }

        let opener = forms[0].open.solid().next().unwrap_or_default();
        let is_shown = probe.lists_tools() && (shape.has_calls || probe.mentions(opener));
        let sample = [(NAMES[0].to_owned(), json!({ "argument_name": "value" }))];
        let example = match without_id(&sample).filter(|_| shape.has_calls) {
            Some(example) => example,
            None => listed(&wording.form[0].calls, &sample)?,
        };
        let example = json!({ "example": example.trim().replace(NAMES[0], "tool_name") });
        let wrapper = probe.wrapper(shape, close).filter(|_| shape.has_calls);
        let native = Self {
            results: probe.results(shape),
            lists_tools: probe.lists_tools(),
            keeps_text: probe.keeps_text(shape),
            instructions: probe.instructions(),
            how_to_call: (!is_shown).then(|| prompt::fill(&wording.how_to_call, example)).transpose()?,
            wraps_answers: wrapper.is_some(),
            forms,
            shape,
        };
        Ok((native, wrapper))
    }
}

impl ChatFormat {
    pub fn new(source: &str, specials: &Specials, dialect: DialectName) -> Result<Self> {
        let template = ChatTemplate::new(source, &specials.bos, &specials.eos)?;
        let wording =
            Wording::load(|text| source.contains(text) || specials.all.iter().any(|special| special == text))?;
        let probe = Probe::new(&template, &specials.ends);
        let (mut thinking, thinks_in_blocks) = probe.thinking().unwrap_or((wording.thinking[0].marks.clone(), false));
        let close = closing_tag(&thinking);
        let native = (dialect == DialectName::Template).then(|| Native::new(&probe, &wording, close, thinks_in_blocks));
        let (native, wrapper) = native.transpose()?.map_or((None, None), |(native, wrapper)| (Some(native), wrapper));
        // Thinking may be followed by a call as well as by an answer.
        if let Some(close) = wrapper.as_ref().and_then(|[open, _]| thinking[1].strip_suffix(open)) {
            thinking[1] = close.to_owned();
        }
        let (shape, results) =
            native.as_ref().map_or((Shape::default(), Results::AsUser), |own| (own.shape, own.results));
        Ok(Self {
            keeps_system: probe.keeps_system(shape, results),
            openings: [true, false].map(|thinking| probe.opening(thinking)),
            past_opening: probe.past_opening(),
            wrappers: wrapper.into_iter().chain(wording.wrapper.iter().map(|wrapper| wrapper.marks.clone())).collect(),
            template,
            wording,
            native,
            thinking,
        })
    }

    pub fn is_guided(&self) -> bool {
        self.native.is_none()
    }

    fn forms(&self) -> &[CallForm] {
        self.native.as_ref().map_or(&[], |native| &native.forms)
    }

    /// What every answer starts with, where a call does not.
    fn answer_opening(&self) -> Option<&str> {
        self.native.as_ref().filter(|native| native.wraps_answers).map(|_| self.wrappers[0][0].as_str())
    }

    fn is_left_thinking(&self, prompt: &str) -> bool {
        prompt.trim_end().ends_with(&self.thinking[0])
    }

    fn framing(&self) -> impl Iterator<Item = &str> {
        self.wrappers.iter().chain([&self.thinking]).flatten().map(String::as_str)
    }

    /// Whether a form opens with a marker that is used for nothing but calls.
    fn is_tagged(&self, form: usize) -> bool {
        let is_slip = form + self.wording.slips.len() >= self.forms().len();
        let mut others = self.framing().chain(self.openings.iter().map(String::as_str));
        let tag = self.forms()[form].open.solid().next().filter(|atom| atoms::is_marker(atom));
        !is_slip && tag.is_some_and(|tag| !others.any(|other| other.contains(tag)))
    }

    /// Whether the model writes this special token within a reply.
    pub fn is_written(&self, special: &str) -> bool {
        let mut texts = self.forms().iter().flat_map(CallForm::texts).chain(self.framing());
        self.native.is_some() && texts.any(|text| text.contains(special))
    }

    /// What is written for the model when its thinking budget is spent.
    pub fn end_of_thinking(&self) -> &str {
        &self.thinking[1]
    }

    /// What a reply under `offer` has to be.
    pub fn wanted(&self, tools: &[ToolSpec], offer: &Offer) -> Wanted {
        match () {
            () if offer.schema.is_some() => Wanted::Answer,
            () if !tools.is_empty() && (offer.must_call || self.is_guided()) => Wanted::Call,
            () if offer.form.is_some() => Wanted::Answer,
            () => Wanted::Anything,
        }
    }

    /// The Lark grammar for a whole reply.
    pub fn reply_grammar(&self, tools: &[ToolSpec], offer: &Offer) -> String {
        let mut rules = Rules::default();
        let answer = match (self.wanted(tools, offer), &offer.schema) {
            (Wanted::Call, _) if self.is_guided() => return guided::grammar(tools, offer),
            (Wanted::Call, _) => return self.call_grammar(0, tools, offer.one_call),
            (_, Some(schema)) => format!("{} {}", literal(&offer.opening), rules.json(schema, schema)),
            (_, None) => grammar::pattern(offer.form.as_deref().unwrap_or("(?s:.*)")),
        };
        rules.finish(&[answer])
    }

    /// The Lark grammar for calls to `tools` in one of the forms.
    pub fn call_grammar(&self, form: usize, tools: &[ToolSpec], only_one: bool) -> String {
        match self.forms().get(form) {
            Some(form) => call_grammar::calls(form, tools, only_one),
            None => guided::grammar(tools, &Offer { must_call: true, ..Offer::default() }),
        }
    }

    /// What of a call the prompt has written already.
    pub fn call_opened(&self, prompt: &str) -> String {
        let open = self.forms().first().map(|form| form.open.texts().collect::<String>());
        open.filter(|open| prompt.ends_with(open)).unwrap_or_default()
    }

    /// The Lark grammar of whatever does not open with thinking. A model whose thinking has been closed for it
    /// may open it again.
    pub fn unthinking_grammar(&self) -> Option<String> {
        self.native.as_ref()?;
        let mut rules = Rules::default();
        let any = "/(?s:.*)/";
        let text = rules.terminal(&format!("/(?s:.+)/ & ~(/\\s*/ {} {any})", literal(&self.thinking[0])));
        Some(rules.finish(&[text]))
    }
}
