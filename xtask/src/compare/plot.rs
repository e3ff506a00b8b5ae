//! Ratio against size, in a panel for each kind of cell.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use plotters::coord::Shift;
use plotters::prelude::*;

use super::cell::{Buffers, Case, Cell, Interface, Transport};
use super::report::{Row, geometric_mean};

const FONT: &str = "sans-serif";
const PANEL: (u32, u32) = (480, 300);
const LEGEND_HEIGHT: u32 = 40;
/// Okabe and Ito's blue, vermilion, green and purple, which stay apart for colour-blind readers.
const COLOURS: [(u8, u8, u8); 4] = [(0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167)];

const PANELS: [&str; 6] = [
    "Shared memory, all-reduce",
    "Shared memory, other collectives",
    "Shared memory, library buffers",
    "TCP",
    "libfabric",
    "PyTorch, beside Gloo",
];

fn panel_of(cell: &Cell) -> &'static str {
    PANELS[match (cell.job.interface, cell.job.transport, cell.buffers, cell.case) {
        (Interface::Pytorch, ..) => 5,
        (_, Transport::Libfabric, ..) => 4,
        (_, Transport::Tcp, ..) => 3,
        (_, _, Buffers::Library, _) => 2,
        (.., Case::AllReduce) => 0,
        _ => 1,
    }]
}

pub fn draw(rows: &[Row], file: &Path) -> Result<()> {
    let mut groups = rows.iter().filter(|(cell, _)| cell.bytes > 0).into_group_map_by(|(cell, _)| panel_of(cell));
    let panels = PANELS.into_iter().filter_map(|title| Some((title, groups.remove(title)?))).collect_vec();
    let (columns, lines) = (panels.len().clamp(1, 2), panels.len().div_ceil(2).max(1));
    let size = (PANEL.0 * columns as u32, PANEL.1 * lines as u32 + LEGEND_HEIGHT);
    let page = SVGBackend::new(file, size).into_drawing_area();
    page.fill(&WHITE)?;
    let (legend, body) = page.split_vertically(LEGEND_HEIGHT);

    let ranks = rows.iter().map(|(cell, _)| cell.job.ranks).sorted().dedup().collect_vec();
    let colour = |count: usize| {
        let (red, green, blue) = COLOURS[ranks.partition_point(|&other| other < count) % COLOURS.len()];
        RGBColor(red, green, blue).mix(0.75).filled()
    };
    for (x, &count) in (70..).step_by(100).zip(&ranks) {
        legend.draw(&Circle::new((x, 22), 5, colour(count)))?;
        legend.draw(&Text::new(format!("{count} ranks"), (x + 12, 16), (FONT, 18)))?;
    }
    for (area, (title, rows)) in body.split_evenly((lines, columns)).iter().zip(panels) {
        panel(area, title, &rows, &colour)?;
    }
    Ok(page.present()?)
}

/// Both axes count doublings.
fn panel(
    area: &DrawingArea<SVGBackend, Shift>,
    title: &str,
    rows: &[&Row],
    colour: &dyn Fn(usize) -> ShapeStyle,
) -> Result<()> {
    let point = |(cell, verdict): &Row| ((cell.bytes as f64).log2(), verdict.ratio().log2());
    let widen = |(low, high): (f64, f64), row: &&Row| (low.min(point(row).1), high.max(point(row).1));
    let (low, high) = rows.iter().fold((-1.0, 3.0), widen);
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{title}: {:.2}x", geometric_mean(rows.iter().copied())), (FONT, 20))
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(58)
        .build_cartesian_2d(-0.5..30.5, low - 0.2..high + 0.2)?;
    let size_label = |&x: &f64| format!("{}{}", (x % 10.0).exp2(), ["", "K", "M", "G"][x as usize / 10]);
    (chart.configure_mesh().light_line_style(TRANSPARENT).bold_line_style(BLACK.mix(0.1)).label_style((FONT, 15)))
        .x_labels(7)
        .y_labels((high - low) as usize + 2)
        .x_label_formatter(&size_label)
        .y_label_formatter(&|y| format!("{}x", y.exp2()))
        .x_desc("Bytes")
        .y_desc("Fastest peer's time over anyccl's")
        .draw()?;
    chart.draw_series(LineSeries::new([(-0.5, 0.0), (30.5, 0.0)], BLACK))?;
    chart.draw_series(rows.iter().map(|row| Circle::new(point(row), 3, colour(row.0.job.ranks))))?;
    Ok(())
}
