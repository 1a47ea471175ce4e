//! Exchanges of up to four edges, and whether they leave one cycle.

use std::sync::LazyLock;

use super::cell::Id;

pub const MOST_EDGES: usize = 4;
/// A pattern has a leading bit, and i more for edge i.
pub const PATTERNS: usize = 2 << (MOST_EDGES * (MOST_EDGES - 1) / 2);

/// Removes the edges between `ends[2i]` and `ends[2i + 1]`, and joins each odd end to the next.
/// The ends before `split` and those from it on each close their own cycle.
#[derive(Clone, Copy, Default)]
pub struct Exchange {
    pub ends: [Id; 2 * MOST_EDGES],
    pub split: usize,
    pub len: usize,
}

/// A stretch of the old order, which may wrap round its end.
#[derive(Clone, Copy, Default)]
pub struct Segment {
    pub start: usize,
    pub length: usize,
    pub forward: bool,
}

impl Exchange {
    /// The index of the end to which that of `index` is joined.
    #[inline]
    pub fn joined(&self, index: usize) -> usize {
        let (first, last) = if index < self.split { (0, self.split - 1) } else { (self.split, self.len - 1) };
        if index == first || index == last { first + last - index } else { ((index + 1) ^ 1) - 1 }
    }

    pub fn inverse(mut self) -> Self {
        let old = self;
        for index in 0..self.len {
            self.ends[index] = old.ends[if index % 2 == 0 { index + 1 } else { old.joined(index) }];
        }
        self
    }

    pub fn adds(&self, a: Id, b: Id) -> bool {
        self.ends.contains(&a)
            && (0..self.len).any(|index| self.ends[index] == a && self.ends[self.joined(index)] == b)
    }

    /// The segments between the removed edges, which are distinct, in their new order; if they form one cycle.
    #[inline]
    pub fn segments(&self, positions: &[Id]) -> Option<[Segment; MOST_EDGES]> {
        let (n, count, position) = (positions.len(), self.len / 2, |index: usize| {
            usize::from(positions[usize::from(self.ends[index])])
        });
        // Each cut's position, and the index of the end before it.
        let (mut cuts, mut befores) = ([usize::MAX; MOST_EDGES], [0; MOST_EDGES]);
        for edge in 0..count {
            let (a, b) = (position(2 * edge), position(2 * edge + 1));
            (cuts[edge], befores[edge]) =
                if b == a + 1 || b + n == a + 1 { (a, 2 * edge) } else { (b, 2 * edge + 1) };
        }
        let mut by_rank = [(0, 0); MOST_EDGES + 1];
        for edge in 0..count {
            by_rank[cuts.iter().filter(|&&other| other < cuts[edge]).count()] = (cuts[edge], befores[edge]);
        }
        by_rank[count] = (by_rank[0].0 + n, by_rank[0].1);
        // For each end: the segment that it leads into, and that segment's other end.
        let mut across = [(Segment::default(), 0); 2 * MOST_EDGES];
        for &[(cut, before), (next_cut, last)] in by_rank[..=count].array_windows() {
            let segment = Segment { start: cut + 1, length: next_cut - cut, forward: true };
            (across[before ^ 1], across[last]) =
                ((segment, last), (Segment { forward: false, ..segment }, before ^ 1));
        }
        let (mut segments, mut entry) = ([Segment::default(); MOST_EDGES], 0);
        for (index, segment) in segments[..count].iter_mut().enumerate() {
            (*segment, entry) = (across[entry].0, self.joined(across[entry].1));
            if (entry == 0) != (index + 1 == count) {
                return None;
            }
        }
        Some(segments)
    }
}

/// How the edges that a sequential exchange removes lie along the tour: all that decides whether it can be closed.
#[derive(Clone, Copy)]
pub struct Pattern {
    /// After a leading 1, for each edge but the first: its direction, and whether it follows each earlier one.
    bits: u16,
    /// The sum of each such edge's two places.
    cuts: [u32; MOST_EDGES - 1],
}

/// For each pattern's bits, whether it leaves one cycle.
pub static CLOSES: LazyLock<[bool; PATTERNS]> = LazyLock::new(|| {
    const N: usize = 2 * MOST_EDGES;
    fn fill(table: &mut [bool], mut exchange: Exchange, pattern: Pattern) {
        table[usize::from(pattern.bits)] =
            exchange.segments(&std::array::from_fn::<_, N, _>(|node| node as Id)).is_some();
        let len = exchange.len;
        for a in (1..N as Id - 1).filter(|_| len < N) {
            let edge = [a, ((a + 1) ^ 1) - 1];
            if let Some(longer) = pattern.with(len / 2 - 1, edge.map(u32::from)) {
                exchange.ends[len..len + 2].copy_from_slice(&edge);
                fill(table, Exchange { split: len + 2, len: len + 2, ..exchange }, longer);
            }
        }
    }
    let (mut table, mut first) = ([false; PATTERNS], Exchange { split: 2, len: 2, ..Exchange::default() });
    first.ends[0] = N as Id - 1;
    fill(&mut table, first, Pattern::FIRST);
    table
});

impl Pattern {
    pub const FIRST: Self = Self { bits: 1, cuts: [0; MOST_EDGES - 1] };

    /// With one more edge after `count` others, unless it is one of them or the first. A node's place is its distance
    /// along the tour from the first edge's second end, going away from its first.
    #[inline(always)]
    pub fn with(mut self, count: usize, [a, b]: [u32; 2]) -> Option<Self> {
        let mut is_new = a.abs_diff(b) == 1;
        self.bits = self.bits << 1 | u16::from(a < b);
        for earlier in 0..count {
            is_new &= self.cuts[earlier] != a + b;
            self.bits = self.bits << 1 | u16::from(self.cuts[earlier] < a + b);
        }
        self.cuts[count] = a + b;
        is_new.then_some(self)
    }

    pub fn index(self) -> usize {
        usize::from(self.bits) % PATTERNS
    }
}
