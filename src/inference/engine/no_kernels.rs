//! What stands for `kernels` in a build without AVX2, where llama.cpp does all the work.

pub fn start(_findings: &std::path::Path) {}

pub fn warning() -> Option<String> {
    None
}

pub fn reads_with_own_attention() -> bool {
    false
}
