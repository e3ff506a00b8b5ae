//! Draws a machine: the PCI tree from left to right, the GPUs' own links to the right of it, and the rings below.

use std::f64::consts::TAU;
use std::io::{Result, Write};

use anyccl::topology::{Link, LinkKind, MOST_LANES, Machine, NodeId, Part};
use itertools::Itertools;

use super::labels;
use crate::svg;

const MARGIN: f64 = 24.0;
const ROW: f64 = 46.0;
const BOX_HEIGHT: f64 = 36.0;
const GAP: f64 = 72.0;
/// The widths of a NUMA node, of a switch and of a device.
const WIDTHS: [f64; 3] = [150.0, 104.0, 224.0];
const RING_CELL: f64 = 190.0;

const STYLE: &str = ".figure{font-size:10px;paint-order:stroke;stroke:#fff;stroke-width:3px}\
    path{fill:none;stroke:#888}.fast{stroke:#1b7f4b;opacity:.75}\
    .hop{stroke:#1b7f4b;stroke-width:1.5;marker-end:url(#arrow)}rect,circle{stroke:#777;fill:#f1f1f1}\
    .numa{fill:#dce8f7;stroke:#3b6ea8}.gpu{fill:#dcf2e3;stroke:#1b7f4b}.card{fill:#fdebd0;stroke:#b9770e}";
const ARROW: &str = r##"<marker id="arrow" refX="5" refY="2.5" markerWidth="5" markerHeight="5" orient="auto">
<polygon points="0,0 5,2.5 0,5" fill="#1b7f4b"/></marker>"##;

/// A box by its left edge and its middle.
#[derive(Clone, Copy, Default)]
struct Spot {
    x: f64,
    y: f64,
    width: f64,
}

struct Drawing<'a> {
    machine: &'a Machine,
    /// By node. A card is drawn as its ports.
    spots: Vec<Spot>,
    shapes: Vec<String>,
    right: f64,
    bottom: f64,
}

pub fn draw(machine: &Machine, out: &mut impl Write) -> Result<()> {
    let mut drawing = Drawing::lay_out(machine);
    drawing.tree_links();
    drawing.fast_links();
    drawing.boxes();
    drawing.rings();
    svg::write(out, (drawing.right + MARGIN, drawing.bottom + MARGIN), STYLE, &drawing.shapes)
}

impl<'a> Drawing<'a> {
    /// Each leaf has a row, and each other node is level with the middle of those below it.
    fn lay_out(machine: &'a Machine) -> Self {
        let nodes = machine.nodes();
        let column = |depth: usize| MARGIN + WIDTHS[0] + GAP + depth.saturating_sub(1) as f64 * (WIDTHS[1] + GAP);
        let depth = |node| machine.ancestry(node).count() - 1;
        let switches = (0..nodes.len()).filter(|&node| nodes[node].part == Part::PciSwitch);
        let devices = column(switches.map(depth).max().unwrap_or(0) + 1);
        let (mut spots, mut bottom) = (vec![Spot::default(); nodes.len()], MARGIN);
        for (id, node) in nodes.iter().enumerate().filter(|(_, node)| node.part != Part::NvSwitch) {
            let (x, width) = match node.part {
                Part::Numa(_) => (MARGIN, WIDTHS[0]),
                Part::PciSwitch => (column(depth(id)), WIDTHS[1]),
                _ => (devices, WIDTHS[2]),
            };
            bottom += if node.parent.is_none() && id > 0 { ROW / 3.0 } else { 0.0 };
            spots[id] = Spot { x, y: bottom + BOX_HEIGHT / 2.0, width };
            bottom += if machine.children(id).next().is_none() { ROW } else { 0.0 };
        }
        for id in (0..nodes.len()).rev() {
            if let Some((first, last)) = machine.children(id).minmax().into_option() {
                spots[id].y = spots[first].y.midpoint(spots[last].y);
            }
        }
        Self { machine, spots, shapes: vec![ARROW.into()], right: devices + WIDTHS[2], bottom }
    }

