use super::*;

#[test]
fn terms_are_the_words_of_substance_and_names_are_exact() {
    let found: Vec<_> = terms("What's Ada's locker code in gym.txt, not the one from 2019?")
        .into_iter()
        .map(|term| (term.word, term.exact, term.negated))
        .collect();
    let expected = [("Ada", true, false), ("locker", false, false), ("code", false, false), ("2019", true, false)];
    assert_eq!(found, expected.map(|(word, exact, negated)| (word.to_owned(), exact, negated)));
}

#[test]
fn a_term_finds_its_other_forms_and_not_a_longer_word() {
    let holds = |word: &str, text: &str| terms(word)[0].is_in(text);
    assert!(
        holds("batteries", "one Battery")
            && holds("size", "maxSize = 3")
            && holds("size", "font_size")
            && holds("会", "明天会议")
    );
    assert!(!holds("Dan", "Dana") && !holds("port", "report") && !holds("7714", "77145"));
}

#[test]
fn an_excerpt_keeps_the_headings_that_tell_alike_lines_apart() {
    let text = "# North\n\n## Shed\n\nThe code is 11.\n\n# South\n\n## Gate\n\nThe code is 22.\n\n## Shed\n\nThe code is 33.\n";
    assert!(excerpt(text, &terms("code for the south shed"), 200).ends_with("# South\n## Shed\nThe code is 33."));
    assert_eq!(excerpt(text, &terms("walrus"), 200), "");
}

#[test]
fn any_text_can_be_searched_and_cut() {
    let pieces = [
        "漢",
        "🦙",
        " ",
        "\n",
        "\n\n",
        "# ",
        "İ",
        "ß",
        "code",
        "'",
        "\"",
        ":",
        ". ",
        "[a]",
        "\r\n",
        "Long words make a wrapped line of prose here ",
    ];
    let mut random = fastrand::Rng::with_seed(4);
    let mut text = |length: usize| (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    for _ in 0..300 {
        let (request, body) = (text(8), text(120));
        assert!(
            rank(&body, &terms(&request), Unit::Sentences).iter().all(|hit| body[hit.start..].starts_with(hit.text))
        );
        assert!(excerpt(&body, &terms(&request), 50).len() < 2500);
        assert!(request.starts_with(words::instruction_and_payload(&request).0));
    }
}

#[test]
fn a_message_tells_only_what_it_states_in_the_user_s_own_voice() {
    let cases: [(&str, &[&str], bool); 10] = [
        (
            "My name is Ada, I work at Kew and my cat is Bo.",
            &["My name is Ada", "I work at Kew", "my cat is Bo."],
            true,
        ),
        ("Actually, I moved to Lima.", &["Actually, I moved to Lima."], true),
        ("Can you remember that the gate code is 4471?", &["the gate code is 4471"], true),
        ("Dr. Varga is my dentist, remember that", &["Dr. Varga is my dentist"], true),
        ("请记住：我住在上海", &["我住在上海"], true),
        ("I keep bees. What do they eat?", &["I keep bees."], false),
        ("Do you remember where I live?", &[], false),
        ("I need the code for the shed", &[], false),
        ("Make this more polite: I hate your plan.", &[], false),
        ("add figs to my list", &[], false),
    ];
    for (text, facts, only) in cases {
        let told = speech::told(text);
        assert_eq!((&told.facts[..], told.only), (facts, only), "{text}");
    }
}

#[test]
fn a_standing_instruction_is_told_from_a_remark_or_a_one_off() {
    for text in [
        "Always answer in French.",
        "From now on, call me Captain",
        "Rule: end every reply with OK",
        "Please never use emoji",
    ] {
        assert_eq!(speech::instructions(text), [text]);
    }
    for text in [
        "The bus is always late.",
        "never mind",
        "Why is the sea salty and not sweet? Answer in French.",
        "I never eat fish",
    ] {
        assert!(speech::instructions(text).is_empty(), "{text}");
    }
}
