//! Thinking ends in time, and never gets in the way of a reply's form.

use serde_json::json;

use super::*;
use crate::base::protocol::{Offer, ToolSpec};

fn thinking(text: &str, max_tokens: usize) -> Request {
    Request { think: Some(true), ..asking(text, max_tokens) }
}

fn light() -> Vec<ToolSpec> {
    let schema = json!({ "type": "object", "properties": { "on": { "type": "boolean" } }, "required": ["on"] });
    vec![ToolSpec { name: "light".into(), description: String::new(), schema }]
}

#[test]
fn endless_thinking_is_closed_and_an_answer_follows() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { thinking_tokens: 4, ..bench.with_template(XML_PAIRS) }).unwrap();
    let Reply { message, .. } = reply(&engine, &thinking("What is the capital of France?", 24));
    assert!(
        !message.thinking.is_empty() && !message.content.is_empty() && !message.content.contains("</ponder>"),
        "{message:?}"
    );
}

#[test]
fn a_processor_does_not_think_unasked_even_where_the_template_always_does() {
    let bench = Bench::new();
    let engine = Engine::start(Launch { gpu_layers: 0, ..bench.with_template(XML_PAIRS) }).unwrap();
    let Reply { message, .. } = reply(&engine, &asking("Tell a long story about a fox.", 12));
    assert!(message.thinking.is_empty() && !message.content.is_empty(), "{message:?}");
}

#[test]
fn a_spent_budget_leaves_room_for_a_call_on_channels() {
    let bench = Bench::new();
    // These weights have never seen a channel, so the prompt shows them a call after each thought, and opens one more.
    let template = format!("{CHANNELS}{{{{ '<|channel|>analysis<|message|>' if add_generation_prompt }}}}");
    let engine = Engine::start(Launch { thinking_tokens: 3, ..bench.with_template(&template) }).unwrap();
    let call =
        crate::base::protocol::ToolCall { id: "1".into(), name: "light".into(), arguments: json!({ "on": true }) };
    let shown = [
        Message::new(Role::User, "Light."),
        Message { thinking: "It is dark in here.".into(), calls: vec![call], ..Message::new(Role::Assistant, "") },
    ];
    let messages = shown.into_iter().cycle().take(9).collect();
    let Reply { message, .. } = reply(&engine, &Request { messages, tools: light(), ..thinking("", 60) });
    assert!(message.thinking == "It is dark" && message.calls[0].name == "light", "{message:?}");
}

#[test]
fn a_constrained_reply_comes_out_whole_where_a_template_opens_thinking_or_has_channels() {
    let bench = Bench::new();
    for template in [XML_PAIRS, CHANNELS] {
        let engine = Engine::start(bench.with_template(template)).unwrap();
        let under = |offer| reply(&engine, &Request { offer, tools: light(), ..thinking("Turn it on.", 80) }).message;
        let digits = under(Offer { form: Some("[0-9]{3}".into()), ..Offer::default() });
        assert!(digits.content.len() == 3 && digits.thinking.is_empty(), "{digits:?}");
        // It has the look of a call, and is the answer all the same.
        let wanted = json!({ "name": "light", "arguments": { "on": true } });
        let json = under(Offer { schema: Some(json!({ "const": wanted })), ..Offer::default() });
        assert_eq!(serde_json::from_str::<serde_json::Value>(&json.content).unwrap(), wanted);
        assert_eq!(under(Offer { must_call: true, ..Offer::default() }).calls[0].name, "light");
    }
}
