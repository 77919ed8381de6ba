use super::turns::{reads, writes};
use super::*;

impl Rig {
    /// Whether each of the last turn's requests had to be answered with a call.
    pub(super) fn forced(&self) -> Vec<bool> {
        self.script.borrow().seen.iter().map(|request| request.offer.must_call).collect()
    }
}

#[test]
fn an_answer_in_place_of_an_action_is_handed_back_twice_at_most_and_never_after_a_refusal() {
    let mut rig = Rig::new(&[]);
    rig.judges(NEEDS, "change");
    rig.judges(ADMITS, "result");
    let turn = rig.turn("make a.txt", [says("I have made it."), writes("a.txt"), says("Made.")]);
    assert!(rig.forced() == [false, true, false] && turn.answer == "Made." && rig.folder.path("a.txt").exists());

    let turn = rig.turn("make b.txt and c.txt", [writes("b.txt")]);
    assert_eq!(rig.forced().len(), 4);
    assert_has(&turn.answer, "no call has carried all of that out");

    rig.folder.configure(|config| config.approvals.mode = config::ApprovalMode::Interactive);
    rig.person.agrees = Some(Consent::No);
    rig.turn("make d.txt", [writes("d.txt")]);
    assert_eq!(rig.forced().len(), 2);

    rig.judges(ADMITS, "missing");
    assert_eq!(rig.turn("make e.txt", [says("I cannot.")]).answer, "I cannot.");
    rig.judges(ADMITS, "result");
    rig.judges(NEEDS, "words");
    assert_eq!(rig.turn("what is e.txt?", []).answer, "Done.");
}

#[test]
fn a_missing_call_is_asked_for_whatever_else_is_wrong_and_afresh_after_a_correction() {
    struct Typist(Pending);
    impl Channel for Typist {
        fn show(&mut self, event: Event) {
            if matches!(&event, Event::Notice(text) if text.contains("asked again")) && self.0.list().is_empty() {
                ["call it b.txt", "/queue later"].iter().for_each(|line| self.0.push(line).unwrap());
            }
        }

        fn approve(&mut self, _: &Proposal) -> Option<Consent> {
            None
        }
    }
    let (mut rig, ask) = (Rig::new(&[]), Ask { text: "make a list".into(), ..Ask::default() });
    rig.judges(NEEDS, "change");
    rig.judges(ADMITS, "result");
    let talks = || says("It has Quorra in it.");
    rig.script.borrow_mut().replies = [talks(), talks(), talks(), writes("b.txt"), says("Made.")].into();
    let turn = rig.agent.turn(&mut rig.session, &ask, &mut Typist(ask.pending.clone()));
    assert_eq!((rig.forced(), turn.answer.as_str()), (vec![false, false, true, true, false], "Made."));
}

#[test]
fn a_file_that_a_tool_or_a_command_has_broken_is_told_to_the_model_and_if_it_stays_so_to_the_user() {
    let mut rig = Rig::new(&[("a.json", "{\"n\": 1}"), ("loose.json", "// a comment\n{}")]);
    let edit =
        |path: &str, old: &str, new: &str| calls(&[("edit_file", json!({ "path": path, "old": old, "new": new }))]);
    let turn =
        rig.turn("go", [edit("a.json", "1}", "2"), edit("a.json", "2", "2}"), edit("loose.json", "a comment", "b")]);
    assert_has(&rig.last_read(1), "a.json is broken now");
    assert!(turn.answer == "Done." && !rig.last_read(2).contains("broken") && !rig.last_read(3).contains("broken"));
    let turn = rig.turn("go", [calls(&[("terminal", json!({ "command": "echo plot > plot.png" }))])]);
    assert_eq!(rig.forced(), [false, false, true, true]);
    assert_has(&turn.answer, "plot.png is broken: it is no real .png file");
}

