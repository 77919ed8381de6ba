//! A KV cache that takes memory only as it fills.
//!
//! llama.cpp zeroes a whole cache when it makes it, which takes seconds and all of its memory. `build.rs` has the linker
//! send that call here, where the pages are handed back instead: Linux gives zeroed ones when they are first used.

use std::ffi::CStr;

use llama_cpp_sys_2 as sys;

/// The size of a huge page, and a multiple of any other.
const PAGE: usize = 2 << 20;

/// # Safety
///
/// As for `ggml_backend_buffer_clear`: `buffer` is alive, and nothing else is using it.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap_ggml_backend_buffer_clear(buffer: sys::ggml_backend_buffer_t, value: u8) {
    unsafe extern "C" {
        fn __real_ggml_backend_buffer_clear(buffer: sys::ggml_backend_buffer_t, value: u8);
    }
    // SAFETY: a buffer named "CPU" is private, anonymous memory from malloc, and only its own bytes are touched.
    unsafe {
        let size = sys::ggml_backend_buffer_get_size(buffer);
        if value == 0 && size >= 2 * PAGE && CStr::from_ptr(sys::ggml_backend_buffer_name(buffer)) == c"CPU" {
            let start = sys::ggml_backend_buffer_get_base(buffer).cast::<u8>();
            let before = start.addr().next_multiple_of(PAGE) - start.addr();
            let whole = (size - before) / PAGE * PAGE;
            if libc::madvise(start.add(before).cast(), whole, libc::MADV_DONTNEED) == 0 {
                libc::madvise(start.add(before).cast(), whole, libc::MADV_HUGEPAGE);
                start.write_bytes(0, before);
                return start.add(before + whole).write_bytes(0, size - before - whole);
            }
        }
        __real_ggml_backend_buffer_clear(buffer, value);
    }
}
