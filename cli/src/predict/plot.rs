//! Predicted times and bus bandwidths, side by side.

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::coord::ranged1d::{AsRangedCoord, ValueFormatter};
use plotters::prelude::*;

use super::NOTICE;
use super::simulate::{Curve, Point};
use crate::names::in_units;

const FONT: &str = "sans-serif";

/// Okabe and Ito's, which stay apart for colour-blind readers.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
];

fn extremes(curves: &[Curve], value: impl Fn(&Point) -> f64) -> (f64, f64) {
    curves.iter().flat_map(|curve| &curve.points).map(value).minmax().into_option().unwrap_or((1.0, 1.0))
}

fn doublings(point: &Point) -> f64 {
    (point.bytes.max(1) as f64).log2()
}

fn in_time_units(microseconds: &f64) -> String {
    let units = [(1e6, "s"), (1e3, "ms"), (1.0, "µs")];
    let (scale, unit) = units.into_iter().find(|(scale, _)| microseconds * 1.001 >= *scale).unwrap_or((1e-3, "ns"));
    format!("{} {unit}", (microseconds / scale * 100.0).round() / 100.0)
}

fn panel<Y>(
    area: &DrawingArea<SVGBackend, Shift>,
    curves: &[Curve],
    name: &str,
    range: Y,
    value: fn(&Point) -> f64,
    label: fn(&f64) -> String,
) -> Result<()>
where
    Y: AsRangedCoord<Value = f64, CoordDescType: ValueFormatter<f64>>,
{
    let (least, most) = extremes(curves, doublings);
    let mut chart = ChartBuilder::on(area)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(76)
        .build_cartesian_2d(least - 0.5..most + 0.5, range)?;
    (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).label_style((FONT, 15)))
        .x_labels(8)
        .x_label_formatter(&|&doublings| in_units(doublings.exp2().round() as usize))
        .y_label_formatter(&label)
        .x_desc("size, bytes")
        .y_desc(name)
        .draw()?;
    for (curve, &colour) in curves.iter().zip(COLOURS.iter().cycle()) {
        let (points, style) = (curve.points.iter().map(|it| (doublings(it), value(it))), colour.stroke_width(2));
        chart
            .draw_series(LineSeries::new(points, style.filled()).point_size(3))?
            .label(format!("{} ranks", curve.ranks))
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
    }
    let mut legend = chart.configure_series_labels();
    Ok(legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font((FONT, 15))
        .background_style(WHITE.mix(0.8))
        .draw()?)
}

pub fn svg(title: &str, curves: &[Curve]) -> Result<String> {
    let mut text = String::new();
    {
        let page = SVGBackend::with_string(&mut text, (1100, 500)).into_drawing_area();
        page.fill(&WHITE)?;
        let (left, right) =
            page.margin(14, 0, 0, 0).titled(title, (FONT, 24))?.titled(NOTICE, (FONT, 16))?.split_horizontally(550);
        let ((shortest, longest), (_, widest)) =
            (extremes(curves, |it| it.microseconds), extremes(curves, |it| it.bus_bandwidth));
        let (times, rates) = ((shortest / 1.5..longest * 1.5).log_scale(), 0.0..widest.max(1.0) * 1.1);
        panel(&left, curves, "predicted time", times, |it| it.microseconds, in_time_units)?;
        panel(&right, curves, "predicted bus bandwidth, GB/s", rates, |it| it.bus_bandwidth, f64::to_string)?;
        page.present()?;
    }
    Ok(text)
}
