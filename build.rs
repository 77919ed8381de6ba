//! Adds to the llama.cpp that `llama-cpp-sys-2` has built: its RPC back end, and our own code in front of some of ggml's.

use std::path::PathBuf;

fn target(key: &str) -> String {
    std::env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default()
}

fn llama_root() -> PathBuf {
    std::env::var_os("DEP_LLAMA_ROOT").expect("llama-cpp-sys-2 says where it has built").into()
}

/// A C++ build that sees ggml's own headers, and the folder of ggml's sources.
fn beside_ggml() -> (cc::Build, PathBuf) {
    let cache = std::fs::read_to_string(llama_root().join("build/CMakeCache.txt")).expect("CMake leaves its cache");
    let source = cache.lines().find_map(|line| line.strip_prefix("CMAKE_HOME_DIRECTORY:INTERNAL="));
    let ggml = PathBuf::from(source.expect("the cache names the sources")).join("ggml");
    let mut build = cc::Build::new();
    if target("ENV") == "msvc" {
        build.flag("/EHsc");
    }
    build
        .cpp(true)
        .std("c++17")
        .warnings(false)
        .define("NDEBUG", None)
        .includes([ggml.join("include"), ggml.join("src")]);
    (build, ggml.join("src"))
}

/// `llama-cpp-sys-2` ships the sources, but has no feature for them, and an environment variable would not reach `cargo install`.
fn compile_rpc() {
    let (mut build, sources) = beside_ggml();
    if target("FAMILY") == "unix" {
        // See `llama::rpc_sockets`.
        build.define("socket", "hestia_rpc_socket").define("accept", "hestia_rpc_accept");
    }
    build
        .files(["ggml-rpc.cpp", "transport.cpp"].map(|name| sources.join("ggml-rpc").join(name)))
        .compile("ggml-rpc-hestia");
}

/// See `engine::head`.
fn name_head_functions() {
    const NAMES: &str = "src/inference/engine/head.cpp";
    println!("cargo::rerun-if-changed={NAMES}");
    let (mut build, sources) = beside_ggml();
    build
        .includes(["../../include", "../../src"].map(|folder| sources.join(folder)))
        .file(NAMES)
        .compile("hestia-head");
}

/// See `engine::kernels`.
fn hook_kernels() {
    const HOOK: &str = "src/inference/engine/kernels/hook.cpp";
    let has = |wanted: &str| target("FEATURE").split(',').any(|feature| feature == wanted);
    let levels = [("avx512", ["avx512vnni", "avx512bw", "avx512vl"]), ("avx2", ["avx2", "fma", "f16c"])];
    if let Some((level, _)) = levels.into_iter().find(|(_, features)| features.iter().copied().all(has)) {
        println!("cargo::rustc-cfg=own_kernels");
        println!("cargo::rustc-cfg=own_kernels=\"{level}\"");
        println!("cargo::rerun-if-changed={HOOK}");
        let (mut build, sources) = beside_ggml();
        build.include(sources.join("ggml-cpu")).file(HOOK).compile("hestia-kernels");
    }
}

/// Windows gives the main thread an eighth of the stack that the others do.
fn link_for_windows() {
    const STACK: u32 = 8 << 20;
    match (&*target("OS"), &*target("ENV")) {
        ("windows", "msvc") => println!("cargo::rustc-link-arg-bins=/STACK:{STACK}"),
        ("windows", _) => {
            println!("cargo::rustc-link-arg-bins=-Wl,--stack,{STACK}");
            link_for_mingw();
        }
        _ => {}
    }
}

/// There ggml's archives lack the `lib` by which `llama-cpp-sys-2` finds them, and that crate names no C++ library.
fn link_for_mingw() {
    // Found first, these keep the runtime in the program. As DLLs they would have thread-local storage apart from ggml's.
    let runtime = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo names a folder"));
    for name in ["libstdc++.a", "libgomp.a", "libssp.a", "libpthread.a"] {
        let mut compiler = cc::Build::new().cpp(true).get_compiler().to_command();
        let found = compiler.arg(format!("-print-file-name={name}")).output().expect("the compiler runs");
        std::fs::copy(String::from_utf8_lossy(&found.stdout).trim(), runtime.join(name))
            .expect("MinGW has its static libraries");
    }
    println!("cargo::rustc-link-search=native={}", runtime.display());
    let own = std::fs::read_dir(llama_root().join("lib")).expect("llama.cpp has been installed").flatten();
    let own = own.filter(|entry| entry.file_name().to_string_lossy().starts_with("ggml"));
    let system =
        "stdc++ ssp gomp pthread gcc_eh gcc mingwex mingw32 msvcrt advapi32 ws2_32 shell32 kernel32".split(' ');
    let all = own.map(|entry| entry.path().display().to_string()).chain(system.map(|name| format!("-l{name}")));
    for argument in ["-Wl,--start-group".into()].into_iter().chain(all).chain(["-Wl,--end-group".into()]) {
        println!("cargo::rustc-link-arg={argument}");
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(own_kernels, values(none(), \"avx2\", \"avx512\"))");
    compile_rpc();
    name_head_functions();
    hook_kernels();
    if target("OS") == "linux" {
        // See `engine::pages`.
        println!("cargo::rustc-link-arg-bins=-Wl,--wrap=ggml_backend_buffer_clear");
    }
    link_for_windows();
}
