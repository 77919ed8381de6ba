use super::*;

const FILES: &[(&str, &str)] =
    &[("list.txt", "figs\nrice\n"), ("boat.md", "Mooring: berth 14\n"), ("go.py", "print(1)\n")];

impl Rig {
    fn offered(&self, index: usize) -> Vec<String> {
        self.seen(index).offer.calls.unwrap().into_iter().map(|shape| shape.tool).collect()
    }
}

#[test]
fn a_question_is_offered_no_change_whatever_the_model_takes_it_for() {
    let questions = [
        "did I add figs to list.txt?",
        "should I delete list.txt",
        "how do I rename list.txt to food.txt and remove the figs?",
        "is it safe to run go.py?",
        "don't remove the figs from list.txt",
        "figs are on list.txt, right?",
        "what would happen if I set the berth to 9 in boat.md",
    ];
    for favourite in ["create", "add", "change", "remove", "move", "copy", "sort", "run", "fix"] {
        for question in questions {
            let mut rig = Rig::new(FILES, Some(favourite));
            rig.turn(question, []);
            assert!(
                rig.offered(0).iter().all(|name| rig.agent.tool(name).unwrap().read_only()),
                "{question} as {favourite}"
            );
        }
    }
}

#[test]
fn the_file_that_shares_a_question_s_words_is_attached() {
    let mut rig = Rig::new(FILES, Some("find"));
    rig.turn("where is our mooring?", []);
    assert_eq!(rig.last_read(0), "File boat.md:\nMooring: berth 14\n\nwhere is our mooring?");
}

#[test]
fn a_missing_file_or_name_has_to_be_admitted() {
    for (question, note) in [
        ("what's in yacht.md?", "there is no file yacht.md"),
        ("where does Ingrid moor? see boat.md", "does not mention Ingrid"),
    ] {
        let mut rig = Rig::new(FILES, Some("find"));
        rig.turn(question, []);
        assert_has(&rig.last_read(0), note);
        assert!(rig.seen(0).offer.opening.starts_with("I could not") && !rig.last_read(0).contains("berth"));
    }
}

#[test]
fn each_part_of_a_request_gets_its_own_call_and_then_an_answer() {
    let mut rig = Rig::new(FILES, Some("none"));
    let add = calls(&[("add_line", json!({ "path": "list.txt", "text": "oats" }))]);
    let turn = rig.turn(
        "add oats to list.txt and remove the rice",
        [add, calls(&[("remove_lines", json!({ "path": "list.txt", "with": ["rice"] }))])],
    );
    assert_eq!([0, 1, 2].map(|step| rig.offered(step).concat()), ["add_line", "remove_lines", ""]);
    assert_eq!((rig.folder.read("list.txt").as_str(), turn.answer.as_str()), ("figs\noats\n", "Done."));
}

#[test]
fn a_change_that_was_not_made_is_owned_up_to() {
    let mut rig = Rig::new(FILES, Some("remove"));
    assert_has(&rig.turn("remove Quinoa from list.txt", []).answer, "Not done: remove Quinoa");
    rig.person.agrees = Some(Consent::No);
    let turn =
        rig.turn("delete go.py, then add oats to list.txt", [calls(&[("delete_file", json!({ "path": "go.py" }))])]);
    assert!(rig.offered(1).is_empty() && turn.answer.contains("Not done: add oats"), "{turn:?}");
}

#[test]
fn each_listed_file_is_counted_and_no_other() {
    let logs = &[("app.log", "ERROR disk\nok\nERROR fan\n"), ("web.log", "ok\nfine\n")];
    let count = |path: &str| calls(&[("count_lines", json!({ "path": path, "with": ["ERROR"] }))]);
    let mut rig = Rig::new(logs, Some("count"));
    let turn = rig.turn("count the errors in app.log and web.log", [count("app.log"), count("web.log")]);
    let second = &rig.seen(1).offer.calls.unwrap()[0].arguments;
    assert_eq!((&second["path"]["const"], &second["with"]["const"]), (&json!("web.log"), &json!(["ERROR"])));
    assert!(rig.offered(2).is_empty());
    assert_has(&turn.answer, "app.log has 2 lines with ERROR.");
    assert_has(&turn.answer, "web.log has 0 lines with ERROR.");

    let mut rig = Rig::new(logs, Some("count"));
    rig.turn("count the errors in app.log, the successor of web.log", [count("app.log")]);
    assert!(rig.offered(1).is_empty());
}
