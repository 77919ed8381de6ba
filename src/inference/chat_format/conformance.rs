//! What has to hold for any chat template. The tests hold it for a few, and `benches/templates.rs` for a folder of them.

use anyhow::{Context, Result, ensure};
use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::ApproximateTokEnv;
use llguidance::{Matcher, ParserFactory};
use serde_json::{Value, json};

use super::call_form::NAMES;
use super::probe::Probe;
use super::{Call, ChatFormat, Conversation, Phase, Scanner, Specials, Wanted, guided, wording};
use crate::base::protocol::{Message, Outcome, Role, ToolCall, ToolSpec};

pub fn tools() -> Vec<ToolSpec> {
    let text = |kind: Value| json!({ "type": kind, "description": "A text." });
    let note = json!({
        "type": "object",
        "properties": {
            "text": text("string".into()),
            "code": text(json!(["string", "null"])),
            "label": { "$ref": "#/$defs/Label" },
            "flag": { "anyOf": [{ "type": "string" }, { "type": "null" }] },
            "count": { "type": "integer", "description": "How many." },
            "rows": { "type": "array", "items": { "type": "object", "properties": { "on": { "type": "boolean" }, "tag": { "type": "string" } } } },
        },
        "required": ["text", "count"],
        "$defs": { "Label": { "type": "string" } },
    });
    let tool =
        |name: &str, description: &str, schema| ToolSpec { name: name.into(), description: description.into(), schema };
    vec![
        tool(NAMES[0], "Takes a note.", note),
        tool("clock", "Tells the time.", json!({ "type": "object", "properties": {} })),
    ]
}

/// Their arguments are out of order, and have strings that look like other things.
pub fn calls() -> [Call; 2] {
    let arguments = json!({
        "rows": [{ "on": true, "tag": "x" }], "count": 2, "flag": "true", "label": "1.5", "code": "007",
        "text": "  Marmalade \"é\", {漢}\n",
    });
    [(NAMES[0].into(), arguments), ("clock".into(), json!({}))]
}

/// A conversation with two calls, made in one message or in turn.
fn conversation(is_parallel: bool, thinking: bool) -> Vec<Message> {
    let call = |((name, arguments), id): (Call, &str)| ToolCall { id: id.into(), name, arguments };
    let calls: Vec<_> = calls().into_iter().zip(["call_first", "call_second"]).map(call).collect();
    let said = |text: &str, calls: &[ToolCall]| Message {
        calls: calls.to_vec(),
        thinking: if thinking { "Hm.".into() } else { String::new() },
        ..Message::new(Role::Assistant, text)
    };
    let results =
        [Message::result(&calls[0], Outcome::Ok, "Noted-17"), Message::result(&calls[1], Outcome::Ok, "Noon-23")];
    let [noted, noon] = results;
    let middle = match is_parallel {
        true => vec![said("Let-me-see", &calls), noted, noon],
        false => vec![said("Let-me-see", &calls[..1]), noted, said("", &calls[1..]), noon],
    };
    let start = vec![Message::new(Role::System, "Be-brief"), Message::new(Role::User, "Note-it-down")];
    [start, middle, vec![said("All-done", &[]), Message::new(Role::User, "And-now?")]].concat()
}

fn prompt(format: &ChatFormat, messages: &[Message], thinking: bool) -> Result<String> {
    format.prompt(Conversation { messages, tools: &tools(), thinking, ..Conversation::default() }, Wanted::Anything)
}

/// Every message, argument and result is in the prompt, in order, and so is every tool.
pub fn loses_nothing(format: &ChatFormat) -> Result<()> {
    for (is_parallel, thinking) in [(false, false), (true, false), (false, true), (true, true)] {
        let prompt = prompt(format, &conversation(is_parallel, thinking), thinking)?;
        let mut rest = prompt.as_str();
        for text in ["Note-it-down", "Let-me-see", NAMES[0], "Marmalade", "Noted-17", "Noon-23", "All-done", "And-now?"]
        {
            rest = rest.split_once(text).with_context(|| format!("{text} is missing from {prompt:?}"))?.1;
        }
        let after_call = prompt.split_once("Marmalade").map_or("", |(_, after)| after);
        let is_listed = format.is_guided() || prompt.contains("Tells the time");
        ensure!(
            is_listed && prompt.contains("Be-brief") && after_call.contains("clock"),
            "something is missing from {prompt:?}"
        );
    }
    // As after a call that was cut off, and after a turn that was stopped.
    let mut messages = conversation(false, false);
    messages[6].content.clear();
    messages.insert(4, Message::new(Role::User, "Try-again"));
    ensure!(prompt(format, &messages, false)?.contains("Try-again"), "a user's message after a result is missing");
    Ok(())
}

