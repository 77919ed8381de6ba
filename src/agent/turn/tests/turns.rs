use std::sync::Barrier;

use super::*;
use crate::base::protocol::{Action, ToolSpec};

pub fn writes(path: &str) -> Reply {
    calls(&[("write_file", json!({ "path": path, "content": "new" }))])
}

pub fn reads(path: &str) -> Reply {
    calls(&[("read_file", json!({ "path": path }))])
}

#[test]
fn results_and_errors_go_back_to_the_model_and_all_is_stored() {
    let mut rig = Rig::new(&[("config.toml", "port = 81")]);
    let turn = rig.turn("what port?", [reads("config.tml"), reads("config.toml"), says("81")]);
    assert_has(&rig.last_read(1), "the nearest name is config.toml");
    assert_eq!((rig.last_read(2).as_str(), turn.answer.as_str(), turn.stop), ("port = 81", "81", Stop::Done));
    assert_eq!(rig.agent.store.session(&rig.session.id).unwrap().messages.len(), 6);
}

#[test]
fn a_local_model_is_shown_the_listing_once_and_named_files_but_no_secret() {
    let mut rig = Rig::new(&[("a.txt", "apples"), ("b.txt", "pears"), (".env", "KEY=quince")]);
    rig.turn("比较a.txt和 .env", []);
    let shown = rig.last_read(0);
    assert!(shown.contains("a.txt, b.txt.") && shown.contains("apples"), "{shown}");
    assert!(!shown.contains("pears") && !shown.contains("quince"), "{shown}");
    assert!(rig.seen(0).offer.one_call);
    rig.turn("hello", []);
    assert!(!rig.last_read(0).contains("b.txt"));
    rig.folder.write("c.txt", "");
    rig.turn("hello", []);
    assert_has(&rig.last_read(0), "c.txt");
}

#[test]
fn the_prompt_only_grows_at_its_end() {
    for is_guided in [false, true] {
        let mut rig = Rig::new(&[("AGENTS.md", "Be terse."), ("a.txt", "one")]);
        rig.script.borrow_mut().is_guided = is_guided;
        std::fs::write(rig.folder.root.path().join("home/SOUL.md"), "You are a pirate.").unwrap();
        rig.new_session();
        rig.turn("what is in @a.txt today?", []);
        let first = rig.seen(0);
        let fixed: String = first.messages[..*first.fixed.last().unwrap()].iter().map(Message::for_model).collect();
        assert!(fixed.contains("Be terse.") && fixed.contains("You are a pirate.") && !fixed.contains("[Clock: "));
        assert_has(&rig.last_read(0), "[Clock: ");
        assert_has(&rig.last_read(0), "File a.txt:\none");
        ["AGENTS.md", "a.txt"].iter().for_each(|name| rig.folder.write(name, "Changed."));
        rig.turn("hello", []);
        assert!(rig.seen(0).messages.starts_with(&first.messages));
    }
}

#[test]
fn a_write_waits_for_consent() {
    for (agrees, outcome, stop) in [
        (None, Outcome::Held, Stop::Held),
        (Some(Consent::No), Outcome::Blocked, Stop::Done),
        (Some(Consent::Once), Outcome::Ok, Stop::Done),
    ] {
        let mut rig = Rig::new(&[("a.txt", "old")]);
        rig.folder.configure(|config| config.approvals.mode = config::ApprovalMode::Interactive);
        rig.person.agrees = agrees;
        let turn = rig.turn("change it", [reads("a.txt"), writes("a.txt")]);
        assert_eq!((turn.steps[0].outcome, turn.steps[1].outcome, turn.stop), (Outcome::Ok, outcome, stop));
        assert_eq!(rig.folder.read("a.txt"), if outcome == Outcome::Ok { "new" } else { "old" });
        assert_eq!(turn.answer == "Done.", outcome == Outcome::Ok);
    }
}

