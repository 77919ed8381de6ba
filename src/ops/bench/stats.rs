//! Figures with their uncertainty. Intervals are at 95%.

use serde::{Deserialize, Serialize};

const Z: f64 = 1.96;
/// Repeats in one process understate how much speed varies between processes, so noise counts as at least this share.
const LEAST_NOISE: f64 = 0.03;

/// A figure, give or take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub value: f64,
    pub spread: f64,
}

impl Figure {
    /// Of repeated timings: the median, and half their range.
    pub fn median(mut values: Vec<f64>) -> Self {
        values.sort_by(f64::total_cmp);
        let (Some(least), Some(most), count) = (values.first(), values.last(), values.len()) else {
            return Self::default();
        };
        Self { value: (values[count / 2] + values[(count - 1) / 2]) / 2.0, spread: (most - least) / 2.0 }
    }

    /// Of many samples: the mean, and half its interval.
    pub fn mean(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let value = values.iter().sum::<f64>() / count;
        let variance = values.iter().map(|x| (x - value).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        Self { value, spread: Z * (variance / count).sqrt() }
    }

    pub fn overlaps(self, other: Self) -> bool {
        (self.value - other.value).abs() <= self.spread + other.spread
    }

    /// Whether two timings differ by no more than their noise.
    pub fn ties(self, other: Self) -> bool {
        self.overlaps(other) || (self.value - other.value).abs() <= LEAST_NOISE * self.value.max(other.value)
    }
}

/// So many right out of so many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Share {
    pub right: usize,
    pub total: usize,
}

impl Share {
    pub fn of(outcomes: impl IntoIterator<Item = bool>) -> Self {
        outcomes
            .into_iter()
            .fold(Self::default(), |sum, ok| Self { right: sum.right + usize::from(ok), total: sum.total + 1 })
    }

    pub fn value(self) -> f64 {
        self.right as f64 / self.total.max(1) as f64
    }

    /// Wilson's.
    pub fn interval(self) -> [f64; 2] {
        let (share, count) = (self.value(), self.total.max(1) as f64);
        let reach = Z * (share * (1.0 - share) / count + Z * Z / (4.0 * count * count)).sqrt();
        [-reach, reach].map(|side| ((share + Z * Z / (2.0 * count) + side) / (1.0 + Z * Z / count)).clamp(0.0, 1.0))
    }
}

/// Such as `85% (71–93)`.
pub fn percent(value: f64, [low, high]: [f64; 2]) -> String {
    format!("{:.0}% ({:.0}–{:.0})", 100.0 * value, 100.0 * low, 100.0 * high)
}

impl std::fmt::Display for Share {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} of {}, {}", self.right, self.total, percent(self.value(), self.interval()))
    }
}
