use serde_json::Value;

use crate::home::{Home, run};

fn cached_share(reply: &Value) -> f64 {
    reply["usage"]["cached_tokens"].as_f64().unwrap() / reply["usage"]["prompt_tokens"].as_f64().unwrap()
}

#[test]
fn a_file_is_read_for_an_answer_and_later_processes_start_from_the_cache() {
    let home = Home::new();
    home.write("work/config.toml", "port = 8143\n");
    let first = home.ask(&["what port does the config here use?"]);
    assert!(!first.stderr.contains("llama_") && !first.stderr.contains("ggml"), "{first:?}");
    let first = first.done();
    // Whether so small a model then gives the right number is for `benches/tasks.toml` to say.
    let stored = home.json(&["session", "show", first["session"].as_str().unwrap()]).done();
    assert_eq!(stored["messages"][0]["attached"], "File config.toml:\nport = 8143");
    assert!(first["stop"] == "done" && stored["messages"][1]["content"] == first["answer"], "{first}");
    assert!(first["usage"]["prompt_tokens"].as_u64().unwrap() <= 1500 && cached_share(&first) == 0.0, "{first}");
    let second = home.ask(&["--offline", "what is the capital of Peru?"]).done();
    let resumed = home.ask(&["--offline", "--session", first["session"].as_str().unwrap(), "thanks"]).done();
    assert!(cached_share(&second) >= 0.9 && cached_share(&resumed) >= 0.9, "{second} {resumed}");
    assert!(resumed["usage"]["cached_tokens"].as_u64() > first["usage"]["prompt_tokens"].as_u64());
}

#[test]
fn a_change_is_held_with_nobody_to_ask_and_made_under_auto() {
    let home = Home::new();
    home.write("work/a.txt", "kept");
    let held = home.ask(&["--approvals", "interactive", "rename a.txt to b.txt"]);
    assert!(
        held.code == 3 && held.json["stop"] == "held" && held.json["tool_calls"][0]["outcome"] == "held",
        "{held:?}"
    );
    assert_eq!(home.read("work/a.txt"), "kept");
    let made = home.ask(&["--approvals", "auto", "rename a.txt to b.txt"]);
    assert!(made.json["tool_calls"][0]["outcome"] == "ok" && home.read("work/b.txt") == "kept", "{made:?}");
}

#[test]
fn piped_input_is_attached_and_a_spent_budget_exits_with_3() {
    let home = Home::new();
    home.write("input", "The ferry leaves at dawn.");
    let input = std::fs::File::open(home.path("input")).unwrap();
    let cut = run(home.asking(&["--no-tools", "--max-tokens", "2", "retell this at length"]).stdin(input));
    assert!(cut.code == 3 && cut.json["stop"] == "budget" && cut.json["usage"]["generated_tokens"] == 2, "{cut:?}");
    let session = home.json(&["session", "export", cut.json["session"].as_str().unwrap()]).done();
    assert!(session["messages"][0]["attached"].as_str().unwrap().contains("The ferry leaves at dawn."));
}

#[test]
fn bad_input_names_its_cause() {
    let home = Home::new();
    home.write("work/fake.gguf", "not a model at all, just some text");
    home.ask(&[" "]).fails(2, "say what to ask");
    home.ask(&["--ctx", "1", "hi"]).fails(2, "--ctx");
    home.ask(&["--session", "nope", "hi"]).fails(1, "There is no session nope");
    home.ask(&["--ctx", "16000000", "hi"]).fails(1, "does not fit");
    home.ask(&["--ctx", "512", "--no-tools", &"word ".repeat(900)]).fails(1, "raise --ctx");
    let fake = home.json(&["ask", "--model", "fake.gguf", "hi"]);
    fake.fails(1, "GGUF");
    assert_eq!(fake.json["stop"], "error");
}
