//! The keywords of PostgreSQL 15, by what they may name.

const RESERVED: &str = "all analyse analyze and any array as asc asymmetric both case cast check collate column \
    constraint create current_catalog current_date current_role current_time current_timestamp current_user \
    default deferrable desc distinct do else end except false fetch for foreign from grant group having in \
    initially intersect into lateral leading limit localtime localtimestamp not null offset on only or order \
    placing primary references returning select session_user some symmetric table then to trailing true union \
    unique user using variadic when where window with";
const FUNCTION_OR_TYPE_NAMES: &str = "authorization binary collation concurrently cross current_schema freeze \
    full ilike inner is isnull join left like natural notnull outer overlaps right similar tablesample verbose";
const COLUMN_NAMES: &str = "between bigint bit boolean char character coalesce dec decimal exists extract float \
    greatest grouping inout int integer interval least national nchar none normalize nullif numeric out overlay \
    position precision real row setof smallint substring time timestamp treat trim values varchar xmlattributes \
    xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";
const UNRESERVED: &str = "abort absolute access action add admin after aggregate also alter always asensitive \
    assertion assignment at atomic attach attribute backward before begin breadth by cache call called cascade \
    cascaded catalog chain characteristics checkpoint class close cluster columns comment comments commit \
    committed compression configuration conflict connection constraints content continue conversion copy cost \
    csv cube current cursor cycle data database day deallocate declare defaults deferred definer delete \
    delimiter delimiters depends depth detach dictionary disable discard document domain double drop each enable \
    encoding encrypted enum escape event exclude excluding exclusive execute explain expression extension \
    external family filter finalize first following force forward function functions generated global granted \
    groups handler header hold hour identity if immediate immutable implicit import include including increment \
    index indexes inherit inherits inline input insensitive insert instead invoker isolation key label language \
    large last leakproof level listen load local location lock locked logged mapping match matched materialized \
    maxvalue merge method minute minvalue mode month move name names new next nfc nfd nfkc nfkd no normalized \
    nothing notify nowait nulls object of off oids old operator option options ordinality others over overriding \
    owned owner parallel parameter parser partial partition passing password plans policy preceding prepare \
    prepared preserve prior privileges procedural procedure procedures program publication quote range read \
    reassign recheck recursive ref referencing refresh reindex relative release rename repeatable replace \
    replica reset restart restrict return returns revoke role rollback rollup routine routines rows rule \
    savepoint schema schemas scroll search second security sequence sequences serializable server session set \
    sets share show simple skip snapshot sql stable standalone start statement statistics stdin stdout storage \
    stored strict strip subscription support sysid system tables tablespace temp template temporary text ties \
    transaction transform trigger truncate trusted type types uescape unbounded uncommitted unencrypted unknown \
    unlisten unlogged until update vacuum valid validate validator value varying version view views volatile \
    whitespace within without work wrapper write xml year yes zone";
const LABELS_AFTER_AS: &str = "array as char character create day except fetch filter for from grant group \
    having hour intersect into isnull limit minute month notnull offset on order over overlaps precision \
    returning second to union varying where window with within without year";

/// Each with its code and description. Only the last can name everything.
const CATEGORIES: [(&str, &str, &str); 4] = [
    (RESERVED, "R", "reserved"),
    (FUNCTION_OR_TYPE_NAMES, "T", "reserved (can be function or type name)"),
    (COLUMN_NAMES, "C", "unreserved (cannot be function or type name)"),
    (UNRESERVED, "U", "unreserved"),
];

/// A row of `pg_get_keywords()`.
pub(crate) struct Keyword {
    pub word: &'static str,
    pub code: &'static str,
    pub category: &'static str,
    pub is_bare_label: bool,
}

/// In alphabetical order.
pub(crate) fn keywords() -> Vec<Keyword> {
    let of_category = |(words, code, category): (&'static str, _, _)| {
        words.split(' ').map(move |word| Keyword {
            word,
            code,
            category,
            is_bare_label: !is_among(LABELS_AFTER_AS, word),
        })
    };
    let mut keywords: Vec<_> = CATEGORIES.into_iter().flat_map(of_category).collect();
    keywords.sort_by_key(|keyword| keyword.word);
    keywords
}

pub(super) fn needs_quotes(word: &str) -> bool {
    CATEGORIES[..3].iter().any(|(words, ..)| is_among(words, word))
}

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}
