use std::process::Stdio;

use serde_json::json;

use crate::home::Home;

#[test]
fn settings_are_kept_per_profile_and_comments_stay() {
    let home = Home::new();
    home.write("home/config.toml", "\u{feff}# mine\r\n[engine]\r\ncontext = 2048 # small\r\n");
    home.json(&["config", "set", "engine.context", "4096"]).done();
    assert_eq!(home.json(&["config", "get", "engine.context"]).done(), 4096);
    assert!(home.read("home/config.toml").contains("context = 4096 # small"));
    assert!(home.json(&["--profile", "lab", "config", "show"]).done()["engine.context"].is_null());
    home.json(&["config", "set", "engine.contxt", "1"]).fails(1, "Did you mean engine.context?");
    home.json(&["config", "set", "engine.context", "lots"]).fails(1, "was not changed");
}

#[test]
fn a_bad_config_stops_the_start_and_is_left_alone() {
    let home = Home::new();
    for (text, cause) in [
        ("[engine]\ncontext = = 1\n", "line 2"),
        ("[engine]\nthreds = 2\n", "threds"),
        ("[engine]\nbatch = 1\n", "from 32"),
    ] {
        home.write("home/config.toml", text);
        home.ask(&["hi"]).fails(1, cause);
        home.json(&["config", "set", "agent.max_steps", "5"]).fails(1, cause);
        assert_eq!(home.read("home/config.toml"), text);
    }
}

#[test]
fn a_model_is_listed_planned_and_tested() {
    let home = Home::new();
    let pulled = home.json(&["model", "pull", "smollm2-135m"]).done();
    let info = home.json(&["model", "info", "smollm2-135m"]).done();
    // 30 layers, K and V, three heads of 64 values, two bytes each.
    assert_eq!(
        json!([info["path"], info["context"], info["kv_bytes_per_token"], info["fits"]]),
        json!([pulled["path"], 8192, 23040, true])
    );
    assert_eq!(home.json(&["model", "list"]).done()[0]["installed"], true);
    assert_eq!(home.json(&["model", "test", "smollm2-135m"]).done()["ok"], true);
}

#[test]
fn a_chat_s_sessions_can_be_listed_shown_and_deleted() {
    let home = Home::new();
    home.write("typed", "Hello\n/retry\n/context\n/nwe\n/new\nGoodbye\n/quit\nnever sent\n");
    let mut chat = home.command(&["chat", "--model", "smollm2-135m", "--no-tools", "--max-tokens", "8"]);
    let output = chat.stdin(Stdio::from(std::fs::File::open(home.path("typed")).unwrap())).output().unwrap();
    let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(["of 8192 tokens", "Did you mean /new?", "tokens/s"].iter().all(|part| shown.contains(part)), "{shown}");
    let list = home.json(&["session", "list"]).done();
    assert_eq!(
        json!([list[0]["title"], list[1]["title"], list[1]["messages"], list[2]]),
        json!(["Goodbye", "Hello", 2, null])
    );
    let id = list[1]["id"].as_str().unwrap();
    assert_eq!(home.json(&["session", "show", id]).done()["messages"][0]["content"], "Hello");
    let is_cached = || {
        std::fs::read_dir(home.path("home/cache/kv"))
            .unwrap()
            .any(|file| file.unwrap().file_name().to_string_lossy().contains(id))
    };
    assert!(is_cached());
    home.json(&["session", "delete", id]).done();
    home.json(&["session", "show", id]).fails(1, "There is no session");
    assert!(!is_cached());
}
