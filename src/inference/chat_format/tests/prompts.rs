//! What the model reads.

use serde_json::json;

use super::super::conformance::tools;
use super::super::{Conversation, Wanted};
use super::*;
use crate::base::protocol::{Message, Outcome, Role, ToolCall};

fn exchange(text: &str) -> Vec<Message> {
    let call = ToolCall { id: "1".into(), name: "clock".into(), arguments: json!({ "zone": "<é>", "n": [1, 2] }) };
    vec![
        Message::new(Role::User, "oh hi!"),
        Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, text) },
        Message::result(&call, Outcome::Ok, "Noon."),
    ]
}

fn prompt(source: &str, messages: &[Message], thinking: bool, wanted: Wanted) -> String {
    let day = jiff::civil::date(2031, 4, 5);
    format(source).prompt(Conversation { messages, tools: &tools()[1..], thinking, day, unlisted: 0 }, wanted).unwrap()
}

#[track_caller]
fn assert_ends(prompt: String, end: &str) {
    assert!(prompt.ends_with(end), "{prompt:?}");
}

#[test]
fn text_that_a_template_drops_is_put_where_the_model_wrote_it() {
    assert_ends(
        prompt(TAGGED_JSON, &exchange("One moment."), false, Wanted::Anything),
        "assistant\nOne moment.\n<use>\n{\"tool\": \"clock\", \"input\": {\"zone\": \"<é>\", \"n\": [1, 2]}}\n</use><|im_end|>\n\
         <|im_start|>tool\nNoon.<|im_end|>\n<|im_start|>assistant\n",
    );
}

#[test]
fn calls_that_a_template_does_not_render_go_into_the_content_and_its_own_instructions_are_kept() {
    let messages = [vec![Message::new(Role::System, "Be brief.")], exchange("")].concat();
    assert_eq!(
        prompt(NO_CALLS, &messages, false, Wanted::Anything),
        "<|im_start|>system\nBe brief.\n\nCall with <|tool_call|> and a list.<|im_end|>\n<|im_start|>tools\n\
         [{'type': 'function', 'function': {'name': 'clock', 'description': 'Tells the time.', 'parameters': {'type': 'object', 'properties': {}}}}]\
         <|im_end|>\n<|im_start|>user\noh hi!<|im_end|>\n<|im_start|>assistant\n\
         <|tool_call|>[{\"name\": \"clock\", \"arguments\": {\"zone\": \"<é>\", \"n\": [1, 2]}}]<|im_end|>\n\
         <|im_start|>user\n<tool_response>\nNoon.\n</tool_response><|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn a_template_s_clock_shows_the_conversation_s_day() {
    assert!(prompt(NO_CALLS, &exchange("")[..1], false, Wanted::Anything).contains("Today is 2031-04-05. Call with"));
}

#[test]
fn a_template_that_lists_no_tools_is_told_them_and_its_own_form() {
    let prompt = prompt(STRICT_LIST, &exchange("")[..1], false, Wanted::Anything);
    assert!(prompt.starts_with("[ASK]You can call these tools:\n{\"name\": \"clock\""), "{prompt}");
    assert_ends(
        prompt,
        "[CALLS][{\"name\": \"tool_name\", \"arguments\": {\"argument_name\": \"value\"}}]\n\noh hi![/ASK]",
    );
}

#[test]
fn a_reply_that_is_not_to_think_starts_past_the_thinking() {
    let asked = &exchange("")[..1];
    assert_ends(prompt(XML_PAIRS, asked, true, Wanted::Anything), "assistant\n<ponder>\n");
    for (thinking, wanted) in [(false, Wanted::Anything), (true, Wanted::Call), (true, Wanted::Answer)] {
        assert_ends(prompt(XML_PAIRS, asked, thinking, wanted), "<ponder>\n\n</ponder>\n");
    }
    assert_ends(prompt(CHANNELS, asked, true, Wanted::Answer), "<|start|>assistant<|channel|>final<|message|>");
    assert_ends(prompt(CHANNELS, asked, true, Wanted::Call), "<|end|><|start|>assistant");
}

#[test]
fn empty_thinking_that_a_template_drops_from_past_replies_is_kept() {
    let source =
        format!("{TAGGED_JSON}{{{{ '<think>\n\n</think>\n\n' if add_generation_prompt and not enable_thinking }}}}");
    super::super::conformance::only_grows(&format(&source), false).unwrap();
    assert!(!prompt(&source, &exchange(""), true, Wanted::Anything).contains("<think>"));
}

#[test]
fn a_template_that_fails_on_a_rich_schema_gets_a_plain_one() {
    let listing = "{% for tool in tools or [] %}{% for key, value in tool.function.parameters.properties.items() %}\
        {{ key + ':' + value.type + ':' + value.description }};{% endfor %}{% endfor %}";
    let conversation = Conversation { messages: &exchange(""), tools: &tools(), ..Conversation::default() };
    let prompt = format(&format!("{listing}{TAGGED_JSON}")).prompt(conversation, Wanted::Anything).unwrap();
    assert!(prompt.starts_with("text:string:A text.;code:string:A text.;label:string:;flag:string:;"), "{prompt}");
}

#[test]
fn a_constrained_reply_in_a_thinking_conversation_changes_only_the_prompt_s_end() {
    let source =
        format!("Mode: {{{{ enable_thinking }}}}\n{TAGGED_JSON}{{{{ '<think></think>' if not enable_thinking }}}}");
    let prompt = |wanted| prompt(&source, &exchange(""), true, wanted);
    assert_eq!(prompt(Wanted::Answer), prompt(Wanted::Anything) + "<think></think>");
}

#[test]
fn a_template_with_python_idioms_renders_as_python_would() {
    let source = "{{ bos_token }}{% set state = namespace(last=0) %}\n{% for m in messages[::-1] %}{% if m.role == 'user' %}{% set state.last = loop.revindex0 %}{% endif %}{% endfor %}\n\
        {% for m in messages %}\n  {% if m.get('tool_calls') %}\n\
        {% for k, v in m.tool_calls[0].arguments.items() %}{{ k }}={{ v | tojson }};{% endfor %}\n  {% else %}\n\
        {{ m.role }}{{ state.last }}:{{ m.content.strip('!').split(' ')[-1] }};\n  {% endif %}\n{% endfor %}";
    let messages = [json!({ "role": "user", "content": "oh hi!" }), json!({ "tool_calls": exchange("")[1].calls })];
    let text = crate::base::prompt::ChatTemplate::new(source, "<s>", "</s>").unwrap().render(
        &messages,
        &[],
        Default::default(),
    );
    assert_eq!(text.unwrap(), "<s>user0:hi;\nzone=\"<é>\";n=[1, 2];");
}
