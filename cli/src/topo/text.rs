//! A machine and its channels as text.

use std::io::{Result, Write};

use anyccl::topology::{Channels, LinkKind, MOST_CHAINS, MOST_LANES, Machine, NodeId, Tree};
use itertools::Itertools;

use super::labels;

pub fn print(machine: &Machine, out: &mut impl Write) -> Result<()> {
    for numa in machine.numa_nodes() {
        branch(machine, numa, ["", ""], out)?;
    }
    let gpus = machine.gpus();
    if gpus.is_empty() {
        return Ok(());
    }
    writeln!(out, "\nEach GPU's network card and links, in each direction")?;
    let ports = machine.nearest_ports(&gpus);
    let cards = ports.iter().map(|port| port.map_or("no card".into(), |port| labels::title(machine, port)));
    let cards = cards.collect_vec();
    let width = cards.iter().map(String::len).max().unwrap_or(0);
    for (number, (&gpu, card)) in gpus.iter().zip(cards).enumerate() {
        writeln!(out, "{}", format!("  GPU {number:<2}  {card:width$}  {}", fast_links(machine, gpu)).trim_end())?;
    }
    if gpus.len() > 1 {
        let order = |stops: &Vec<usize>| stops.iter().join(" ");
        list("Rings", &machine.rings(&gpus, MOST_LANES), order, out)?;
        match machine.trees(&gpus, MOST_LANES) {
            Some(trees) => list("Trees", &trees, |tree| subtrees(tree, None), out)?,
            None => writeln!(out, "\nTrees: the two plain binary trees, since all GPUs are equally near")?,
        }
        let card = |gpu: usize| ports[gpu].map_or("host".into(), |port| labels::title(machine, port));
        let chain =
            |stops: &Vec<usize>| format!("{} > {} > {}", card(stops[0]), order(stops), card(stops[stops.len() - 1]));
        list("Chains, for rings and trees across machines", &machine.chains(&gpus, MOST_CHAINS), chain, out)?;
    }
    Ok(())
}

/// The indents are for the node's own line, and for those below it.
fn branch(machine: &Machine, node: NodeId, [own, below]: [&str; 2], out: &mut impl Write) -> Result<()> {
    let uplink = machine.nodes()[node].parent.and_then(|parent| machine.link(node, parent));
    let uplink = uplink.map(|link| &machine.links()[link]).filter(|_| machine.bus(node).is_some());
    let caches = machine.numa(node).into_iter().flat_map(labels::caches);
    let details = labels::details(machine, node).into_iter().chain(caches).chain(uplink.map(labels::link)).join(", ");
    writeln!(out, "{}", format!("{own}{}  {details}", labels::title(machine, node)).trim_end())?;
    let children = machine.children(node).collect_vec();
    for &child in &children {
        let marks = if Some(&child) == children.last() { ["└─ ", "   "] } else { ["├─ ", "│  "] };
        branch(machine, child, marks.map(|mark| format!("{below}{mark}")).each_ref().map(String::as_str), out)?;
    }
    Ok(())
}

fn fast_links(machine: &Machine, gpu: NodeId) -> String {
    let links = machine.links()[machine.links_from(gpu)].iter().filter(|link| link.kind != LinkKind::Pci);
    let links = links.sorted_by(|one, other| {
        other.bandwidth.total_cmp(&one.bandwidth).then(machine.bus(one.to).cmp(&machine.bus(other.to)))
    });
    let groups = links.chunk_by(|link| labels::link(link));
    let describe = |(kind, links): (String, itertools::Group<'_, _, _, _>)| {
        let ends = links.map(|link: &anyccl::topology::Link| labels::title(machine, link.to)).join(", ");
        format!("{kind} to {}", ends.replace(", GPU ", ", "))
    };
    groups.into_iter().map(describe).join("; ")
}

fn list<T>(heading: &str, channels: &Channels<T>, show: impl Fn(&T) -> String, out: &mut impl Write) -> Result<()> {
    writeln!(out, "\n{heading}: {}, with {} in all", channels.lanes.len(), labels::bandwidth(channels.bandwidth))?;
    channels.lanes.iter().try_for_each(|lane| writeln!(out, "  {}", show(lane)))
}

/// Each GPU with its children in brackets.
fn subtrees(tree: &Tree, parent: Option<usize>) -> String {
    let show = |gpu| match subtrees(tree, Some(gpu)) {
        below if below.is_empty() => format!("{gpu}"),
        below => format!("{gpu}({below})"),
    };
    tree.iter().positions(|&own| own == parent).map(show).join(" ")
}
