use super::*;

impl Rig {
    pub(super) fn retry(&mut self, replies: impl IntoIterator<Item = Reply>) -> Turn {
        self.script.borrow_mut().replies = replies.into_iter().collect();
        self.script.borrow_mut().seen.clear();
        self.agent.turn(&mut self.session, &Ask { retries: true, ..Ask::default() }, &mut self.person)
    }

    pub(super) fn stored(&self) -> Vec<String> {
        let stored = self.agent.store.session(&self.session.id).unwrap();
        assert_eq!((&stored.messages, stored.context()), (&self.session.messages, self.session.context()));
        stored.messages.into_iter().map(|message| message.content).collect()
    }
}

fn stopped() -> Reply {
    Reply { finish: Finish::Cancelled, ..says("Half a") }
}

#[test]
fn the_old_answer_goes_only_once_there_is_a_new_one() {
    let mut rig = Rig::new(&[]);
    rig.tell("Remember that I keep bees.", &["I keep bees."], [says("First.")]);
    for reply in [stopped(), says("")] {
        rig.retry([reply]);
        assert_eq!(rig.stored(), ["Remember that I keep bees.", "First."]);
        assert_has(rig.person.notices.last().unwrap(), "the old one stays");
    }
    rig.script.borrow_mut().window = Some(10);
    assert!(rig.retry([]).error.is_some() && rig.stored().len() == 2);
    rig.script.borrow_mut().window = None;
    rig.retry([says("Second.")]);
    assert!(rig.stored() == ["Remember that I keep bees.", "Second."] && !rig.prompt().contains("First."));
    assert!(rig.agent.store.profiles().unwrap()[0].sources.contains(&rig.session.messages[0].id));
}

#[test]
fn a_retry_that_acts_and_then_fails_leaves_both_turns() {
    let mut rig = Rig::new(&[]);
    rig.turn("go", [says("First.")]);
    rig.retry([calls(&[("write_file", json!({ "path": "a.txt", "content": "1" }))]), stopped()]);
    let stored = rig.stored();
    assert!(stored[..3] == ["go", "First.", "go"] && stored.len() == 6, "{stored:?}");
}

#[test]
fn a_retry_has_the_input_that_was_piped_in() {
    let mut rig = Rig::new(&[]);
    let ask = Ask { text: "sum it up".into(), piped: Some("the kiln is at 900".into()), ..Ask::default() };
    rig.agent.turn(&mut rig.session, &ask, &mut rig.person);
    rig.retry([says("Hot.")]);
    assert_has(&rig.last_read(0), "the kiln is at 900");
}
