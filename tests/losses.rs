//! Forgetting, retry, undo and upkeep take what was asked for, and nothing else.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::home::Home;
use crate::platforms::Fake;
use crate::scripted::{Act, Scripted, calls, remembers, runs, says};
use crate::served::{Served, wait_until};

fn with_lab(acts: impl IntoIterator<Item = Act>) -> (Home, Scripted) {
    let (home, lab) = (Home::new(), Scripted::new(acts));
    home.write("home/config.toml", &format!("model = \"@lab\"\n{}share_memory = true", lab.table("lab")));
    (home, lab)
}

/// Gives the session's id.
fn ask(home: &Home, text: &str) -> String {
    home.json(&["ask", text]).done()["session"].as_str().unwrap().to_owned()
}

fn said(home: &Home, session: &str) -> Vec<Value> {
    let shown = home.json(&["session", "show", session]).done();
    shown["messages"].as_array().unwrap().iter().map(|message| message["content"].clone()).collect()
}

/// Types lines into a chat, and gives all that it prints.
fn chat(home: &Home, session: &str, typed: &str) -> String {
    home.write("typed", typed);
    let input = Stdio::from(std::fs::File::open(home.path("typed")).unwrap());
    let output = home.command(&["chat", "--session", session]).stdin(input).output().unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn writes(path: &str, content: &str) -> [Act; 2] {
    [calls("write_file", json!({ "path": path, "content": content })), says("Written.")]
}

/// Makes a backup, and gives it another day's name.
fn back_up(home: &Home, name: &str) -> PathBuf {
    let output = home.json(&["cron", "run", "upkeep"]).done()["output"].take();
    let (made, path) = (output.as_str().unwrap().rsplit(' ').next().unwrap(), home.path("home/backups").join(name));
    std::fs::rename(made.trim_end_matches('.'), &path).unwrap();
    path
}

fn page(server: &Served, path: &str) -> String {
    server.request("GET", path).send().unwrap().text().unwrap()
}

#[test]
fn a_forgotten_note_leaves_the_backups_and_checkpoints_and_they_keep_the_rest() {
    let acts = [
        says("Yes."),
        remembers("I work at Google"),
        says("Noted."),
        remembers("my wife works at Google"),
        says("Noted too."),
        runs("echo > me.txt"),
        says("Emptied."),
    ];
    let (home, _lab) = with_lab(acts);
    let maps = ask(&home, "Does Google Maps work offline?");
    let early = back_up(&home, "state-2020-01-05.db");
    let (own, bytes) = (ask(&home, "Remember that I work at Google"), std::fs::read(&early).unwrap());
    let wife = ask(&home, "Remember that my wife works at Google");
    home.write("work/me.txt", "I work at Google.\nI like figs.\n");
    home.json(&["ask", "--approvals", "off", "go"]).done();
    home.write("home/history.txt", "Remember that I work at Google\nis Google up?\n");
    let late = back_up(&home, "state-2020-01-12.db");
    let erased = home.json(&["memory", "forget", "I work at Google"]).done()["erased"].take();
    assert_eq!(["notes", "messages", "backups", "checkpoints"].map(|kind| &erased[kind]), [1, 2, 1, 1], "{erased}");
    assert_eq!(home.holders("I work at Google"), [] as [PathBuf; 0]);
    assert!(std::fs::read(&early).unwrap() == bytes && home.read("home/history.txt") == "is Google up?\n");
    home.json(&["undo"]).done();
    assert_eq!(home.read("work/me.txt"), "[forgotten]\nI like figs.\n");
    for is_restored in [false, true] {
        is_restored.then(|| std::fs::copy(&late, home.path("home/state.db")).unwrap());
        assert_eq!(home.json(&["memory", "show"]).done()["user"], json!(["my wife works at Google"]));
        assert_eq!(said(&home, &own).into_iter().filter(|text| text == "[forgotten]").count(), 2);
        assert_eq!(said(&home, &wife), ["Remember that my wife works at Google", "", "Saved.", "Noted too."]);
        assert_eq!(said(&home, &maps), ["Does Google Maps work offline?", "Yes."]);
    }
}

#[test]
fn forgetting_by_text_shows_what_would_go_and_needs_a_yes() {
    let (home, _lab) = with_lab([says("Yes.")]);
    let maps = ask(&home, "Hello. Does Google Maps work offline?");
    home.json(&["memory", "forget", "google"]).fails(1, "message: Does Google Maps work offline?");
    home.json(&["memory", "forget", " "]).fails(1, "nothing in that text");
    assert_eq!(said(&home, &maps)[1], "Yes.");
    home.json(&["memory", "forget", "google", "--yes"]).done();
    assert_eq!(said(&home, &maps), ["Hello. [forgotten]", "[forgotten]"]);
}

#[test]
fn a_running_server_stops_showing_a_forgotten_note() {
    let (home, _lab) = with_lab([remembers("my safe word is zanzibar"), says("Noted.")]);
    let server = Served::start(&home, "@lab");
    let sent = server.post("/do/chat/send", &json!({ "text": "Remember that my safe word is zanzibar" })).1;
    let address = sent["go"].as_str().unwrap();
    wait_until("the answer", || page(&server, address).contains(">Retry<"));
    assert!(page(&server, address).contains("my safe word is zanzibar"));
    home.json(&["memory", "forget", "my safe word is zanzibar"]).done();
    assert!(!page(&server, address).contains("zanzibar"));
}

#[test]
fn a_retry_that_fails_keeps_the_old_answer_in_the_terminal_and_the_dashboard() {
    let (home, _lab) = with_lab([says("First."), Act::Fail(400, ""), Act::Fail(400, ""), says("Second.")]);
    let session = ask(&home, "hello");
    assert!(chat(&home, &session, "/retry\n").contains("the old one stays"));
    assert_eq!(said(&home, &session), ["hello", "First."]);
    let server = Served::start(&home, "@lab");
    for answer in ["First.", "Second."] {
        assert_eq!(server.post("/do/chat/retry", &json!({ "session": session })).0, 200);
        wait_until("the retry", || page(&server, &format!("/?session={session}")).contains(">Retry<"));
        assert_eq!(said(&home, &session), ["hello", answer]);
    }
}

#[test]
fn undo_takes_back_its_own_conversation_s_files_wherever_it_is_asked_for() {
    let names = ["a.txt", "b.txt", "c.txt", "d.txt", "last.txt"];
    let (home, lab) = (Home::new(), Scripted::new(names.into_iter().flat_map(|name| writes(name, "new"))));
    let fake = Fake::new("telegram", &home, &format!("model = \"@lab\"\n{}", lab.table("lab")));
    let [a, b, c] = [0, 1, 2].map(|_| ask(&home, "go"));
    let server = Served::start(&home, "@lab");
    home.json(&["gateway", "link", "telegram:1001"]).done();
    assert!(fake.ask("1001", "/undo").contains("nothing to undo"));
    fake.ask("1001", "go");
    ask(&home, "go");
    assert!(chat(&home, &a, "/undo\n/undo\n").contains("Removed a.txt."));
    assert_eq!(server.post("/do/chat/preview-undo", &json!({ "session": b })).1["notice"], "Will remove b.txt.");
    assert_eq!(server.post("/do/chat/undo", &json!({ "session": b })).1["notice"], "Removed b.txt.");
    for flag in ["--dry-run", "--yes"] {
        assert_eq!(home.json(&["undo", "--session", &c[..6], flag]).done()["removed"], json!(["c.txt"]));
    }
    for (answer, reply) in [("no", "undone nothing"), ("yes", "Removed d.txt.")] {
        assert!(fake.ask("1001", "/undo").contains("Will remove d.txt.") && fake.ask("1001", answer).contains(reply));
    }
    assert_eq!(names.map(|name| home.path("work").join(name).exists()), [false, false, false, false, true]);
}

#[test]
fn undoing_a_move_whose_source_cannot_come_back_fails_and_removes_nothing() {
    let (home, _lab) = with_lab([runs("mv a.txt b.txt"), says("Moved.")]);
    home.write("work/a.txt", "precious");
    ask(&home, "go");
    home.write("work/a.txt", "mine");
    home.json(&["undo"]).fails(1, "a.txt cannot be put back: another file has its name");
    assert_eq!([home.read("work/a.txt"), home.read("work/b.txt")], ["mine", "precious"]);
    std::fs::remove_file(home.path("work/a.txt")).unwrap();
    assert_eq!(home.json(&["undo"]).done()["removed"], json!(["b.txt"]));
    assert_eq!(home.read("work/a.txt"), "precious");
}

#[test]
fn old_results_outlast_upkeep_and_go_only_when_asked() {
    let (home, _lab) = with_lab([says("Old news."), says("New news.")]);
    let job = home.json(&["cron", "add", "--schedule", "every 1h", "news?"]).done()["id"].take();
    let run = || home.json(&["cron", "run", job.as_str().unwrap()]).done();
    let old = run();
    home.json(&["inbox"]).done();
    let aged = "UPDATE runs SET started_at = '2020-01-01', ended_at = '2020-01-01';
                UPDATE sessions SET updated_at = '2020-01-01'; UPDATE notices SET created_at = '2020-01-01'";
    rusqlite::Connection::open(home.path("home/state.db")).unwrap().execute_batch(aged).unwrap();
    run();
    let listings = [&["cron", "history", job.as_str().unwrap()][..], &["session", "list"], &["inbox", "--all"]];
    let counts = || listings.map(|command| home.json(command).done().as_array().unwrap().len());
    home.json(&["cron", "run", "upkeep"]).done();
    assert_eq!(counts(), [2; 3]);
    for (flags, left) in [(&["--dry-run"][..], 2), (&[], 1)] {
        let pruned = home.json(&[&["cron", "prune", "--older-than", "90d"], flags].concat()).done();
        assert_eq!((&pruned["deleted"], counts()), (&json!([old["id"]]), [left; 3]));
    }
}
