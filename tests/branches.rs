//! Going back in a conversation, and naming one.

use serde_json::json;

use crate::home::Home;
use crate::scripted::{Scripted, calls, says};

#[test]
fn a_branch_leaves_the_first_conversation_whole_and_takes_files_back_only_if_asked() {
    let write = calls("write_file", json!({ "path": "late.txt", "content": "late" }));
    let (home, lab) = (Home::new(), Scripted::new([says("One."), write, says("Two."), says("Other.")]));
    home.write("home/config.toml", &format!("model = \"@lab\"\n{}", lab.table("lab")));
    let id = home.json(&["ask", "first"]).done()["session"].as_str().unwrap().to_owned();
    home.json(&["session", "rename", &id, "我的实验"]).done();
    home.json(&["ask", "--session", &id, "second"]).done();
    let whole = home.json(&["session", "export", &id]).done();
    assert_eq!(whole["title"], "我的实验");
    let branch = home.json(&["session", "branch", &id, "--at", "1"]).done();
    home.json(&["ask", "--session", branch["session"].as_str().unwrap(), "third"]).done();
    let sent = lab.seen().pop().unwrap().body["messages"].to_string();
    assert!(sent.contains("One.") && !sent.contains("Two.") && home.path("work/late.txt").exists());
    assert_eq!(home.json(&["session", "export", &id]).done(), whole);
    home.json(&["session", "branch", &id, "--at", "1", "--files"]).done();
    assert!(!home.path("work/late.txt").exists());
    home.json(&["session", "branch", &id, "--at", "3"]).fails(1, "has 2 turns");
}
