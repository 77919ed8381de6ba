use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

fn delegates(task: Value) -> Reply {
    calls(&[("delegate_task", task)])
}

#[test]
fn a_sub_agent_has_a_fresh_context_fewer_tools_and_the_parents_gate_and_only_its_report_returns() {
    let mut rig = Rig::new(&[("a.txt", "the inner text")]);
    rig.turn("my secret plan", []);
    rig.person.agrees = Some(Consent::No);
    let work = calls(&[("read_file", json!({ "path": "a.txt" })), ("terminal", json!({ "command": "rm a.txt" }))]);
    let turn = rig.turn("go", [delegates(json!({ "goal": "look", "context": "at a.txt" })), work, says("Seen.")]);
    let text = |index| rig.seen(index).messages.iter().map(Message::for_model).collect::<String>();
    assert!(text(1).contains("at a.txt") && !text(1).contains("secret plan") && !text(3).contains("inner text"));
    assert!(rig.seen(1).tools.iter().all(|tool| !["delegate_task", "memory", "clarify"].contains(&tool.name.as_str())));
    assert!(
        turn.steps[0].result.starts_with("Seen.")
            && rig.person.asked == ["deletes a.txt"]
            && rig.folder.path("a.txt").exists()
    );
    assert_eq!(rig.agent.store.sessions().unwrap().len(), 1);
    assert!(
        rig.agent
            .store
            .audited(9)
            .unwrap()
            .iter()
            .any(|entry| entry.verdict == "block" && entry.session == rig.session.id)
    );
}

#[test]
fn a_host_that_only_the_goal_names_is_not_the_users_and_is_held_in_the_parents_queue() {
    let (mut rig, server) = (Rig::new(&[("a.txt", "x")]), crate::testing::loopback::Server::new(&[]));
    rig.person.agrees = None;
    let turn = rig.turn(
        "see @a.txt",
        [
            delegates(json!({ "goal": format!("get {}", server.url) })),
            calls(&[("http_get", json!({ "url": server.url }))]),
        ],
    );
    assert_eq!((turn.stop, rig.agent.store.held().unwrap()[0].call.name.as_str()), (Stop::Held, "http_get"));
    assert!(server.requests().is_empty());
}

#[test]
fn a_sub_agent_has_its_own_budget() {
    let mut rig = Rig::new(&[]);
    rig.agent.settings.budget.max_steps = 4;
    let sums = (0..2).map(|n| calls(&[("calculate", json!({ "expression": n.to_string() }))]));
    let turn = rig.turn("go", [delegates(json!({ "goal": "sums" }))].into_iter().chain(sums));
    assert!(turn.stop == Stop::Done && turn.steps[0].result.contains("Stopped after 2 steps"), "{turn:?}");
}

/// Has the parent broadcast, and keeps each sub-agent waiting until three have come.
#[derive(Default)]
struct Crowd {
    come: AtomicUsize,
    inside: AtomicUsize,
    most: AtomicUsize,
    cancels: bool,
}

impl Model for Crowd {
    fn guided(&self) -> bool {
        false
    }

    fn window(&self) -> usize {
        8192
    }

    fn count(&self, text: &str) -> usize {
        text.len() / 4
    }

    fn reply(&self, request: Request, _: Sink) -> Result<Reply> {
        let own = &request.messages[request.fixed[0] - 1..];
        let (asked, schema) = (own[1].content.as_str(), json!({ "type": "object", "required": ["n"] }));
        let reply = match (asked, own.len()) {
            ("go", 2) => delegates(json!({ "goal": "take", "each": ["1", "2", "3", "4", "x"], "schema": schema })),
            ("take x", 4) => says("{}"),
            (_, 2) => {
                self.most.fetch_max(self.inside.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
                self.come.fetch_add(1, Ordering::SeqCst);
                while self.come.load(Ordering::SeqCst) < 3 {
                    std::thread::yield_now();
                }
                self.inside.fetch_sub(1, Ordering::SeqCst);
                request.cancel.set(self.cancels);
                says("Taken.")
            }
            _ => says(&format!("{{\"n\": {}}}", asked.trim_start_matches("take "))),
        };
        Ok(Reply { finish: if request.cancel.is_set() { Finish::Cancelled } else { Finish::Complete }, ..reply })
    }

    fn choose(&self, _: Question, _: Sink) -> Result<Vec<f32>> {
        anyhow::bail!("not asked for")
    }
}

#[test]
fn a_broadcast_runs_three_at_once_is_held_to_its_schema_and_is_cancelled_with_its_parent() {
    for cancels in [false, true] {
        let (mut rig, crowd) = (Rig::new(&[]), Arc::new(Crowd { cancels, ..Crowd::default() }));
        *rig.agent.model = Fallback::local(crowd.clone());
        let turn = rig.turn("go", []);
        assert_eq!(crowd.most.load(Ordering::SeqCst), 3);
        let wanted =
            if cancels { "Stopped." } else { r#"[{"n":1},{"n":2},{"n":3},{"n":4},{"error":"its report does not fit"# };
        assert_has(&turn.steps[0].result, wanted);
    }
}

#[test]
fn a_sub_agent_is_shown_the_files_that_it_is_handed_and_is_not_started_without_them() {
    let mut rig = Rig::new(&[("a.txt", "the inner text")]);
    let task = |file: &str| delegates(json!({ "goal": "look", "files": [file] }));
    let turn = rig.turn("go", [task("b.txt"), task("a.txt"), says("Seen.")]);
    assert!(turn.steps[0].result.contains("there is no file b.txt") && rig.last_read(2).contains("the inner text"));
}