#[test]
fn a_figure_that_no_source_has_is_handed_back_in_an_answer_and_remarked_on_in_a_file() {
    let mut rig = Rig::new(&[("a.csv", "n\n12\n30\n")]);
    // The clock is a source of figures too.
    rig.agent.settings.budget.without = vec!["date".into()];
    let sums = calls(&[("sql", json!({ "query": "SELECT SUM(n) FROM a" }))]);
    assert_eq!(rig.turn("add up a.csv", [says("It is 43."), sums, says("It is 42.")]).answer, "It is 42.");
    assert!(rig.forced() == [false, true, false] && rig.seen(1).offer.among == ["sql"]);
    let write = calls(&[("write_file", json!({ "path": "r.md", "content": "The mean is 25." }))]);
    let turn = rig.turn("report on a.csv", [write, says("The top is 77."), says("The top is 77.")]);
    assert_has(&rig.last_read(1), "No source has 25");
    assert_has(&turn.answer, "Check this: no source has 77.");
    rig.new_session();
    assert_eq!(rig.turn("when did the war end?", [says("In 1945.")]).answer, "In 1945.");
}

#[test]
fn a_call_in_prose_an_example_s_data_and_an_unowned_failure_are_each_handed_back_unless_turned_off() {
    let fails = || calls(&[("terminal", json!({ "command": "false" }))]);
    for (name, replies, advice) in [
        ("call_as_prose", vec![says("I will use move_file(\"a\", \"b\").")], "does not call it"),
        ("borrowed", vec![says("It is about Quorra.")], "came from an example"),
        ("false_success", vec![fails(), says("It works.")], "That call failed"),
    ] {
        let mut rig = Rig::new(&[]);
        rig.judges(ADMITS, "result");
        rig.turn("go", replies.clone());
        assert_has(&rig.last_read(replies.len()), advice);
        rig.new_session();
        rig.agent.settings.budget.without = vec![name.into()];
        rig.turn("go", replies.clone());
        assert_eq!(rig.forced().len(), replies.len(), "{name}");
    }
}

#[test]
fn a_repeated_call_is_remarked_on_and_the_next_is_sampled() {
    let mut rig = Rig::new(&[("a.txt", "x")]);
    rig.turn("go", [reads("a.txt"), reads("a.txt")]);
    assert_eq!(
        [1, 2].map(|at| (rig.last_read(at).contains("this very call"), rig.seen(at).temperature.is_some())),
        [(false, false), (true, true)]
    );
}

#[test]
fn a_count_that_was_made_in_the_head_is_dropped_for_one_by_a_tool() {
    let mut rig = Rig::new(&[("a.csv", "n\n1\n2\n")]);
    rig.judges(NEEDS, "count");
    rig.judges(ADMITS, "result");
    let counts = calls(&[("sql", json!({ "query": "SELECT COUNT(*) FROM a" }))]);
    assert_eq!(rig.turn("a.csv 有几行？", [says("3 行。"), counts, says("2 行。")]).answer, "2 行。");
    assert!(rig.forced() == [false, true, false] && rig.session.messages.iter().all(|own| own.content != "3 行。"));
    assert!(rig.last_read(1).contains("sql") && rig.seen(0).offer.copies);
}

#[test]
fn a_call_on_an_example_s_file_is_made_only_if_the_user_has_such_a_file() {
    for files in [&[][..], &[("ombrel.txt", "figs\n")]] {
        let mut rig = Rig::new(files);
        let add = || calls(&[("add_line", json!({ "path": "ombrel.txt", "text": "oats" }))]);
        let turn = rig.turn("go", [add(), add()]);
        assert_eq!(turn.steps[0].outcome == Outcome::Ok, !files.is_empty());
        assert_eq!(rig.folder.path("ombrel.txt").exists(), !files.is_empty());
    }
}

#[test]
fn an_edit_that_misses_is_tried_again_though_the_model_owns_up() {
    for (path, requests) in [("a.txt", 3), ("gone.txt", 2)] {
        let mut rig = Rig::new(&[("a.txt", "figs\n")]);
        rig.judges(ADMITS, "missing");
        let edit = |old: &str| calls(&[("edit_file", json!({ "path": path, "old": old, "new": "oats" }))]);
        rig.turn("go", [edit("pears"), says("I could not."), edit("figs")]);
        assert_eq!(rig.script.borrow().seen.len().min(3), requests);
    }
}

