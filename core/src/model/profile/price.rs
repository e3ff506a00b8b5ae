//! From a profile to the time of a call. It takes only the four operations and `ceil`, which give the same bits on
//! every machine.

use super::{Busiest, Load, Profile};

/// Short calls come in long bursts: as many as fill this time, within these limits.
const BURST_NANOSECONDS: f64 = 100_000.0;
const BURST_CALLS: [f64; 2] = [2.0, 32.0];

/// Ranks that share cores keep them all busy while the critical path is at most this many times a rank's mean work.
const SLACK: f64 = 1.45;
/// The share of the rest of the path in which the other cores have nothing to do, since the kernel moves no rank there.
const STALL: f64 = 0.85;

/// What a call waits for most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Limit {
    /// The launch, and the hops of the critical path.
    Latency,
    /// The rate at which a lane moves bytes.
    Lanes,
    /// A thread that runs several lanes, or a proxy.
    Thread,
    /// Cores that ranks share.
    Cores,
    Memory,
    Links,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    /// Of a call that all ranks begin together.
    pub nanoseconds: f64,
    /// Of each call in a burst. Where no rank waits for an answer, a call begins before the last has ended.
    pub in_burst: f64,
    pub limit: Limit,
}

impl Profile {
    pub fn price(&self, chunk_bytes: f64, replicas: usize, tile_bytes: Option<usize>) -> Price {
        let variants = self.variants();
        let load_on = |resource: fn(&Busiest) -> Load| {
            let [one, rest, all] = [1, replicas % variants, variants].map(|count| resource(&self.busiest[count]));
            Load { tiled: all.tiled * (replicas / variants) as f64 + rest.tiled, ..one }
        };
        let (share, longest) = (chunk_bytes / replicas as f64, self.longest_tile.into_iter().chain(tile_bytes).min());
        let tiles = longest.map_or(1.0, |longest| (share / longest.max(1) as f64).ceil().max(1.0));
        let tile = share / tiles;
        let spilt = if tile > self.cached_tile { 1.0 - self.cached_tile / tile } else { 0.0 };
        let felt = tile * (1.0 + self.spill * spilt);

        let start = self.launch + self.block * (replicas * self.lanes) as f64;
        let (in_lanes, on_wires) = (self.first.per_byte * felt, self.wire * tile * replicas.div_ceil(variants) as f64);
        // From the start: the end of the first tile, what each further one adds, and the end of the last.
        let (first, mut pace) = (self.first.fixed + in_lanes.max(on_wires), self.turn.at(felt));
        let mut end = first + (tiles - 1.0) * pace;
        let waiting = start + self.first.fixed + (tiles - 1.0) * self.turn.fixed;
        let mut limit = match 2.0 * waiting > start + end {
            true => Limit::Latency,
            false if on_wires > in_lanes && tiles == 1.0 => Limit::Links,
            false => Limit::Lanes,
        };
        // A thread's own steps are part of the critical path already, so only messages under way come before its load.
        for (resource, Load { per_call, tiled }, bytes, lead) in [
            (Limit::Thread, load_on(|it| it.threads[0]), felt, self.idle),
            (Limit::Thread, load_on(|it| it.threads[1]), felt, self.idle),
            (Limit::Memory, load_on(|it| it.memory), tile, self.first.fixed),
            (Limit::Links, load_on(|it| it.link), tile, self.first.fixed),
        ] {
            let turn = tiled.at(bytes);
            let bound = (lead + per_call + turn).max(first) + (tiles - 1.0) * turn;
            pace = pace.max(turn);
            if bound > end {
                (end, limit) = (bound, if start + 2.0 * lead > bound { Limit::Latency } else { resource });
            }
        }
        if self.crowding > 1.0 {
            let Load { per_call, tiled } = load_on(|it| it.cores);
            let with_stalls =
                |work: f64, path: f64, slack: f64| work + STALL * (path - slack * work / self.crowding).max(0.0);
            // A rank keeps its core until it has to wait, so tiles do not follow each other down a path.
            let path = end + (tiles - 1.0) * (first - pace).max(0.0);
            let bound = with_stalls(per_call + tiles * tiled.at(felt), path, SLACK);
            // The busiest rank of a stream never gets ahead, so it has no slack.
            pace = pace.max(with_stalls(tiled.at(felt), pace, 1.0));
            if bound > end {
                (end, limit) = (bound, Limit::Cores);
            }
        }
        let next = if self.is_one_way { end.min(tiles * pace) } else { end };
        let burst = (BURST_NANOSECONDS / (start + next)).clamp(BURST_CALLS[0], BURST_CALLS[1]);
        Price { nanoseconds: start + end, in_burst: start + next + (end - next) / burst, limit }
    }
}
