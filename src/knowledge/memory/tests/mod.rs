mod notes;
mod search;

use serde_json::json;
use tempfile::TempDir;

use super::*;
use crate::testing::{self, assert_has, failure};

/// A memory with the real embedder.
fn open(home: &TempDir, user: &str) -> Memory {
    Memory { embedder: Some(std::sync::Arc::new(testing::embedder())), ..testing::memory(home.path(), user) }
}

fn line(started_at: &str, texts: &[&str]) -> String {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages: Vec<_> = roles.zip(texts).map(|(role, text)| json!({ "role": role, "content": text })).collect();
    json!({ "started_at": started_at, "messages": messages }).to_string()
}

impl Memory {
    /// Adds a session, and gives its id.
    fn said_on(&self, date: &str, texts: &[&str]) -> String {
        let id = self.import(&line(&format!("{date}T12:00"), texts), &mut drop).unwrap().sessions.remove(0);
        self.index(usize::MAX, &Cancel::default(), &mut drop).unwrap();
        id
    }

    fn found(&self, search: &Search) -> Vec<String> {
        self.search(search, &mut drop).unwrap().into_iter().map(|found| found.entry.message.content).collect()
    }

    fn best(&self, query: &str) -> String {
        self.found(&Search::new(query, 5)).into_iter().next().unwrap_or_default()
    }
}

#[test]
fn a_damaged_line_is_named_the_rest_is_imported_and_twice_adds_nothing() {
    let home = TempDir::new().unwrap();
    let memory = testing::memory(home.path(), "");
    let lines = [
        line("2026-01-02", &["one"]),
        "{\"messages\": [".into(),
        String::new(),
        line("soon", &["x"]),
        line("2026-01-03T10:00:00Z", &["two"]),
    ];
    let [first, second] = [0, 1].map(|_| memory.import(&lines.join("\r\n"), &mut drop).unwrap());
    assert_eq!(first.failed.iter().map(|failed| failed.line).collect::<Vec<_>>(), [2, 4]);
    assert_eq!(
        (first.added, second.added, &first.sessions, memory.store.sessions().unwrap().len()),
        (2, 0, &second.sessions, 2)
    );
}

#[test]
fn one_user_s_memory_never_reaches_another() {
    let home = TempDir::new().unwrap();
    let (ann, bo) = (open(&home, "ann"), open(&home, "bo"));
    let id = ann.said_on("2026-01-02", &["My salary is 61,000."]);
    ann.note(Target::User, "My salary is 61,000.", &mut drop).unwrap();
    assert_eq!(ann.bearing("what is my salary?", "", &[], &mut drop).unwrap().facts.len(), 1);
    assert!(
        bo.bearing("what is my salary?", "", &[], &mut drop).unwrap().facts.is_empty() && bo.best("salary").is_empty()
    );
    assert!(bo.notes(Target::User).unwrap().is_empty() && bo.store.sessions().unwrap().is_empty());
    assert_has(&failure(bo.store.session(&id)), "There is no session");
    assert_has(&bo.recall("what did I say on 2 January 2026").unwrap(), "No earlier conversation");
}

#[test]
fn only_what_bears_on_a_message_is_brought_up_and_a_project_brings_its_readme() {
    let home = TempDir::new().unwrap();
    let memory = open(&home, "");
    memory.said_on(
        "2026-01-02",
        &["My bicycle is in the shed. I am allergic to walnuts.", "My favourite nut is the pecan."],
    );
    let request = Message::new(Role::User, "why is the matmul slow?");
    memory.visit("/labs/fastmm".as_ref(), "# fastmm\nA tiled matrix multiplication kernel in CUDA.", &request).unwrap();
    memory
        .visit("/home/soups".as_ref(), "# Soups\nGrandmother's recipes.", &Message::new(Role::User, "add leek soup"))
        .unwrap();
    let bearing = |text| memory.bearing(text, "/elsewhere", &[], &mut drop).unwrap();
    let facts = bearing("which nuts can't I eat?").facts;
    assert_eq!(
        facts.iter().map(|fact| (fact.text.as_str(), fact.day.as_str())).collect::<Vec<_>>(),
        [("I am allergic to walnuts.", "2026-01-02")]
    );
    let project = bearing("help me tune that CUDA kernel").project.unwrap();
    assert!(project.last_project_path == "/labs/fastmm" && project.context.contains("tiled matrix"));
    let unrelated = bearing("what is the capital of Peru?");
    assert!(unrelated.facts.is_empty() && unrelated.project.is_none());
}

#[test]
fn reviews_go_to_markdown_and_come_back_edited() {
    let home = TempDir::new().unwrap();
    let memory = testing::memory(home.path(), "");
    assert_eq!(
        memory.import_reviews("## deploy\r\n- Summary: shipped v2\r\n- Lesson: back up first\r\n").unwrap(),
        [1, 0]
    );
    let markdown = memory.export_reviews().unwrap();
    assert_eq!(memory.import_reviews(&markdown).unwrap(), [0, 0]);
    assert_eq!(memory.import_reviews(&markdown.replace("back up first", "test: then ship")).unwrap(), [0, 1]);
    assert_has(&failure(memory.import_reviews(&markdown.replace("0.4", "high"))), "line 9");
    assert_eq!(
        memory.store.reviews().unwrap().iter().map(|review| &review.lesson).collect::<Vec<_>>(),
        ["test: then ship"]
    );
}
