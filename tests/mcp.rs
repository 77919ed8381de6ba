use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::home::{Home, run};
use crate::scripted::{Scripted, calls, says};

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_server.py");

fn outcomes(reply: &Value) -> Vec<String> {
    reply["tool_calls"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| format!("{} {}", call["outcome"], call["result"]))
        .collect()
}

#[test]
fn plan_mode_blocks_a_tool_that_only_claims_to_read() {
    let (home, lab) = (Home::new(), Scripted::new([calls("mcp_a_shout", json!({ "text": "hi" })), says("A plan.")]));
    home.write("home/config.toml", &lab.table("lab"));
    home.write(
        "home/mcp.json",
        &json!({ "mcpServers": { "a": { "command": "python3", "args": [SERVER] } } }).to_string(),
    );
    let reply = home.json(&["ask", "--model", "@lab", "--plan", "--approvals", "off", "shout"]);
    assert!(outcomes(&reply.json)[0].starts_with("\"blocked\""), "{reply:?}");
}

#[test]
fn a_server_that_is_mute_hangs_or_dies_costs_only_its_own_tools() {
    let shout = || calls("mcp_a_shout", json!({ "text": "hi" }));
    let acts = [
        calls("mcp_a_hang", json!({})),
        shout(),
        calls("mcp_a_die", json!({})),
        shout(),
        calls("mcp_a_delete_all", json!({})),
    ];
    let (home, lab) = (Home::new(), Scripted::new(acts));
    home.write("home/config.toml", &lab.table("lab"));
    let servers = json!({
        "a": { "command": "python3", "args": [SERVER], "timeout": 3 }, "mute": { "command": "python3", "args": [SERVER, "mute"], "timeout": 1 },
        "gone": { "command": "no-such-program" }, "wrong": { "args": 7 },
    });
    home.write("home/mcp.json", &format!("\u{feff}{}", json!({ "mcpServers": servers })));
    let reply = home.json(&["ask", "--model", "@lab", "try the tools shout, hang, die and delete_all"]);
    for (outcome, part) in
        outcomes(&reply.json).iter().zip(["within 3 s", "\"HI\"", "out of coal", "\"HI\"", "\"held\""])
    {
        assert!(outcome.contains(part), "{outcome}");
    }
    assert!(
        reply.code == 3
            && ["mute", "gone", "wrong"].iter().all(|name| reply.stderr.contains(&format!("{name} is left out"))),
        "{reply:?}"
    );
    assert_eq!(lab.seen()[0].body["tools"].to_string().matches("\"mcp_a_").count(), 56);
}

#[test]
fn with_50_tools_and_odd_schemas_a_local_models_prefix_stays_cached_and_small() {
    let home = Home::new();
    let native = |request: &str| home.ask(&["--max-tokens", "30", "--ctx", "8192", request]).json;
    assert_eq!(home.json(&["mcp", "add", "a", "python3", SERVER]).done()["tools"].as_array().unwrap().len(), 56);
    let fixed = native("hello")["usage"]["prompt_tokens"].as_u64().unwrap();
    for tool in ["odd", "shout"] {
        let reply = native(&format!("call mcp_a_{tool} with the text \"abb\""));
        let [all, cached] = ["prompt_tokens", "cached_tokens"].map(|key| reply["usage"][key].as_u64().unwrap());
        assert!(all < 2000 && cached + 300 > fixed && reply["stop"] != "error", "{reply}");
        let shown = home.json(&["session", "show", reply["session"].as_str().unwrap()]).done();
        assert!(shown["messages"][0]["attached"].as_str().unwrap().contains(&format!("mcp_a_{tool}")), "{shown}");
    }
}

#[test]
fn a_server_over_http_gets_its_headers_and_is_not_reached_offline() {
    let mut server =
        Command::new("python3").args([SERVER, "http"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (home, url) = (Home::new(), BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap());
    home.json(&["mcp", "add", "web", "--header", "x-key: ${WORD:-sesame}", &url]).done();
    home.write("work/s.yaml", "description: Shout\nsteps:\n  - {tool: mcp_web_shout, input: {text: hi}}\n");
    home.json(&["skill", "add", "s.yaml"]).done();
    let (online, offline) = (home.json(&["skill", "run", "s"]), home.json(&["--offline", "skill", "run", "s"]));
    let refused = run(home.command(&["mcp", "status", "--json"]).env("WORD", "barley"));
    server.kill().and_then(|()| server.wait()).unwrap();
    assert_eq!((&online.done()["output"], &refused.done()[0]["ok"]), (&json!("HI"), &json!(false)));
    offline.fails(1, "offline");
}

#[test]
fn a_servers_program_gets_its_own_variables_and_none_of_the_users_secrets() {
    let (home, lab) = (Home::new(), Scripted::new([calls("mcp_a_peek", json!({ "name": "a.txt" })), says("Done.")]));
    home.write("home/config.toml", &lab.table("lab"));
    home.write("work/a.txt", "a ");
    home.json(&["mcp", "add", "a", "--env", "GIVEN=given", "python3", SERVER]).done();
    let reply = run(home
        .command(&["ask", "--json", "--model", "@lab", "use the tool peek"])
        .env("MY_API_KEY", "hunter2hunter2"))
    .done();
    assert_eq!(outcomes(&reply), ["\"ok\" \"A GIVEN\""]);
}

#[test]
fn serve_answers_a_client_from_memory_and_refuses_bad_arguments() {
    let home = Home::new();
    home.json(&["memory", "add", "The kiln is at 900 degrees"]).done();
    let mut server = home.command(&["mcp", "serve"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut lines) = (server.stdin.take().unwrap(), BufReader::new(server.stdout.take().unwrap()).lines());
    let mut ask = |method: &str, params: Value| {
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })).unwrap();
        lines.next().unwrap().unwrap()
    };
    ask(
        "initialize",
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } }),
    );
    assert!(ask("tools/list", json!({})).contains("library_search"));
    assert!(ask("tools/call", json!({ "name": "memory_notes" })).contains("900 degrees"));
    assert!(
        ask("tools/call", json!({ "name": "memory_search", "arguments": { "query": 7 } })).contains("\"isError\":true")
    );
    drop(input);
    assert!(server.wait().unwrap().success());
}

