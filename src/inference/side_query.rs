//! Small jobs for the model that are no part of the conversation.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::base::prompt::Prompts;
use crate::base::protocol::{Cancel, Finish, Message, Model, Offer, Question, Request, Role, Sink};
use crate::base::text::one_line;

const EXTRACTED_TOKENS: usize = 600;
const ANY_LINE: &str = r"[^\n]{1,600}";

#[derive(Debug, thiserror::Error)]
#[error("Stopped.")]
pub struct Cancelled;

#[derive(Clone, Copy)]
pub struct SideQuery<'a> {
    pub model: &'a dyn Model,
    pub prompts: &'a Prompts,
    pub cancel: &'a Cancel,
    /// Whether `fill` goes to the provider that has the turn.
    pub shared: bool,
}

/// A conversation in which each example has been answered, and `case` is next.
pub fn worked_examples(
    system: String,
    examples: impl IntoIterator<Item = (String, String)>,
    case: String,
) -> Vec<Message> {
    let shown = |(case, answer)| [Message::own(case), Message::new(Role::Assistant, answer)];
    let examples = examples.into_iter().flat_map(shown);
    [Message::new(Role::System, system)].into_iter().chain(examples).chain([Message::own(case)]).collect()
}

impl SideQuery<'_> {
    /// The share of each of some words, after a prompt whose examples end at a line of three dashes.
    pub fn weigh(&self, prompt: &str, values: Value, words: &[&str], sink: Sink) -> Result<Vec<f32>> {
        let text = self.prompts.render(prompt, values)?;
        let (examples, case) =
            text.split_once("---").with_context(|| format!("prompts/{prompt} needs a line of three dashes"))?;
        let options = words.iter().map(|word| format!(" {word}\n")).collect();
        let question = Question { examples: examples.into(), case: case.into(), options, cancel: self.cancel.clone() };
        let shares = self.model.choose(question, sink)?;
        ensure!(!self.cancel.is_set(), Cancelled);
        Ok(shares)
    }

    /// The share of the first of two words.
    pub fn judge(&self, prompt: &str, values: Value, words: [&str; 2], sink: Sink) -> Result<f32> {
        Ok(self.weigh(prompt, values, &words, sink)?[0])
    }

    /// The answer to the last of `messages`. Those before it are examples, and are cached.
    fn answer(&self, messages: Vec<Message>, offer: Offer) -> Result<String> {
        let request = Request {
            fixed: Vec::from_iter(Some(messages.len() - 1).filter(|count| *count > 0)),
            messages,
            offer,
            side_query: !self.shared,
            max_tokens: EXTRACTED_TOKENS,
            temperature: Some(0.0),
            cancel: self.cancel.clone(),
            ..Request::default()
        };
        let reply = self.model.reply(request, &mut drop)?;
        ensure!(reply.finish != Finish::Cancelled, Cancelled);
        Ok(reply.message.content.trim().to_owned())
    }

    /// One line in answer to the last of `messages`, which matches any `pattern`.
    pub fn line(&self, messages: Vec<Message>, pattern: Option<String>) -> Result<String> {
        self.answer(messages, Offer { form: pattern.or(Some(ANY_LINE.into())), ..Offer::default() })
    }

    /// JSON that fits `schema`, in answer to the last of `messages`.
    pub fn extract(&self, messages: Vec<Message>, schema: &Value) -> Result<Value> {
        let text = self.answer(messages, Offer { schema: Some(schema.clone()), ..Offer::default() })?;
        let text = text.trim_start_matches("```json").trim_matches('`');
        serde_json::from_str(text).context("the model's reply was cut off, or is not JSON")
    }

    /// Has a line written for each label, of at most so many characters. With `after`, the prompt follows that
    /// conversation in its own cache.
    pub fn fill<const N: usize>(
        &self,
        prompt: &str,
        values: Value,
        fields: [(&str, usize); N],
        after: Option<Request>,
        sink: Sink,
    ) -> Result<[String; N]> {
        let mut request = after.unwrap_or(Request { side_query: !self.shared, ..Request::default() });
        let mut text = self.prompts.render(prompt, values)?;
        // No grammar binds a provider.
        if self.shared {
            text +=
                &format!("\n\n{}", self.prompts.phrase("form", json!({ "labels": &fields.map(|field| field.0)[..] }))?);
        }
        request.messages.push(Message::own(text));
        let form = fields.map(|(label, most)| format!(r"{label}: [^\s][^\n]{{1,{most}}}")).join(r"\n");
        let request = Request {
            offer: Offer { no_calls: true, form: Some(form), ..Offer::default() },
            max_tokens: fields.iter().map(|(_, most)| most + 10).sum(),
            temperature: Some(0.0),
            cancel: self.cancel.clone(),
            ..request
        };
        let reply = self.model.reply(request, &mut |event| {
            if matches!(event, crate::base::protocol::Event::Reading { .. }) {
                sink(event);
            }
        })?;
        ensure!(reply.finish != Finish::Cancelled, Cancelled);
        let mut lines = reply.message.content.lines().filter(|line| !line.trim().is_empty());
        let texts = fields.map(|(label, most)| {
            let line = lines.next()?;
            let text = line.strip_prefix(label).or(self.shared.then_some(line))?.trim_start_matches(':').trim();
            // A line that has reached its limit ends in the middle of something.
            let end =
                [". ", ", ", " "].iter().find_map(|mark| text.rfind(mark)).filter(|_| text.chars().count() >= most);
            Some(end.map_or(text, |end| &text[..=end]).trim_end_matches([',', ' ']).to_owned())
        });
        ensure!(texts.iter().all(Option::is_some), "the model's reply was cut off");
        Ok(texts.map(Option::unwrap_or_default))
    }

    /// Messages as a short transcript of at most `tokens`, each cut alike. The earliest go if that is not enough.
    pub fn digest(&self, messages: &[Message], tokens: usize) -> String {
        let chars = (3 * tokens / messages.len().max(1)).clamp(80, 600);
        let line = |message: &Message| {
            let calls = message.calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
            let text = calls.chain([message.content.clone()]).collect::<Vec<_>>().join(" ");
            match message.role {
                Role::User => format!("User: {}", one_line(&text, 2 * chars)),
                Role::Tool => format!("Result: {}", one_line(&text, chars / 2)),
                _ => format!("Assistant: {}", one_line(&text, chars)),
            }
        };
        let mut used = 0;
        let fits = |line: &String| {
            used += self.model.count(line) + 1;
            used <= tokens
        };
        let mut lines: Vec<_> = messages.iter().rev().map(line).take_while(fits).collect();
        lines.reverse();
        lines.join("\n")
    }
}
