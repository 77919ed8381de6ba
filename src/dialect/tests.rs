use serde_json::json;

use super::*;
use crate::prompt::ChatTemplate;
use crate::protocol::{Message, Outcome, Role, ToolCall};
use DialectName::*;

fn tools() -> Vec<ToolSpec> {
    let schema = json!({ "type": "object", "properties": { "text": { "type": "string" }, "n": { "type": "integer" } }, "required": ["text"] });
    vec![ToolSpec { name: "note".into(), description: "Take a note.".into(), schema }]
}

fn scan(dialect: DialectName, raw: &str) -> Scanned {
    Scanner::new(get(dialect), &tools(), "").scan(raw, true)
}

const SAMPLES: &[(DialectName, &str)] = &[
    (Guided, r#"note("a)b", n=2)"#),
    (Hermes, "<tool_call>\n{\"name\": \"note\", \"arguments\": {\"text\": \"a)b\", \"n\": 2}}\n</tool_call>"),
    (Hermes, "<tool_call>\n{\"name\": \"note\", \"arguments\": {\"text\": \"a)b\", \"n\": 2}}"),
    (Hermes, "```json\n{\"name\": \"note\", \"arguments\": {\"text\": \"a)b\", \"n\": 2}}\n```"),
    (
        QwenXml,
        "<tool_call>\n<function=note>\n<parameter=text>\na)b\n</parameter>\n<parameter=n>\n2\n</parameter>\n</function>\n</tool_call>",
    ),
    (Llama3, r#"<|python_tag|>{"name": "note", "parameters": {"text": "a)b", "n": 2}}"#),
    (Gemma4, r#"<|tool_call>call:note{n:2,text:<|"|>a)b<|"|>}<tool_call|>"#),
    (MistralNemo, r#"[TOOL_CALLS][{"name": "note", "arguments": {"text": "a)b", "n": 2}, "id": "abcdefghi"}]"#),
    (MistralSmall, r#"[TOOL_CALLS]note[CALL_ID]abcdefghi[ARGS]{"text": "a)b", "n": 2}"#),
    (Ministral, r#"[TOOL_CALLS]note[ARGS]{"text": "a)b", "n": 2}"#),
    (Harmony, r#"<|channel|>commentary to=functions.note <|constrain|>json<|message|>{"text": "a)b", "n": 2}"#),
];

#[test]
fn each_family_s_call_is_read_and_none_of_it_streams_as_text() {
    for (dialect, raw) in SAMPLES {
        let scanned = scan(*dialect, raw);
        assert_eq!(
            (scanned.calls, scanned.text.as_str()),
            (vec![("note".into(), json!({ "text": "a)b", "n": 2 }))], ""),
            "{raw}"
        );
        for end in 0..raw.len() {
            assert_eq!(Scanner::new(get(*dialect), &tools(), "").scan(&raw[..end], false).text, "", "{}", &raw[..end]);
        }
    }
}

#[test]
fn a_call_cut_inside_an_argument_is_never_read_as_one() {
    for (dialect, raw) in SAMPLES {
        let scanned = scan(*dialect, &raw[..raw.find("a)b").unwrap() + 2]);
        assert!(
            scanned.calls.is_empty() && (matches!(scanned.phase, Phase::Call(_)) || raw.starts_with("```")),
            "{raw}"
        );
    }
}

#[test]
fn xml_strings_arrive_unchanged() {
    for text in ["007", "true", "  x\n", "{\"a\": 1}", ""] {
        let raw =
            format!("<tool_call>\n<function=note>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>");
        assert_eq!(scan(QwenXml, &raw).calls[0].1, json!({ "text": text }));
    }
}

#[test]
fn a_call_that_ends_unclosed_thinking_runs_and_a_mention_does_not() {
    let call = SAMPLES[1].1;
    let unclosed = scan(Hermes, &format!("<think>I should note it.\n{call}"));
    assert_eq!((unclosed.calls.len(), unclosed.thinking.as_str()), (1, "I should note it."));
    for raw in [
        format!("<think>Maybe\n{call}\nbut no.</think>Fine."),
        "Write <tool_call> to call a tool.".into(),
        format!("<think>{call} or not"),
    ] {
        let scanned = scan(Hermes, &raw);
        assert!(scanned.calls.is_empty() && !matches!(scanned.phase, Phase::Call(_)), "{raw}");
    }
}

#[test]
fn thinking_is_kept_apart_from_the_answer() {
    let cases = [
        (Hermes, "", "<think>hm</think>\n\nYes."),
        (QwenXml, "assistant\n<think>\n", "hm\n</think>\n\nYes."),
        (Gemma4, "", "<|channel>thought\nhm<channel|>Yes."),
        (Ministral, "", "[THINK]hm[/THINK]Yes."),
        (Harmony, "", "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Yes."),
    ];
    for (dialect, prompt, raw) in cases {
        let scanned = Scanner::new(get(dialect), &tools(), prompt).scan(raw, true);
        assert_eq!((scanned.thinking.as_str(), scanned.text.as_str()), ("hm", "Yes."), "{raw}");
    }
}

#[test]
fn a_template_s_markers_name_its_dialect() {
    let cases = [
        ("<|channel|>", Harmony),
        ("<|tool_call>", Gemma4),
        ("[TOOL_CALLS]", MistralNemo),
        ("[TOOL_CALLS][ARGS]", Ministral),
        ("tools <tool_call><function=<parameter=", QwenXml),
        ("tools <tool_call>", Hermes),
        ("tools <|start_header_id|>", Llama3),
        ("<start_of_turn>", Guided),
    ];
    assert_eq!(cases.map(|(template, _)| detect(template)), cases.map(|(_, dialect)| dialect));
}

#[test]
fn a_template_with_python_idioms_renders_as_python_would() {
    let source = "{{ bos_token }}{% set state = namespace(last=0) %}\n{% for m in messages[::-1] %}{% if m.role == 'user' %}{% set state.last = loop.revindex0 %}{% endif %}{% endfor %}\n\
        {% for tool in tools %}\n{{ tool.function.parameters.properties | tojson }}\n{% endfor %}\n{% for m in messages %}\n  {% if m.get('tool_calls') %}\n\
        {% for k, v in m.tool_calls[0].function.arguments.items() %}{{ k }}={{ v | tojson }};{% endfor %}\n  {% else %}\n\
        {{ m.role }}{{ state.last }}:{{ m.content.strip('!').split(' ')[-1] }};\n  {% endif %}\n{% endfor %}";
    let call = ToolCall { id: "1".into(), name: "note".into(), arguments: json!({ "text": "<é>", "n": [1, 2] }) };
    let messages = [
        Message::new(Role::User, "oh hi!"),
        Message { calls: vec![call.clone()], ..Message::new(Role::Assistant, "") },
        Message::result(&call, Outcome::Ok, "done"),
    ];
    let text = ChatTemplate::new(source, "<s>", "</s>").unwrap().render(
        &for_template(Hermes, &messages, &tools()),
        &tools_for_template(Hermes, &tools()),
        false,
    );
    assert_eq!(
        text.unwrap(),
        "<s>{\"text\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"}}\nuser0:hi;\ntext=\"<é>\";n=[1, 2];tool0:done;\n"
    );
}