    fn text(&mut self, class: &str, at: (f64, f64), text: &str) {
        self.shapes.push(svg::text(class, at, text));
    }

    fn tree_links(&mut self) {
        for link in self.machine.links() {
            let (from, to) = (self.spots[link.from], self.spots[link.to]);
            if link.kind == LinkKind::Pci && link.from < link.to {
                let (start, bend) = (from.x + from.width, from.x + from.width + 10.0);
                self.shapes.push(format!(r#"<path d="M{start} {} H{bend} V{} H{}"/>"#, from.y, to.y, to.x));
                if self.machine.bus(link.to).is_some() {
                    self.text("figure end", (to.x - 4.0, to.y - 4.0), &labels::bandwidth(link.bandwidth));
                }
            }
        }
        for (above, below) in self.machine.numa_nodes().into_iter().tuple_windows() {
            let (link, above, below) = (self.machine.link(above, below), self.spots[above], self.spots[below]);
            let x = above.x + above.width / 2.0;
            self.shapes.push(format!(r#"<path d="M{x} {} V{}"/>"#, above.y, below.y));
            let figure = link.map(|link| labels::bandwidth(self.machine.links()[link].bandwidth));
            self.text("figure", (x + 4.0, above.y.midpoint(below.y) + 3.0), &figure.unwrap_or_default());
        }
    }

    /// Links between GPUs are arcs, as thick as they are fast, with a key. Others are lines with their figures.
    fn fast_links(&mut self) {
        let (machine, edge) = (self.machine, self.right);
        let links =
            machine.links().iter().filter(|link| link.kind != LinkKind::Pci && machine.gpu(link.from).is_some());
        let (arcs, others): (Vec<&Link>, Vec<_>) = links.partition(|link| machine.gpu(link.to).is_some());
        let slowest = arcs.iter().map(|link| link.bandwidth).fold(f64::INFINITY, f64::min);
        let fast = |path: String, width: f64| format!(r#"<path class="fast" stroke-width="{width:.1}" d="{path}"/>"#);
        let thickness = |link: &Link| (1.4 * link.bandwidth / slowest).min(10.0);
        for link in arcs.iter().filter(|link| link.from < link.to) {
            let (top, end) = (self.spots[link.from].y, self.spots[link.to].y);
            let reach = 16.0 + (end - top) * 0.32;
            let path = format!("M{edge} {top} A{reach:.1} {:.1} 0 0 1 {edge} {end}", (end - top) / 2.0);
            self.shapes.push(fast(path, thickness(link)));
            self.right = self.right.max(edge + reach);
        }
        let key = arcs.iter().sorted_by(|one, other| other.bandwidth.total_cmp(&one.bandwidth));
        for link in key.unique_by(|link| labels::link(link)) {
            self.bottom += 18.0;
            self.shapes.push(fast(format!("M{} {} h40", edge - WIDTHS[2], self.bottom - 4.0), thickness(link)));
            self.text("", (edge - WIDTHS[2] + 48.0, self.bottom), &labels::link(link));
        }

        let (switched, to_cpu): (Vec<&Link>, Vec<_>) = others.iter().partition(|it| Some(it.to) == machine.switch());
        for link in to_cpu {
            let Spot { x, y, .. } = self.spots[link.from];
            self.text("figure end", (x - 4.0, y + 13.0), &labels::link(link));
        }
        let levels = switched.iter().map(|link| self.spots[link.from].y).collect_vec();
        if let Some((top, end)) = levels.iter().minmax().into_option() {
            let x = self.right + 130.0;
            for (link, &y) in switched.iter().zip(&levels) {
                self.shapes.push(fast(format!("M{edge} {y} H{x}"), 3.0));
                self.text("figure", (edge + 8.0, y - 6.0), &labels::link(link));
            }
            let (y, height) = (top - BOX_HEIGHT / 2.0, end - top + BOX_HEIGHT);
            self.shapes.push(format!(r#"<rect class="gpu" x="{x}" y="{y}" width="90" height="{height}" rx="5"/>"#));
            self.text("title middle", (x + 45.0, top.midpoint(*end) + 4.0), "NVSwitch");
            self.right = x + 90.0;
        }
    }

    fn boxes(&mut self) {
        let (machine, gpus) = (self.machine, self.machine.gpus());
        let ports = machine.nearest_ports(&gpus);
        for (id, node) in machine.nodes().iter().enumerate() {
            let mut title = labels::title(machine, id);
            let class = match node.part {
                Part::NvSwitch => continue,
                Part::Nic if machine.children(id).next().is_some() => continue,
                Part::Numa(_) => "numa",
                Part::Gpu(_) => "gpu",
                Part::Nic | Part::Port(_) => "card",
                Part::PciSwitch | Part::Slot => "",
            };
            if let Some(port) = gpus.iter().position(|&gpu| gpu == id).and_then(|gpu| ports[gpu]) {
                title += &format!(" → {}", labels::title(machine, port));
            }
            self.labelled_box(id, class, &title);
        }
    }

    /// What does not fit is cut short, and shown in full when the pointer rests on it.
    fn labelled_box(&mut self, node: NodeId, class: &str, title: &str) {
        let (Spot { x, y, width }, details) = (self.spots[node], labels::details(self.machine, node).join(", "));
        let fitted = |text: &str, letter_width: f64| svg::fitted(text, (width / letter_width) as usize);
        let top = y - BOX_HEIGHT / 2.0;
        let parts = [
            format!(r#"<rect class="{class}" x="{x}" y="{top}" width="{width}" height="{BOX_HEIGHT}" rx="5"/>"#),
            svg::text("title", (x + 8.0, y + if details.is_empty() { 4.5 } else { -2.0 }), &fitted(title, 9.0)),
            svg::text("", (x + 8.0, y + 12.0), &fitted(&details, 6.8)),
        ];
        self.shapes.push(svg::with_tip(&format!("{title}: {details}"), &parts));
    }

    /// Each with the GPUs round a circle, in the order of their numbers.
    fn rings(&mut self) {
        let gpus = self.machine.gpus();
        if gpus.len() < 2 {
            return;
        }
        let rings = self.machine.rings(&gpus, MOST_LANES);
        let heading = format!("Rings: {}, with {} in all", rings.lanes.len(), labels::bandwidth(rings.bandwidth));
        self.text("title", (MARGIN, self.bottom + 24.0), &heading);
        let cell = RING_CELL.max(9.0 * gpus.len() as f64 + 40.0);
        let (top, in_row) = (self.bottom + 34.0, (((self.right - MARGIN) / cell) as usize).max(1));
        for (number, ring) in rings.lanes.iter().enumerate() {
            let (left, upper) = (MARGIN + cell * (number % in_row) as f64, top + cell * (number / in_row) as f64);
            let at = |gpu: usize| {
                let ((sine, cosine), radius) = ((TAU * gpu as f64 / gpus.len() as f64).sin_cos(), cell / 2.0 - 20.0);
                (left + cell / 2.0 + radius * sine, upper + cell / 2.0 - radius * cosine)
            };
            for ((x, y), (to_x, to_y)) in
                ring.iter().map(|&gpu| at(gpu)).collect_vec().into_iter().circular_tuple_windows()
            {
                // The arrow ends at the edge of its GPU.
                let part = 1.0 - 10.0 / (to_x - x).hypot(to_y - y);
                let (across, down) = ((to_x - x) * part, (to_y - y) * part);
                self.shapes.push(format!(r#"<path class="hop" d="M{x:.1} {y:.1} l{across:.1} {down:.1}"/>"#));
            }
            for (gpu, (x, y)) in (0..gpus.len()).map(at).enumerate() {
                self.shapes.push(format!(r#"<circle class="gpu" cx="{x:.1}" cy="{y:.1}" r="9"/>"#));
                self.text("middle", (x, y + 4.0), &gpu.to_string());
            }
            (self.right, self.bottom) = (self.right.max(left + cell), upper + cell);
        }
    }
}
