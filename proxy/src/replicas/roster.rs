//! The members as one replica has seen them. It goes by its own clock alone.

use std::time::{Duration, Instant};

use icepilot_lake::TableName;
use icepilot_store::{Holder, Member};
use ring::digest::{SHA256, digest};

use super::Card;

/// Without a renewal, a member stops its work after the one, and is dropped by the others after the other.
const FIT_FOR: Duration = Duration::from_secs(5);
const DROPPED_AFTER: Duration = Duration::from_secs(10);
/// A newcomer waits until the others have seen it.
const SETTLE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Roster {
    /// The oldest first, each with when it was first seen at its present beat.
    members: Vec<(Member<Card>, Instant)>,
    renewed_at: Option<Instant>,
    /// This replica's id, and since when it may work.
    own: Option<(i64, Instant)>,
}

impl Roster {
    pub fn update(&mut self, own: &Holder, members: Vec<Member<Card>>, now: Instant) {
        let id = members.iter().find(|member| member.holder == *own).map(|member| member.id);
        if id != self.own.map(|(id, _)| id) {
            self.own = id.map(|id| (id, if members.len() == 1 { now } else { now + SETTLE }));
        }
        let since = |member: &Member<Card>| {
            let same = self.members.iter().find(|(known, _)| (known.id, known.beat) == (member.id, member.beat));
            same.map_or(now, |(_, since)| *since)
        };
        let times: Vec<_> = members.iter().map(since).collect();
        (self.members, self.renewed_at) = (members.into_iter().zip(times).collect(), Some(now));
    }

    /// While the store is down nobody can renew, so that time counts against nobody.
    pub fn lose_sight(&mut self, now: Instant) {
        self.members.iter_mut().for_each(|(_, since)| *since = now);
    }

    /// Each is given again only if it is still there after as long once more.
    pub fn take_silent(&mut self) -> Vec<Member<Card>> {
        let Some(now) = self.renewed_at else { return Vec::new() };
        let take = |(member, since): &mut (Member<Card>, Instant)| {
            *since = now;
            member.clone()
        };
        self.members.iter_mut().filter(|(_, since)| *since + DROPPED_AFTER <= now).map(take).collect()
    }

    pub fn members(&self) -> impl Iterator<Item = &Member<Card>> {
        self.members.iter().map(|(member, _)| member)
    }

    /// Of a table, or with `None` of incidents. A member that comes or goes moves only its own share of the tables.
    pub fn in_charge(&self, table: Option<&TableName>) -> Option<&Member<Card>> {
        let Some(table) = table else { return self.members().next() };
        self.members().max_by_key(|it| digest(&SHA256, format!("{} {table}", it.holder.0).as_bytes()).as_ref().to_vec())
    }

    pub fn is_for(&self, own: &Holder, table: Option<&TableName>, now: Instant) -> bool {
        self.renewed_at.is_some_and(|at| now < at + FIT_FOR)
            && self.own.is_some_and(|(_, since)| since <= now)
            && self.in_charge(table).is_some_and(|member| member.holder == *own)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(beats: &[i64]) -> Vec<Member<Card>> {
        (1..)
            .zip(beats)
            .map(|(id, beat)| Member { id, holder: Holder(id.to_string()), beat: *beat, card: None })
            .collect()
    }

    #[test]
    fn a_member_waits_its_turn_stops_before_it_is_dropped_and_no_outage_drops_anyone() {
        let (start, own, mut roster) = (Instant::now(), Holder("1".into()), Roster::default());
        let at = |second| start + Duration::from_secs(second);
        roster.update(&own, members(&[0, 7]), at(0));
        assert_eq!([1, 2, 4, 5].map(|second| roster.is_for(&own, None, at(second))), [false, true, true, false]);

        roster.lose_sight(at(60));
        roster.update(&own, members(&[1, 7]), at(69));
        assert!(roster.take_silent().is_empty());
        roster.update(&own, members(&[2, 7]), at(70));
        assert_eq!(Vec::from_iter(roster.take_silent().iter().map(|member| member.id)), [2]);
    }

    #[test]
    fn tables_are_shared_out_and_a_newcomer_takes_from_the_others_only() {
        let owners = |count: usize| {
            let mut roster = Roster::default();
            roster.update(&Holder("1".into()), members(&vec![0; count]), Instant::now());
            Vec::from_iter(
                (0..300).map(|n| roster.in_charge(Some(&TableName::new("c", "n", n.to_string()))).unwrap().id),
            )
        };
        assert!(owners(2).iter().zip(owners(3)).all(|(before, after)| after == *before || after == 3));
        assert!((1..=3).all(|id| owners(3).iter().filter(|owner| **owner == id).count() > 70));
    }
}
