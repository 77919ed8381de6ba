//! Series of points as a picture. plotters lays it out, and resvg sets its text in the system's fonts, in any script.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use plotters::prelude::*;
use resvg::usvg::fontdb::Family;
use resvg::{tiny_skia, usvg};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::base::text::{number, one_line, printable};

const SIZE: (u32, u32) = (900, 560);
const LEGEND_WIDTH: u32 = 170;
const FONT: (&str, u32) = ("sans-serif", 18);
const SECONDS_A_DAY: f64 = 86_400.0;
/// A line with more points than this has no marks on them.
const MOST_MARKED: usize = 100;
pub const COLOURS: [u32; 12] = [
    0x1f77b4, 0xff7f0e, 0x2ca02c, 0xd62728, 0x9467bd, 0x8c564b, 0xe377c2, 0xad494a, 0xbcbd22, 0x17becf, 0x393b79,
    0x637939,
];
pub const MOST_SERIES: usize = COLOURS.len();

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    #[default]
    Line,
    Scatter,
    Bar,
}

/// What the places along the bottom stand for.
pub enum Axis {
    Numbers,
    /// Since 1970.
    Days,
    Names(Vec<String>),
}

pub struct Chart {
    pub kind: Kind,
    pub axis: Axis,
    /// Along the bottom, and up the side.
    pub labels: [String; 2],
    pub series: Vec<(String, Vec<(f64, f64)>)>,
}

fn label(text: &str, most: usize) -> String {
    printable(&one_line(text, most))
}

fn figure(value: f64) -> String {
    let is_plain = value == 0.0 || (1e-3..1e8).contains(&value.abs());
    if is_plain { number(value) } else { format!("{value:.2e}") }
}

fn span(values: impl Iterator<Item = f64>) -> Result<Range<f64>> {
    let (least, most) = values.fold((f64::MAX, f64::MIN), |(least, most), own| (own.min(least), own.max(most)));
    let size = least.abs().max(most.abs());
    ensure!(size < 1e150, "its values are too large to draw");
    let margin = if most - least > (1e-9 * size).max(1e-150) { 0.05 * (most - least) } else { (0.1 * size).max(1.0) };
    Ok(least - margin..most + margin)
}

impl Axis {
    pub fn day(text: &str) -> Option<f64> {
        let time = jiff::tz::TimeZone::UTC.to_timestamp(text.parse().ok()?).ok()?;
        Some(time.as_second() as f64 / SECONDS_A_DAY)
    }

    fn tick(&self, at: f64) -> String {
        match self {
            Self::Numbers => Some(figure(at)),
            _ if (at - at.round()).abs() > 1e-6 => None,
            Self::Days => Timestamp::from_second((at.round() * SECONDS_A_DAY) as i64)
                .ok()
                .map(|day| day.strftime("%F").to_string()),
            Self::Names(names) => names.get(at.round() as usize).map(|name| label(name, 22)),
        }
        .unwrap_or_default()
    }
}

impl Chart {
    fn svg(&self) -> Result<String> {
        let (mut svg, points) = (String::new(), || self.series.iter().flat_map(|own| &own.1));
        let up = span(points().map(|point| point.1).chain((self.kind == Kind::Bar).then_some(0.0)))?;
        let (across, ticks, is_crowded) = match &self.axis {
            Axis::Names(names) => {
                let widest = names.iter().map(|name| console::measure_text_width(name)).max().unwrap_or(0);
                (-0.5..names.len() as f64 - 0.5, names.len() + 1, (widest + 1) * names.len() > 70)
            }
            _ => (span(points().map(|point| point.0))?, 7, false),
        };
        let whole = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        whole.fill(&WHITE)?;
        let (area, legend) = whole.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let mut chart = ChartBuilder::on(&area);
        chart.margin(16).x_label_area_size(if is_crowded { 200 } else { 52 }).y_label_area_size(96);
        let mut chart = chart.build_cartesian_2d(across, up)?;
        (chart.configure_mesh().max_light_lines(0).bold_line_style(BLACK.mix(0.08)))
            .label_style(FONT)
            .axis_desc_style(FONT)
            .x_labels(ticks)
            .x_desc(label(&self.labels[0], 70))
            .y_desc(label(&self.labels[1], 50))
            .x_label_formatter(&|at| if is_crowded { String::new() } else { self.axis.tick(*at) })
            .y_label_formatter(&|at| figure(*at))
            .draw()?;
        // plotters would centre a name that is turned on its tick.
        for at in (0..ticks as u32 - 1).map(f64::from).filter(|_| is_crowded) {
            let (x, y) = chart.backend_coord(&(at, chart.y_range().start));
            let turned = FONT.into_font().transform(FontTransform::Rotate90);
            whole.draw(&Text::new(self.axis.tick(at), (x + 6, y + 10), turned))?;
        }
        let width = 0.8 / self.series.len() as f64;
        for (((name, points), colour), at) in self.series.iter().zip(COLOURS).zip(0..) {
            let [_, red, green, blue] = colour.to_be_bytes();
            let (colour, left, top) = (RGBColor(red, green, blue), f64::from(at) * width - 0.4, 24 + 26 * at);
            let bar = |(x, y): &(f64, f64)| Rectangle::new([(x + left, 0.0), (x + left + width, *y)], colour.filled());
            let marks = if points.len() > MOST_MARKED { 0 } else { 3 };
            let line = || LineSeries::new(points.iter().copied(), colour.filled().stroke_width(2)).point_size(marks);
            match self.kind {
                Kind::Line => chart.draw_series(line())?,
                Kind::Scatter => {
                    chart.draw_series(points.iter().map(|point| Circle::new(*point, 3, colour.filled())))?
                }
                Kind::Bar => chart.draw_series(points.iter().map(bar))?,
            };
            legend.draw(&Rectangle::new([(0, top), (14, top + 14)], colour.filled()))?;
            legend.draw(&Text::new(label(name, 20), (22, top + 2), FONT))?;
        }
        whole.present()?;
        drop(chart);
        drop((area, legend, whole));
        Ok(svg)
    }

    pub fn png(&self) -> Result<Vec<u8>> {
        let mut fonts = usvg::fontdb::Database::new();
        fonts.load_system_fonts();
        // The name that the system gives for it may be of a font that is not there.
        if fonts.query(&usvg::fontdb::Query { families: &[Family::SansSerif], ..Default::default() }).is_none() {
            let names = fonts.faces().flat_map(|face| face.families.first()).map(|family| family.0.clone());
            let plainest = names.min_by_key(|name| (!name.ends_with("Sans"), name.clone()));
            fonts
                .set_sans_serif_family(plainest.context("this machine has no font; install one, such as DejaVu Sans")?);
        }
        let mut picture = tiny_skia::Pixmap::new(SIZE.0, SIZE.1).context("the picture has no size")?;
        let fonts = usvg::FontdbResolver::new(move || fonts);
        let resolvers = usvg::Resolvers { font: &fonts, ..Default::default() };
        let tree = usvg::Tree::from_str(&self.svg()?, &Default::default(), &resolvers)?;
        resvg::render(&tree, Default::default(), &mut picture.as_mut());
        Ok(picture.encode_png()?)
    }
}
