use jiff::civil::date;

use super::*;

const SAID: &[&str] = &[
    "明天会议讨论nginx配置",
    "bike in shed",
    "내일 회의에서 만나요",
    "カメラを修理しました",
    "call getUserName before max_pool_size is read",
    "I write C++ at work",
    "vitamin C is good, a-b testing is NOT",
    "she was running along the canal with a red kite",
    "the kite is in the loft, well away from anything that is coloured or painted red",
];

#[test]
fn words_are_found_in_any_script_form_or_identifier_with_or_without_vectors() {
    let home = TempDir::new().unwrap();
    let memories = [open(&home, ""), testing::memory(home.path(), "")];
    memories[0].said_on("2026-01-02", SAID);
    let cases = [
        ("会议", 0),
        ("nginx", 0),
        ("where is my bike?", 1),
        ("회의", 2),
        ("修理", 3),
        ("user name", 4),
        ("getUserName", 4),
        ("max_pool_size", 4),
        ("C++", 5),
        ("a-b", 6),
        ("NOT", 6),
        ("runs", 7),
    ];
    for memory in &memories {
        cases.iter().for_each(|(query, index)| assert_eq!(memory.best(query), SAID[*index], "{query}"));
        for query in ["NEAR(red kite, 2)", "kite NEAR/2 red", "\"red kite\""] {
            assert_eq!(memory.found(&Search::new(query, 5)), [SAID[7]], "{query}");
        }
    }
    assert_eq!(memories.each_ref().map(|memory| memory.best("bicycle")), [SAID[1], ""]);
}

#[test]
fn no_query_is_a_syntax_error() {
    let home = TempDir::new().unwrap();
    let (memory, mut random) = (testing::memory(home.path(), ""), fastrand::Rng::with_seed(3));
    memory.said_on("2026-01-02", SAID);
    let parts = [
        "\"",
        "NEAR",
        "NEAR(",
        " NEAR ",
        "/",
        "(",
        ")",
        "*",
        "^",
        ":",
        "-",
        "+",
        ",",
        "NOT",
        "AND",
        " ",
        "a",
        "会",
        "9",
        "\0",
        "'",
        "{",
        "last week",
        "İ",
        "²",
        "\u{301}",
    ];
    for _ in 0..1000 {
        let query: String = (0..random.usize(..8)).map(|_| parts[random.usize(..parts.len())]).collect();
        assert!(memory.search(&Search::new(&query, 3), &mut drop).is_ok(), "{query:?}");
    }
}

#[test]
fn a_day_in_the_query_or_beside_it_narrows_the_search() {
    let home = TempDir::new().unwrap();
    let memory = open(&home, "");
    for day in ["09", "16", "23", "24"] {
        memory.said_on(&format!("2026-12-{day}"), &[&format!("budget 预算 {day}")]);
    }
    let on_saturday = |text| Search { today: date(2026, 12, 26), ..Search::new(text, 5) };
    for (query, day) in [
        ("budget last Wednesday", "23"),
        ("上周三的预算", "16"),
        ("what did we talk about two days ago?", "24"),
        ("budget last week", "16"),
    ] {
        assert_eq!(memory.found(&on_saturday(query)), [format!("budget 预算 {day}")], "{query}");
    }
    assert_eq!(memory.found(&on_saturday("budget on 9 December"))[0], "budget 预算 09");
    let between = Search { since: Some(date(2026, 12, 10)), until: Some(date(2026, 12, 16)), ..on_saturday("budget") };
    assert_eq!(memory.found(&between), ["budget 预算 16"]);
}

/// As wide as MiniLM, with other directions.
struct Reversed(crate::inference::embed::MiniLm);

impl Embedder for Reversed {
    fn name(&self) -> &str {
        "reversed"
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>> {
        Ok(self.0.embed(texts)?.into_iter().map(|vector| vector.into_iter().rev().collect()).collect())
    }
}

#[test]
fn another_embedder_s_vectors_are_made_again_and_never_compared() {
    let home = TempDir::new().unwrap();
    let first = open(&home, "");
    first.said_on("2026-01-02", SAID);
    first.note(Target::User, "My bike is green.", &mut drop).unwrap();
    assert_eq!(first.matching("my bicycle", &mut drop).unwrap().len(), 1);
    let (swapped, mut notices) =
        (Memory { embedder: Some(std::sync::Arc::new(Reversed(testing::embedder()))), ..first }, 0);
    swapped.index(0, &Cancel::default(), &mut |_| notices += 1).unwrap();
    assert_eq!((swapped.store.waiting().unwrap(), notices, swapped.best("bicycle").as_str()), (SAID.len(), 1, ""));
    swapped.index(usize::MAX, &Cancel::default(), &mut drop).unwrap();
    assert!(swapped.best("bicycle") == SAID[1] && swapped.matching("my bicycle", &mut drop).unwrap().len() == 1);
}
