//! Finding out how a chat template writes things, by having it render made-up conversations.

use serde_json::{Value, json};

use super::atoms::{cut, is_blank, markers, shared_end, shared_start};
use super::call_form::{CallForm, IDS, NAMES, sample_call, sample_tool};
use super::history::{Shape, result, tool_json};
use super::{Call, Marks};
use crate::base::prompt::{ChatTemplate, Rendering};
use crate::base::protocol::{Message, Outcome, ToolCall};

const SYSTEM: &str = "Zqsystem";
const USER: &str = "Zquser";
const TEXT: &str = "Zqtext";
const THOUGHT: &str = "Zqthought";
const RESULT: &str = "Zqresult";
const ROLE: &str = "zqrole";

/// Where the results of calls go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Results {
    /// In messages of the role `tool`.
    OwnRole,
    /// In a field of the message that made the calls.
    BesideCalls,
    /// In messages that look like the user's.
    AsUser,
}

pub struct Probe<'a> {
    template: &'a ChatTemplate,
    /// The spellings of the tokens that end a reply.
    ends: &'a [String],
    /// None, unless the template lists them.
    tools: Vec<Value>,
}

fn said(role: &str, text: &str) -> Value {
    json!({ "role": role, "content": text })
}

fn with_ids(calls: &[Call]) -> Vec<ToolCall> {
    let call = |((name, arguments), id): (&Call, &str)| ToolCall {
        id: id.into(),
        name: name.clone(),
        arguments: arguments.clone(),
    };
    calls.iter().zip(IDS).map(call).collect()
}

/// What follows the thinking in `text`.
fn after_thinking<'t>(text: &'t str, close: &str) -> &'t str {
    text.rsplit_once(close).filter(|_| !close.is_empty()).map_or(text, |(_, after)| after.trim_start())
}

impl<'a> Probe<'a> {
    pub fn new(template: &'a ChatTemplate, ends: &'a [String]) -> Self {
        let mut probe = Self { template, ends, tools: NAMES.map(|name| tool_json(&sample_tool(name))).into() };
        if !probe.shows(&[said("user", USER)], NAMES[1]) {
            probe.tools.clear();
        }
        probe
    }

    fn render(&self, messages: &[Value], how: Rendering) -> Option<String> {
        self.template.render(messages, &self.tools, how).ok()
    }

    fn shows(&self, messages: &[Value], word: &str) -> bool {
        self.render(messages, Rendering::default()).is_some_and(|prompt| prompt.contains(word))
    }

    /// What is written from the end of a user's message on, when `reply` is the last.
    fn turn(&self, reply: Value, thinking: bool) -> Option<String> {
        let how = Rendering { thinking, is_finished: true, ..Rendering::default() };
        Some(self.render(&[said("user", USER), reply], how)?.rsplit_once(USER)?.1.to_owned())
    }

    /// What is written after a user's message to open the reply.
    pub fn opening(&self, thinking: bool) -> String {
        let prompt = self.render(&[said("user", USER)], Rendering { thinking, ..Rendering::default() });
        prompt.and_then(|prompt| Some(prompt.rsplit_once(USER)?.1.to_owned())).unwrap_or_default()
    }

    /// What is written between a user's message and the answer, once another message has followed.
    pub fn past_opening(&self) -> String {
        let prompt =
            self.render(&[said("user", USER), said("assistant", TEXT), said("user", "Go on.")], Rendering::default());
        prompt.and_then(|prompt| Some(cut(&prompt, [USER, TEXT])?.0[1].to_owned())).unwrap_or_default()
    }

    /// A request, a message that makes a call, and the call's result.
    fn exchange(&self, shape: Shape, text: &str, thought: &str) -> Vec<Value> {
        let calls = with_ids(&[sample_call()]);
        let answered = result(&Message::result(&calls[0], Outcome::Ok, RESULT), RESULT);
        let asking = if shape.has_calls { &calls[..] } else { &[] };
        vec![said("user", USER), shape.assistant(text, thought, asking), answered]
    }

