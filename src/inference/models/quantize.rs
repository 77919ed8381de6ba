//! llama.cpp's quantizer.

use std::ffi::CString;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use llama_cpp_sys_2 as sys;

use super::gguf::{self, Header};

/// What the quantizer may hold of a tensor at once, beside the mapped tensor itself.
const WORKING_BYTES: usize = 128 << 20;

/// The types that need no importance matrix, with llama.cpp's number for each, and about how many bits a weight takes.
const TYPES: &[(&str, sys::llama_ftype, f64)] = &[
    ("F32", sys::LLAMA_FTYPE_ALL_F32, 32.0),
    ("F16", sys::LLAMA_FTYPE_MOSTLY_F16, 16.0),
    ("BF16", sys::LLAMA_FTYPE_MOSTLY_BF16, 16.0),
    ("Q8_0", sys::LLAMA_FTYPE_MOSTLY_Q8_0, 8.5),
    ("Q6_K", sys::LLAMA_FTYPE_MOSTLY_Q6_K, 6.6),
    ("Q5_K_M", sys::LLAMA_FTYPE_MOSTLY_Q5_K_M, 5.7),
    ("Q5_K_S", sys::LLAMA_FTYPE_MOSTLY_Q5_K_S, 5.6),
    ("Q5_1", sys::LLAMA_FTYPE_MOSTLY_Q5_1, 6.1),
    ("Q5_0", sys::LLAMA_FTYPE_MOSTLY_Q5_0, 5.6),
    ("Q4_K_M", sys::LLAMA_FTYPE_MOSTLY_Q4_K_M, 4.9),
    ("Q4_K_S", sys::LLAMA_FTYPE_MOSTLY_Q4_K_S, 4.7),
    ("Q4_1", sys::LLAMA_FTYPE_MOSTLY_Q4_1, 5.1),
    ("Q4_0", sys::LLAMA_FTYPE_MOSTLY_Q4_0, 4.7),
    ("IQ4_NL", sys::LLAMA_FTYPE_MOSTLY_IQ4_NL, 4.7),
    ("IQ4_XS", sys::LLAMA_FTYPE_MOSTLY_IQ4_XS, 4.5),
    ("Q3_K_L", sys::LLAMA_FTYPE_MOSTLY_Q3_K_L, 4.3),
    ("Q3_K_M", sys::LLAMA_FTYPE_MOSTLY_Q3_K_M, 4.0),
    ("Q3_K_S", sys::LLAMA_FTYPE_MOSTLY_Q3_K_S, 3.6),
    ("IQ3_M", sys::LLAMA_FTYPE_MOSTLY_IQ3_M, 3.8),
    ("IQ3_S", sys::LLAMA_FTYPE_MOSTLY_IQ3_S, 3.7),
    ("Q2_K", sys::LLAMA_FTYPE_MOSTLY_Q2_K, 3.2),
];

pub fn bits_per_weight(quant: &str) -> Result<f64> {
    Ok(find(quant)?.2)
}

pub fn file_type(quant: &str) -> Result<sys::llama_ftype> {
    Ok(find(quant)?.1)
}

pub fn is_unquantized(header: &Header) -> bool {
    header.file_type().is_none_or(|own| TYPES[..3].iter().any(|(_, kind, _)| u64::from(*kind) == own))
}

fn find(quant: &str) -> Result<&(&str, sys::llama_ftype, f64)> {
    let known = TYPES.iter().find(|(name, ..)| name.eq_ignore_ascii_case(quant));
    known.with_context(|| {
        let names: Vec<_> = TYPES.iter().map(|(name, ..)| *name).collect();
        format!("Hestia cannot make {quant}. Choose one of {}", names.join(", "))
    })
}

pub fn quantize(input: &Path, quant: &str, output: &Path, threads: u32) -> Result<()> {
    let kind = file_type(quant)?;
    ensure!(!output.exists(), "{} already exists. Remove it or choose another name.", output.display());
    ensure!(
        is_unquantized(&Header::read(input)?),
        "{} is already quantized, and doing it twice loses quality. Start from an F16 file.",
        input.display()
    );
    crate::inference::llama::backend()?;
    let draft = super::draft_of(output)?;
    let c_path = |path: &Path| CString::new(path.as_os_str().as_encoded_bytes());
    let (from, to) = (c_path(&gguf::parts(input)[0])?, c_path(draft.path())?);
    // SAFETY: the paths are NUL-terminated and outlive the call; the other pointers stay null.
    let status = unsafe {
        let mut params = sys::llama_model_quantize_default_params();
        params.ftype = kind;
        params.nthread = threads as i32;
        params.max_buf_size = WORKING_BYTES;
        sys::llama_model_quantize(from.as_ptr(), to.as_ptr(), &params)
    };
    ensure!(
        status == 0,
        "Quantizing {} failed ({}). Check the free disk space.",
        input.display(),
        crate::inference::llama::take_errors()
    );
    draft.as_file().sync_all()?;
    draft.persist(output)?;
    Ok(())
}