#[test]
fn an_answer_in_another_script_is_handed_back_unless_a_translation_was_asked_for() {
    for (verdict, answer) in [("own", "好的。"), ("foreign", "You live in Suzhou.")] {
        let mut rig = Rig::new(&[]);
        rig.judges("In which language", verdict);
        assert_eq!(rig.turn("我住在苏州。", [says("You live in Suzhou."), says("好的。")]).answer, answer);
        assert_eq!(rig.script.borrow().seen.last().unwrap().offer.form.is_some(), verdict == "own");
    }
}

#[test]
fn a_forced_call_goes_to_a_tool_that_would_do() {
    let runs = || calls(&[("terminal", json!({ "command": "true" }))]);
    let crashes = calls(&[("terminal", json!({ "command": "false" }))]);
    for (needs, admits, before, has, lacks) in [
        ("change", "result", vec![], "edit_file", "patch_skill"),
        ("run", "result", vec![], "terminal", "write_file"),
        ("both", "result", vec![writes("b.py")], "terminal", "write_file"),
        ("both", "fault", vec![crashes], "edit_file", "terminal"),
        ("words", "promise", vec![], "sql", "terminal"),
    ] {
        let mut rig = Rig::new(&[("a.csv", "n\n1\n")]);
        rig.judges(NEEDS, needs);
        rig.judges(ADMITS, admits);
        rig.turn("see a.csv", [before.clone(), vec![says("Well."), runs()]].concat());
        let among = rig.seen(before.len() + 1).offer.among.clone();
        assert!(among.contains(&has.into()) && !among.contains(&lacks.into()), "{needs}: {among:?}");
    }
}

#[test]
fn a_change_that_was_not_asked_for_is_made_only_if_the_model_insists() {
    for (second, is_written) in [(says("Dear Tariq, yes."), false), (writes("a.txt"), true)] {
        let mut rig = Rig::new(&[]);
        rig.judges(NEEDS, "words");
        let turn = rig.turn("show me a reply", [writes("a.txt"), second]);
        assert_has(&rig.last_read(1), "only if I have asked");
        assert!(rig.folder.path("a.txt").exists() == is_written && !turn.has_failures);
    }
}

#[test]
fn an_answer_that_goes_round_in_circles_is_written_once_more() {
    let rambles = || Reply { finish: Finish::Repeating, ..says("and so and so") };
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.turn("go", [rambles(), says("Here.")]).answer, "Here.");
    assert!(rig.seen(1).temperature.is_some() && rig.session.messages.len() == 2);
    assert_eq!(rig.turn("go", [rambles(), rambles()]).stop, Stop::Budget);
}

#[test]
fn a_picture_that_is_only_described_is_asked_for_again() {
    let mut rig = Rig::new(&[("a.csv", "x,y\n1,2\n")]);
    rig.judges(NEEDS, "picture");
    let draws = calls(&[("python", json!({ "code": "open('a.svg', 'w').write('<svg/>')" }))]);
    let turn = rig.turn("chart it", [says("The chart is ready."), draws, says("It is in a.svg.")]);
    assert!(rig.last_read(1).contains("(plot)") && rig.folder.path("a.svg").exists());
    assert_eq!(turn.answer, "It is in a.svg.");
}

#[test]
fn an_edit_that_had_to_be_urged_is_taken_from_the_file_as_the_model_writes_it_out() {
    let edit = |old: &str| calls(&[("edit_file", json!({ "path": "a.txt", "old": old, "new": "oats" }))]);
    let (whole, part) = (|| says("```text\noats\nplums\noats\n```"), says("```\noats\n```"));
    for (request, replies, after) in [
        ("mend a.txt", vec![says("I would."), edit("plums"), whole()], "oats\r\nplums\r\noats\r\n"),
        ("mend a.txt", vec![edit("pears"), edit("pears"), whole()], "oats\r\nplums\r\noats\r\n"),
        ("mend a.txt", vec![says("I would."), edit("plums"), part], "figs\r\noats\r\nfigs\r\n"),
        (
            "mend a.txt",
            vec![says("I would."), edit("plums"), says("```\nedit_file(figs, plums)\n```")],
            "figs\r\noats\r\nfigs\r\n",
        ),
        ("mend a.txt", vec![edit("plums"), whole()], "figs\r\noats\r\nfigs\r\n"),
        ("mend what you have not seen", vec![says("I would."), edit("plums"), whole()], "figs\r\noats\r\nfigs\r\n"),
    ] {
        let mut rig = Rig::new(&[("a.txt", "figs\r\nplums\r\nfigs\r\n")]);
        rig.judges(NEEDS, "change");
        rig.turn(request, replies);
        assert_eq!(std::fs::read_to_string(rig.folder.path("a.txt")).unwrap(), after);
        assert!(rig.session.messages.iter().all(|own| !own.content.contains("as it is to be")));
    }
}

