//! Whether the first match that a backtracking search finds is the one that POSIX wants.
//!
//! PostgreSQL takes the longest match, and within it the longest for each group from the left. RE2 and the `regex`
//! crate take the first in the order of alternatives. `a|ab` and `a?(ab)?` tell them apart. These rules are
//! sufficient and not necessary, so they refuse some patterns that would agree.

use super::tree::{END, Node, Set};

pub(super) fn agrees_with_posix(node: &Node) -> bool {
    if node.contains(|node| matches!(node, Node::Repeat { is_lazy: true, .. })) {
        // The first quantifier decides for the whole pattern, so all must want the shortest.
        let is_greedy = |node: &Node| match node {
            Node::Repeat { body, min, max, is_lazy } => !is_lazy || Some(*min) == *max || as_set(body).is_none(),
            other => matches!(other, Node::Either(_)),
        };
        return !node.contains(is_greedy);
    }
    prefers_longest(node)
}

/// Whether, of all the ends that what follows would accept, it tries the furthest first.
fn prefers_longest(node: &Node) -> bool {
    node.children().iter().all(prefers_longest)
        && match node {
            Node::Set(_) | Node::Anchor(_) | Node::Capture(_) => true,
            Node::Repeat { body, max: Some(1), .. } => body.width().0 > 0,
            Node::Repeat { body, .. } => {
                // A group within keeps what an earlier round gave it, which in PostgreSQL it doesn't.
                let has_groups =
                    body.children().iter().any(|part| part.contains(|node| matches!(node, Node::Capture(_))));
                body.width().0 > 0 && !has_groups && has_one_end(body)
            }
            Node::Either(branches) => {
                let shapes: Vec<_> = branches.iter().map(|branch| (branch.width(), prefix(branch))).collect();
                shapes.iter().enumerate().all(|(at, ((least, _), earlier))| {
                    shapes.iter().zip(branches).skip(at + 1).all(|(((_, most), later), branch)| {
                        most <= least
                            || outruns(&branches[at], branch)
                            || earlier.iter().zip(later).any(|(a, b)| !a.meets(b))
                    })
                })
            }
            Node::Sequence(parts) => {
                let open = undecided(parts);
                let trailing = open.iter().rev().take_while(|part| is_fixed(part)).count();
                matches!(parts.last(), Some(Node::Anchor(END)))
                    || open.len() - trailing <= 1
                    || open.iter().all(is_runs)
            }
        }
}

/// Whether `earlier` is an unbounded run that can go as far as `later` ever does, as in `^\s+|\s+$`.
fn outruns(earlier: &Node, later: &Node) -> bool {
    fn stays_out(node: &Node, others: &Set) -> bool {
        as_set(node).is_none_or(|set| !set.meets(others))
            && node.children().iter().all(|child| stays_out(child, others))
    }
    match (earlier, earlier.children()) {
        (
            Node::Sequence(_),
            [run @ Node::Repeat { max: None, .. }] | [Node::Anchor(_), run @ Node::Repeat { max: None, .. }],
        ) => as_run(run).is_some_and(|set| stays_out(later, &set.clone().complement())),
        _ => false,
    }
}

/// The parts from the first whose end could be traded for a longer match of the others.
fn undecided(mut parts: &[Node]) -> &[Node] {
    while let [part, rest @ ..] = parts {
        let stops = |set: &Set| !firsts(rest).iter().any(|next| next.meets(set));
        if !is_fixed(part) && !as_run(part).is_some_and(stops) {
            break;
        }
        parts = rest;
    }
    parts
}

/// Whether a match from a given start can end in only one place.
fn has_one_end(node: &Node) -> bool {
    match node {
        Node::Capture(body) => has_one_end(body),
        Node::Sequence(parts) => {
            undecided(parts).is_empty() && parts.last().and_then(as_set).is_some() || is_fixed(node)
        }
        _ => is_fixed(node),
    }
}

/// Whether it is only runs of single characters and parts of fixed width. Of two ways to match such a sequence, the
/// further of each pair of boundaries make a third, so that being greedy at each step is longest overall.
fn is_runs(node: &Node) -> bool {
    match node {
        Node::Capture(_) | Node::Sequence(_) => node.children().iter().all(is_runs),
        _ => as_run(node).is_some() || is_fixed(node),
    }
}

fn is_fixed(node: &Node) -> bool {
    let (least, most) = node.width();
    least == most
}

fn as_set(node: &Node) -> Option<&Set> {
    if let Node::Set(set) = node { Some(set) } else { None }
}

fn as_run(node: &Node) -> Option<&Set> {
    match (node, node.children()) {
        (Node::Repeat { .. }, [body]) => as_set(body),
        (Node::Capture(_) | Node::Sequence(_), [only]) => as_run(only),
        _ => None,
    }
}

/// The characters that every match starts with.
fn prefix(node: &Node) -> Vec<&Set> {
    match node {
        Node::Sequence(parts) => match parts.first() {
            Some(Node::Repeat { body, min: 1.., .. }) => as_set(body).into_iter().collect(),
            _ => parts.iter().map_while(as_set).collect(),
        },
        _ => Vec::new(),
    }
}

/// The characters that a match of `parts` in sequence can start with.
fn firsts(parts: &[Node]) -> Vec<&Set> {
    let optional = parts.iter().take_while(|part| part.width().0 == 0).count();
    let mut sets = Vec::new();
    for part in parts.iter().take(optional + 1) {
        match part {
            Node::Set(set) => sets.push(set),
            Node::Either(branches) => sets.extend(branches.chunks(1).flat_map(firsts)),
            _ => sets.extend(firsts(part.children())),
        }
    }
    sets
}
