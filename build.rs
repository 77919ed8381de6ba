//! Puts `engine::pages` and `engine::kernels` in front of two functions of ggml's.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(own_kernels)");
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") != "linux" {
        return;
    }
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ggml_backend_buffer_clear");
    let has = |wanted: &str| target("FEATURE").split(',').any(|feature| feature == wanted);
    if ["avx512vnni", "avx512bw", "avx512vl"].into_iter().all(has) {
        println!("cargo::rustc-cfg=own_kernels");
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ggml_cpu_extra_compute_forward");
    }
}
