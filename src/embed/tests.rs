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
