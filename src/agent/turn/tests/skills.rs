use super::*;
use crate::base::store::SkillState;
use crate::testing::loopback::Server;

pub const TIDY: &str = "name: tidy\ndescription: Stamp a note and delete a scrap file\ninput_schema: {scrap: file}\nsteps:\n  - {tool: add_line, input: {path: log.txt, text: stamped}}\n  - {tool: delete_file, input: {path: \"{{ input.scrap }}\"}}\n  - {tool: read_file, input: {path: log.txt}}\n";

impl Rig {
    pub fn teach(&self, name: &str, text: &str) {
        config::replace(&self.agent.skills.folder.join(name), text.as_bytes()).unwrap();
    }

    pub fn skill(&self, name: &str) -> Skill {
        self.agent.skills.load().unwrap().find(name).unwrap().clone()
    }
}

#[test]
fn a_held_step_stops_the_skill_and_allowing_it_goes_on_without_repeating_a_step() {
    let mut rig = Rig::new(&[("log.txt", "start\n"), ("a.tmp", "x")]);
    rig.teach("tidy.yaml", TIDY);
    rig.person.agrees = None;
    let turn = rig.turn("/tidy a.tmp", []);
    assert!(turn.stop == Stop::Held && rig.folder.path("a.tmp").exists(), "{turn:?}");
    let held = rig.agent.store.held_action(&turn.held.unwrap()).unwrap();
    let turn = rig.agent.turn(&mut rig.session, &Ask { allowed: Some(held), ..Ask::default() }, &mut rig.person);
    assert_eq!((turn.stop, turn.answer.as_str()), (Stop::Done, "start\nstamped"));
    assert!(!rig.folder.path("a.tmp").exists() && rig.script.borrow().seen.is_empty());
}

#[test]
fn a_step_gets_a_whole_file_and_python_gets_it_as_data() {
    let text = "it's \"long\" {{ 1 }}\n".repeat(20_000);
    let mut rig = Rig::new(&[("big.txt", &text)]);
    rig.teach("size.yaml", "description: Measure\noutput_schema: {bytes: integer}\nsteps:\n  - {tool: read_file, input: {path: big.txt}}\n  - python_script: print(json.dumps(dict(bytes=len(input['text']))))\n    input: {text: \"{{ steps[0].output }}\"}\n");
    assert_eq!(rig.turn("/size", []).skill.unwrap().output, Some(json!({ "bytes": text.len() })));
}

#[test]
fn only_a_host_that_is_written_into_ones_own_skill_counts_as_allowed() {
    let (mut rig, server) = (Rig::new(&[]), Server::new(&[("/a", b"one")]));
    rig.folder.configure(|config| config.approvals.mode = config::ApprovalMode::Interactive);
    rig.person.agrees = None;
    let text = format!("description: Fetch\nsteps:\n  - {{tool: http_get, input: {{url: '{}/a'}}}}\n", server.url);
    rig.teach("own.yaml", &text);
    rig.teach("learned.yaml", &format!("learned: {{}}\n{text}"));
    rig.agent.store.set_skill_state("learned", SkillState::Active).unwrap();
    assert_eq!(rig.turn("/own", []).skill.unwrap().output, Some(json!({ "body": "one" })));
    assert_eq!(rig.turn("/learned", []).stop, Stop::Held);
}

#[test]
fn with_500_skills_the_fixed_prompt_is_the_same_and_only_the_needed_one_enters_the_turn() {
    let mut rig = Rig::new(&[]);
    rig.turn("hello", []);
    let fixed = (rig.seen(0).messages[0].content.clone(), rig.seen(0).tools.len());
    for n in 0..500 {
        rig.teach(
            &format!("s{n}/SKILL.md"),
            &format!("---\ndescription: Polish widget{n} gently\n---\nRub with cloth{n}."),
        );
    }
    rig.new_session();
    rig.turn("hello", []);
    assert_eq!((rig.seen(0).messages[0].content.as_str(), rig.seen(0).tools.len()), (fixed.0.as_str(), fixed.1));
    rig.judges(SUITS, "same");
    rig.turn("polish widget77", []);
    assert!(rig.last_read(0).contains("cloth77.") && rig.prompt().matches("Rub with").count() == 1);
}

