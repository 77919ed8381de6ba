use super::*;
use crate::base::protocol::{Cancel, Event};
use crate::base::store::Passage;
use crate::testing::{self, Folder, assert_has, failure};

const BEES: &str =
    "# Bees\n\nThe apiary is behind the barn. The Elm hive gave 31.5 kg of honey in 2024. Wasps came in May.\n";

struct Shelf {
    folder: Folder,
    library: Library,
}

impl Shelf {
    fn new(files: &[(&str, &str)]) -> Self {
        let folder = Folder::new(files);
        Self { library: Library::new(folder.cx.memory.store.clone(), Duration::from_secs(30)), folder }
    }

    /// With the real embedder and reranker, and all read.
    fn with_models(files: &[(&str, &str)]) -> Self {
        let mut shelf = Self::new(files);
        shelf.library = testing::app(&shelf.folder.root.path().join("home")).library(true, &mut drop).unwrap();
        assert!(shelf.library.embedder.is_some() && shelf.library.reranker.is_some());
        shelf.sync();
        shelf.library.embed(&Cancel::default(), &mut drop).unwrap();
        shelf
    }

    fn roots(&self) -> [String; 1] {
        [self.folder.cx.workspace.root().display().to_string()]
    }

    /// How many were added, unchanged, moved and removed.
    fn sync(&self) -> [usize; 4] {
        let report = self.library.sync(&self.roots(), false, &Cancel::default(), &mut drop).unwrap();
        [report.added, report.unchanged, report.moved, report.removed]
    }

    fn found(&self, query: &str) -> Vec<String> {
        let name = |hit: Hit| hit.passage.path.rsplit('/').next().unwrap().to_owned();
        self.library.search(query, 10, &[]).unwrap().into_iter().map(name).collect()
    }

    fn evidence(&self, question: &str) -> Vec<Passage> {
        self.library.evidence(question, &[], 4000, &Cancel::default()).unwrap()
    }
}

#[test]
fn changes_moves_and_deletions_reach_both_indexes() {
    let shelf = Shelf::with_models(&[
        ("a.md", BEES),
        ("b.txt", "The violin needs new strings."),
        ("c.txt", "Comets have tails."),
    ]);
    assert_eq!((shelf.sync(), shelf.found("beekeeping")), ([0, 3, 0, 0], vec!["a.md".into()]));
    shelf.folder.write("a.md", "The tractor is red.");
    std::fs::rename(shelf.folder.path("b.txt"), shelf.folder.path("d.txt")).unwrap();
    std::fs::remove_file(shelf.folder.path("c.txt")).unwrap();
    assert_eq!((shelf.sync(), shelf.library.store.passages_waiting().unwrap()), ([1, 0, 1, 1], 1));
    assert!(["honey", "beekeeping", "comets"].iter().all(|query| shelf.found(query).is_empty()));
    assert_eq!([shelf.found("tractor"), shelf.found("musical instrument")], [["a.md"], ["d.txt"]]);
}

#[test]
fn ignored_hidden_and_secret_files_stay_out() {
    let names = ["notes.txt", "build/out.txt", ".hidden.txt", "credentials.json", "node_modules/a.js"];
    let shelf = Shelf::new(&names.map(|name| (name, "walrus")));
    shelf.folder.write(".gitignore", "build/\n");
    shelf.sync();
    assert_eq!(shelf.found("walrus"), ["notes.txt"]);
}

#[test]
fn a_stopped_run_goes_on_where_it_was() {
    let (shelf, cancel) = (Shelf::new(&[]), Cancel::default());
    (0..1200).for_each(|number| shelf.folder.write(&format!("{number}.txt"), format!("note {number}")));
    let sink = &mut |event| _ = matches!(event, Event::Progress { .. }).then(|| cancel.set(true));
    assert_has(&failure(shelf.library.sync(&shelf.roots(), false, &cancel, sink)), "run it again");
    let [added, unchanged, ..] = shelf.sync();
    assert!(added > 0 && unchanged > 0 && added + unchanged == 1200);
}

