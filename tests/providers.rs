use serde_json::{Value, json};

use crate::home::{Home, Run, run};
use crate::scripted::{Act, Scripted, call_chunks, calls, delta, runs, says};

const KEYS: [&str; 2] = ["first-key-0123", "second-key-4567"];

fn ask(home: &Home, model: &str, arguments: &[&str]) -> Run {
    home.write("work/broken.gguf", "not a model");
    let mut command = home.command(&["ask", "--json", "--model", model]);
    run(command.args(arguments).envs([("ONE", KEYS[0]), ("TWO", KEYS[1]), ("BOT_TOKEN", "dummy-bot-98765")]))
}

#[test]
fn a_provider_that_is_not_listed_gets_nothing() {
    let (home, lab) = (Home::new(), Scripted::new([]));
    home.write("home/config.toml", &lab.table("lab"));
    ask(&home, "broken.gguf", &["hello"]).fails(1, "GGUF");
    home.write("home/config.toml", &(lab.table("lab") + "[fallback]\nproviders = [\"lab\"]"));
    ask(&home, "broken.gguf", &["--offline", "hello"]).fails(1, "offline");
    ask(&home, "@lab", &["--offline", "hello"]).fails(1, "offline");
    ask(&home, "@other", &["hello"]).fails(1, "no provider other");
    ask(&home, "smollm2-135m", &["--no-tools", "--max-tokens", "2", "hello"]);
    assert!(lab.seen().is_empty());
}

#[test]
fn every_fault_ends_in_the_next_provider_or_an_error_and_no_action_is_halved_or_repeated() {
    type Fault = fn() -> Act;
    let faults: [(Fault, &str); 5] = [
        (|| Act::Fail(429, "retry-after: 0\r\n"), "HTTP 429"),
        (|| Act::Fail(500, ""), "HTTP 500"),
        (|| Act::Stall, "sent nothing"),
        (|| Act::Events(call_chunks("write_file", json!({ "path": "half.txt", "content": "x" }))), "broke off"),
        (
            || {
                Act::Events(vec![
                    delta(json!({ "content": "Half" }), None),
                    json!({ "error": { "message": "overloaded" } }),
                ])
            },
            "overloaded",
        ),
    ];
    for ((fault, cause), listed) in faults.into_iter().flat_map(|fault| [(fault, "\"a\", \"b\""), (fault, "\"a\"")]) {
        let (home, a, b) = (
            Home::new(),
            Scripted::new([runs("echo once >> log"), fault(), fault(), fault()]),
            Scripted::new([says("From b.")]),
        );
        home.write("home/config.toml", &format!("{}{}[fallback]\nproviders = [{listed}]", a.table("a"), b.table("b")));
        let reply = ask(&home, "broken.gguf", &["go"]);
        reply.fails(i32::from(listed.len() == 3), cause);
        assert!(reply.stderr.contains("Sending the conversation to @a"));
        assert!(listed.len() == 3 || reply.json["answer"] == "From b." && reply.json["model"] == "@b", "{reply:?}");
        assert!(home.read("work/log") == "once\n" && !home.path("work/half.txt").exists());
        let session = home.json(&["session", "show", reply.json["session"].as_str().unwrap()]).done();
        assert_eq!(session["messages"].as_array().unwrap().len(), 4);
    }
}

#[test]
fn keys_rotate_and_are_never_shown_and_a_wait_is_honoured() {
    let (home, lab) = (
        Home::new(),
        Scripted::new([Act::Fail(429, ""), Act::Fail(429, "retry-after: 2\r\n"), runs("env"), says("ok")]),
    );
    home.write(
        "home/config.toml",
        &(lab.table("lab") + "api_key = [\"env:ONE\", \"env:TWO\"]\ninput_price = 2\noutput_price = 10"),
    );
    let reply = ask(&home, "@lab", &["go"]);
    let seen = lab.seen();
    assert!(
        seen[0].head.contains(KEYS[0]) && seen[1].head.contains(KEYS[1]) && (seen[2].at - seen[1].at).as_secs() >= 2
    );
    assert!(reply.json["tool_calls"][0]["result"].as_str().unwrap().contains("PATH="));
    let stored = String::from_utf8_lossy(&std::fs::read(home.path("home/state.db")).unwrap()).into_owned();
    for secret in [KEYS[0], KEYS[1], "dummy-bot-98765"] {
        assert!(!format!("{reply:?}{stored}{}", lab.sent()).contains(secret), "{secret}");
    }
    let listed = &home.json(&["provider", "list"]).done()[0];
    assert!(listed["requests"] == 4 && listed["failures"] == 2 && listed["cost"].as_f64() > Some(0.003), "{listed}");
    for text in ["api_key = \"hunter2hunter2\"", "api_key = hunter2hunter2"] {
        home.write("home/config.toml", &(lab.table("lab") + text));
        let refused = ask(&home, "@lab", &["go"]);
        assert!(
            refused.code == 1 && refused.stderr.contains("api_key") && !format!("{refused:?}").contains("hunter2"),
            "{refused:?}"
        );
    }
}

