//! A learned skill, asked for in new words.

use super::learning::saves;
use super::*;

const REQUEST: &str = "pick the WARN lines out of web.log for odd.txt; their count goes in m.txt";
const JOB: &str = "pick the WARN lines out of web.log into odd.txt and put their count in m.txt";

fn asked(request: &str, restatements: &[&str], verdict: &'static str) -> (Rig, Turn) {
    let mut rig = Rig::taught(Some(Consent::Once));
    rig.new_session();
    rig.judges(RESTATED, verdict);
    rig.judges(SUITS, "same");
    let turn = rig.turn(request, restatements.iter().map(|text| says(text)));
    (rig, turn)
}

#[test]
fn a_routine_runs_on_the_inputs_of_the_models_restatement() {
    let reworded = JOB.replace("the WARN lines", "WARN lines");
    for restatements in [&[JOB][..], &[&reworded, JOB]] {
        let (rig, turn) = asked(REQUEST, restatements, "right");
        assert!(turn.skill.is_some() && turn.usage.is_empty(), "{turn:?}");
        assert_eq!((rig.folder.read("odd.txt"), rig.folder.read("m.txt")), ("WARN d\n".into(), "1\n".into()));
        assert_has(&rig.person.notices.concat(), JOB);
    }
}

#[test]
fn a_near_miss_neither_runs_the_skill_nor_is_told_of_it() {
    let (more, less) = (format!("{JOB} and delete web.log"), JOB.replace("their count", "them"));
    let (made_up, further) = (JOB.replace("WARN", "INFO"), format!("{REQUEST}, and in z.txt"));
    let cases: [(&str, &[&str], _); 5] = [
        (REQUEST, &[JOB], "wrong"),
        (REQUEST, &[&more, JOB], "right"),
        (REQUEST, &[&less, JOB], "right"),
        (REQUEST, &[&made_up], "right"),
        (&further, &[JOB], "right"),
    ];
    for (request, restatements, verdict) in cases {
        let (rig, turn) = asked(request, restatements, verdict);
        assert!(turn.skill.is_none() && !rig.folder.path("odd.txt").exists(), "{restatements:?}");
        assert!(!rig.last_read(restatements.len()).contains("fine_job"));
    }
}

#[test]
fn a_skill_with_no_form_is_offered_and_asked_for_but_runs_only_by_a_call() {
    let mut rig = Rig::taught(Some(Consent::Once));
    let skill = rig.skill("fine_job");
    rig.judges(NEEDS, "words");
    rig.teach("fine_job/skill.yaml", &skill.text.replacen("<word>", "marked", 1));
    for verdict in ["different", "same"] {
        rig.new_session();
        rig.judges(SUITS, verdict);
        assert!(rig.turn(JOB, []).skill.is_none() && !rig.folder.path("odd.txt").exists());
        assert_eq!(rig.last_read(0).contains("fine_job"), verdict == "same");
    }
    assert_eq!(rig.seen(1).offer.among, ["skill"]);
    rig.new_session();
    assert!(!rig.turn("pick the marked lines out and put their count in", []).helps.contains(&"unused_skill"));
    assert_has(&rig.last_read(0), "fine_job");
    rig.judges("Does each request name a time", "yes");
    assert!(!rig.turn(JOB, []).helps.contains(&"unused_skill"));
    let input = json!({ "word": "WARN", "source": "web.log", "target": "odd.txt", "target_2": "m.txt" });
    rig.turn(JOB, [calls(&[("skill", json!({ "name": "fine_job", "input": input }))])]);
    assert_eq!(rig.folder.read("m.txt"), "1\n");
}

#[test]
fn a_cell_a_copied_file_and_a_place_of_the_models_choosing_are_learned_without_an_llm_step() {
    let tables = [("a.csv", "town,mm\n北京,5\n北京,2\n"), ("b.csv", "town,mm\n成都,9\n")];
    let mut rig = Rig::new(&[tables[0], tables[1], ("x.txt", "pear\nfig\n"), ("y.txt", "kale\n"), ("z.txt", "yam")]);
    let write = |path: &str, content: &str| calls(&[("write_file", json!({ "path": path, "content": content }))]);
    let sums = calls(&[("sql", json!({ "query": "SELECT town, SUM(mm) AS total FROM a WHERE town = '北京'" }))]);
    rig.send("把 a.csv 里北京的总量写进 n.txt", [sums, write("n.txt", "7")]);
    rig.send("keep that", [saves(json!({ "name": "fall" }))]);
    assert_eq!(rig.skill("fall").description, "把 <source> 里<value>的总量写进 <target>");
    rig.turn("/fall source=b.csv value=成都 target=m.txt", []);
    assert_eq!(rig.folder.read("m.txt").trim(), "9");

    rig.new_session();
    let adds = calls(&[("add_line", json!({ "path": "all.txt", "text": "nut", "after": "fig" }))]);
    let sorts = calls(&[("sort_lines", json!({ "path": "all.txt" }))]);
    rig.send(
        "join x.txt and y.txt as all.txt, add nut and sort it",
        [write("all.txt", "pear\nfig\nkale\n"), adds, sorts],
    );
    rig.send("keep that", [saves(json!({ "name": "join" }))]);
    let turn = rig.turn("/join source=z.txt source_2=y.txt target=new.txt text=oat", []);
    assert!(rig.folder.read("new.txt") == "kale\noat\nyam\n" && !turn.skill.unwrap().used_model);
}
