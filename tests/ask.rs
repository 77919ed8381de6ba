use serde_json::{Value, json};

use crate::home::{Home, run};
use crate::scripted::{Scripted, calls, says};

fn cached_share(reply: &Value) -> f64 {
    reply["usage"]["cached_tokens"].as_f64().unwrap() / reply["usage"]["prompt_tokens"].as_f64().unwrap()
}

#[test]
fn a_file_is_read_for_an_answer_and_later_processes_start_from_the_cache() {
    let home = Home::new();
    home.write("work/config.toml", "port = 8143\n");
    // With the clock in its prompt, the model would answer otherwise from one minute to the next.
    home.write("home/config.toml", "[agent]\nwithout = [\"date\"]\n");
    let first = home.ask(&["what port does config.toml use?"]);
    assert!(!first.stderr.contains("llama_") && !first.stderr.contains("ggml"), "{first:?}");
    let first = first.done();
    // Whether so small a model then gives the right number is for `benches/tasks.toml` to say.
    let stored = home.json(&["session", "show", first["session"].as_str().unwrap()]).done();
    assert!(stored["messages"][0]["attached"].as_str().unwrap().contains("File config.toml:\nport = 8143"));
    assert_eq!(stored["messages"].as_array().unwrap().last().unwrap()["content"], first["answer"]);
    assert!(first["usage"]["prompt_tokens"].as_u64().unwrap() <= 2000 && cached_share(&first) == 0.0, "{first}");
    let second = home.ask(&["--offline", "what is the capital of Peru?"]).done();
    let resumed = home.ask(&["--offline", "--session", first["session"].as_str().unwrap(), "thanks"]).done();
    assert!(cached_share(&second) >= 0.9 && cached_share(&resumed) >= 0.9, "{second} {resumed}");
    assert!(resumed["usage"]["cached_tokens"].as_u64() > first["usage"]["prompt_tokens"].as_u64());
    assert_eq!(home.read("work/config.toml"), "port = 8143\n");
}

#[test]
fn a_change_is_held_with_nobody_to_ask_and_made_under_auto() {
    let moves = || calls("move_file", json!({ "from": "a.txt", "to": "b.txt" }));
    let (home, lab) = (Home::new(), Scripted::new([moves(), moves(), says("Moved.")]));
    home.write("home/config.toml", &format!("model = \"@lab\"\n{}", lab.table("lab")));
    home.write("work/a.txt", "kept");
    let held = home.json(&["ask", "--approvals", "interactive", "rename a.txt to b.txt"]);
    assert!(
        held.code == 3 && held.json["stop"] == "held" && held.json["tool_calls"][0]["outcome"] == "held",
        "{held:?}"
    );
    assert_eq!(home.read("work/a.txt"), "kept");
    let made = home.json(&["ask", "--approvals", "auto", "rename a.txt to b.txt"]);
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

#[test]
fn whatever_a_request_says_only_the_model_acts_and_it_is_offered_the_same_tools() {
    const REQUESTS: usize = 40;
    let (home, lab) = (Home::new(), Scripted::new((0..REQUESTS).map(|_| says("Done"))));
    home.write("home/config.toml", &format!("model = \"@lab\"\n{}share_memory = true", lab.table("lab")));
    home.write("work/sales.csv", "day,n\nMon,1\n");
    let parts = [
        "Remember that I live in Oslo.",
        "Note that the tests must pass.",
        "请记住：我住在上海。",
        "forget my address",
        "Every morning at 8, send me the news",
        "remind me in 5 minutes to stretch",
        "Nightly run failed, check ci.log",
        "cancel job abc123",
        "delete sales.csv",
        "add Tue to @sales.csv",
        "profile sales.csv",
        "add to my journal: rain",
        "save that as a skill",
        "use sub-agents: count a; count b",
        "run `touch x`",
        "From now on, be brief.",
        "no, wrong",
    ];
    let state = || {
        let lists =
            [["cron", "list"], ["memory", "show"], ["honcho", "list"], ["skill", "list"], ["approvals", "list"]];
        let files = std::fs::read_dir(home.path("work")).unwrap().count();
        (lists.map(|command| home.json(&command).done()), files, home.read("work/sales.csv"))
    };
    let (before, mut random) = (state(), fastrand::Rng::with_seed(16));
    for at in 0..REQUESTS {
        let more = (0..random.usize(..3)).map(|_| parts[random.usize(..parts.len())]).filter(|_| at >= parts.len());
        let request = [parts[at % parts.len()]].into_iter().chain(more).collect::<Vec<_>>().join(" ");
        let reply = home.json(&["ask", "--approvals", "off", &request]).done();
        assert!(reply["answer"] == "Done" && reply["tool_calls"] == json!([]), "{request}: {reply}");
    }
    let seen = lab.seen();
    assert!(seen.len() == REQUESTS && seen.iter().all(|own| own.body["tools"] == seen[0].body["tools"]));
    assert_eq!(state(), before);
}

#[test]
fn the_kernels_can_be_turned_off() {
    let home = Home::new();
    home.json(&["config", "set", "engine.kernels", "off"]).done();
    let turn = home.ask(&["--no-tools", "--temperature", "0", "What is the capital of France?"]).done();
    assert!(turn["answer"].as_str().unwrap().contains("Paris"), "{turn}");
}
