use serde_json::json;

use crate::home::{Home, run};
use crate::loopback::Server;

const FEED: &str = r#"name: feed_digest
description: Fetch a feed and summarise its newest entries
input_schema:
  url: string
  limit: integer = 5        # a type, then an optional default
execution:
  steps:
    - tool: http_get
      input: {url: "{{ input.url }}"}
    - tool: xml_parse
      input: {xml: "{{ steps[0].output.body }}", xpath: "//entry"}
"#;
const SUMMARY: &str = r#"    - tool: llm_summarize
      input: {text: "{{ steps[1].output.entries | json }}", format: bullet_points}
"#;

#[test]
fn a_skill_runs_with_no_model_on_disk_until_a_step_calls_for_one() {
    let (home, server) =
        (Home::new(), Server::new(&[("/f", b"<feed><entry><title>Bees dance</title></entry></feed>")]));
    let input = json!({ "url": format!("{}/f", server.url) }).to_string();
    home.write("work/feed.yaml", FEED);
    home.json(&["skill", "add", "feed.yaml"]).done();
    let bare = run(home
        .command(&["skill", "run", "feed_digest", "--json", "--input", &input])
        .env("HESTIA_MODELS", home.path("none")));
    assert!(bare.done()["output"] == json!({ "entries": [{ "title": "Bees dance" }] }) && !home.path("none").exists());
    home.json(&["skill", "run", "feed_digest"]).fails(1, "It takes url: string, limit: integer = 5");
    assert_eq!(server.requests().len(), 1);
    home.write("work/feed.yaml", &format!("{FEED}{SUMMARY}"));
    assert_eq!(home.json(&["skill", "add", "feed.yaml"]).done()["version"], 2);
    let digest = home
        .json(&["skill", "run", "feed_digest", "--model", "smollm2-135m", "--max-tokens", "40", "--input", &input])
        .done();
    assert!(digest["output"].as_str().unwrap().starts_with("- "), "{digest}");
    assert!(
        home.json(&["skill", "history", "feed_digest"]).done()[1]["diff"]
            .as_str()
            .unwrap()
            .contains("+    - tool: llm_summarize")
    );
    let score = |text| home.json(&["skill", "match", text]).done();
    assert_eq!(
        (&score("what's new in this RSS feed?")[0]["name"], score("who painted Guernica?")),
        (&json!("feed_digest"), json!([]))
    );
}

#[test]
fn a_failing_case_fails_skill_test_and_a_broken_skill_is_not_added() {
    let home = Home::new();
    home.write("work/sum.yaml", "description: Add one\ninput_schema: {n: integer}\nsteps:\n  - {tool: calculate, input: {expression: '{{ input.n }} + 1'}}\n");
    home.write(
        "work/test.yaml",
        "cases:\n  - {input: {n: 1}, expect: 2}\n  - {input: {n: 2}, expect: {contains: '4'}}\n",
    );
    home.json(&["skill", "add", "sum.yaml"]).done();
    let tested = home.json(&["skill", "test", "sum"]);
    assert_eq!(
        (tested.code, &tested.json["passed"], &tested.json["cases"][1]["passed"]),
        (1, &json!(1), &json!(false))
    );
    home.write("work/sum.yaml", "description: Add one\nsteps:\n  - tool: calculate\n    inptu: {}\n");
    home.json(&["skill", "add", "sum.yaml"]).fails(1, "sum.yaml, line 4");
    assert_eq!(home.json(&["skill", "run", "sum", "--input", r#"{"n": 6}"#]).done()["output"], "7");
}
