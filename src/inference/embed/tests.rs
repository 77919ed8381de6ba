use super::padded::PaddedBert;
use super::*;
use crate::testing::{self, assert_has, failure};

/// ONNX Runtime's vectors for the two texts below, scaled to signed bytes, in hexadecimal.
const REFERENCE: &str = include_str!("reference.txt");

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(x, y)| x * y).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

#[test]
fn short_and_long_texts_match_the_reference_alone_and_in_a_batch() {
    // The subject changes after word piece 128.
    let long = "The river stayed quiet all through the long day. ".repeat(13)
        + &"Then a comet struck the violin factory in Lisbon. ".repeat(7);
    let (embedder, texts) = (testing::embedder(), ["Bike in shed", &long]);
    let together = embedder.embed(&texts.repeat(4)).unwrap();
    for (index, reference) in REFERENCE.lines().enumerate() {
        let reference: Vec<_> = hex::decode(reference).unwrap().into_iter().map(|byte| f32::from(byte as i8)).collect();
        for vector in [&embedder.embed(&[texts[index]]).unwrap()[0], &together[index], &together[6 + index]] {
            assert!(vector.len() == 384 && cosine(vector, &reference) > 0.999);
            assert!((vector.iter().map(|x| x * x).sum::<f32>() - 1.0).abs() < 1e-4);
        }
    }
}

#[test]
fn any_text_gets_a_vector_and_a_cut_is_known() {
    let (embedder, huge) = (testing::embedder(), "word ".repeat(1_000_000));
    assert_eq!(embedder.embed(&["", "\0🦙", "[SEP]", &huge]).unwrap().len(), 4);
    assert_eq!((embedder.cuts("word"), embedder.cuts(&huge)), (None, Some(256)));
}

#[test]
fn cut_off_weights_are_named() {
    let (whole, folder) = (testing::embedder().folder, tempfile::TempDir::new().unwrap());
    for (file, length) in [("config.json", usize::MAX), ("tokenizer.json", usize::MAX), ("model.safetensors", 50_000)] {
        let bytes = std::fs::read(whole.join(file)).unwrap();
        std::fs::write(folder.path().join(file), &bytes[..length.min(bytes.len())]).unwrap();
    }
    assert_has(&failure(MiniLm::new("mini", folder.path().into(), 256).checked()), "hestia model remove mini");
}

#[test]
fn vectors_and_scores_equal_those_of_candle_transformers() {
    let texts = [(3, 2), (41, 9), (150, 20)].map(|(length, second)| {
        let words = (1..length - 1).map(|at| 1000 + at * 173);
        Pieces { ids: [101].into_iter().chain(words).chain([102]).collect(), second }
    });
    let gap = |ours: &[f32], theirs: &[f32]| {
        assert!(!ours.is_empty() && ours.len() == theirs.len());
        ours.iter().zip(theirs).map(|(a, b)| (a - b).abs()).sum::<f32>() / ours.len() as f32
    };
    let both = |folder: &Path| (Bert::load(folder).unwrap(), PaddedBert::load(folder).unwrap());
    let (packed, padded) = both(&testing::embedder().folder);
    assert!(gap(&packed.vectors(&texts).unwrap().concat(), &padded.vectors(&texts).unwrap().concat()) < 1e-5);
    let home = tempfile::TempDir::new().unwrap();
    let shelf = testing::app(home.path()).models;
    let reranker = shelf.catalogue.embedders.iter().find(|entry| entry.reranks).unwrap();
    let (packed, padded) = both(&shelf.pull_embedder(reranker, &mut drop).unwrap());
    assert!(gap(&packed.scores(&texts).unwrap(), &padded.scores(&texts).unwrap()) < 1e-3);
}
