/// Which ranks reach each other's inboxes. An island has one backend and is on one machine. Between islands, messages
/// go through pipes, which are far slower.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Islands {
    /// By rank: its island, and its position there.
    places: Vec<(usize, usize)>,
    /// Each in rank order, and ordered by their first ranks.
    members: Vec<Vec<usize>>,
}

impl Islands {
    pub const MOST_RANKS: usize = 64;

    /// Ranks with equal keys share an island, as far as it has room.
    pub fn new<K: Eq + std::hash::Hash>(keys: impl IntoIterator<Item = K>) -> Self {
        let (mut places, mut members, mut open) =
            (Vec::new(), Vec::<Vec<usize>>::new(), std::collections::HashMap::new());
        for (rank, key) in keys.into_iter().enumerate() {
            let island = open.entry(key).or_insert(members.len());
            if members.get(*island).is_none_or(|island| island.len() == Self::MOST_RANKS) {
                *island = members.len();
                members.push(Vec::new());
            }
            places.push((*island, members[*island].len()));
            members[*island].push(rank);
        }
        Self { places, members }
    }

    pub fn ranks(&self) -> usize {
        self.places.len()
    }

    pub fn all(&self) -> &[Vec<usize>] {
        &self.members
    }

    pub fn is_one(&self) -> bool {
        self.members.len() == 1
    }

    /// The number of a rank's island.
    pub fn of(&self, rank: usize) -> usize {
        self.places[rank].0
    }

    /// A rank's position in its island.
    pub fn position(&self, rank: usize) -> usize {
        self.places[rank].1
    }

    /// The ranks of a rank's island, itself included.
    pub fn around(&self, rank: usize) -> &[usize] {
        &self.members[self.of(rank)]
    }
}
