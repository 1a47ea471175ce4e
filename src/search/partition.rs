//! Splitting the plane into cells whose borders differ each time.

use rand::prelude::*;

use crate::problem::Point;
use crate::random::Random;

/// Reorders `items` into `count` compact cells of about equal weight, and returns them.
pub(super) fn cells<'a, T>(
    items: &'a mut [T],
    count: usize,
    describe: &impl Fn(&T) -> (Point, usize),
    random: &mut Random,
) -> Vec<&'a mut [T]> {
    if count <= 1 || items.len() <= 1 {
        return vec![items];
    }
    // The border is a circle round a random item, or round the farthest of a few from it.
    let squared =
        |a: Point, item: &T| (describe(item).0[0] - a[0]).powi(2) + (describe(item).0[1] - a[1]).powi(2);
    let first = describe(&items[random.random_range(0..items.len())]).0;
    let others = (0..random.random_range(1..12)).map(|_| &items[random.random_range(0..items.len())]);
    let centre = describe(
        others.max_by(|a, b| squared(first, a).total_cmp(&squared(first, b))).expect("one was drawn"),
    )
    .0;
    let inner = random.random_range(count.div_ceil(3)..=count - count.div_ceil(3));
    let weight = |items: &[T]| items.iter().map(|item| describe(item).1).sum::<usize>();
    let (total, by_distance) = (weight(items), |item: &T| squared(centre, item).to_bits());
    let middle = if total == items.len() {
        let middle = total * inner / count;
        items.select_nth_unstable_by_key(middle, by_distance);
        middle
    } else {
        items.sort_unstable_by_key(by_distance);
        let sums = items.iter().scan(0, |sum, item| Some(std::mem::replace(sum, *sum + describe(item).1)));
        sums.take_while(|&before| before < total * inner / count).count()
    };
    let (inside, outside) = items.split_at_mut(middle.clamp(1, items.len() - 1));
    let mut all = cells(inside, inner, describe, random);
    all.append(&mut cells(outside, count - inner, describe, random));
    all
}
