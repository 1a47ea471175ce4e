//! Matching the labels of one table to those of another.

use std::collections::HashMap;

/// Equal for the spellings that tools make of one label: R's `Old.Mill` and `X4127`, pandas's `101.0`, and a
/// spreadsheet's `7` for `007`.
fn normalize_label(label: &str) -> String {
    let label = label.trim().to_lowercase();
    let label = label
        .strip_prefix('x')
        .filter(|rest| rest.starts_with(|first: char| !first.is_alphabetic()))
        .unwrap_or(&label);
    let digits = label.strip_suffix(".0").unwrap_or(label);
    digits.parse::<u64>().map(|number| number.to_string()).unwrap_or_else(|_| {
        let words: Vec<_> =
            label.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        if words.is_empty() { label.to_owned() } else { words.join(".") }
    })
}

/// For each query, the index of the one label that it names, if there is exactly one. Queries that repeat all labels
/// in order match by position, so that such labels may have duplicates.
pub(super) fn match_labels(queries: &[&str], labels: &[&str]) -> Vec<Option<usize>> {
    let spellings: [fn(&str) -> String; 3] = [str::to_owned, str::to_lowercase, normalize_label];
    let mut matches = vec![None; queries.len()];
    for spell in spellings {
        let mut indices = HashMap::new();
        for (index, label) in labels.iter().enumerate() {
            indices.entry(spell(label)).and_modify(|duplicate| *duplicate = None).or_insert(Some(index));
        }
        for (slot, query) in matches.iter_mut().zip(queries).filter(|(slot, _)| slot.is_none()) {
            *slot = indices.get(&spell(query)).copied().flatten();
        }
    }
    let is_repetition =
        || queries.iter().copied().map(normalize_label).eq(labels.iter().copied().map(normalize_label));
    if matches.contains(&None) && is_repetition() { (0..labels.len()).map(Some).collect() } else { matches }
}

/// Whether the labels only count from 0 or 1 after a prefix that a tool adds, such as R's `V1` or `[,1]`.
pub(super) fn is_counting(labels: &[&str]) -> bool {
    let parse_index = |label: &&str| {
        let label = label.trim_matches(['[', ']', ',']);
        let prefixes = ["V", "X", "Var", "Column", "column_"];
        prefixes
            .iter()
            .find_map(|prefix| label.strip_prefix(prefix)?.parse().ok())
            .or(label.parse::<usize>().ok())
    };
    (0..2).any(|first| labels.iter().map(parse_index).eq((first..first + labels.len()).map(Some)))
}

pub(super) fn count_distinct(indices: &[usize]) -> usize {
    indices.iter().collect::<std::collections::HashSet<_>>().len()
}
