//! The tree over positions, laid out as a heap.

const FAN_OUT: usize = 4;

pub fn parent_of(position: usize) -> usize {
    (position - 1) / FAN_OUT
}

/// Counts `position` too.
pub fn size_below(position: usize, ranks: usize) -> usize {
    let levels =
        std::iter::successors(Some((position, 1)), |(first, width)| Some((first * FAN_OUT + 1, width * FAN_OUT)));
    levels.take_while(|&(first, _)| first < ranks).map(|(first, width)| width.min(ranks - first)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_agree_with_parents() {
        for ranks in 1..100 {
            let mut sizes = vec![1; ranks];
            (1..ranks).rev().for_each(|position| sizes[parent_of(position)] += sizes[position]);
            assert_eq!(sizes, (0..ranks).map(|position| size_below(position, ranks)).collect::<Vec<_>>());
        }
    }
}
