//! Draws the ranks as lines, like a circuit. In each round a wire leads from a sender's dot to a label on each receiver.

use itertools::Itertools;

use super::traffic::{Traffic, Transfer};
use super::{Figure, MARGIN, TOP};
use crate::svg;

const ROW: f64 = 28.0;
/// Where the lines start.
const LEFT: f64 = MARGIN + 52.0;
/// Rounds that would pass it start a new system of lines.
const PAGE: f64 = 1200.0;
const LEAST_ROUND: f64 = 64.0;
const LETTERS: usize = 12;

/// Senders whose wires do not meet, each with its transfers.
struct Column<'a> {
    senders: Vec<&'a [Transfer]>,
    /// The last rank that a wire reaches.
    end: usize,
    width: f64,
}

fn label_width(transfer: &Transfer) -> f64 {
    12.0 + 7.0 * svg::fitted(&transfer.label, LETTERS).chars().count() as f64
}

/// The first and the last rank of a sender's wire.
fn span(transfers: &[Transfer]) -> (usize, usize) {
    (transfers[0].from.min(transfers[0].to), transfers[0].from.max(transfers[transfers.len() - 1].to))
}

fn columns(round: &[Transfer]) -> Vec<Column<'_>> {
    let mut columns = Vec::<Column<'_>>::new();
    for transfers in round.chunk_by(|one, other| one.from == other.from).sorted_by_key(|transfers| span(transfers).0) {
        let (start, end) = span(transfers);
        let at = columns.iter().position(|column| column.end < start).unwrap_or_else(|| {
            columns.push(Column { senders: Vec::new(), end, width: 0.0 });
            columns.len() - 1
        });
        let column = &mut columns[at];
        (column.end, column.width) =
            (end, transfers.iter().map(|it| label_width(it) + 6.0).fold(column.width, f64::max));
        column.senders.push(transfers);
    }
    columns
}

pub fn draw(traffic: &Traffic) -> Figure {
    let height = ROW * traffic.ranks as f64;
    let (mut behind, mut wires, mut ends) = (Vec::new(), Vec::new(), vec![LEFT]);
    let top = |system: usize| TOP + 14.0 + (height + 40.0) * system as f64;
    let level = |system, rank: usize| top(system) + ROW * (rank as f64 + 0.5);
    for round in traffic.rounds() {
        let columns = columns(round);
        let used: f64 = columns.iter().map(|column| column.width).sum();
        let width = LEAST_ROUND.max(used + 12.0);
        if ends.last().is_some_and(|&end| end > LEFT && end + width > PAGE) {
            ends.push(LEFT);
        }
        let (system, number) = (ends.len() - 1, round[0].round);
        let (left, y) = (ends[system], top(system));
        ends[system] += width;
        if number % 2 == 1 {
            behind.push(format!(r#"<rect class="band" x="{left}" y="{y}" width="{width}" height="{height}"/>"#));
        }
        behind.push(svg::text("middle", (left + width / 2.0, y - 6.0), &format!("round {number}")));
        let mut x = left + (width - used) / 2.0;
        for column in columns {
            wires.extend(
                column.senders.iter().flat_map(|it| wire(it, x + column.width / 2.0, |rank| level(system, rank))),
            );
            x += column.width;
        }
    }
    for ((system, end), rank) in ends.iter().enumerate().cartesian_product(0..traffic.ranks) {
        let y = level(system, rank);
        behind.push(format!(r#"<path class="rank" d="M{LEFT} {y} H{end}"/>"#));
        behind.push(svg::text("", (MARGIN, y + 4.0), &format!("rank {rank}")));
    }
    behind.append(&mut wires);
    Figure {
        shapes: behind,
        key: format!("Each dot sends to the labels on its wire. {}", traffic.key()),
        right: ends.iter().copied().fold(LEFT, f64::max),
        bottom: top(ends.len() - 1) + height,
    }
}

fn wire(transfers: &[Transfer], x: f64, level: impl Fn(usize) -> f64) -> Vec<String> {
    let (start, end) = span(transfers);
    let mut shapes = vec![
        format!(r#"<path class="wire" d="M{x} {} V{}"/>"#, level(start), level(end)),
        format!(r#"<circle cx="{x}" cy="{}" r="3.5"/>"#, level(transfers[0].from)),
    ];
    for transfer @ Transfer { from, to, label, .. } in transfers {
        let (class, width, y) = (if transfer.is_reduced { "sum" } else { "copy" }, label_width(transfer), level(*to));
        let parts = [
            format!(
                r#"<rect class="{class}" x="{}" y="{}" width="{width}" height="17" rx="8"/>"#,
                x - width / 2.0,
                y - 8.5
            ),
            svg::text("chunks middle", (x, y + 4.0), &svg::fitted(label, LETTERS)),
        ];
        shapes.push(svg::with_tip(&format!("rank {from} to rank {to}: {label}"), &parts));
    }
    shapes
}