#[test]
fn a_skills_script_can_be_run_but_nothing_in_the_skills_folder_can_be_changed() {
    let mut rig = Rig::new(&[]);
    rig.teach("bread/scripts/water.sh", "echo $(($1 * 7 / 10))");
    let script = rig.agent.skills.folder.join("bread/scripts/water.sh").display().to_string();
    let run = |command: String| calls(&[("terminal", json!({ "command": command }))]);
    let turn = rig.turn(
        "go",
        [
            run(format!("bash {script} 500")),
            run(format!("echo x > {script}")),
            run(format!("cat {script}/../../../../state.db")),
        ],
    );
    assert_eq!(
        turn.steps.iter().map(|step| step.outcome).collect::<Vec<_>>(),
        [Outcome::Ok, Outcome::Blocked, Outcome::Blocked]
    );
    assert_eq!(turn.steps[0].result, "350");
}

#[test]
fn the_built_in_skills_pass_their_own_cases() {
    let mut rig = Rig::new(&[]);
    let lines = ["Question: a\nMethod: b\nFindings: c\nLimits: d\nChange: e\nCheck: f"; 9];
    rig.script.borrow_mut().replies = lines.map(says).into();
    rig.script.borrow_mut().leaves_forms = true;
    for skill in rig.agent.skills.load().unwrap().skills {
        let report = rig.agent.learner().test_skill(&skill, &Cancel::default(), &mut rig.person).unwrap();
        assert!(report.passed() == report.cases.len(), "{}: {report}", skill.name);
    }
}

#[test]
fn a_background_command_can_be_watched_and_stopped_and_a_question_needs_someone_to_ask() {
    let mut rig = Rig::new(&[]);
    let process = |action: &str, id: u8| calls(&[("process", json!({ "action": action, "id": id }))]);
    let start = |command: &str| calls(&[("terminal", json!({ "command": command, "background": true }))]);
    let asks = calls(&[("clarify", json!({ "question": "Which?" }))]);
    let turn = rig.turn(
        "go",
        [start("sleep 600"), start("echo up"), process("wait", 2), process("output", 1), process("stop", 1), asks],
    );
    for (step, part) in
        turn.steps[2..].iter().zip(["(exit status 0).\nup", "is running", "has ended", "Nobody is there"])
    {
        assert_has(&step.result, part);
    }
    assert_eq!((turn.steps.len(), rig.agent.cx.processes.running()), (6, 0));
}

#[test]
fn the_model_writes_lists_reads_and_patches_a_skill_with_consent() {
    let mut rig = Rig::new(&[]);
    let write = || {
        calls(&[(
            "write_skill",
            json!({ "name": "brew", "description": "Tea: how", "instructions": "Wait 3 minutes." }),
        )])
    };
    rig.person.agrees = Some(Consent::No);
    rig.turn("go", [write()]);
    assert!(!rig.agent.skills.has("brew"));
    rig.person.agrees = Some(Consent::Once);
    let patch = calls(&[("patch_skill", json!({ "name": "brew", "old": "3 min", "new": "4 min" }))]);
    let turn = rig
        .turn("go", [write(), patch, calls(&[("list_skills", json!({})), ("list_skills", json!({ "name": "brew" }))])]);
    assert!(
        turn.steps[2].result.contains("brew(): Tea: how") && turn.steps[3].result.contains("Wait 4 minutes."),
        "{turn:?}"
    );
    assert_eq!(rig.agent.store.versions("brew").unwrap().len(), 2);
}

#[test]
fn a_stored_step_of_query_csv_gives_what_it_gave() {
    let mut rig = Rig::new(&[("rain.csv", "town,mm\nL'Aquila,5\nOslo,7\nOslo,1\nBergen,6\n")]);
    for (input, answer) in [
        ("operation: sum, column: mm", "The total mm is 19."),
        (
            "operation: sum, column: mm, where: ['town = {{ input.town }}', town = Bergen]",
            "The total mm where town = L'Aquila and town = Bergen is 11.",
        ),
        ("operation: '{{ input.how }}', column: mm, where: [mm > 5]", "The average mm where mm > 5 is 6.5."),
        ("operation: count, where: [town has slo]", "The number of rows where town has slo is 2."),
        ("operation: max, column: mm, by: town", "town,The total mm\nOslo,8"),
    ] {
        let schema = "{path: string = rain.csv, town: string = L'Aquila, how: string = average}";
        let step = format!("{{tool: query_csv, input: {{path: '{{{{ input.path }}}}', {input}}}}}");
        rig.teach("old.yaml", &format!("description: Rain\ninput_schema: {schema}\nsteps:\n  - {step}\n"));
        assert_eq!(rig.turn("/old", []).answer, answer);
    }
}