#[test]
fn a_failed_write_is_told_whatever_the_model_says() {
    let mut rig = Rig::new(&[]);
    let turn = rig.turn("save it", [writes("../a.txt"), says("Saved!")]);
    assert_has(&turn.answer, "Not done: write_file ../a.txt: ../a.txt is outside the workspace");
}

#[test]
fn a_call_that_was_cut_off_runs_nothing_and_the_model_is_told() {
    let mut rig = Rig::new(&[]);
    let turn = rig.turn("save it", [Reply { broken_call: true, ..says("") }]);
    assert!(turn.steps.is_empty());
    assert_has(&rig.last_read(1), "cut off");
    let turn = rig.turn("again", [Reply { broken_call: true, finish: Finish::Length, ..writes("a.txt") }]);
    assert!(turn.stop == Stop::Budget && !rig.folder.path("a.txt").exists());
    assert_has(&turn.answer, "inside a call, which did not run");
}

#[test]
fn a_loop_halts_within_eight_calls_and_other_work_at_the_step_budget() {
    for (period, most, note) in [(1, 3, "same call"), (2, 5, "same call"), (100, 20, "after 20 steps")] {
        let turn = Rig::new(&[]).turn("go", (0..30).map(|step| reads(&format!("{}.txt", step % period))));
        assert_eq!((turn.stop, turn.steps.len()), (Stop::Budget, most));
        assert_has(&turn.answer, note);
    }
}

#[test]
fn ten_megabytes_of_output_stay_out_of_the_prompt_and_the_database() {
    let mut rig = Rig::new(&[]);
    rig.turn("count", [calls(&[("terminal", json!({ "command": "seq 1400000" }))])]);
    assert!(rig.last_read(1).len() < 2500 && rig.last_read(1).contains("1400000"), "{}", rig.last_read(1));
    let size = |name: &str| rig.folder.root.path().join("home").join(name).metadata().map_or(0, |facts| facts.len());
    assert!(size("state.db") + size("state.db-wal") < 1_000_000);
}

#[test]
fn after_a_crash_finished_results_stay_and_the_open_call_is_unknown() {
    let mut rig = Rig::new(&[]);
    let asked = calls(&[("list_files", json!({})), ("write_file", json!({ "path": "a.txt", "content": "" }))]).message;
    let finished = Message::result(&asked.calls[0], Outcome::Ok, "No files.");
    for message in [Message::new(Role::User, "go"), asked, finished.clone()] {
        rig.agent.store.append(&mut rig.session, message).unwrap();
    }
    rig.session = rig.agent.store.session(&rig.session.id).unwrap();
    rig.turn("and?", []);
    assert!(rig.session.messages[2].content == finished.content && !rig.folder.path("a.txt").exists());
    assert_has(&rig.session.messages[3].content, "unknown whether it took effect");
}

/// A read that ends only once two of its kind are running.
struct Meeting(ToolSpec, Arc<Barrier>);

impl Tool for Meeting {
    fn spec(&self) -> &ToolSpec {
        &self.0
    }

    fn read_only(&self) -> bool {
        true
    }

    fn plan(&self, arguments: &Value) -> Result<Action> {
        let (barrier, text) = (self.1.clone(), arguments.to_string());
        let run = move |_: &_| {
            barrier.wait();
            Ok(text)
        };
        Ok(Action { effects: Vec::new(), run: Box::new(run) })
    }
}

#[test]
fn reads_run_side_by_side_and_come_back_in_order() {
    let mut rig = Rig::new(&[]);
    let spec = ToolSpec { name: "meet".into(), description: String::new(), schema: json!({}) };
    rig.agent.tools.push(Box::new(Meeting(spec, Arc::new(Barrier::new(2)))));
    let turn = rig.turn("go", [calls(&[("meet", json!(1)), ("meet", json!(2))])]);
    assert_eq!([&turn.steps[0].result, &turn.steps[1].result], ["1", "2"]);
}

