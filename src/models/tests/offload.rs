//! Fitting a model to GPUs that are only described.

use super::*;
use crate::config::SplitMode;
use crate::models::offload::{Load, Placement, place, usable};

/// 47 layers and the output, at half a gigabyte each.
const DENSE: Load = Load { layers: 47, bytes: 24 * GB, expert_bytes: 0, buffer_bytes: GB / 2 };
const MIXTURE: Load = Load { expert_bytes: 21 * GB, ..DENSE };

fn fit(load: &Load, gigabytes: &[u64], settings: &Engine) -> Result<Placement> {
    let machine =
        Machine { gpus: gigabytes.iter().map(|free| ("GPU".into(), free * GB)).collect(), ..machine(8, 64, 0) };
    Ok(place(load, &usable(&machine, settings)?, settings))
}

#[test]
fn each_gpu_gets_what_it_has_room_for_beside_its_own_buffers() {
    let placed = fit(&DENSE, &[12, 4, 1], &Engine::default()).unwrap();
    assert_eq!((placed.gpu_layers, &placed.tensor_split[..], placed.fits), (28, &[22.0, 6.0, 0.0][..], true));
    assert_eq!(fit(&DENSE, &[24, 8], &Engine::default()).unwrap().gpu_layers, 48);
    let second = Engine { split_mode: SplitMode::None, main_gpu: 1, ..Engine::default() };
    assert_eq!(fit(&DENSE, &[24, 8], &second).unwrap().gpu_layers, 14);
}

#[test]
fn a_set_split_is_held_back_by_its_tightest_gpu() {
    let even = Engine { tensor_split: vec![1.0, 1.0], ..Engine::default() };
    assert_eq!(fit(&DENSE, &[24, 4], &even).unwrap().gpu_layers, 12);
    assert!(!fit(&DENSE, &[24, 4], &Engine { gpu_layers: Some(30), ..even.clone() }).unwrap().fits);
    assert_has(&testing::failure(fit(&DENSE, &[8, 8, 8], &even)), "each of the 3 GPUs");
}

#[test]
fn experts_stay_behind_before_layers_do() {
    let on = |gigabytes| fit(&MIXTURE, &[gigabytes], &Engine::default()).unwrap();
    assert_eq!((on(32).gpu_layers, on(32).cpu_moe.len()), (48, 0));
    assert_eq!((on(16).gpu_layers, on(16).cpu_moe.len()), (48, 21));
    assert!(on(16).gpu_bytes <= 15 * GB && on(16).cpu_moe.contains(&44));
    assert!(on(3).gpu_layers < 48 && on(3).cpu_moe.len() == 47);
    let never = fit(&MIXTURE, &[16], &Engine { cpu_moe: Some(0), ..Engine::default() }).unwrap();
    assert_eq!((never.gpu_layers, never.cpu_moe.len()), (30, 0));
}

#[test]
fn a_mixture_is_measured_and_runs_with_its_experts_placed() {
    let (_alone, home) = (testing::alone(), TempDir::new().unwrap());
    let path = Synthetic::new("qwen3moe").save(home.path());
    assert_eq!(Header::read(&path).unwrap().expert_bytes, 6 * 3 * 4 * 64 * 64 * 4);
    let launch = crate::config::Launch { cpu_moe: vec![0, 3], ..testing::launch(&path, home.path()) };
    let request = Request { messages: vec![Message::new(Role::User, "hi")], max_tokens: 2, ..Request::default() };
    assert!(
        crate::engine::Engine::start(launch).unwrap().reply(request, &mut drop).unwrap().usage.first_token.is_some()
    );
}
