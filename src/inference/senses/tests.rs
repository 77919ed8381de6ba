use candle_core::{DType, Device, IndexOp, Tensor};
use candle_transformers::models::whisper::model::Whisper;

use super::whisper::{mel::Mel, network::Network};
use super::*;
use crate::testing;

fn heard(senses: &Senses, sound: &Sound) -> Transcript {
    let (pcm, how) = (
        sound.at_rate(RATE as u32).unwrap().pcm(),
        Listening { model: Some("whisper-tiny".into()), ..Listening::default() },
    );
    senses.hear(&pcm[..], pcm.len() as u64 / 2, &how, &mut drop).unwrap()
}

#[test]
fn the_forward_pass_agrees_with_that_of_candle_transformers() {
    let (_alone, home) = (testing::alone(), tempfile::tempdir().unwrap());
    let senses = testing::app(home.path()).senses();
    let folder = senses.fetched(&senses.hearing(Some("whisper-tiny")).unwrap(), &mut drop).unwrap();
    let (own, mut random) = (Network::load(&folder).unwrap(), fastrand::Rng::with_seed(3));
    let samples: Vec<_> = (0..RATE).map(|at| (at as f32 * 0.1).sin() * random.f32()).collect();
    let (mel, tokens) = (Mel::new(80).unwrap().of(&samples).unwrap(), [50258, 50259, 50359, 50364, 440]);
    let ours = own.read(&mut own.hear(&mel).unwrap(), &tokens).unwrap();

    let weights = std::fs::read(folder.join("model.safetensors")).unwrap();
    let weights = candle_nn::VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu).unwrap();
    let config = serde_json::from_slice(&std::fs::read(folder.join("config.json")).unwrap()).unwrap();
    let mut other = Whisper::load(&weights, config).unwrap();
    let frames = other.encoder.forward(&mel.t().unwrap().unsqueeze(0).unwrap().contiguous().unwrap(), true).unwrap();
    let states = other.decoder.forward(&Tensor::new(&[tokens], &Device::Cpu).unwrap(), &frames, true).unwrap();
    let theirs: Vec<f32> = other.decoder.final_linear(&states).unwrap().i((0, 4)).unwrap().to_vec1().unwrap();
    let furthest = ours.iter().zip(&theirs).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
    assert!(ours.len() == theirs.len() && furthest < 0.2, "{furthest}");
}

#[test]
fn what_is_said_is_heard_at_its_time_and_silence_and_noise_are_no_words() {
    let (_alone, home) = (testing::alone(), tempfile::tempdir().unwrap());
    let senses = testing::app(home.path()).senses();
    let text = "Please **close** the [window](http://a.example).\n\n```\nrm -r\n```";
    let Sound { samples, rate } = senses.speak(text, None, 1.0, &Cancel::default(), &mut drop).unwrap();
    let silence = vec![0.0; 70 * rate as usize];
    let late = heard(&senses, &Sound { samples: [&silence[..], &samples, &silence].concat(), rate });
    assert_eq!((&*late.text.to_lowercase(), late.language.as_deref()), ("please close the window.", Some("en")));
    assert!(late.srt().starts_with("1\n00:01:09,") && late.segments[0].end < 75.0, "{}", late.srt());

    let mut random = fastrand::Rng::with_seed(5);
    let noise = silence[..5 * rate as usize].iter().map(|_| (random.f32() - 0.5) * 0.05).collect();
    for samples in [silence, noise] {
        let nothing = heard(&senses, &Sound { samples, rate });
        assert_eq!((&*nothing.text, nothing.segments.len(), nothing.language), ("", 0, None));
    }
}

#[test]
fn a_voice_goes_by_the_text_s_language() {
    let home = tempfile::tempdir().unwrap();
    let senses = testing::app(home.path()).senses();
    let voice = |name, text| senses.voice(name, text).map(|entry| entry.name);
    assert_eq!(voice(None, "样品在冰箱里。").unwrap(), "zh_CN-huayan-medium");
    assert_eq!(voice(None, "Ok, 42").unwrap(), "en_US-ljspeech-medium");
    assert_eq!(voice(Some("en_GB-cori-high"), "样品").unwrap(), "en_GB-cori-high");
    assert!(voice(Some("../x"), "a").is_err() && voice(None, "Τα δείγματα").is_err());
}