/// Each prompt starts with the whole of the one before.
pub fn only_grows(format: &ChatFormat, thinking: bool) -> Result<()> {
    let messages = conversation(false, thinking);
    let prompts = [2, 4, 6, 8].map(|count| prompt(format, &messages[..count], thinking));
    for pair in prompts.into_iter().collect::<Result<Vec<_>>>()?.windows(2) {
        let shared = super::atoms::shared_start(&pair[0], &pair[1]);
        ensure!(shared == pair[0].len(), "it rewrites {:?}", crate::base::text::head(&pair[0][shared..], 60));
    }
    Ok(())
}

/// `raw` is read as these calls and no text, and none of it shows while it arrives.
pub fn reads(format: &ChatFormat, raw: &str, calls: &[Call]) -> Result<()> {
    let scanner = Scanner::new(format, &tools(), "");
    let scanned = scanner.scan(raw, true);
    ensure!(
        scanned.calls == calls && scanned.text.is_empty() && scanned.phase == Phase::Text,
        "{raw:?} gives {scanned:?}"
    );
    for (end, _) in raw.char_indices() {
        ensure!(scanner.scan(&raw[..end], false).text.is_empty(), "{:?} shows as text", &raw[..end]);
    }
    Ok(())
}

/// Whether `text` is a whole sentence of the Lark grammar.
pub fn accepts(lark: String, text: &str) -> Result<bool> {
    let mut factory = ParserFactory::new_simple(&ApproximateTokEnv::single_byte_env())?;
    factory.quiet();
    let mut matcher = Matcher::new(Ok(factory.create_parser(TopLevelGrammar::from_lark(lark))?));
    let bytes: Vec<_> = text.bytes().map(u32::from).collect();
    Ok(matcher.consume_tokens(&bytes).is_ok() && matcher.is_accepting()?)
}

/// Calls as the template writes them, or as they go into the history if it writes none.
pub fn written(format: &ChatFormat, specials: &Specials, calls: &[Call]) -> Result<String> {
    let (name, arguments) = calls[0].clone();
    match &format.native {
        None => Ok(guided::write(&ToolCall { id: String::new(), name, arguments }, &tools())),
        Some(native) if native.shape.has_calls => {
            let probe = Probe::new(&format.template, &specials.ends);
            probe
                .write(native.shape, calls, super::closing_tag(&format.thinking))
                .context("the template writes no call")
        }
        Some(_) => wording::write(&format.wording.form[0].calls, calls.iter().map(|(name, value)| (name, value))),
    }
}

/// The template's own calls are read back, and wherever one is found to have begun, a grammar can finish it.
pub fn reads_its_calls(format: &ChatFormat, specials: &Specials) -> Result<()> {
    let is_parallel = format.forms().first().is_some_and(|form| form.between.is_some());
    for calls in [&calls()[..1], &calls()[..1 + usize::from(is_parallel)]] {
        reads(format, &written(format, specials, calls)?, calls)?;
    }
    let simple = vec![(NAMES[0].to_owned(), json!({ "count": 2, "text": "a" })); 1 + usize::from(is_parallel)];
    let (raw, scanner) = (written(format, specials, &simple)?, Scanner::new(format, &tools(), ""));
    let begun = raw.char_indices().find_map(|(end, _)| match scanner.scan(&raw[..end], false).phase {
        Phase::Call(begun) => Some((end, begun)),
        _ => None,
    });
    let (end, begun) = begun.with_context(|| format!("{raw:?} is not seen to begin"))?;
    let whole = begun.text.unwrap_or_default() + &raw[end..];
    let fits = |form| accepts(format.call_grammar(form, &tools(), false), whole.trim_end());
    // A form without ids comes ahead of the template's own.
    ensure!(fits(begun.form)? || fits(begun.form + 1)?, "its grammar refuses {whole:?}");
    Ok(())
}
