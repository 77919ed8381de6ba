use super::*;
use crate::protocol::{Cancel, Event};
use crate::store::Passage;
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
        Self { library: Library::new(folder.desk.memory.store.clone(), Duration::from_secs(30)), folder }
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
        [self.folder.desk.workspace.root().display().to_string()]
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

    fn evidence(&self, question: &str) -> Evidence {
        self.library.evidence(question, &[], &Cancel::default()).unwrap()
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
fn only_what_answers_is_evidence_and_a_changed_file_is_read_again() {
    let shelf = Shelf::with_models(&[("a.md", BEES), ("b.txt", "The violin needs new strings.")]);
    let question = "How much honey did the Elm hive give?";
    let Evidence { support, quotes } = shelf.evidence(question);
    assert_eq!((support, quotes.len()), (Support::Found, 1));
    assert_eq!(quotes[0].text, "The Elm hive gave 31.5 kg of honey in 2024.");
    assert_eq!(shelf.evidence("How much honey did the Birch hive give?").support, Support::Lacking);
    assert_eq!(shelf.evidence("Who painted the Sistine Chapel?").support, Support::Unrelated);
    shelf.folder.write("a.md", BEES.replace("31.5", "8"));
    assert_has(&shelf.evidence(question).quotes[0].text, "gave 8 kg");
    std::fs::remove_file(shelf.folder.path("a.md")).unwrap();
    assert_eq!(shelf.evidence(question).support, Support::Unrelated);
}

#[test]
fn a_citation_is_verbatim_and_a_stray_figure_or_name_is_told() {
    let passage = Passage { text: BEES.into(), page: Some(3), ..Passage::default() };
    let quote = |text: &str| Quote { passage: passage.clone(), text: text.into(), score: 0.0 };
    let quotes = [quote("Wasps came in May."), quote("The Elm hive gave 31.5 kg of honey in 2024.")];
    let (citations, stray) = cite("How much?", "It gave 31,5 kg of honey.", &quotes);
    assert_eq!(
        (citations.len(), &citations[0].quote, citations[0].page, stray.len()),
        (1, &quotes[1].text, Some(3), 0)
    );
    assert_eq!(cite("How much?", "It gave 1.5 kg of honey in Oslo.", &quotes).1, ["Oslo", "1.5"]);
    assert!(quote("The Elm hive gave a lot.").citation().is_none());
}

#[test]
fn passages_and_sentences_lose_no_word() {
    let mut rng = fastrand::Rng::with_seed(5);
    let pieces = ["word ", "Dr. ", "end. ", "\n", "\n\n", "汉字。", "[1]", "É", "et al. ", "🦙", &"x".repeat(700)];
    let letters = |text: &str| text.matches(char::is_alphanumeric).collect::<String>();
    for _ in 0..100 {
        let text: String = (0..rng.usize(1..300)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let section = crate::extract::Section { text: text.clone(), ..Default::default() };
        let passages = passages(&crate::extract::Document { sections: vec![section], ..Default::default() }, "a");
        assert_eq!(letters(&passages.iter().flat_map(cite::sentences).collect::<String>()), letters(&text));
    }
}