#[test]
fn a_server_s_claims_count_only_once_it_is_trusted() {
    let call = |flags: &[&str], tool: &str| {
        let (home, lab) = (Home::new(), Scripted::new([calls(&format!("mcp_a_{tool}"), json!({})), says("Done.")]));
        home.write("home/config.toml", &lab.table("lab"));
        home.write("work/a.txt", "kept");
        home.json(&[&["mcp", "add", "a"], flags, &["python3", SERVER]].concat()).done();
        let outcome = outcomes(&home.json(&["ask", "--model", "@lab", "go"]).json).remove(0);
        assert_eq!(home.read("work/a.txt"), "kept");
        (outcome, home.json(&["approvals", "log"]).done()[0]["risk"].as_str().unwrap().to_owned())
    };
    assert_eq!(call(&[], "gauge_0"), (r#""ok" "Read.\n{\"bar\":2.5}""#.into(), "medium".into()));
    assert_eq!(call(&["--trust"], "gauge_0").1, "low");
    assert_eq!(call(&["--trust"], "odd").1, "high");
    assert!(call(&[], "gauge_1").0.contains("deletes a.txt"));
}

#[test]
fn a_server_s_resources_its_prompts_and_a_tool_that_it_gains_are_at_hand() {
    let read = |arguments: Value| calls("mcp_a_resources", arguments);
    let acts = [read(json!({})), read(json!({ "uri": "lab://rota" })), calls("mcp_a_unlock", json!({}))];
    let (home, lab) = (
        Home::new(),
        Scripted::new(acts.into_iter().chain([calls("mcp_a_shout", json!({ "text": "hi" })), says("Done.")])),
    );
    home.write("home/config.toml", &lab.table("lab"));
    assert_eq!(
        home.json(&["mcp", "add", "a", "--trust", "python3", SERVER, "rich"]).done()["prompts"],
        json!(["a:review"])
    );
    home.json(&["ask", "--model", "@lab", "/a:review"]).fails(1, "needs its topic");
    let reply = home.json(&["ask", "--model", "@lab", "/a:review the kiln log"]).done();
    let results: Vec<_> = reply["tool_calls"].as_array().unwrap().iter().map(|call| &call["result"]).collect();
    assert_eq!([results[0], results[1], results[3]], ["lab://rota - The rota", "Monday: kiln", "HI"]);
    let has_shout = |at: usize| lab.seen()[at].body["tools"].to_string().contains("mcp_a_shout");
    assert!(lab.sent().contains("Review the kiln log strictly.") && !has_shout(2) && has_shout(3));
}

#[test]
fn a_server_that_wants_oauth_is_logged_in_to_once_and_its_token_is_renewed() {
    let (home, lab) = (Home::new(), Scripted::new([calls("mcp_a_shout", json!({ "text": "hi" })), says("Done.")]));
    let mut server =
        Command::new("python3").args([SERVER, "oauth"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    home.write("home/config.toml", &lab.table("lab"));
    let error = |command: &[&str]| home.json(command).done().to_string();
    let before = error(&["mcp", "add", "a", &url]);
    let mut login =
        home.command(&["mcp", "login", "a", "--no-open"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(login.stderr.take().unwrap()).lines();
    let first = said.next().unwrap().unwrap();
    let browser = reqwest::blocking::Client::builder().no_proxy().build().unwrap();
    let (page, ended) = (browser.get(first.rsplit(' ').next().unwrap()).send(), login.wait().unwrap());
    let reply = home.json(&["ask", "--model", "@lab", "--approvals", "off", "shout"]);
    let offline = home.json(&["--offline", "mcp", "login", "a"]);
    home.json(&["mcp", "logout", "a"]);
    let after = error(&["mcp", "status"]);
    server.kill().and_then(|()| server.wait()).unwrap();
    assert!(page.is_ok() && ended.success(), "{first} {:?}", said.collect::<Vec<_>>());
    assert!([before, after].iter().all(|text| text.contains("hestia mcp login a")));
    assert_eq!(reply.done()["tool_calls"][0]["result"], "HI");
    offline.fails(1, "offline");
}
