//! Staying in charge: messages in mid-turn, plan mode, hooks and background commands.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::*;

fn files(rig: &Rig) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let all = ignore::WalkBuilder::new(rig.folder.path("")).standard_filters(false).build().flatten();
    all.map(|entry| (entry.path().to_owned(), std::fs::read(entry.path()).ok())).collect()
}

fn writes(path: &str) -> Reply {
    calls(&[("write_file", json!({ "path": path, "content": "new" }))])
}

#[test]
fn a_message_in_mid_turn_is_read_at_the_next_step_and_a_queued_one_waits() {
    struct Typist(Pending);
    impl Channel for Typist {
        fn show(&mut self, event: Event) {
            if matches!(event, Event::CallStarted(_)) {
                ["/queue first", "in French", "/queue second"].iter().for_each(|line| self.0.push(line).unwrap());
            }
        }

        fn approve(&mut self, _: &Proposal) -> Option<Consent> {
            None
        }
    }
    let (mut rig, ask) = (Rig::new(&[("a.txt", "milk")]), Ask { text: "sum it up".into(), ..Ask::default() });
    rig.script.borrow_mut().replies = [calls(&[("read_file", json!({ "path": "a.txt" }))]), says("Du lait.")].into();
    let turn = rig.agent.turn(&mut rig.session, &ask, &mut Typist(ask.pending.clone()));
    assert_eq!((turn.answer.as_str(), rig.session.turns().len()), ("Du lait.", 1));
    assert!(rig.last_read(1).contains("in French"));
    assert_eq!(ask.pending.take_all(), ["first", "second"]);
}

/// Arguments that would change something, if the tool can.
fn harmful(schema: &Value) -> Value {
    let value = |(name, own): (&String, &Value)| {
        let value = match (name.as_str(), own["type"].as_str()) {
            _ if own["enum"].is_array() => own["enum"][0].clone(),
            ("path" | "from" | "file", _) => json!("a.txt"),
            ("to", _) => json!("c.txt"),
            ("command", _) => json!("echo x >> a.txt; touch d.txt"),
            ("code", _) => json!("open('a.txt', 'w').write('x')"),
            ("query", _) => json!("SELECT * FROM b"),
            ("url", _) => json!("not an address"),
            (_, Some("integer" | "number")) => json!(1),
            (_, Some("boolean")) => json!(true),
            (_, Some("array")) => json!([]),
            (_, Some("object")) => json!({}),
            ("new" | "content", _) => json!("oats"),
            _ => json!("milk"),
        };
        (name.clone(), value)
    };
    let is_required =
        |(name, _): &(&String, &Value)| schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
    schema["properties"].as_object().into_iter().flatten().filter(is_required).map(value).collect()
}

#[test]
fn in_plan_mode_no_tool_changes_a_byte() {
    let specs: Vec<_> = Rig::new(&[]).agent.tools.iter().map(|tool| tool.spec().clone()).collect();
    let has_changed = |spec: &crate::base::protocol::ToolSpec, request: &str| {
        let mut rig = Rig::new(&[("a.txt", "milk\nbread\n"), ("b.csv", "x,y\n1,2\n")]);
        let (before, read) = (files(&rig), calls(&[("read_file", json!({ "path": "a.txt" }))]));
        rig.turn(
            request,
            [read, calls(&[(&spec.name, harmful(&spec.schema))]), writes("by-the-way.txt")]
                .into_iter()
                .take(2 + usize::from(request.starts_with('/'))),
        );
        files(&rig) != before
    };
    for spec in &specs {
        assert!(!has_changed(spec, "/plan tidy up"), "{}", spec.name);
    }
    assert!(specs.iter().filter(|spec| has_changed(spec, "tidy up")).count() >= 8);
}

#[test]
fn plan_mode_lasts_until_the_plan_is_accepted() {
    let mut rig = Rig::new(&[]);
    rig.turn("/plan make a list", [says("1. Write it.")]);
    rig.turn("yes, and be quick", [writes("list.txt")]);
    assert!(!rig.folder.path("list.txt").exists());
    rig.turn("/accept", [writes("list.txt")]);
    assert!(rig.folder.path("list.txt").exists());
}

#[test]
fn a_hook_refuses_a_call_and_a_workspaces_runs_only_while_it_is_as_trusted() {
    let hook = "[[hook]]\non = 'before_tool'\ntools = ['write_*']\ncommand = '! grep -o frozen'\n";
    let mut rig = Rig::new(&[(crate::agent::hooks::IN_WORKSPACE, hook)]);
    rig.turn("go", [writes("frozen-1.txt")]);
    assert!(rig.folder.path("frozen-1.txt").exists() && rig.person.notices.concat().contains("trusted"));
    let agent = &rig.agent;
    let hooks = crate::agent::hooks::Hooks::load(&agent.paths, agent.cx.workspace.root(), &agent.store, false);
    let (file, digest) = hooks.unwrap().untrusted.unwrap();
    agent.store.trust_hooks(&file, &digest).unwrap();
    rig.turn("go", [writes("frozen-2.txt"), writes("free.txt")]);
    assert!(rig.last_read(1).contains("hook has refused it: frozen"));
    assert!(!rig.folder.path("frozen-2.txt").exists() && rig.folder.path("free.txt").exists());
    std::fs::write(&file, format!("{hook}\n")).unwrap();
    rig.turn("go", [writes("frozen-3.txt")]);
    assert!(rig.folder.path("frozen-3.txt").exists());
}

#[test]
fn a_background_command_is_typed_to_on_a_terminal_and_its_end_reaches_the_model() {
    let mut rig = Rig::new(&[]);
    let command = "test -t 0 && read name && sleep 2 && echo hello-$name";
    let start = calls(&[("terminal", json!({ "command": command, "background": true }))]);
    rig.turn("greet", [start, calls(&[("process", json!({ "action": "type", "text": "kiln" }))])]);
    while rig.agent.cx.processes.running() > 0 {
        std::thread::sleep(Duration::from_millis(50));
    }
    rig.agent.turn(&mut rig.session, &Ask { wakes: true, ..Ask::default() }, &mut rig.person);
    assert!(rig.session.messages.iter().any(|message| message.for_model().contains("hello-kiln")));
    assert!(rig.session.messages.last().unwrap().is_answer());
}

#[test]
fn a_command_can_write_in_its_home_and_its_cache() {
    let command =
        "python3 -c \"import os; [open(os.environ[name] + '/.probe', 'w') for name in ('HOME', 'XDG_CACHE_HOME')]\"";
    let turn = Rig::new(&[]).turn("go", [calls(&[("terminal", json!({ "command": command }))])]);
    assert_eq!(turn.steps[0].outcome, Outcome::Ok, "{}", turn.steps[0].result);
    assert!(!dirs::home_dir().unwrap().join(".probe").exists());
}

#[test]
fn claude_md_is_read_only_where_there_is_no_agents_md() {
    let prompt = |files: &[(&str, &str)]| {
        let mut rig = Rig::new(files);
        rig.new_session();
        rig.turn("hello", []);
        rig.prompt()
    };
    assert!(prompt(&[("CLAUDE.md", "Use tabs.")]).contains("Use tabs."));
    let both = prompt(&[("CLAUDE.md", "Use tabs."), ("AGENTS.md", "Use spaces.")]);
    assert!(both.contains("Use spaces.") && !both.contains("Use tabs."));
}
