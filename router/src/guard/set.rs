//! The guards that a group has. They stack: a statement must pass every one.

use icepilot_access::Pattern;
use icepilot_sql::{HashKey, Mask, RowFilter};
use icepilot_types::{QueryError, SqlState};

use super::{ApprovalRule, MaskTarget, Measure};

pub struct Guards {
    /// Named in refusals.
    pub group: String,
    pub set: GuardSet,
    pub hash_key: HashKey,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuardSet(pub Vec<(Guard, Mode)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Guard {
    ReadOnly,
    /// It may write to branches, and never to `main`.
    BranchOnly,
    Limit(Measure, u64),
    PartitionFilter(Pattern),
    Mask(MaskTarget, Mask),
    RowFilter(Pattern, RowFilter),
    Approval(ApprovalRule),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Enforce,
    /// The statement goes on as if there were no such guard, and what the guard would have done is told and recorded.
    Warn,
}

impl Guard {
    /// Its key in the config.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ReadOnly => "read_only",
            Self::BranchOnly => "branch_only",
            Self::Limit(measure, _) => measure.into(),
            Self::PartitionFilter(_) => "require_partition_filter",
            Self::Mask(MaskTarget::Column(_), _) => "mask",
            Self::Mask(MaskTarget::Tag(_), _) => "mask_tags",
            Self::RowFilter(..) => "row_filter",
            Self::Approval(_) => "approval",
        }
    }

    /// The pattern that it has for the tables which it is about.
    pub fn tables(&self) -> Option<&Pattern> {
        match self {
            Self::PartitionFilter(tables) | Self::RowFilter(tables, _) => Some(tables),
            Self::Approval(rule) => rule.tables.as_ref(),
            Self::ReadOnly | Self::BranchOnly | Self::Limit(..) | Self::Mask(..) => None,
        }
    }

    /// Whether it refuses and hides all that `other` does.
    fn implies(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Limit(measure, limit), Self::Limit(same, higher)) => measure == same && limit <= higher,
            (Self::Mask(target, mask), Self::Mask(same, weaker)) => target == same && mask.hides_all_that(*weaker),
            (Self::ReadOnly, Self::BranchOnly) => true,
            _ => self == other,
        }
    }
}

impl GuardSet {
    pub fn in_mode(&self, mode: Mode) -> impl Iterator<Item = &Guard> {
        self.0.iter().filter(move |(_, own)| *own == mode).map(|(guard, _)| guard)
    }

    pub fn enforces(&self, test: impl Fn(&Guard) -> bool) -> bool {
        self.in_mode(Mode::Enforce).any(test)
    }

    pub fn is_read_only(&self) -> bool {
        self.enforces(|guard| *guard == Guard::ReadOnly)
    }

    pub fn is_branch_only(&self) -> bool {
        self.enforces(|guard| *guard == Guard::BranchOnly)
    }

    pub fn is_as_strict_as(&self, floor: &Self) -> bool {
        floor.in_mode(Mode::Enforce).all(|other| self.enforces(|own| own.implies(other)))
    }

    pub(super) fn limits(&self, wanted: Measure) -> impl Iterator<Item = (u64, Mode)> {
        self.0.iter().filter_map(move |(guard, mode)| match guard {
            Guard::Limit(measure, limit) if *measure == wanted => Some((*limit, *mode)),
            _ => None,
        })
    }
}

impl Guards {
    /// What `read_only` in that mode says to a statement that writes.
    pub fn read_only(&self, mode: Mode, command: &str) -> Option<QueryError> {
        let message = || format!("cannot execute {command} in read-only group \"{}\"", self.group);
        let applies = self.set.in_mode(mode).any(|guard| *guard == Guard::ReadOnly);
        applies.then(|| SqlState::ReadOnlySqlTransaction.error(message()))
    }

    /// What `branch_only` in that mode says to a statement that would change `main`, or a definition.
    pub fn branch_only(&self, mode: Mode, command: &str) -> Option<QueryError> {
        self.set.in_mode(mode).any(|guard| *guard == Guard::BranchOnly).then(|| {
            let message =
                format!("cannot execute {command}, as group \"{}\" may change only rows on a branch", self.group);
            SqlState::InsufficientPrivilege.error(message).with_hint("SET icepilot.branch = 'name' starts one.")
        })
    }
}
