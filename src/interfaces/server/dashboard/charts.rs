//! Charts without words, which stretch to their box. The style sheet gives them their colours.

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

fn draw(across: f64, top: f64, body: impl FnOnce(&mut Chart) -> Result<()>) -> Result<String> {
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (2000, 400)).into_drawing_area();
        body(&mut ChartBuilder::on(&area).build_cartesian_2d(0.0..across, 0.0..top.max(1e-9))?)?;
        area.present()?;
    }
    Ok(svg.replacen("<svg ", r#"<svg preserveAspectRatio="none" aria-hidden="true" "#, 1))
}

pub fn sparkline(values: &[f64]) -> Result<String> {
    draw(values.len() as f64 - 1.0, values.iter().copied().fold(0.0, f64::max), |chart| {
        let points = values.iter().enumerate().map(|(at, value)| (at as f64, *value));
        Ok(chart.draw_series(LineSeries::new(points, RED)).map(drop)?)
    })
}

/// A bar for each pair, with the second on top of the first.
pub fn stacked(values: &[[f64; 2]]) -> Result<String> {
    draw(values.len() as f64, values.iter().map(|[low, high]| low + high).fold(0.0, f64::max), |chart| {
        for (at, [low, high]) in values.iter().enumerate() {
            let parts = [(0.0, *low, RED), (*low, low + high, BLUE)].into_iter().filter(|(from, to, _)| to > from);
            let bar = |(from, to, colour): (f64, f64, RGBColor)| {
                Rectangle::new([(at as f64 + 0.15, from), (at as f64 + 0.85, to)], colour.filled())
            };
            chart.draw_series(parts.map(bar))?;
        }
        Ok(())
    })
}
