//! A call cannot be malformed.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use super::*;
use crate::base::protocol::{Offer, ToolSpec};

fn object(random: &mut Rng, depth: u32) -> Value {
    let names = ["path", "count", "is_on", "Mode", "x1"];
    let properties: Map<_, _> = names
        .iter()
        .take(random.usize(1..=3 + depth as usize))
        .map(|name| (name.to_string(), schema(random, depth)))
        .collect();
    let required: Vec<_> = properties.keys().filter(|_| random.u8(..4) > 0).collect();
    json!({ "type": "object", "required": required, "properties": properties, "additionalProperties": false })
}

fn schema(random: &mut Rng, depth: u32) -> Value {
    match random.u8(..if depth == 0 { 7 } else { 9 }) {
        0 => json!({ "type": "string", "minLength": random.u8(..3), "maxLength": random.u8(3..12) }),
        1 => json!({ "type": "string", "pattern": "^[a-c]{2}-[0-9]{1,3}$" }),
        2 => json!({ "enum": ["007", "true", "a \"b\"\\", "漢🦙", " x\n"] }),
        3 => json!({ "type": "integer", "minimum": random.i8(..0), "maximum": random.u16(..) }),
        4 => json!({ "enum": [0.5, -2, 1000] }),
        5 => json!({ "type": "boolean" }),
        6 => json!({ "const": "fixed, (really)" }),
        7 => {
            json!({ "type": "array", "items": schema(random, depth - 1), "minItems": random.u8(..2), "maxItems": random.u8(1..4) })
        }
        _ => object(random, depth - 1),
    }
}

fn calling(schemas: &[Value]) -> Request {
    let tools = schemas.iter().zip(["act", "other"]).map(|(schema, name)| ToolSpec {
        name: name.into(),
        description: String::new(),
        schema: schema.clone(),
    });
    Request {
        tools: tools.collect(),
        offer: Offer { must_call: true, ..Offer::default() },
        ..asking("Use the tool.", 1000)
    }
}

#[test]
fn no_generated_call_fails_its_schema() {
    let (bench, mut random) = (Bench::new(), Rng::with_seed(2));
    let guided = Launch { context: 2048, ..bench.launch() };
    for launch in [guided].into_iter().chain(WITH_TOOLS.map(|template| bench.with_template(template))) {
        let template = &launch.template;
        for seed in 0..if launch.dialect == DialectName::Guided { 4 } else { 1 } {
            let mut launch = launch.clone();
            (launch.sampling.temperature, launch.sampling.seed) = (Some(1.5), Some(seed));
            let engine = Engine::start(launch).unwrap();
            for _ in 0..10 {
                let schema = object(&mut random, 2);
                let reply = reply(&engine, &calling(std::slice::from_ref(&schema)));
                assert!(!reply.message.calls.is_empty(), "{template} {schema}: {reply:?}");
                for call in reply.message.calls {
                    assert!(jsonschema::is_valid(&schema, &call.arguments), "{template}: {call:?} fails {schema}");
                }
            }
        }
    }
}

#[test]
fn a_grammar_of_one_word_gives_it_and_stops_every_time() {
    let bench = Bench::new();
    let (engine, request) = (
        bench.start(),
        calling(&[json!({ "type": "object", "properties": { "word": { "const": "ok" } }, "required": ["word"] })]),
    );
    for _ in 0..100 {
        let reply = reply(&engine, &request);
        assert_eq!((reply.finish, &reply.message.calls[0].arguments), (Finish::Complete, &json!({ "word": "ok" })));
    }
}