#[test]
fn a_draft_in_quotation_marks_is_no_misquotation_but_its_figures_need_a_source() {
    for (wants, draft, is_doubted) in [
        ("new", "“I will gladly give the seminar on that day.”", false),
        ("new", "“I will gladly give the seminar on the 19 of May.”", true),
        ("facts", "“I will gladly give the seminar on that day.”", true),
    ] {
        let mut rig = Rig::new(&[("a.txt", "Could you give a talk?\n")]);
        rig.judges("What does each request", wants);
        assert_eq!(rig.turn("see a.txt", [says(draft), says(draft)]).answer.contains("Check this"), is_doubted);
    }
}

#[test]
fn a_new_file_that_the_request_names_is_written_at_once() {
    let mut rig = Rig::new(&[]);
    rig.judges(NEEDS, "words");
    rig.turn("a poem, to a.txt", [writes("a.txt")]);
    assert!(rig.folder.path("a.txt").exists());
}

#[test]
fn an_objection_repeats_the_language_of_the_request() {
    let mut rig = Rig::new(&[]);
    rig.judges(NEEDS, "change");
    rig.turn("请把今天的实验记录保存下来", [says("好的。"), writes("a.txt")]);
    assert_has(&rig.last_read(1), "does not do it. Reply in Chinese");
}

#[test]
fn a_forced_change_goes_to_the_tools_for_the_kind_that_the_model_sees_in_it() {
    for (kind, has, lacks) in [("edit", "edit_file", "move_file"), ("trash", "delete_file", "write_file")] {
        let mut rig = Rig::new(&[("a.txt", "x\n")]);
        rig.judges(NEEDS, "change");
        rig.judges(CHANGES, kind);
        rig.turn("see to a.txt", []);
        let among = rig.seen(1).offer.among.clone();
        assert!(among.contains(&has.into()) && !among.contains(&lacks.into()), "{kind}: {among:?}");
    }
}

#[test]
fn a_second_file_is_asked_for_only_if_it_was_to_be_changed_too() {
    for (second, fate, is_asked) in
        [("figs\n", "changed", true), ("figs\n", "read", false), ("rye\n", "changed", false)]
    {
        let mut rig = Rig::new(&[("a.txt", "figs\n"), ("b.txt", second)]);
        rig.judges("Each request names several", fate);
        rig.turn(
            "see to a.txt and b.txt",
            [calls(&[("edit_file", json!({ "path": "a.txt", "old": "figs", "new": "oats" }))])],
        );
        assert_eq!(rig.session.messages.iter().any(|own| own.content.contains("b.txt is still as it was")), is_asked);
    }
}

#[test]
fn a_file_that_is_said_to_be_saved_has_to_be_there_whatever_the_request_seemed_to_need() {
    for (claims, is_forced) in [("action", true), ("information", false)] {
        let mut rig = Rig::new(&[]);
        rig.judges(NEEDS, "words");
        rig.judges("Does each reply of an assistant claim", claims);
        rig.turn("in French, as b.txt", [says("It is in b.txt."), writes("b.txt")]);
        assert_eq!(rig.folder.path("b.txt").exists(), is_forced);
    }
}

#[test]
fn a_query_that_is_only_shown_is_run_unless_it_was_what_was_asked_for() {
    for (wants, is_forced) in [("facts", true), ("new", false)] {
        let mut rig = Rig::new(&[("a.csv", "n\n1\n")]);
        rig.judges("What does each request", wants);
        rig.turn("see a.csv", [says("SELECT SUM(n) FROM a;")]);
        assert_eq!(rig.forced().contains(&true), is_forced);
    }
}

