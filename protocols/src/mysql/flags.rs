//! The bits by which the two sides say what they can do, and the server what state a session is in.

use std::ops::BitOr;

use super::MysqlSession;
use crate::Transaction;

/// <https://dev.mysql.com/doc/dev/mysql-server/latest/group__group__cs__capabilities__flags.html>
#[derive(Clone, Copy, Debug, Default)]
pub struct Capabilities(pub u32);

impl Capabilities {
    pub const CONNECT_WITH_DB: Self = Self(1 << 3);
    pub const PROTOCOL_41: Self = Self(1 << 9);
    pub const SSL: Self = Self(1 << 11);
    pub const SECURE_CONNECTION: Self = Self(1 << 15);
    pub const MULTI_STATEMENTS: Self = Self(1 << 16);
    pub const PLUGIN_AUTH: Self = Self(1 << 19);
    pub const CONNECT_ATTRS: Self = Self(1 << 20);
    pub const PLUGIN_AUTH_LENENC_CLIENT_DATA: Self = Self(1 << 21);
    pub const DEPRECATE_EOF: Self = Self(1 << 24);
    /// `LONG_PASSWORD`, `FOUND_ROWS`, `LONG_FLAG`, `IGNORE_SPACE`, `INTERACTIVE`, `TRANSACTIONS`, `MULTI_RESULTS` and
    /// `PS_MULTI_RESULTS`, which change nothing here.
    const HARMLESS: Self = Self(0b111 | 1 << 8 | 1 << 10 | 1 << 13 | 1 << 17 | 1 << 18);

    pub fn offered(has_tls: bool) -> Self {
        let login = Self::SECURE_CONNECTION | Self::PLUGIN_AUTH | Self::PLUGIN_AUTH_LENENC_CLIENT_DATA;
        let greeting = Self::PROTOCOL_41 | Self::CONNECT_WITH_DB | Self::CONNECT_ATTRS;
        (Self::HARMLESS | login | greeting | Self::MULTI_STATEMENTS | Self::DEPRECATE_EOF).with(Self::SSL, has_tls)
    }

    pub fn has(self, wanted: Self) -> bool {
        self.0 & wanted.0 == wanted.0
    }

    pub fn with(self, flag: Self, is_on: bool) -> Self {
        Self(if is_on { self.0 | flag.0 } else { self.0 & !flag.0 })
    }
}

impl BitOr for Capabilities {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

#[derive(Clone, Copy)]
pub struct Status(pub u16);

impl Status {
    const IN_TRANSACTION: Self = Self(1);
    pub const AUTOCOMMIT: Self = Self(1 << 1);
    pub const MORE_RESULTS: Self = Self(1 << 3);
    pub const CURSOR_EXISTS: Self = Self(1 << 6);
    pub const LAST_ROW_SENT: Self = Self(1 << 7);
    const NO_BACKSLASH_ESCAPES: Self = Self(1 << 9);

    pub fn of(session: &impl MysqlSession) -> Self {
        let modes = session.modes();
        Self(0)
            .with(Self::IN_TRANSACTION, session.transaction() != Transaction::Idle)
            .with(Self::AUTOCOMMIT, modes.autocommit)
            .with(Self::NO_BACKSLASH_ESCAPES, modes.no_backslash_escapes)
    }

    pub fn with(self, flag: Self, is_on: bool) -> Self {
        Self(if is_on { self.0 | flag.0 } else { self.0 & !flag.0 })
    }
}
