use super::turns::{reads, writes};
use super::*;

fn rig_with(steps: &[(&'static str, &'static str)]) -> Rig {
    let rig = Rig::new(&[("a.txt", "z\nb\n")]);
    rig.judges(NEEDS, "change");
    rig.judges(ADMITS, "result");
    rig.script.borrow_mut().steps = steps.to_vec();
    rig
}

const COPY_AND_SORT: [(&str, &str); 2] = [("copy a.txt to b.txt", "copy_file"), ("sort a.txt", "sort_lines")];

fn copies() -> Reply {
    calls(&[("copy_file", json!({ "from": "a.txt", "to": "b.txt" }))])
}

#[test]
fn each_step_that_is_left_is_asked_for_with_its_own_tool() {
    let mut rig = rig_with(&[COPY_AND_SORT[0], COPY_AND_SORT[1], ("count its lines", "count_lines")]);
    let [sorts, counts] = ["sort_lines", "count_lines"].map(|name| calls(&[(name, json!({ "path": "a.txt" }))]));
    let talks = || says("All done.");
    let turn = rig.turn("go", [talks(), copies(), talks(), sorts, talks(), counts, says("It has 2.")]);
    assert_eq!([1, 3, 5].map(|at| rig.seen(at).offer.among[0].clone()), ["copy_file", "sort_lines", "count_lines"]);
    assert_eq!(turn.answer, "It has 2.");
}

#[test]
fn no_step_is_asked_for_that_a_command_has_done_or_that_the_model_has_looked_into() {
    let mut rig = rig_with(&COPY_AND_SORT);
    rig.turn("go", [calls(&[("terminal", json!({ "command": "cp a.txt b.txt && sort a.txt -o a.txt" }))])]);
    assert_eq!(rig.forced(), [false, false]);
    let mut rig = rig_with(&COPY_AND_SORT);
    assert_eq!(rig.turn("go", [copies(), says("Copied."), reads("a.txt")]).answer, "Done.");
    assert_eq!(rig.forced(), [false, false, true, false]);
}

#[test]
fn steps_that_one_call_does_count_as_one_and_a_result_is_written_not_copied() {
    let mut rig = rig_with(&[("make c.txt", "write_file"), ("put a greeting in it", "write_file")]);
    rig.turn("go", [writes("c.txt")]);
    assert_eq!(rig.forced(), [false, false]);
    for tool in ["copy_file", "copy_lines"] {
        let mut rig = rig_with(&[("find the name", "sql"), ("copy it to c.txt", tool)]);
        rig.turn("go", [calls(&[("sql", json!({ "query": "SELECT 1" }))]), says("Saved."), writes("c.txt")]);
        assert_eq!(rig.seen(2).offer.among[0], "write_file");
    }
}

#[test]
fn a_list_of_steps_that_cannot_be_followed_is_dropped() {
    let mut rig = rig_with(&[("find the lines in a.txt", "copy_lines"), ("swap them", "move_lines")]);
    assert!(!rig.turn("swap the lines of a.txt", []).helps.contains(&"unfinished"));
    let mut rig = rig_with(&[("sort gone.txt", "sort_lines"), ("save it as c.txt", "write_file")]);
    let adds = calls(&[("add_line", json!({ "path": "a.txt", "text": "x" }))]);
    let turn = rig.turn("go", [calls(&[("sort_lines", json!({ "path": "gone.txt" }))]), adds]);
    assert!(!turn.helps.contains(&"unfinished"));
}

#[test]
fn rows_that_were_queried_for_a_new_table_are_to_be_exported() {
    let mut rig = rig_with(&[]);
    rig.turn("make c.json", [calls(&[("sql", json!({ "query": "SELECT 1" }))])]);
    assert_eq!(rig.seen(2).offer.among[..2], ["export_table", "write_file"]);
}

#[test]
fn a_skill_that_is_only_said_to_be_saved_is_asked_for() {
    let mut rig = rig_with(&[]);
    rig.turn("go", [copies()]);
    rig.judges(NEEDS, "skill");
    let turn =
        rig.turn("keep that", [says("I have saved it."), calls(&[("save_skill", json!({}))]), says("It is ready.")]);
    assert_eq!(rig.seen(1).offer.among, ["save_skill"]);
    assert_eq!(turn.answer, turn.steps[0].result);
}

#[test]
fn a_move_onto_a_name_that_the_model_chose_is_tried_again_and_one_that_the_user_gave_is_not() {
    for (request, is_retried) in [("put b.txt in old", true), ("move b.txt to old/a.txt", false)] {
        let mut rig = Rig::new(&[("b.txt", "b"), ("old/a.txt", "a")]);
        rig.judges(ADMITS, "fault");
        rig.turn(request, [calls(&[("move_file", json!({ "from": "b.txt", "to": "old/a.txt" }))])]);
        assert_has(&rig.last_read(1), "such as old/b.txt");
        let held_to = rig.script.borrow().seen.get(2).map(|request| request.offer.among.clone());
        assert_eq!(held_to, is_retried.then(|| vec!["move_file".to_owned()]));
    }
}
