fn main() -> std::process::ExitCode {
    // Without this, Candle counts the cores again for every product.
    if let (None, Ok(cores)) = (std::env::var_os("RAYON_NUM_THREADS"), std::thread::available_parallelism()) {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var("RAYON_NUM_THREADS", cores.to_string()) };
    }
    hestia::run()
}
