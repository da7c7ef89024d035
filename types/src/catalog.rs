//! The types that only PostgreSQL's catalogs need. Each is an ordinary type under another name.

use crate::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CatalogType {
    Oid,
    Name,
    /// `"char"`, in quotes: a single byte.
    Char,
    /// These are an `oid` whose text is the object's name.
    Regclass,
    Regtype,
    Regproc,
    Regnamespace,
    Regrole,
    /// These two are arrays that count from 0, and whose text has spaces between the elements.
    Int2Vector,
    OidVector,
}

impl CatalogType {
    pub const ALL: [Self; 10] = [
        Self::Oid,
        Self::Name,
        Self::Char,
        Self::Regclass,
        Self::Regtype,
        Self::Regproc,
        Self::Regnamespace,
        Self::Regrole,
        Self::Int2Vector,
        Self::OidVector,
    ];

    /// The ordinary type that holds its values.
    pub fn stored(self) -> Type {
        match self {
            Self::Oid | Self::Regclass | Self::Regtype | Self::Regproc | Self::Regnamespace | Self::Regrole => {
                Type::Int8
            }
            Self::Name | Self::Char => Type::Text,
            Self::Int2Vector => Type::array_of(Type::Int2),
            Self::OidVector => Type::array_of(Type::Int8),
        }
    }

    /// Whether it is one of the `reg` types.
    pub fn names_an_object(self) -> bool {
        self != Self::Oid && self.stored() == Type::Int8
    }

    pub fn is_vector(self) -> bool {
        matches!(self, Self::Int2Vector | Self::OidVector)
    }

    /// As in `pg_type`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Oid => "oid",
            Self::Name => "name",
            Self::Char => "char",
            Self::Regclass => "regclass",
            Self::Regtype => "regtype",
            Self::Regproc => "regproc",
            Self::Regnamespace => "regnamespace",
            Self::Regrole => "regrole",
            Self::Int2Vector => "int2vector",
            Self::OidVector => "oidvector",
        }
    }

    /// Its own oid, and that of an array of it.
    pub(crate) fn oids(self) -> (u32, u32) {
        match self {
            Self::Oid => (26, 1028),
            Self::Name => (19, 1003),
            Self::Char => (18, 1002),
            Self::Regclass => (2205, 2210),
            Self::Regtype => (2206, 2211),
            Self::Regproc => (24, 1008),
            Self::Regnamespace => (4089, 4090),
            Self::Regrole => (4096, 4097),
            Self::Int2Vector => (22, 1006),
            Self::OidVector => (30, 1013),
        }
    }
}
