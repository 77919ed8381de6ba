//! Adds to the llama.cpp that `llama-cpp-sys-2` has built: its RPC back end, and our own code in front of two functions of ggml's.

use std::path::PathBuf;

/// That crate ships the sources, but has no feature for them, and an environment variable would not reach `cargo install`.
fn compile_rpc() {
    let built = PathBuf::from(std::env::var_os("DEP_LLAMA_ROOT").expect("llama-cpp-sys-2 says where it has built"));
    let cache = std::fs::read_to_string(built.join("build/CMakeCache.txt")).expect("CMake leaves its cache");
    let source = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    let ggml = PathBuf::from(source.expect("the cache names the sources")).join("ggml");
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .warnings(false)
        .includes([ggml.join("include"), ggml.join("src")])
        .files(["ggml-rpc.cpp", "transport.cpp"].map(|name| ggml.join("src/ggml-rpc").join(name)))
        .define("NDEBUG", None)
        // See `llama::rpc`.
        .define("socket", "hestia_rpc_socket")
        .define("accept", "hestia_rpc_accept")
        .compile("ggml-rpc-hestia");
}

/// See `engine::pages` and `engine::kernels`.
fn wrap_functions() {
    let target = |key: &str| std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    if target("OS") != "linux" {
        return;
    }
    println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ggml_backend_buffer_clear");
    let has = |wanted: &str| target("FEATURE").split(',').any(|feature| feature == wanted);
    let levels = [("avx512", ["avx512vnni", "avx512bw", "avx512vl"]), ("avx2", ["avx2", "fma", "f16c"])];
    if let Some((level, _)) = levels.into_iter().find(|(_, features)| features.iter().copied().all(has)) {
        println!("cargo::rustc-cfg=own_kernels");
        println!("cargo::rustc-cfg=own_kernels=\"{level}\"");
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ggml_cpu_extra_compute_forward");
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(own_kernels, values(none(), \"avx2\", \"avx512\"))");
    compile_rpc();
    wrap_functions();
}