#[test]
fn a_short_file_is_whole_in_any_script_and_of_a_long_table_there_are_its_columns() {
    let (short, rows) = ("样品放在三号冰箱。".repeat(60), "Oslo;1.200,5\n".repeat(900));
    let mut rig = Rig::new(&[("笔记.md", &short), ("rain.csv", &format!("town;rain (mm)\n{rows}"))]);
    rig.turn("样品在哪里？见笔记.md", []);
    assert_has(&rig.last_read(0), &short);
    rig.turn("compare rain.csv with snow.csv", []);
    assert_has(&rig.last_read(0), "rain (town TEXT, rain_mm REAL); -- 900 rows\nOslo, 1.200,5");
    assert!(rig.last_read(0).contains("there is no file snow.csv") && rig.last_read(0).len() < 600);
}

#[test]
fn a_file_is_not_overwritten_until_it_has_been_read() {
    let mut rig = Rig::new(&[("a.txt", "old")]);
    let turn = rig.turn("go", [writes("a.txt"), reads("./a.txt"), writes("a.txt")]);
    assert_has(&turn.steps[0].result, "you have not read it");
    assert_eq!(
        (turn.steps[1].result.as_str(), turn.steps[2].result.as_str()),
        ("old", "Wrote a.txt. It no longer has: old")
    );
}

#[test]
fn every_tool_can_be_called_and_is_named_in_the_prompt_whatever_the_format() {
    for is_guided in [false, true] {
        let mut rig = Rig::new(&[]);
        rig.script.borrow_mut().is_guided = is_guided;
        rig.turn("hello", []);
        let Request { tools, unlisted, messages, .. } = rig.seen(0);
        assert!(tools.len() == rig.agent.offered().count() && (unlisted == tools.len()) == is_guided);
        // An open page names these.
        let on_a_page = ["browser_click", "browser_type", "browser_save"];
        for tool in tools.iter().rev().take(unlisted).filter(|tool| !on_a_page.contains(&tool.name.as_str())) {
            // The guided dialect leaves out the names of the arguments, so their order has to be known.
            assert_has(&messages[0].content, &format!("{}{}", tool.name, if is_guided { "(" } else { "" }));
        }
    }
}

#[test]
fn with_no_file_named_the_lines_that_have_the_request_s_words_are_shown() {
    let mut rig =
        Rig::new(&[("boat.md", "Mooring: berth 14\n"), ("实验室.txt", "液氮：115室\n"), (".env", "MOORING_KEY=1")]);
    for (request, shown) in [("where is our mooring?", "berth 14"), ("液氮放在哪个房间？", "115室")] {
        rig.turn(request, []);
        assert!(rig.last_read(0).contains(shown) && rig.last_read(0).matches("These lines").count() == 1);
    }
    rig.turn("what is the capital of Peru?", []);
    assert!(!rig.last_read(0).contains("These lines"));
}

#[test]
fn a_local_model_is_told_of_a_request_s_language_only_where_that_is_sure_and_not_english() {
    let mut rig = Rig::new(&[]);
    for (request, told) in [
        ("Wie viele Gäste kommen am Sonntag zum Essen, und wer bringt den Kuchen mit?", Some("Reply in German,")),
        ("星期天有几位客人来吃饭？", Some("Reply in Chinese,")),
        ("rename a.txt", None),
        ("How many guests are coming to dinner on Sunday?", None),
    ] {
        rig.turn(request, []);
        assert_eq!(rig.last_read(0).contains(told.unwrap_or("Reply in")), told.is_some(), "{request}");
    }
}

#[test]
fn a_problem_of_several_steps_comes_with_a_method() {
    let problem = "A tank holds 90 litres, and loses a third of what is in it each day. What is left after two days?";
    for (kind, is_told) in [("calculation", true), ("else", false)] {
        let mut rig = Rig::new(&[]);
        rig.judges("Is each request a", kind);
        rig.turn(problem, []);
        assert_eq!(rig.prompt().contains("list every fact"), is_told);
    }
}
