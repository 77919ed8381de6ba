//! What a call's grammar lets through.

use serde_json::{Value, json};

use super::super::call_form::NAMES;
use super::super::conformance::{accepts, tools, written};
use super::*;
use crate::base::protocol::ToolSpec;

fn fits(format: &ChatFormat, tools: &[ToolSpec], arguments: Value) -> bool {
    let text = written(format, &specials(), &[(NAMES[0].into(), arguments)]).unwrap();
    [0, 1].into_iter().any(|form| accepts(format.call_grammar(form, tools, false), &text).unwrap())
}

#[test]
fn arguments_come_in_any_order_and_none_that_is_required_is_left_out() {
    for source in WITH_TOOLS {
        let format = format(source);
        let fits = |arguments| fits(&format, &tools(), arguments);
        assert!(fits(json!({ "text": "a", "count": 1 })), "{source}");
        assert!(
            fits(json!({ "rows": [{ "on": true }], "count": 1, "code": null, "label": "7", "text": "" })),
            "{source}"
        );
        for wrong in
            [json!({ "text": "a" }), json!({ "text": "a", "count": "x" }), json!({ "text": "a", "count": 1, "z": 1 })]
        {
            assert!(!fits(wrong.clone()), "{wrong} {source}");
        }
    }
}

#[test]
fn an_argument_comes_once() {
    let raw = "<use>\n{\"tool\": \"zqnamea\", \"input\": {\"text\": \"a\", \"count\": 1, \"count\": 2}}\n</use>";
    let accepts = |raw: &str| accepts(format(TAGGED_JSON).call_grammar(0, &tools(), false), raw).unwrap();
    assert!(!accepts(raw) && accepts(&raw.replace(", \"count\": 2", "")));
}

#[test]
fn a_tool_with_many_parameters_or_unnamed_ones_can_be_called() {
    let many: serde_json::Map<_, _> = (10..40).map(|n| (format!("p{n}"), json!({ "type": "integer" }))).collect();
    let cases = [
        (json!({ "type": "object", "properties": many, "required": ["p30"] }), json!({ "p39": 1, "p30": 2, "p10": 3 })),
        (json!({ "type": "object" }), json!({ "any": [1], "名": "x" })),
    ];
    for (source, (schema, arguments)) in
        WITH_TOOLS.into_iter().flat_map(|source| cases.clone().map(|case| (source, case)))
    {
        let tool = ToolSpec { name: NAMES[0].into(), description: String::new(), schema };
        assert!(fits(&format(source), &[tool], arguments), "{source}");
    }
}