#[test]
fn neighbouring_cells_of_a_written_table_are_not_taken_for_one_figure() {
    let mut rig = Rig::new(&[("a.csv", "n,m\n12,30\n")]);
    rig.turn("turn a.csv round", [calls(&[("write_file", json!({ "path": "b.csv", "content": "m,n,k\n30,12,77" }))])]);
    assert_has(&rig.last_read(1), "No source has 77.");
}

#[test]
fn a_file_is_written_out_once_more_on_its_own_if_the_first_try_was_a_call() {
    let mut rig = Rig::new(&[("a.txt", "figs\nplums\n")]);
    rig.judges(NEEDS, "change");
    let replies =
        [says("I would."), writes("a.txt"), says("```\n{\"name\": \"write_file\"}\n```"), says("```\nfigs\noats\n```")];
    rig.turn("mend a.txt", replies);
    assert_eq!(std::fs::read_to_string(rig.folder.path("a.txt")).unwrap(), "figs\noats\n");
    assert!(rig.seen(3).side_query && rig.seen(3).messages.len() == 1);
}

#[test]
fn a_query_that_was_only_shown_is_in_view_when_the_call_is_asked_for() {
    let mut rig = Rig::new(&[("a.csv", "site,kg\nOslo,4\nBern,5\n")]);
    rig.judges(NEEDS, "count");
    rig.turn("how many sites has a.csv?", [says("Like so:\n```sql\nSELECT COUNT(*)\nFROM a;\n```\nThat gives 1.")]);
    assert!(rig.last_read(1).ends_with("not run it: SELECT COUNT(*) FROM a"), "{}", rig.last_read(1));
}

#[test]
fn a_file_that_is_owed_may_be_made_by_a_command_whatever_the_kind_of_change() {
    for kind in ["edit", "add", "create", "remind"] {
        let mut rig = Rig::new(&[("a.py", "print(7)\n")]);
        rig.judges(NEEDS, "change");
        rig.judges(CHANGES, kind);
        rig.turn("put what a.py prints in b.txt", []);
        let among = rig.seen(1).offer.among.clone();
        assert!(["write_file", "terminal"].iter().all(|name| among.contains(&(*name).into())), "{kind}: {among:?}");
        assert!(!among.contains(&"edit_file".into()), "{kind}: {among:?}");
        assert_eq!(among.contains(&"move_file".into()), ["edit", "add"].contains(&kind), "{kind}: {among:?}");
    }
}

#[test]
fn what_is_wanted_in_a_new_file_is_not_written_over_its_source() {
    let mut rig = Rig::new(&[("a.txt", "figs\n")]);
    let misses = || calls(&[("edit_file", json!({ "path": "a.txt", "old": "", "new": "Fruit." }))]);
    rig.turn("sum a.txt up in b.txt", [misses(), says("Done."), misses(), says("```\nFruit.\n```")]);
    assert_has(&rig.last_read(1), "write_file makes a new one");
    assert!(rig.seen(2).offer.must_call && !rig.seen(2).offer.among.contains(&"edit_file".into()));
    assert_eq!(std::fs::read_to_string(rig.folder.path("a.txt")).unwrap(), "figs\n");
}

#[test]
fn an_edit_that_takes_out_what_was_to_be_added_to_is_not_made() {
    for (kind, after) in [("add", "figs\noats\n"), ("edit", "oats\noats\n")] {
        let mut rig = Rig::new(&[("a.txt", "figs\n")]);
        rig.judges(CHANGES, kind);
        let replaces = calls(&[("edit_file", json!({ "path": "a.txt", "old": "figs", "new": "oats" }))]);
        rig.turn("oats, in a.txt", [replaces, calls(&[("add_line", json!({ "path": "a.txt", "text": "\noats" }))])]);
        assert_eq!(std::fs::read_to_string(rig.folder.path("a.txt")).unwrap(), after);
    }
}

