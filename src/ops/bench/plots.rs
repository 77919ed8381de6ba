//! A run's plots, as SVG.

use std::ops::Range;

use anyhow::Result;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use serde::Serialize;

use super::results::{Row, Run};
use super::verdict::dominates;

const SIZE: (u32, u32) = (640, 420);
const FRONT: RGBColor = RGBColor(194, 80, 10);
const BEHIND: RGBColor = RGBColor(120, 128, 142);
const LINES: [RGBColor; 10] = [
    FRONT,
    RGBColor(0, 114, 178),
    RGBColor(0, 140, 100),
    RGBColor(150, 70, 160),
    RGBColor(200, 150, 0),
    RGBColor(30, 30, 30),
    RGBColor(200, 60, 110),
    RGBColor(70, 170, 220),
    RGBColor(110, 80, 40),
    BEHIND,
];
/// Divergence is drawn on a log scale, and anything less, such as the reference's zero, is drawn here.
const LEAST_DIVERGENCE: f64 = 1e-4;

#[derive(Serialize)]
pub struct Plot {
    pub title: String,
    pub file: String,
    pub svg: String,
}

type Point = (f64, f64);
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;

pub fn all(run: &Run) -> Result<Vec<Plot>> {
    let rows: Vec<_> = run.rows.iter().filter(|row| row.error.is_none()).collect();
    let Some(depth) = rows.iter().map(|row| row.depth).max() else { return Ok(Vec::new()) };
    let deepest: Vec<_> = rows.iter().copied().filter(|row| row.depth == depth).collect();
    let megabytes = |row: &Row| row.file_bytes.unwrap_or(0) as f64 / 1e6;
    let speed = |row: &Row| row.decode_tps.unwrap_or(0.0);
    let rate = format!("Tokens written a second, at depth {depth}");
    Ok(vec![
        quality(run, &deepest, ["Quality against size", "File size, MB"], megabytes, 1.0)?,
        quality(run, &deepest, ["Quality against speed", &rate], speed, -1.0)?,
        by_depth(run, &rows)?,
    ])
}

/// With room on the right for labels.
fn spans(points: &[Point]) -> [Range<f64>; 2] {
    let span = |values: Vec<f64>, after: f64| {
        let (least, most) = values.iter().fold((f64::MAX, f64::MIN), |(least, most), x| (least.min(*x), most.max(*x)));
        let width = (most - least).max(most.abs() / 10.0).max(0.1);
        least - 0.08 * width..most + after * width
    };
    [span(points.iter().map(|point| point.0).collect(), 0.3), span(points.iter().map(|point| point.1).collect(), 0.1)]
}

fn draw(
    [title, x, y]: [&str; 3],
    points: &[Point],
    is_log: bool,
    body: impl FnOnce(&mut Chart) -> Result<()>,
) -> Result<Plot> {
    let (mut svg, [across, up]) = (String::new(), spans(points));
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area);
        chart.caption(title, ("sans-serif", 21)).margin(12).x_label_area_size(44).y_label_area_size(72);
        let mut chart = chart.build_cartesian_2d(across, up)?;
        let number = |value: &f64| crate::base::text::number(*value);
        let power = |value: &f64| format!("{:.*}", (1.0 - value.floor()).max(0.0) as usize, 10f64.powf(*value));
        let mut mesh = chart.configure_mesh();
        mesh.x_desc(x).y_desc(y).x_labels(7).y_labels(6).max_light_lines(0).bold_line_style(BLACK.mix(0.08));
        mesh.label_style(("sans-serif", 15))
            .x_label_formatter(&number)
            .y_label_formatter(if is_log { &power } else { &number })
            .draw()?;
        body(&mut chart)?;
        area.present()?;
    }
    Ok(Plot { title: title.into(), file: format!("{}.svg", title.to_lowercase().replace(' ', "-")), svg })
}

/// Writes each label beside its point, lower down where it would cover another.
fn label(chart: &mut Chart, mut labels: Vec<(Point, String, RGBColor)>) -> Result<()> {
    labels.sort_by(|a, b| b.0.1.total_cmp(&a.0.1));
    let mut taken: Vec<(Range<i32>, i32)> = Vec::new();
    for (point, text, colour) in labels {
        let ((x, y), width) = (chart.backend_coord(&point), 8 * text.chars().count() as i32);
        let is_free = |top: &i32| {
            !taken.iter().any(|(span, other)| span.start < x + width && x < span.end && (top - other).abs() < 13)
        };
        let top = (y - 12..).find(is_free).unwrap_or(y);
        taken.push((x..x + width, top));
        let words = Text::new(text, (7, top - y), ("sans-serif", 15).into_font().color(&colour));
        chart.draw_series([EmptyElement::at(point) + words])?;
    }
    Ok(())
}

/// `cost` is 1 where less is better along the bottom, and -1 where more is.
fn quality(
    run: &Run,
    rows: &[&Row],
    [title, name]: [&str; 2],
    across: impl Fn(&Row) -> f64,
    cost: f64,
) -> Result<Plot> {
    let is_log = run.reference.is_some();
    let up = |row: &Row| row.kl_divergence.map(|kl| kl.max(LEAST_DIVERGENCE).log10()).or(row.perplexity).unwrap_or(0.0);
    let points: Vec<_> = rows.iter().map(|row| (across(row), up(row))).collect();
    let is_front = |(x, y): &Point| !points.iter().any(|other| dominates([cost * other.0, other.1], [cost * x, *y]));
    let colour = |point: &Point| if is_front(point) { FRONT } else { BEHIND };
    let measure =
        if is_log { "KL divergence, 0.0001 or more (lower is better)" } else { "Perplexity (lower is better)" };
    draw([title, &format!("{name}. The line is the Pareto front."), measure], &points, is_log, |chart| {
        let mut front: Vec<_> = points.iter().copied().filter(is_front).collect();
        front.sort_by(|a, b| a.0.total_cmp(&b.0));
        chart.draw_series(LineSeries::new(front, FRONT.mix(0.5).stroke_width(2)))?;
        chart.draw_series(points.iter().map(|point| Circle::new(*point, 4, colour(point).filled())))?;
        label(
            chart,
            points.iter().zip(rows).map(|(point, row)| (*point, row.label(&run.rows), colour(point))).collect(),
        )
    })
}

fn by_depth(run: &Run, rows: &[&Row]) -> Result<Plot> {
    let mut lines: Vec<(String, Vec<Point>)> = Vec::new();
    for row in rows {
        let (name, point) = (row.label(&run.rows), (row.depth as f64, row.decode_tps.unwrap_or(0.0)));
        match lines.iter_mut().find(|(other, _)| *other == name) {
            Some((_, points)) => points.push(point),
            None => lines.push((name, vec![point])),
        }
    }
    lines.iter_mut().for_each(|(_, points)| points.sort_by(|a, b| a.0.total_cmp(&b.0)));
    let all: Vec<_> = lines.iter().flat_map(|(_, points)| points.clone()).collect();
    draw(["Speed against depth", "Tokens in the cache", "Tokens written a second"], &all, false, |chart| {
        let mut labels = Vec::new();
        for ((name, points), colour) in lines.into_iter().zip(LINES.into_iter().cycle()) {
            labels.push((points[points.len() - 1], name, colour));
            chart.draw_series(LineSeries::new(points, colour.filled().stroke_width(2)).point_size(3))?;
        }
        label(chart, labels)
    })
}
