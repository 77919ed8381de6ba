//! ggml's conversions between F32, F16 and BF16.

use llama_cpp_sys_2 as sys;

/// `bytes` as another of those types, or `None` if a value is not finite in it.
pub fn convert_floats(bytes: &[u8], from: sys::ggml_type, to: sys::ggml_type) -> Option<Vec<u8>> {
    let width = |kind| match kind {
        sys::GGML_TYPE_F32 => Some(4),
        sys::GGML_TYPE_F16 | sys::GGML_TYPE_BF16 => Some(2),
        _ => None,
    };
    let count = bytes.len() / width(from)?;
    let (read, written) = (count * width(from)?, count * width(to)?);
    let (mut narrow, mut wide) = (vec![0f32; count], vec![0f32; count]);
    // SAFETY: each buffer is aligned for, and has room for, `count` values of any of the three types.
    unsafe {
        let input = if from == sys::GGML_TYPE_F32 { &mut wide } else { &mut narrow };
        std::ptr::copy_nonoverlapping(bytes.as_ptr(), input.as_mut_ptr().cast(), read);
        if from != sys::GGML_TYPE_F32 {
            (*sys::ggml_get_type_traits(from)).to_float?(narrow.as_ptr().cast(), wide.as_mut_ptr(), count as i64);
        }
        if to == sys::GGML_TYPE_F32 {
            narrow = wide;
        } else {
            (*sys::ggml_get_type_traits(to)).from_float_ref?(wide.as_ptr(), narrow.as_mut_ptr().cast(), count as i64);
        }
        sys::ggml_validate_row_data(to, narrow.as_ptr().cast(), written)
            .then(|| std::slice::from_raw_parts(narrow.as_ptr().cast(), written).to_vec())
    }
}