    fn plain_exchange(&self, shape: Shape) -> Vec<Value> {
        self.exchange(shape, if shape.has_calls { "" } else { TEXT }, "")
    }

    pub fn lists_tools(&self) -> bool {
        !self.tools.is_empty()
    }

    /// Whether the prompt has `word` when there are tools.
    pub fn mentions(&self, word: &str) -> bool {
        self.shows(&[said("user", USER)], word)
    }

    /// Whether a result is written in some way other than that of any role.
    pub fn knows_results(&self, shape: Shape) -> bool {
        let mut messages = self.plain_exchange(shape);
        let as_result = self.render(&messages, Rendering::default()).filter(|prompt| prompt.contains(RESULT));
        messages[2]["role"] = ROLE.into();
        let as_any = self.render(&messages, Rendering::default()).map(|prompt| prompt.replace(ROLE, "tool"));
        as_result.is_some() && as_result != as_any
    }

    pub fn results(&self, shape: Shape) -> Results {
        let mut messages = self.plain_exchange(shape);
        let as_result = self.render(&messages, Rendering::default()).filter(|prompt| prompt.contains(RESULT));
        messages[2] = said("user", RESULT);
        let is_own = as_result.is_some() && as_result != self.render(&messages, Rendering::default());
        messages[1]["tool_responses"] = json!([{ "name": NAMES[0], "response": RESULT }]);
        if !self.knows_results(shape) && self.shows(&messages[..2], RESULT) {
            Results::BesideCalls
        } else if is_own {
            Results::OwnRole
        } else {
            Results::AsUser
        }
    }

    /// Whether a system message is kept, also once a tool has been called.
    pub fn keeps_system(&self, shape: Shape, results: Results) -> bool {
        let mut messages = [vec![said("system", SYSTEM)], self.plain_exchange(shape)].concat();
        messages.truncate(if results == Results::OwnRole { 4 } else { 2 });
        self.shows(&messages, SYSTEM)
    }

    /// Whether text beside a call is written ahead of it, in this turn and in later ones.
    pub fn keeps_text(&self, shape: Shape) -> bool {
        let this_turn = self.exchange(shape, TEXT, THOUGHT);
        let later = [this_turn.clone(), vec![said("assistant", "Yes."), said("user", "Thanks.")]].concat();
        [this_turn, later].iter().all(|messages| {
            self.render(messages, Rendering::default())
                .is_some_and(|prompt| cut(&prompt, [USER, TEXT, NAMES[0]]).is_some())
        })
    }

    /// The text before and after what the model writes in a message of calls, and the same for an answer.
    fn frames(&self, calls: &str, close: &str) -> Option<(String, Marks)> {
        let answer = self.turn(said("assistant", TEXT), false)?;
        let (before, after) = answer.split_once(TEXT)?;
        let start = shared_start(before, &calls[..calls.find(NAMES[0])?]);
        let end = shared_end(after, &calls[start..]);
        let written = |text: &str| {
            let end = self.ends.iter().filter_map(|end| text.find(end)).min();
            text[..end.unwrap_or(text.len())].to_owned()
        };
        let marks =
            [after_thinking(&before[start..], close).trim_start().to_owned(), written(&after[..after.len() - end])];
        Some((written(after_thinking(&calls[start..calls.len() - end], close)), marks))
    }

    /// Calls as the model writes them. `close` ends its thinking.
    pub fn write(&self, shape: Shape, calls: &[Call], close: &str) -> Option<String> {
        let turn = self.turn(shape.assistant("", "", &with_ids(calls)), false)?;
        let (written, _) = self.frames(&turn, close)?;
        if !written.trim_start().starts_with(NAMES[0]) {
            return Some(written);
        }
        // The opening of a call is also that of an answer, so it shows only after some text.
        let after_text = self.turn(shape.assistant(TEXT, "", &with_ids(calls)), false).unwrap_or_default();
        Some(cut(&after_text, [TEXT, NAMES[0]]).map_or("", |([_, open], _)| open).to_owned() + &written)
    }