#[test]
fn a_program_that_has_failed_is_repaired_and_run_again_only_if_that_was_asked_for() {
    for (wants, forced) in
        [("repair", vec![false, true, false, true, false, true, false]), ("report", vec![false, true, false])]
    {
        let mut rig = Rig::new(&[]);
        rig.judges(NEEDS, "run");
        rig.judges(ADMITS, "fault");
        rig.judges("A program has ended", wants);
        let runs = |command: &str| calls(&[("terminal", json!({ "command": command }))]);
        rig.turn(
            "run it",
            [says("I would."), runs("false"), says("It has a bug."), writes("b.py"), says("Mended."), runs("true")],
        );
        assert_eq!(rig.forced(), forced);
    }
}

#[test]
fn a_command_that_had_to_be_urged_is_left_running_only_if_it_is_a_long_one() {
    for (length, is_left) in [("foreground", false), ("background", true)] {
        let mut rig = Rig::new(&[]);
        rig.judges(NEEDS, "run");
        rig.judges("Where is each request", length);
        let runs = calls(&[("terminal", json!({ "command": "true", "background": true }))]);
        assert_eq!(rig.turn("run it", [says("I would."), runs]).steps[0].call.arguments["background"], is_left);
    }
}

#[test]
fn a_later_step_is_not_held_to_the_kind_of_the_first() {
    let mut rig = Rig::new(&[("a.txt", "x\n")]);
    rig.judges(NEEDS, "change");
    rig.judges(CHANGES, "create");
    rig.turn("write b.txt, and call a.txt c.txt", [writes("b.txt")]);
    assert!(rig.last_read(2).contains("still no c.txt") && rig.seen(2).offer.among.contains(&"move_file".into()));
}

#[test]
fn a_model_that_takes_every_request_for_an_order_is_never_made_to_act() {
    let mut rig = Rig::new(&[("a.toml", "port = 1")]);
    rig.judges(NEEDS, "change");
    rig.judges(ADMITS, "result");
    rig.script.borrow_mut().is_no_judge = true;
    assert_eq!(rig.turn("which port is in a.toml?", [says("Port 1.")]).answer, "Port 1.");
    assert_eq!(rig.forced(), [false]);
}

#[test]
fn no_change_is_forced_against_the_second_opinion() {
    let mut rig = Rig::new(&[]);
    rig.judges(NEEDS, "change");
    rig.judges(ADMITS, "result");
    rig.judges(INTENT, "information");
    rig.turn("what is in bill.txt?", [says("I do not know.")]);
    assert_eq!(rig.forced(), [false]);
}

#[test]
fn a_source_is_not_written_over_while_the_file_to_be_made_of_it_is_missing() {
    let mut rig = Rig::new(&[("a.txt", "one\ntwo\n")]);
    rig.turn("put the first line of a.txt in b.txt", [writes("a.txt"), writes("b.txt")]);
    assert_has(&rig.last_read(1), "There is still no b.txt");
    assert_eq!(std::fs::read_to_string(rig.folder.path("a.txt")).unwrap(), "one\ntwo\n");
}

#[test]
fn no_query_is_forced_where_there_is_no_table() {
    let mut rig = Rig::new(&[("a.json", r#"{"db": {"port": 51}}"#)]);
    rig.turn("which port does a.json give?", [says("It is 5432."), says("It is 51.")]);
    assert_eq!(rig.forced(), [false, false]);
}

#[test]
fn an_answer_that_the_librarys_passages_do_not_have_is_handed_back_unless_it_says_so() {
    let question = "who paid for the heron survey?";
    for (answer, verdict, is_handed_back) in
        [("Acme did.", "result", true), ("Acme may have.", "missing", false), ("It ran in spring.", "result", false)]
    {
        let mut rig = Rig::new(&[("birds.md", "The heron survey ran in spring.")]);
        let file = rig.folder.path("birds.md").display().to_string();
        rig.agent.cx.library.sync(&[file], false, &Cancel::default(), &mut drop).unwrap();
        rig.agent.tools = crate::agent::tools::enabled(&rig.agent.cx, &config::Tools::default());
        rig.agent.settings.budget.without = vec!["nearby".into()];
        rig.judges(ADMITS, verdict);
        let helps = rig.turn(question, [says(answer)]).helps;
        assert!(helps.contains(&"library") && helps.contains(&"uncited") == is_handed_back, "{answer} {helps:?}");
    }
}
