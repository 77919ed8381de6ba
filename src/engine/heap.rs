//! Giving freed memory back to the system, which glibc does not do by itself.

/// Has all threads share one heap, the only kind that can be given back whole. Call it before they start.
pub fn share() {
    // SAFETY: it only sets a parameter of the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn give_back() {
    // SAFETY: it touches only memory that is free.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
    }
}
