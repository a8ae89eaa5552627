//! Draws the ratio to the best MPI against size, one panel for each collective.
//!
//! There is no background, and every colour is a mid-tone, so the chart reads on light and dark pages.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::cases::{self, Case, Input};
use super::report::{Report, Series, size_label};

const INK: RGBColor = RGBColor(125, 133, 144);
const COLUMNS: usize = 3;
const PANEL: (u32, u32) = (320, 200);
const HEADING: u32 = 56;

pub(super) fn draw(report: &Report, path: &Path) -> Result<()> {
    let panels: Vec<_> = report
        .series
        .chunk_by(|a, b| a.case == b.case)
        .filter(|panel| !matches!(panel[0].case, Case::MemAlloc | Case::Bf16 | Case::F16))
        .collect();
    let rows = panels.len().div_ceil(COLUMNS);
    let size = (PANEL.0 * COLUMNS as u32, HEADING + PANEL.1 * rows as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    let (heading, grid) = page.split_vertically(HEADING);

    let title = "Speed relative to the best of Open MPI (UCX, UCC) and Intel MPI: f32, 2 ranks, host memory";
    heading.draw_text(title, &text(21, INK), (12, 8))?;
    for (input, x) in [(Input::Unchanged, 12), (Input::Rewritten, 190)] {
        heading.draw(&PathElement::new([(x, 42), (x + 24, 42)], colour(input).stroke_width(3)))?;
        heading.draw_text(
            &format!("input {}", cases::name(input)),
            &text(17, colour(input)),
            (x + 32, 36),
        )?;
    }
    heading.draw_text(
        "Figures are geometric means. Above 1× is faster than MPI.",
        &text(17, INK),
        (370, 36),
    )?;

    // One scale for all panels, in powers of two.
    let ratios = panels.iter().copied().flatten().flat_map(|series| &series.best_rivals);
    let (low, high) = ratios
        .map(|point| point.ratio.log2())
        .fold((-0.5, 2.0), |(low, high), ratio| (ratio.min(low), ratio.max(high)));
    for (area, panel) in grid.split_evenly((rows, COLUMNS)).iter().zip(panels) {
        draw_panel(area, panel, low - 0.1, high + 0.1)?;
    }
    Ok(page.present()?)
}

/// Both axes hold base-2 logarithms.
fn draw_panel(area: &DrawingArea<SVGBackend, Shift>, panel: &[Series], low: f64, high: f64) -> Result<()> {
    let (left, right) = (2.5, 28.5);
    let mut chart = ChartBuilder::on(area)
        .margin_top(30)
        .margin_left(40)
        .margin_right(24)
        .margin_bottom(28)
        .build_cartesian_2d(left..right, low..high)?;
    let label = |text_of: String, at: (f64, f64), offset: (i32, i32)| {
        EmptyElement::at(at) + Text::new(text_of, offset, text(15, INK))
    };
    for power in low.ceil() as i32..=high.floor() as i32 {
        let (y, weight) = (f64::from(power), if power == 0 { 1.0 } else { 0.25 });
        chart.draw_series(LineSeries::new([(left, y), (right, y)], INK.mix(weight)))?;
        chart.plotting_area().draw(&label(format!("{}×", y.exp2()), (left, y), (-28, -5)))?;
    }
    for power in [3, 9, 15, 21, 28] {
        let (x, size) = (f64::from(power), size_label(1 << power));
        chart.draw_series(LineSeries::new([(x, low), (x, high)], INK.mix(0.25)))?;
        let offset = (-3 * size.len() as i32, 6);
        chart.plotting_area().draw(&label(size, (x, low), offset))?;
    }

    let case = panel[0].case;
    let title = if case == Case::Crowded { "all_reduce, 8 ranks, 2 cores".into() } else { cases::name(case) };
    area.draw_text(&title, &text(18, INK), (40, 12))?;
    for (series, place) in panel.iter().rev().zip(0..) {
        let colour = colour(series.input);
        let points = series.best_rivals.iter().map(|best| ((best.bytes as f64).log2(), best.ratio.log2()));
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?;
        let mean = format!("{:.2}×", series.geometric_mean);
        area.draw_text(&mean, &text(17, colour), (PANEL.0 as i32 - 64 - 50 * place, 12))?;
    }
    Ok(())
}

fn colour(input: Input) -> RGBColor {
    match input {
        Input::Unchanged => RGBColor(56, 139, 230),
        Input::Rewritten => RGBColor(219, 109, 40),
    }
}

fn text(size: u32, colour: RGBColor) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&colour)
}