    /// The shape in which the template takes calls, and the form in which it writes them.
    pub fn calls(&self, close: &str) -> Option<(Shape, CallForm)> {
        let shapes = [(false, false), (true, false), (false, true), (true, true)];
        shapes.into_iter().find_map(|(quotes_arguments, wants_null)| {
            let shape = Shape { has_calls: true, quotes_arguments, wants_null, ..Shape::default() };
            Some((shape, CallForm::derive(&|calls| self.write(shape, calls, close))?))
        })
    }

    /// The marks around an answer that a message of calls does not have.
    pub fn wrapper(&self, shape: Shape, close: &str) -> Option<Marks> {
        let calls = self.turn(shape.assistant("", "", &with_ids(&[sample_call()])), false)?;
        self.frames(&calls, close).map(|(_, marks)| marks).filter(|[open, _]| !open.is_empty())
    }

    /// What opens the thinking, what stands between it and an answer, and whether it is given as a block of the content.
    pub fn thinking(&self) -> Option<(Marks, bool)> {
        let call = with_ids(&[sample_call()]);
        let ways = [(false, TEXT, &[][..]), (true, TEXT, &[]), (false, "", &call)];
        ways.into_iter().find_map(|(thinks_in_blocks, text, calls)| {
            let shape = Shape { has_calls: true, thinks_in_blocks, ..Shape::default() };
            let next = if calls.is_empty() { TEXT } else { NAMES[0] };
            let (with, without) = (shape.assistant(text, THOUGHT, calls), shape.assistant(text, "", calls));
            let (with, without) = (self.turn(with, true)?, self.turn(without, true)?);
            let (([before, between], _), plain) = (cut(&with, [THOUGHT, next])?, without.split_once(next)?.0);
            let tag = markers(between).next().filter(|tag| is_blank(&between[..tag.start]))?;
            let parting = shared_start(before, plain);
            let open = if is_blank(&before[parting..]) && !plain.contains(&between[tag.clone()]) {
                // Only the prompt's own end opens it.
                let opening = self.opening(true);
                opening[shared_start(&opening, before)..].to_owned()
            } else {
                let parting = before.len() - before[parting..].trim_start().len();
                before[markers(before).take_while(|marker| marker.start <= parting).last()?.start..].to_owned()
            };
            let close = if calls.is_empty() { between } else { &between[..tag.end] };
            (!is_blank(&open)).then(|| ([open.trim().to_owned(), close.to_owned()], thinks_in_blocks))
        })
    }

    /// The template's own system message.
    fn own_system(&self, tools: &[Value], thinking: bool) -> Option<String> {
        let render = |messages: &[Value]| {
            self.template.render(messages, tools, Rendering { thinking, ..Rendering::default() }).ok()
        };
        let (given, own) = (render(&[said("system", SYSTEM), said("user", USER)])?, render(&[said("user", USER)])?);
        let (before, after) = given.split_once(SYSTEM)?;
        Some(own.strip_prefix(before)?.strip_suffix(after)?.to_owned())
    }

    /// The sentences that the template's own system message gains with tools, and with thinking. A given system
    /// message takes the place of the template's, and the model would be without them.
    pub fn instructions(&self) -> [String; 2] {
        let given = |thinking| {
            self.render(&[said("system", SYSTEM), said("user", USER)], Rendering { thinking, ..Rendering::default() })
        };
        let gained = |tools: &[Value], thinking| {
            let (plain, full) = (self.own_system(&[], false)?, self.own_system(tools, thinking)?);
            let shared = shared_start(&plain, &full);
            let start = full[..shared].rfind(['.', '\n']).map_or(0, |end| end + 1);
            (shared < full.len() && !plain.is_empty()).then(|| full[start..].trim().to_owned())
        };
        [gained(&self.tools, false), gained(&[], true).filter(|_| given(true) == given(false))]
            .map(Option::unwrap_or_default)
    }
}