#[test]
fn the_end_of_a_long_passage_has_a_vector_too() {
    let text = "The committee met again and noted the minutes. ".repeat(28) + &"A comet lit the night sky. ".repeat(36);
    assert_eq!(Shelf::with_models(&[("a.txt", &text), ("b.md", BEES)]).found("astronomy meteor"), ["a.txt"]);
}

#[test]
fn chinese_and_any_punctuation_are_searched() {
    let shelf =
        Shelf::with_models(&[("a.txt", "名古屋是日本中部的城市。"), ("b.txt", "上海的港口很大。"), ("c.md", BEES)]);
    assert_eq!([shelf.found("哪里的港口很大？"), shelf.found("\"honey (AND -*")], [["b.txt"], ["c.md"]]);
}

#[test]
fn only_whole_passages_on_the_subject_are_evidence_and_a_changed_file_is_read_again() {
    let shelf = Shelf::with_models(&[("a.md", BEES), ("b.txt", "The violin needs new strings.")]);
    let question = "How much honey did the Elm hive give?";
    let found = shelf.evidence(question);
    assert!(
        found.iter().all(|passage| passage.path.ends_with("a.md")) && found[0].text.contains("31.5 kg"),
        "{found:?}"
    );
    assert!(shelf.evidence("Who painted the Sistine Chapel?").is_empty());
    let others = [question, "榆树蜂箱产了多少蜂蜜？", "Wie viel Honig gab der Stock?"]
        .map(|own| shelf.library.other_languages(own).unwrap().len());
    assert_eq!(others, [0, 1, 1]);
    shelf.folder.write("a.md", BEES.replace("31.5", "8"));
    assert_has(&shelf.evidence(question)[0].text, "gave 8 kg");
    std::fs::remove_file(shelf.folder.path("a.md")).unwrap();
    assert!(shelf.evidence(question).is_empty());
}

#[test]
fn a_citation_is_the_sentence_that_an_answer_rests_on_and_a_stray_name_is_told() {
    let passages = [Passage { text: BEES.into(), page: Some(3), ..Passage::default() }];
    let (citations, stray) = cite("How much?", "It gave 31,5 kg of honey.", &passages);
    assert_eq!(
        (citations.len(), &*citations[0].quote, citations[0].page, stray.len()),
        (1, "The Elm hive gave 31.5 kg of honey in 2024.", Some(3), 0)
    );
    assert_eq!(cite("How much?", "It gave 31.5 kg of honey in Oslo.", &passages).1, ["Oslo"]);
    assert!(cite("How much honey from Birch?", "There is no record of honey from Birch.", &passages).0.is_empty());
}

#[test]
fn passages_and_sentences_lose_no_word() {
    let mut rng = fastrand::Rng::with_seed(5);
    let pieces = ["word ", "Dr. ", "end. ", "\n", "\n\n", "汉字。", "[1]", "É", "et al. ", "🦙", &"x".repeat(700)];
    let letters = |text: &str| text.matches(char::is_alphanumeric).collect::<String>();
    for _ in 0..100 {
        let text: String = (0..rng.usize(1..300)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let section = crate::knowledge::extract::Section { text: text.clone(), ..Default::default() };
        let passages =
            passages(&crate::knowledge::extract::Document { sections: vec![section], ..Default::default() }, "a");
        assert_eq!(letters(&passages.iter().flat_map(cite::sentences).collect::<String>()), letters(&text));
    }
}

#[test]
fn a_long_text_with_no_sentence_ends_loses_nothing_between_its_passages() {
    for piece in ["GET /a 200\n", "{\"a\":1},", "漢"] {
        let text = piece.repeat(30_000);
        let section = crate::knowledge::extract::Section { text: text.clone(), ..Default::default() };
        let all = super::ingest::passages(
            &crate::knowledge::extract::Document { sections: vec![section], ..Default::default() },
            "a",
        );
        let bare = |text: &str| text.replace(char::is_whitespace, "");
        assert!(all.iter().map(|own| bare(&own.text)).collect::<String>() == bare(&text), "{piece}");
    }
}
