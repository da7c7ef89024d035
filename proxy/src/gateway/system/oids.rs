//! OIDs that follow from names, so that every server gives the same ones, with nothing to store.

use std::collections::HashSet;
use std::ops::Range;

use icepilot_sql::catalog::Oid;

/// Above PostgreSQL's own, and within the signed 32 bits that some drivers read them into.
pub(super) const LASTING: Range<Oid> = 16_384..0x7F00_0000;
pub(super) const TEMPORARY: Range<Oid> = 0x7F00_0000..0x7FFF_FFFF;

/// A distinct OID for each of `names`, which must be distinct and in order.
///
/// Of two with one hash, the later takes the next free number. It never takes one that is a third's by its hash.
pub(super) fn assign<'n>(names: impl IntoIterator<Item = [&'n str; 2]>, range: Range<Oid>) -> Vec<Oid> {
    let mut taken = HashSet::new();
    let claim = |name| {
        let oid = range.start + (hash(name) % u64::from(range.end - range.start)) as Oid;
        (oid, taken.insert(oid))
    };
    let claims: Vec<_> = names.into_iter().map(claim).collect();
    let settle = |(oid, is_own): (Oid, bool)| match is_own {
        true => oid,
        false => (oid..range.end).chain(range.clone()).find(|free| taken.insert(*free)).unwrap_or(oid),
    };
    claims.into_iter().map(settle).collect()
}

/// FNV-1a, which no release of Rust can change.
fn hash([outer, inner]: [&str; 2]) -> u64 {
    let bytes = outer.bytes().chain([0]).chain(inner.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
