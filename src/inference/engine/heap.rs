//! Giving memory back to the system: what has been freed, which glibc keeps, and the pages of code that has run.

/// Has all threads share one heap, the only kind that can be given back whole. Call it before they start.
pub fn share() {
    // SAFETY: it only sets a parameter of the allocator.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn give_back() {
    // SAFETY: it touches only memory that is free, or that can be read from its file again.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::malloc_trim(0);
        libc::dl_iterate_phdr(Some(release_code), std::ptr::null_mut());
    }
}

/// Lets go of the segments of a loaded program or library that are never written to.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
unsafe extern "C" fn release_code(object: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> libc::c_int {
    // SAFETY: the loader describes an object that it keeps mapped during the call, and only whole pages of a segment go.
    unsafe {
        let (object, page) = (&*object, libc::sysconf(libc::_SC_PAGESIZE) as usize);
        let segments = std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
        for segment in segments.iter().filter(|one| one.p_type == libc::PT_LOAD && one.p_flags & libc::PF_W == 0) {
            let at = (object.dlpi_addr as usize).wrapping_add(segment.p_vaddr as usize);
            let (from, to) = (at.next_multiple_of(page), (at + segment.p_filesz as usize) / page * page);
            libc::madvise(from as _, to.saturating_sub(from), libc::MADV_DONTNEED);
        }
    }
    0
}