#[test]
fn secrets_and_memory_stay_here_and_the_next_turn_is_local_again() {
    let (home, lab) = (
        Home::new(),
        Scripted::new([
            calls("read_file", json!({ "path": "app.ini" })),
            calls("recall", json!({ "query": "dog" })),
            says("ok"),
            says("ok"),
        ]),
    );
    home.write("home/config.toml", &format!("model = \"smollm2-135m\"\n{}", lab.table("lab")));
    home.write("work/app.ini", "password = tiger123\nport = 80\n");
    home.json(&["memory", "add", "My dog is called Biscuit."]).done();
    let session = ask(&home, "smollm2-135m", &["--max-tokens", "1", "what is my dog called?"]).json["session"].take();
    let session = session.as_str().unwrap();
    ask(&home, "@lab", &["--session", session, "my dog? My key is sk-abcdefghij0123456789"]).done();
    let sent = lab.sent();
    assert!(
        sent.contains("port = 80") && ["tiger123", "Biscuit", "sk-abc"].iter().all(|text| !sent.contains(text)),
        "{sent}"
    );
    let next = home.json(&["ask", "--session", session, "--no-tools", "--max-tokens", "1", "hello"]);
    assert!(next.json["model"].as_str().unwrap().starts_with("smollm2"), "{next:?}");
    assert_eq!(lab.seen().len(), 3, "{}", lab.seen().pop().unwrap().body["messages"]);
    home.write("home/config.toml", &(lab.table("lab") + "share_memory = true"));
    ask(&home, "@lab", &["hello"]).done();
    assert!(lab.sent().contains("Biscuit"));
}

#[test]
fn anthropic_s_events_make_a_call_and_its_result_goes_back_in_kind() {
    let reply = |block: Value, deltas: &[Value], reason: &str| {
        let start = json!({ "type": "message_start", "message": { "usage": { "input_tokens": 10, "cache_read_input_tokens": 5, "output_tokens": 1 } } });
        let mut events = vec![
            start,
            json!({ "type": "content_block_start", "index": 0, "content_block": block }),
            json!({ "type": "ping" }),
        ];
        events.extend(deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": 0, "delta": delta })));
        events.extend([
            json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": { "output_tokens": 7 } }),
            json!({ "type": "message_stop" }),
        ]);
        Act::Events(events)
    };
    let parts =
        ["{\"expres", "sion\": \"6*7\"}"].map(|part| json!({ "type": "input_json_delta", "partial_json": part }));
    let call =
        reply(json!({ "type": "tool_use", "id": "toolu_1", "name": "calculate", "input": {} }), &parts, "tool_use");
    let (home, lab) = (
        Home::new(),
        Scripted::new([
            call,
            reply(json!({ "type": "text", "text": "" }), &[json!({ "type": "text_delta", "text": "42" })], "end_turn"),
        ]),
    );
    home.write("key", "from-a-file\r\n");
    home.write(
        "home/config.toml",
        &format!("{}kind = \"anthropic\"\napi_key = \"file://{}\"", lab.table("lab"), home.path("key").display()),
    );
    let answer = ask(&home, "@lab", &["6 times 7"]).done();
    assert!(
        answer["answer"] == "42" && answer["usage"]["prompt_tokens"] == 15 && answer["usage"]["generated_tokens"] == 14
    );
    let second = &lab.seen()[1];
    assert!(
        second.head.starts_with("POST /v1/messages")
            && second.head.contains("x-api-key: from-a-file")
            && second.body["system"].is_string()
    );
    assert_eq!(
        second.body["messages"][2]["content"],
        json!([{ "type": "tool_result", "tool_use_id": "toolu_1", "content": "42", "is_error": false }])
    );
}

#[test]
fn loopback_needs_no_proxy_and_a_listed_host_is_open_when_offline() {
    let (home, lab, proxy) = (Home::new(), Scripted::new([says("ok"), says("ok")]), Scripted::new([]));
    home.write("home/config.toml", &(lab.table("lab") + "[network]\nallowed_hosts = [\"127.0.0.1\"]"));
    for offline in ["0", "1"] {
        let mut command = home.command(&["ask", "--json", "--model", "@lab", "hello"]);
        run(command
            .env("http_proxy", &proxy.url)
            .env_remove("no_proxy")
            .env_remove("NO_PROXY")
            .env("HESTIA_OFFLINE", offline))
        .done();
    }
    assert!(proxy.seen().is_empty());
}
