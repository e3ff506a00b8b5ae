//! Columns and units, in the manner of THAPI's iprof.

use std::collections::BTreeMap;
use std::fmt;

use crate::format::Tally;

pub struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new<'a>(heads: impl IntoIterator<Item = &'a str>) -> Self {
        Self(vec![heads.into_iter().map(String::from).collect()])
    }

    /// It may have fewer cells than there are columns.
    pub fn push(&mut self, row: impl IntoIterator<Item = String>) {
        self.0.push(row.into_iter().collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width =
            |column| self.0.iter().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max();
        let widths: Vec<_> = (0..self.0[0].len()).filter_map(width).collect();
        self.0.iter().try_for_each(|row| {
            let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:>width$} |")).collect();
            writeln!(f, "{}", cells.join(" "))
        })
    }
}

/// `units` has each with how many of it make the next.
fn scaled(mut value: f64, units: &[(&str, f64)], last: &str) -> String {
    for (unit, next) in units {
        if value < next - 0.005 {
            return format!("{value:.2}{unit}");
        }
        value /= next;
    }
    format!("{value:.2}{last}")
}

pub fn time(nanoseconds: f64) -> String {
    scaled(nanoseconds, &[("ns", 1e3), ("us", 1e3), ("ms", 1e3), ("s", 60.0), ("min", 60.0)], "h")
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"].map(|unit| (unit, 1e3)), "PB")
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.2}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

/// Several tallies, in one unit.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    pub count: u64,
    pub total: f64,
    min: f64,
    max: f64,
    pub errors: u64,
}

impl Sum {
    pub fn add(&mut self, tally: &Tally, unit: f64) {
        let [total, min, max] = [&tally.total, &tally.min, &tally.max].map(|word| word.get() as f64 * unit);
        self.min = if self.count == 0 { min } else { self.min.min(min) };
        self.max = self.max.max(max);
        self.total += total;
        self.count = self.count.saturating_add(tally.count.get());
    }

    pub fn average(&self) -> f64 {
        self.total / self.count.max(1) as f64
    }
}

/// A row for each name, the largest first, and their total.
pub fn tally(sums: &BTreeMap<&str, Sum>, quantity: &str, shown: fn(f64) -> String) -> Table {
    let add = |field: fn(&Sum) -> u64| sums.values().map(field).fold(0, u64::saturating_add);
    let (total, errors) = (sums.values().map(|sum| sum.total).sum(), add(|sum| sum.errors));
    let share = format!("{quantity}(%)");
    let heads = ["Name", quantity, &share, "Calls", "Average", "Min", "Max"];
    let mut table = Table::new(heads.into_iter().chain((errors > 0).then_some("Error")));
    let start = |name: &str, part, count: u64| [name.into(), shown(part), percent(part, total), count.to_string()];
    let mut rows: Vec<_> = sums.iter().collect();
    rows.sort_by(|(_, a), (_, b)| b.total.total_cmp(&a.total));
    for (name, sum) in rows {
        let rest = [sum.average(), sum.min, sum.max].map(shown).into_iter().chain([sum.errors.to_string()]);
        table.push(start(name, sum.total, sum.count).into_iter().chain(rest));
    }
    table.push(start("Total", total, add(|sum| sum.count)));
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_largest_unit_that_it_fills() {
        let times = [0.0, 999.99, 999.996, 25.14e6, 90e9, 36e13].map(time);
        assert_eq!(times, ["0.00ns", "999.99ns", "1.00us", "25.14ms", "1.50min", "100.00h"]);
        assert_eq!([4.0, 1048576.0, 3e18].map(bytes), ["4.00B", "1.05MB", "3000.00PB"]);
    }
}
