//! The options of `COPY`: <https://www.postgresql.org/docs/15/sql-copy.html>.

/// How the rows of a `COPY` are spelled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CopyFormat {
    pub kind: CopyKind,
    pub delimiter: u8,
    pub null: String,
    pub header: CopyHeader,
    pub quote: u8,
    pub escape: u8,
    /// The columns in which `null` means NULL even in quotes.
    pub force_null: Vec<String>,
    /// The columns in which `null` is text even without quotes.
    pub force_not_null: Vec<String>,
    /// The columns whose values are always written in quotes.
    pub force_quote: Vec<String>,
    pub force_quote_all: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKind {
    Text,
    Csv,
    Binary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyHeader {
    Absent,
    /// The first line is skipped.
    Present,
    /// The first line must name the columns, in order.
    Match,
}

impl CopyFormat {
    /// With PostgreSQL's defaults for `kind`.
    pub fn new(kind: CopyKind) -> Self {
        let (delimiter, null) = if kind == CopyKind::Csv { (b',', "") } else { (b'\t', "\\N") };
        Self {
            kind,
            delimiter,
            null: null.into(),
            header: CopyHeader::Absent,
            quote: b'"',
            escape: b'"',
            force_null: Vec::new(),
            force_not_null: Vec::new(),
            force_quote: Vec::new(),
            force_quote_all: false,
        }
    }
}