#[test]
fn a_presence_penalty_changes_prose_and_leaves_a_call_alone() {
    let bench = Bench::new();
    let engine = bench.start();
    let schema = json!({ "type": "object", "properties": { "text": { "type": "string", "maxLength": 80 } }, "required": ["text"] });
    let asked = "Say this: the cat saw the dog, and the dog saw the cat, and the cat saw the dog.";
    let under = |request: &Request, penalty| {
        let tuning = crate::base::protocol::Tuning { presence_penalty: Some(penalty), ..Default::default() };
        let Reply { message, .. } = reply(&engine, &Request { tuning, ..request.clone() });
        (message.content, message.calls.into_iter().map(|call| call.arguments).collect::<Vec<_>>())
    };
    let (prose, call) = (asking(asked, 40), Request { messages: asking(asked, 0).messages, ..calling(&[schema]) });
    // So large that no token can come twice, however a processor rounds.
    let penalty = 1000.0;
    assert_ne!(under(&prose, 0.0), under(&prose, penalty));
    // Both replies that are compared then take their prompt from the cache.
    under(&call, 0.0);
    assert_eq!(under(&call, 0.0), under(&call, penalty));
}

#[test]
fn one_awkward_schema_does_not_break_the_other_tools() {
    let bench = Bench::new();
    let engine = bench.start();
    let good = json!({ "type": "object", "properties": { "on": { "type": "boolean" } }, "required": ["on"] });
    for odd in [
        json!({ "type": "string", "maxLength": 65536 }),
        json!({ "type": "string", "pattern": "b+" }),
        json!({ "type": "string", "pattern": "(?<=a)(b" }),
        json!({ "$ref": "#/nowhere" }),
    ] {
        let mut request =
            calling(&[good.clone(), json!({ "type": "object", "properties": { "text": odd }, "required": ["text"] })]);
        request.messages = [(Role::User, "Go."), (Role::Assistant, "act(true)"), (Role::User, "Go.")]
            .map(|(role, text)| Message::new(role, text))
            .into();
        assert_eq!(reply(&engine, &request).message.calls[0].name, "act", "{odd}");
    }
}

#[test]
fn a_call_cut_off_inside_a_string_is_no_call() {
    let bench = Bench::new();
    let schema = json!({ "type": "object", "properties": { "content": { "type": "string", "minLength": 500 } }, "required": ["content"] });
    let reply = reply(&bench.start(), &Request { max_tokens: 8, ..calling(&[schema]) });
    assert!(reply.broken_call && reply.message.calls.is_empty() && reply.finish == Finish::Length, "{reply:?}");
}

#[test]
fn characters_split_across_tokens_stream_whole() {
    let bench = Bench::new();
    let offer = Offer { no_calls: true, opening: "🦙漢".into(), ..Offer::default() };
    let mut pieces = Vec::new();
    let sink = &mut |event| {
        if let Event::Text(text) = event {
            pieces.push(text)
        }
    };
    bench.start().reply(Request { offer, max_tokens: 10, ..calling(&[json!({})]) }, sink).unwrap();
    assert!(pieces.concat().starts_with("🦙漢"), "{pieces:?}");
}

#[test]
fn a_reply_can_be_ended_at_its_first_call() {
    let bench = Bench::new();
    let engine = Engine::start(bench.with_template(TAGGED_JSON)).unwrap();
    let schema = json!({ "type": "object", "properties": { "on": { "type": "boolean" } }, "required": ["on"] });
    let tools = vec![ToolSpec { name: "light".into(), description: String::new(), schema }];
    let call =
        |on| crate::base::protocol::ToolCall { id: "1".into(), name: "light".into(), arguments: json!({ "on": on }) };
    let shown = [
        Message::new(Role::User, "Blink."),
        Message { calls: vec![call(true), call(false)], ..Message::new(Role::Assistant, "") },
    ];
    let messages: Vec<_> = shown.into_iter().cycle().take(7).collect();
    for (one_call, count) in [(false, 2), (true, 1)] {
        let offer = Offer { one_call, ..Offer::default() };
        let reply =
            reply(&engine, &Request { messages: messages.clone(), tools: tools.clone(), offer, ..asking("", 80) });
        assert!(reply.message.calls.len() == count && !reply.broken_call, "{reply:?}");
    }
}
