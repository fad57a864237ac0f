//! Time and memory against targets, as an SVG.

use std::path::Path;

use anyhow::Result;
use plotters::{coord::Shift, prelude::*};

const HUB: RGBColor = RGBColor(0x1f, 0x6f, 0xb5);
const FLOOR: RGBColor = RGBColor(0x80, 0x80, 0x80);
const FONT: (&str, u32) = ("sans-serif", 16);

/// The medians for one size of fleet.
#[derive(Clone, Copy)]
pub struct Point {
    pub targets: usize,
    pub floor: f64,
    pub seconds: f64,
    pub mebibytes: f64,
}

type Line = (&'static str, RGBColor, fn(&Point) -> f64);

pub fn write(path: &Path, points: &[Point]) -> Result<()> {
    let page = SVGBackend::new(path, (900, 340)).into_drawing_area();
    page.fill(&WHITE)?;
    let (left, right) = page.split_horizontally(450);
    let times: [Line; 2] = [("All ready", HUB, |point| point.seconds), ("Floor", FLOOR, |point| point.floor)];
    chart(&left, "Seconds", points, &times)?;
    chart(&right, "MiB", points, &[("Peak memory with children", HUB, |point| point.mebibytes)])?;
    Ok(page.present()?)
}

fn chart(area: &DrawingArea<SVGBackend, Shift>, unit: &str, points: &[Point], lines: &[Line]) -> Result<()> {
    let values = lines.iter().flat_map(|(_, _, value)| points.iter().map(value));
    let (most, highest) = (points.iter().map(|point| point.targets).max().unwrap_or(1), values.fold(0.0, f64::max));
    // Both axes are of floats: plotters never finishes laying out an axis of integers that has no light lines.
    let mut chart = ChartBuilder::on(area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(55)
        .build_cartesian_2d(0.0..most as f64 * 1.05, 0.0..highest * 1.15)?;
    let mut mesh = chart.configure_mesh();
    mesh.x_desc("Targets").y_desc(unit).label_style(FONT).x_labels(6).y_labels(6).max_light_lines(0);
    let whole = |value: &f64| format!("{value:.0}");
    mesh.x_label_formatter(&whole).y_label_formatter(&whole).draw()?;
    for &(label, colour, value) in lines {
        let line =
            LineSeries::new(points.iter().map(|at| (at.targets as f64, value(at))), colour.filled().stroke_width(2));
        let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
        chart.draw_series(line.point_size(3))?.label(label).legend(key);
    }
    Ok(chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?)
}
