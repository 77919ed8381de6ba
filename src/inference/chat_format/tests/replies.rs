//! Telling thinking, text and calls apart.

use serde_json::{Value, json};

use super::super::conformance::{reads, tools};
use super::super::{Call, Phase, Scanned, Scanner};
use super::*;

const JSON: &str = r#"{"name": "zqnamea", "arguments": {"text": "a)b", "count": 2}}"#;

fn note(arguments: Value) -> Vec<Call> {
    vec![("zqnamea".into(), arguments)]
}

fn noted() -> Vec<Call> {
    note(json!({ "text": "a)b", "count": 2 }))
}

fn scan(source: &str, raw: &str) -> Scanned {
    Scanner::new(&format(source), &tools(), "").scan(raw, true)
}

fn samples() -> Vec<(&'static str, String)> {
    let tagged = r#"{"tool":"zqnamea","input":{"count":2,"text":"a)b"}}"#;
    let xml = "<tool=zqnamea>\n<input=text>\na)b\n</input>\n<input=count>\n2\n</input>\n</tool>";
    let arguments = r#"{"text": "a)b", "count": 2}"#;
    vec![
        (NO_TOOLS, r#"zqnamea("a)b", 2)"#.into()),
        (TAGGED_JSON, format!("<use>{tagged}</use>")),
        (TAGGED_JSON, format!("<use>\n{tagged}")),
        (TAGGED_JSON, format!("{tagged}\n</use>")),
        (TAGGED_JSON, JSON.into()),
        (TAGGED_JSON, JSON.replace("arguments", "parameters")),
        (TAGGED_JSON, format!("```json\n{JSON}\n```")),
        (TAGGED_JSON, format!("<tools>{JSON}</tools>")),
        (XML_PAIRS, format!("<use>\n{xml}\n</use>")),
        (XML_PAIRS, xml.into()),
        (XML_PAIRS, format!("<tool_call>\n{JSON}\n</tool_call>")),
        (BARE_KEYS, "<|use>do:zqnamea{count:2,text:<|q|>a)b<|q|>}<use|>".into()),
        (CHANNELS, format!("<|channel|>commentary to=functions.zqnamea <|constrain|>json<|message|>{arguments}")),
        (CHANNELS, format!(" to=functions.zqnamea<|channel|>commentary json<|message|>{arguments}")),
        (STRICT_LIST, format!("[CALLS][{JSON}]")),
        (NO_CALLS, format!("<|tool_call|>[{JSON}]")),
        (NO_CALLS, format!("[{JSON}]")),
    ]
}

#[test]
fn a_call_is_read_with_or_without_its_tags_and_none_of_it_streams_as_text() {
    for (source, raw) in samples() {
        reads(&format(source), &raw, &noted()).unwrap();
    }
}

#[test]
fn a_form_that_only_the_vocabulary_shows_is_read() {
    let specials = Specials { all: vec!["<|tool_call_start|>".into()], ..specials() };
    let format = ChatFormat::new(&NO_CALLS.replace("<|tool_call|>", "JSON"), &specials, DialectName::Template).unwrap();
    let raw = r#"<|tool_call_start|>[zqnamea(text='it\'s', rows=[{'on': True}], code=None), clock()]<|tool_call_end|>"#;
    let first = note(json!({ "text": "it's", "rows": [{ "on": true }], "code": null }));
    reads(&format, raw, &[first, vec![("clock".into(), json!({}))]].concat()).unwrap();
}

#[test]
fn a_call_in_a_block_of_code_after_prose_is_an_example() {
    for (source, raw) in samples().into_iter().filter(|(source, raw)| *source != NO_TOOLS && !raw.contains("```")) {
        let example = format!("You could write:\n```json\n{}\n```", raw.trim());
        let scanned = scan(source, &example);
        assert_eq!((scanned.calls, &scanned.text), (Vec::new(), &example));
        assert_eq!(scan(source, &format!("{example}\n{raw}")).calls, noted(), "{raw}");
    }
}

#[test]
fn a_call_in_mid_line_is_a_call_and_the_text_beside_it_is_kept() {
    for (source, raw) in samples().into_iter().filter(|(source, raw)| *source != NO_TOOLS && !raw.contains("```")) {
        let scanned = scan(source, &format!("I will note it. {raw}"));
        assert_eq!((scanned.calls, scanned.text.as_str()), (noted(), "I will note it."), "{raw}");
    }
}

#[test]
fn a_call_that_is_cut_off_is_never_read_as_one() {
    for (source, raw) in samples() {
        for end in [2, 4].map(|bytes| raw.find("a)b").unwrap() + bytes) {
            let scanned = scan(source, &raw[..end]);
            assert!(scanned.calls.is_empty() && matches!(scanned.phase, Phase::Call(_)), "{}", &raw[..end]);
        }
    }
}

#[test]
fn what_only_looks_like_a_call_is_shown_whole() {
    let texts = [
        "Write <use> to call a tool.",
        r#"{"name": "Ada", "arguments": {"for": 1}}"#,
        r#"{"name": "clock", "price": 3}"#,
        "```json\n[1, {\"name\": \"clock\"}]\n```",
        "<tools>\n  <saw/>\n</tools>",
        "Ask the clock {",
        "Both <think> and </think> are tags.",
    ];
    for (source, text) in WITH_TOOLS.into_iter().flat_map(|source| texts.map(|text| (source, text))) {
        let scanned = scan(source, text);
        assert_eq!((scanned.text.as_str(), scanned.calls.len(), scanned.phase), (text, 0, Phase::Text));
    }
}

#[test]
fn a_tagged_call_to_a_tool_that_does_not_exist_is_still_no_answer() {
    let scanned = scan(TAGGED_JSON, r#"So: <use>{"tool": "mv", "input": {"to": "b"}}</use>"#);
    assert_eq!((scanned.calls, scanned.text.as_str()), (vec![("mv".into(), json!({ "to": "b" }))], "So:"));
}

#[test]
fn unquoted_strings_stay_strings_however_the_schema_says_so() {
    let format = format(XML_PAIRS);
    let read = |key: &str, text: &str| {
        let raw = format!("<use>\n<tool=zqnamea>\n<input={key}>\n{text}\n</input>\n</tool>\n</use>");
        Scanner::new(&format, &tools(), "").scan(&raw, true).calls[0].1[key].clone()
    };
    for key in ["text", "code", "label", "flag"] {
        for text in ["007", "12", "true", "  x\n", "{\"a\": 1}", "\"q\"", "a </input> b", ""] {
            assert_eq!(read(key, text), text, "{key}");
        }
    }
    assert_eq!(
        [read("text", "null"), read("code", "null"), read("count", "12")],
        [json!("null"), Value::Null, json!(12)]
    );
}

#[test]
fn a_call_that_ends_unclosed_thinking_runs_and_a_mention_does_not() {
    let call = format!("<tool_call>\n{JSON}\n</tool_call>");
    let unclosed = scan(TAGGED_JSON, &format!("<think>I should note it.\n{call}"));
    assert_eq!((unclosed.calls, unclosed.thinking.as_str()), (noted(), "I should note it."));
    for raw in [format!("<think>Maybe\n{call}\nbut no.</think>Fine."), format!("<think>{call} or not")] {
        let scanned = scan(TAGGED_JSON, &raw);
        assert!(scanned.calls.is_empty() && !matches!(scanned.phase, Phase::Call(_)), "{raw}");
    }
}

#[test]
fn thinking_is_kept_apart_from_the_answer() {
    let cases = [
        (TAGGED_JSON, "", "<think>hm</think>\n\nYes."),
        (XML_PAIRS, "assistant\n<ponder>\n", "hm\n</ponder>\n\nYes."),
        (CHANNELS, "", "<|channel|>analysis<|message|>hm<|end|><|start|>assistant<|channel|>final<|message|>Yes."),
    ];
    for (source, prompt, raw) in cases {
        let scanned = Scanner::new(&format(source), &tools(), prompt).scan(raw, true);
        assert_eq!((scanned.thinking.as_str(), scanned.text.as_str()), ("hm", "Yes."), "{raw}");
    }
}

#[test]
fn what_has_been_shown_of_any_reply_is_never_taken_back() {
    let mut random = fastrand::Rng::with_seed(5);
    let others =
        ["<think>", "</think>", "<ponder>", "</ponder>", "漢 ", "\n", "{", "[", "```", "clock", "<|end|>", "\""];
    for source in WITH_TOOLS.into_iter().chain([NO_TOOLS]) {
        let (format, samples) = (format(source), samples());
        let scanner = Scanner::new(&format, &tools(), "");
        for _ in 0..20 {
            let mut part = || {
                let sample = &samples[random.usize(..samples.len())].1;
                [sample, &sample[..random.usize(..sample.len())], others[random.usize(..others.len())]]
                    [random.usize(..3)]
                .to_owned()
            };
            let raw = [part(), part(), part()].concat();
            let whole = scanner.scan(&raw, true).text;
            for (end, _) in raw.char_indices() {
                assert!(whole.starts_with(&scanner.scan(&raw[..end], false).text), "{:?} of {raw:?}", &raw[..end]);
            }
        }
    }
}
