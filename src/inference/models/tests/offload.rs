//! Fitting a model to GPUs that are only described.

use super::*;
use crate::base::config::SplitMode;
use crate::inference::models::offload::{Load, Placement, place, usable};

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
    let launch = crate::base::config::Launch { cpu_moe: vec![0, 3], ..testing::launch(&path, home.path()) };
    let request = Request { messages: vec![Message::new(Role::User, "hi")], max_tokens: 2, ..Request::default() };
    assert!(
        crate::inference::engine::Engine::start(launch)
            .unwrap()
            .reply(request, &mut drop)
            .unwrap()
            .usage
            .first_token
            .is_some()
    );
}

#[test]
fn memory_that_a_gpu_shares_with_the_system_counts_once() {
    let (catalogue, mac) = (Catalogue::built_in().unwrap(), Machine { unified_memory: true, ..machine(8, 16, 12) });
    let large = catalogue.entry("gemma4-31b").unwrap();
    assert!(large.fits(&machine(8, 16, 12)) && !large.fits(&mac));
    let wide = Engine { context: Some(131_072), ..Engine::default() };
    let (apart, shared) = (plan(&wide, &machine(8, 16, 12)), plan(&wide, &mac));
    assert_eq!((apart.fits, shared.fits, shared.free_bytes), (true, false, 16 * GB));
    let worker = ("Worker".to_owned(), 12 * GB);
    assert!(plan(&wide, &Machine { gpus: [vec![worker], mac.gpus.clone()].concat(), ..mac }).fits);
}

#[test]
fn a_slow_integrated_gpu_is_used_only_on_request() {
    let fast = Machine { unified_memory: true, ..machine(8, 32, 16) };
    let slow = Machine { slow_gpu: true, ..fast.clone() };
    let asked = Engine { gpu_layers: Some(10), ..Engine::default() };
    let layers = [plan(&Engine::default(), &fast), plan(&Engine::default(), &slow), plan(&asked, &slow)];
    assert_eq!(layers.map(|plan| plan.gpu_layers), [29, 0, 10]);
    let helped = Machine { gpus: [vec![("Worker".to_owned(), 12 * GB)], slow.gpus.clone()].concat(), ..slow };
    assert_eq!(plan(&Engine::default(), &helped).tensor_split[1], 0.0);
}
