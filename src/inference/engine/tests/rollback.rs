//! Taking a recurrent state back, while other lanes come and go.

use llama_cpp_2::token::LlamaToken;

use super::*;
use crate::inference::engine::load;
use crate::inference::engine::pool::{Piece, Pool};
use crate::testing::synthetic::Synthetic;

#[test]
fn a_lane_that_is_cut_back_as_far_as_its_pool_allows_has_the_logits_of_one_that_never_was() {
    for architecture in ["lfm2", "qwen35"] {
        let bench = Bench::new();
        let launch = testing::launch(&Synthetic::new(architecture).save(bench.home.path()), bench.home.path());
        let model = load::model(&launch).unwrap();
        let [mut pool, mut plain] = [(); 2].map(|()| Pool::new(&model, &launch, launch.context, 4).unwrap());
        let (mut random, mut cuts) = (fastrand::Rng::with_seed(3), 0);
        for step in 0..200 {
            let mut lanes = vec![0, 1, 2, 3];
            random.shuffle(&mut lanes);
            lanes.truncate(random.usize(1..=4));
            let mut some_tokens = || (0..random.usize(1..=8)).map(|_| LlamaToken(random.i32(5..261))).collect();
            let texts: Vec<Vec<_>> = lanes.iter().map(|_| some_tokens()).collect();
            let piece = |(lane, tokens): (&usize, _)| Piece { lane: *lane, tokens, scored: 1 };
            pool.feed(&lanes.iter().zip(texts.iter().map(Vec::as_slice)).map(piece).collect::<Vec<_>>()).unwrap();
            for (lane, text) in lanes.iter().zip(&texts) {
                let dropped = random.usize(0..=pool.takes_back(lanes.len()).min(text.len() - 1));
                let right = plain.read(*lane, &text[..text.len() - dropped]).unwrap();
                if dropped > 0 {
                    assert!(pool.cut(*lane, pool.tokens(*lane).len() - dropped));
                    cuts += 1;
                    continue;
                }
                let found = pool.logits(*lane, pool.tokens(*lane)).unwrap();
                let apart = found.iter().zip(right).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max);
                assert!(apart < 0.1, "{architecture}, step {step}, lane {lane} of {lanes:?}: {apart}");
            }
        }
        assert!(cuts > 20, "{cuts}");
    }
}
