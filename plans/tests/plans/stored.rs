//! Plans that the first release has exported. Users keep theirs, so neither the files nor what is asserted may change.

use anyccl_core::Collective;
use anyccl_plans::program::{Action, Step};
use anyccl_plans::{Plan, Purpose};

use crate::support::*;

const HIERARCHICAL: &str = include_str!("../format-1/hierarchical.xml");
const TWO_STEP: &str = include_str!("../format-1/two-step.xml");

/// Each step that has data, as the attributes in which the file has it.
fn attributes(step: &Step) -> Option<String> {
    let Action::Fold(fold) = &step.action else { return None };
    let (source, destination) = (fold.sources.last(), fold.destinations.first());
    let [from, to] = [source.or(destination)?, destination.or(source)?];
    let [from_buffer, to_buffer] = [from, to].map(|it| it.buffer.to_string().remove(0));
    let (number, name, count) = (step.origin.step, step.origin.name, fold.chunks);
    Some(format!(
        r#"s="{number}" type="{name}" srcbuf="{from_buffer}" srcoff="{}" dstbuf="{to_buffer}" dstoff="{}" cnt="{count}""#,
        from.index, to.index
    ))
}

#[test]
fn format_1_opens_whole() {
    for (text, name, collective, in_place, divisor) in [
        (HIERARCHICAL, "hierarchical", Collective::AllReduce, true, 4),
        (TWO_STEP, "two-step", Collective::AllToAll, false, 1),
    ] {
        let plan = Plan::from_bytes(text).unwrap();
        let (program, terms) = (plan.program(), plan.terms());
        assert_eq!((&*program.name, program.purpose), (name, Purpose::Collective(collective)));
        assert_eq!((program.in_place, program.out_of_place), (in_place, !in_place));
        assert_eq!((terms.ranks(), terms.divisor, &terms.bytes), (4, divisor, &(0..=i64::MAX as u64)));
        let lines = Vec::from_iter(text.lines());
        let folds = Vec::from_iter(program.steps().filter_map(|step| Some((step.origin.line, attributes(step)?))));
        assert_eq!(folds.len(), text.matches("<step").count() - text.matches("\"nop\"").count());
        folds.iter().for_each(|(line, found)| assert!(lines[line - 1].contains(found), "line {line}: {found}"));
        lower_in_every_way(&(program.clone(), plan.proof().clone()));
    }
}

#[test]
fn a_later_format_is_refused() {
    let later = HIERARCHICAL.replace(r#"anycclFormat="1""#, r#"anycclFormat="2""#);
    refused(later, "line 1, column 1: anyccl has written the plan in format 2, and this release reads format 1");
}
