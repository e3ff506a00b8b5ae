//! Draws how much each rank sends to each other, for a plan whose rounds would not fit.

use std::collections::BTreeMap;

use super::traffic::{Traffic, ranges};
use super::{Figure, MARGIN, TOP};
use crate::names::counted;
use crate::svg;

/// Beyond so many ranks, neighbours share a row and a column.
const MOST_CELLS: usize = 64;
const SIDE: usize = 768;
/// A cell this wide has room for its figure.
const WIDE: usize = 32;

pub fn draw(traffic: &Traffic) -> Figure {
    let group = traffic.ranks.div_ceil(MOST_CELLS);
    let cells = traffic.ranks.div_ceil(group);
    let mut loads = BTreeMap::<_, usize>::new();
    for (&(from, to), chunks) in &traffic.links {
        *loads.entry((from / group, to / group)).or_default() += chunks;
    }
    let (most, cell) = (loads.values().copied().fold(0, usize::max), (SIDE / cells).min(48));
    let (left, top, side, half) = (MARGIN + 36.0, TOP + 14.0, (cell * cells) as f64, cell as f64 / 2.0);
    let members = |at: usize| ranges(at * group..traffic.ranks.min((at + 1) * group));
    let mut shapes = Vec::new();
    for ((from, to), chunks) in loads {
        let (x, y, shade) =
            (left + (to * cell) as f64, top + (from * cell) as f64, 0.2 + 0.8 * chunks as f64 / most as f64);
        let inner = cell - 1;
        let mut parts = vec![format!(
            r#"<rect class="load" x="{x}" y="{y}" width="{inner}" height="{inner}" fill-opacity="{shade:.2}"/>"#
        )];
        parts.extend(
            (cell >= WIDE).then(|| svg::text("chunks middle", (x + half, y + half + 4.0), &chunks.to_string())),
        );
        shapes.push(svg::with_tip(
            &format!("{} to {}: {}", members(from), members(to), counted(chunks, "chunk")),
            &parts,
        ));
    }
    for at in (0..cells).step_by(WIDE.div_ceil(cell).next_power_of_two()) {
        let (middle, rank) = ((at * cell) as f64 + half, (at * group).to_string());
        shapes.push(svg::text("middle", (left + middle, top - 6.0), &rank));
        shapes.push(svg::text("end", (left - 6.0, top + middle + 4.0), &rank));
    }
    shapes.push(format!(r#"<rect class="frame" x="{left}" y="{top}" width="{side}" height="{side}"/>"#));
    let grouping = if group > 1 { format!(", {group} ranks in each") } else { String::new() };
    let key = format!("Rows send to columns{grouping}. The darkest cell has {}.", counted(most, "chunk"));
    Figure { shapes, key, right: left + side, bottom: top + side }
}
