//! gpt-oss: messages on channels, where a call is a message addressed to a function.

use super::grammar::literal;
use super::{Dialect, PLAIN, Thinking, leading_json};

const OPENERS: [&str; 3] =
    [" to=functions.", "<|channel|>commentary to=functions.", "<|channel|>analysis to=functions."];

pub const DIALECT: Dialect = Dialect {
    openers: |_| OPENERS.map(String::from).into(),
    opens_anywhere: true,
    framing: &["<|start|>assistant", "<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|end|>"],
    markers: &["<|channel|>", "<|constrain|>", "<|message|>"],
    thinking: Some(Thinking {
        open: "<|channel|>analysis<|message|>",
        close: "<|end|>",
        cut_off: "<|end|><|start|>assistant<|channel|>final<|message|>",
    }),
    grammar: |tool, rules| {
        let [first, commentary, analysis] = OPENERS.map(|opener| literal(&format!("{opener}{}", tool.name)));
        let address = format!("({first} \"<|channel|>\" (\"commentary\" | \"analysis\") | {commentary} | {analysis})");
        let header = rules.terminal(&format!("{address} /( ?<\\|constrain\\|>json| json)?/ \"<|message|>\""));
        format!("{header} {}", rules.json(&tool.schema, &tool.schema))
    },
    read: |text, _| {
        let (header, body) = text.split_once("<|message|>")?;
        let name = header.split_once("to=functions.")?.1.split([' ', '<']).next()?;
        let (arguments, rest) = leading_json(body)?;
        Some((vec![(name.to_owned(), arguments)], text.len() - rest.len()))
    },
    ..PLAIN
};
