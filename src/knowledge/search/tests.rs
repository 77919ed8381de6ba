use super::passages::rank;
use super::*;

#[test]
fn terms_are_the_words_of_substance_and_names_are_exact() {
    let found: Vec<_> = terms("What's Ada's locker code in gym.txt, not the one from 2019?")
        .into_iter()
        .map(|term| (term.word, term.exact))
        .collect();
    let expected = [("Ada", true), ("locker", false), ("code", false), ("2019", true)];
    assert_eq!(found, expected.map(|(word, exact)| (word.to_owned(), exact)));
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
        assert!(rank(&body, &terms(&request)).iter().all(|hit| body[hit.start..].starts_with(hit.text)));
        assert!(excerpt(&body, &terms(&request), 50).len() < 2500);
    }
}
