//! Tables whose rows each take several timings, and are printed as they come.

use anyhow::{Result, bail};

use crate::harness::Finding;

/// The first wrong result, if there was one.
#[must_use]
pub struct Verdict(Option<String>);

impl Verdict {
    pub fn into_result(self) -> Result<()> {
        self.0.map_or(Ok(()), |mistake| bail!("some results are wrong: {mistake}"))
    }
}

/// `measure` hands over all ranks' findings on each timing in turn, and `on_row` gets those of a whole row.
pub fn by_row<T>(
    rows: &[Vec<T>],
    measure: impl FnOnce(&mut dyn FnMut(Vec<Finding>) -> Result<()>) -> Result<()>,
    mut on_row: impl FnMut(&[T], &[Vec<Finding>]) -> Result<()>,
) -> Result<Verdict> {
    let (mut rows, mut found, mut first_mistake) = (rows.iter().peekable(), Vec::new(), None);
    measure(&mut |findings| {
        first_mistake = first_mistake.take().or_else(|| findings.iter().find_map(|it| it.first_mistake.clone()));
        found.push(findings);
        rows.next_if(|row| row.len() == found.len()).map_or(Ok(()), |row| on_row(row, &std::mem::take(&mut found)))
    })?;
    Ok(Verdict(first_mistake))
}
