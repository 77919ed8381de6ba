//! Half a minute of sound as the logarithms of its mel spectrum.

use std::f32::consts::TAU;

use anyhow::Result;
use candle_core::{Device, Tensor};

use super::{RATE, WINDOW};

/// The samples of one frame, and those from one frame to the next.
const N_FFT: usize = 400;
const HOP_LENGTH: usize = 160;
const N_FRAMES: usize = WINDOW / HOP_LENGTH;
const BINS: usize = N_FFT / 2 + 1;

/// Slaney's scale: linear up to 1 kHz, which is 15 mel, and logarithmic above.
fn hertz(mel: f32) -> f32 {
    if mel < 15.0 { mel * 200.0 / 3.0 } else { 1000.0 * 6.4_f32.powf((mel - 15.0) / 27.0) }
}

pub struct Mel {
    /// A frame times this gives the real parts of its windowed transform, and then the imaginary ones.
    waves: Tensor,
    filters: Tensor,
}

impl Mel {
    pub fn new(bands: usize) -> Result<Self> {
        let wave = |at: usize| {
            let (sample, column) = (at / (2 * BINS), at % (2 * BINS));
            let angle = |turns: usize| TAU * (turns % N_FFT) as f32 / N_FFT as f32;
            let (sine, cosine) = angle(sample * (column % BINS)).sin_cos();
            (0.5 - 0.5 * angle(sample).cos()) * if column < BINS { cosine } else { sine }
        };
        let top = 15.0 + 27.0 * (RATE as f32 / 2000.0).log(6.4);
        let filter = |at: usize| {
            let [low, peak, high] = [0, 1, 2].map(|more| hertz(top * (at % bands + more) as f32 / (bands + 1) as f32));
            let own = (at / bands % BINS * RATE) as f32 / N_FFT as f32;
            ((own - low) / (peak - low)).min((high - own) / (high - peak)).max(0.0) * 2.0 / (high - low)
        };
        Ok(Self {
            waves: Tensor::from_iter((0..N_FFT * 2 * BINS).map(wave), &Device::Cpu)?.reshape((N_FFT, ()))?,
            filters: Tensor::from_iter((0..2 * BINS * bands).map(filter), &Device::Cpu)?.reshape(((), bands))?,
        })
    }

    /// Frames by bands. What is shorter is filled up with silence.
    pub fn of(&self, samples: &[f32]) -> Result<Tensor> {
        let sample = |at: usize| samples.get((at / N_FFT * HOP_LENGTH + at % N_FFT).abs_diff(N_FFT / 2));
        let frames = (0..N_FRAMES * N_FFT).map(|at| sample(at).copied().unwrap_or(0.0));
        let frames = Tensor::from_iter(frames, &Device::Cpu)?.reshape(((), N_FFT))?;
        let power = frames.matmul(&self.waves)?.sqr()?.matmul(&self.filters)?;
        let logarithms = (power.maximum(1e-10)?.log()? / std::f64::consts::LN_10)?;
        let loudest = logarithms.max_all()?.to_scalar::<f32>()?;
        Ok(logarithms.maximum(loudest - 8.0)?.affine(0.25, 1.0)?)
    }
}
