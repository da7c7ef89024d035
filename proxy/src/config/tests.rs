use icepilot_maintenance::Autonomy;
use icepilot_router::{Guard, MaskTarget, Measure, Mode};
use icepilot_sql::Mask;

use icepilot_lake::TableName;

use super::*;

const SQL_CATALOG: &str = "[catalogs.prod]\ntype = 'sql'\nuri = 'sqlite:///c.db'\nwarehouse = 'file:///w'\n";

fn origin(text: &str) -> Arc<source::Source> {
    Arc::new(source::Source { text: text.into(), folder: "/etc/icepilot".into(), ..Default::default() })
}

fn parse(text: &str) -> Result<Config, String> {
    let environment = |name: &str| (name == "PASSWORD").then(|| "hunter2".to_owned());
    Config::parse(origin(text), &environment).map_err(|problem| format!("{}: {}", problem.line(text), problem.cause))
}

#[test]
fn an_empty_file_serves_the_embedded_lake_on_loopback() {
    let config = parse("").unwrap();
    assert_eq!(config.default_catalog(), "lake");
    assert_eq!(config.catalogs["lake"].address(), "/etc/icepilot/icepilot-data/catalog.db");
    assert_eq!(config.listen.postgres.to_string(), "127.0.0.1:5433");
    assert!(config.groups.contains_key("default") && config.engines.is_empty());
}

#[test]
fn the_manual_shows_a_file_that_loads() {
    let manual = include_str!("../../../docs/configuration.md");
    let example = manual.split("```toml\n").nth(1).and_then(|rest| rest.split("```").next()).unwrap();
    let config = parse(&example.replace("ANA_PASSWORD", "PASSWORD")).unwrap();
    assert!(config.users["ana"].password.is_some());
    let guards = &config.groups["agents"].guards.0;
    assert!(guards.contains(&(Guard::Limit(Measure::Bytes, 10 << 30), Mode::Enforce)));
    let email = MaskTarget::Column("lake.shop.customers.email".into());
    assert!(guards.contains(&(Guard::Mask(email, Mask::Hash), Mode::Enforce)));
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn the_manual_shows_catalogs_that_load() {
    let examples = include_str!("../../../docs/catalogs.md").split("```toml\n").skip(1);
    let text: String = examples.filter_map(|rest| rest.split("```").next()).collect();
    let config = Config::parse(origin(&text), &|_| Some("hunter2".into())).unwrap();
    assert_eq!(config.catalogs.len(), 7);
    assert_eq!(config.catalogs["glue"].properties["rest.sigv4-enabled"], "true");
    assert!(!format!("{config:?}").contains("hunter2"));
}

#[test]
fn the_manual_shows_users_and_guards_that_load() {
    let pages = [
        include_str!("../../../docs/access.md"),
        include_str!("../../../docs/guards.md"),
        include_str!("../../../docs/approvals.md"),
    ];
    for page in pages {
        let text: String = page.split("```toml\n").skip(1).filter_map(|rest| rest.split("```").next()).collect();
        let config = Config::parse(origin(&text), &|_| Some("https://hunter2".into())).unwrap();
        assert!(!config.sections.0.is_empty() && !format!("{config:?}").contains("hunter2"));
    }
}

#[test]
fn the_reference_in_the_manual_is_the_one_that_the_code_gives() {
    let manual = include_str!("../../../docs/config_reference.md");
    assert!(manual.trim_end() == reference(), "run: icepilot config reference > docs/config_reference.md");
}

#[test]
fn problems_name_their_line_and_cause() {
    for (text, expected) in [
        ("\n\ndata_dri = 'x'", "3: unknown key `data_dri`; did you mean \"data_dir\"?"),
        ("\nstore = 'postgresql://db/x'", "2: `store` needs `audit_key`"),
        ("[telemetry]\nsample_ratio = 2", "2: `sample_ratio` must be between 0 and 1"),
        ("[listen]\npostgres = 5433", "2: expected an IP address and port"),
        ("[listen]\n\nflight = '0.0.0.0:1'", "3: listen.flight must be a loopback address"),
        ("[listen]\nmysql = 'nowhere'", "2: \"nowhere\" is not an IP address"),
        ("\nquery_memory = 'lots'", "2: \"lots\" is not a size"),
        ("\nquery_memory = -1", "2: \"-1\" is not a size"),
        ("\ndata_dir = '${NOPE}/x'", "2: environment variable NOPE is not set"),
        ("\ndata_dir = '${NOPE'", "2: \"${\" must start a variable"),
        ("[engines.s]\ntype = 'spark'", "2: a cluster needs a `url`"),
        ("[engines.t]\ntype = 'trino'\nurl = 'nowhere'", "3: `url` is not a URL"),
        ("[engines.t]\ntype = 'trino'\nmemory = '1GiB'", "3: a cluster has its own memory"),
        ("[engines.d]\ntype = 'duckdb'\ntoken = 'x'", "3: an engine that runs in process takes no `token`"),
        ("[engines.t]\ntype = 'trino'\nurl = 'http://127.0.0.1'\ncatalogs = { x = 'y' }", "4: catalog \"x\" is not"),
        ("[groups.g]\ndialect = 'duckdb'", "2: `dialect` must be the name of a trino or spark engine"),
        ("[tls]\ncertificate = 'none.pem'\nkey = 'none.key'", "2: could not read"),
        ("[limits]\nlogin_timeout = '0s'", "2: `login_timeout` must be more than zero"),
        ("[engines.d]\ntype = 'sqlite'", "2: unknown value `sqlite`"),
        ("[engines.d]\ntype = 'duckdb'\n[groups.g]\nengines = ['duckdb']", "4: engine \"duckdb\" is not defined"),
        ("[groups.g]\nqueue_timeout = '0s'", "2: `queue_timeout` must be more than zero"),
        ("[groups.g]\nengines = []", "2: a group needs an engine"),
        ("[groups.g]\nmax_concurrent = 0", "2: invalid value: integer `0`, expected a number above zero"),
        ("[groups.g.guards]\nmask = { 'shop.t.c' = 'hash' }", "2: mask \"shop.t.c\" must be spelled"),
        ("[groups.g.guards]\nmask = { 'pond.shop.t.c' = 'hash' }", "2: catalog \"pond\" is not defined"),
        ("[groups.g.guards]\nmask = { 'lake.shop.*.c' = 'hash' }", "2: mask \"lake.shop.*.c\" has a wildcard"),
        ("[users.a]\npassword = 'x'\ngroup = 'g'", "3: group \"g\" is not defined (known: default)"),
        ("[users.a]\nroles = ['r']", "2: role \"r\" is not defined"),
        ("[users.a]\npassword = 'SCRAM-SHA-256$4096:x'", "2: "),
        ("\n[users.token]\npassword = 'x'", "2: a user can't be named \"token\""),
        ("[roles.r]\ngrants = [{ tables = '*' }]", "2: a grant needs either `allow` or `deny`"),
        ("[roles.r]\ngrants = [{ tables = 'shop.t', allow = ['select'] }]", "2: `tables` must be a full name"),
        ("[roles.r]\ngrants = [{ tables = '*', allow = ['drop'], columns = ['c'] }]", "2: `columns` must name some"),
        ("[oidc]\nissuer = 'http://id.example'\naudience = 'a'\nmembers = []", "2: keys must come from an https URL"),
        ("[oidc]\nissuer = 'https://id.example'\naudience = 'a'\nmembers = []", "2: no token could log in"),
        ("[groups.g.guards]\ninclude = ['x']", "2: set of guards \"x\" is not defined"),
        ("[groups.g.guards]\nwarn = ['max_scan']", "2: `warn` names \"max_scan\""),
        ("[groups.g.guards]\nmax_cost = 1", "2: a limit on cost needs an engine with a `price`"),
        ("[groups.g.guards]\nrow_filter = { '*' = 'a =' }", "2: the row filter is no condition"),
        ("[groups.g.guards]\nrow_filter = { '*' = 'a = 1; DROP TABLE t' }", "2: the row filter is no condition"),
        ("[groups.g.guards]\napproval = [{}]", "2: an approval rule needs"),
        ("[approvals]\nwebhook = 'http://hooks.example/x'", "2: `webhook` must be an https URL"),
        ("[catalogs.c]\ntype = 'hive'", "2: a catalog's `type` must be"),
        ("[catalogs.c]\ntype = 'rest'", "1: a rest catalog needs a uri"),
        ("[catalogs.c]\ntype = 'rest'\nuri = 'x:8181'", "3: `uri` must be an http"),
        ("[catalogs.c]\ntype = 'rest'\ntimeout = '0s'", "3: `timeout` must be more than zero"),
        ("[catalogs.c]\ntype = 'rest'\nrefresh = 5", "3: `refresh` must be a duration"),
        ("[catalogs.c]\ntype = 'rest'\ns3.region = 'a'\ns3.endpiont = 'b'", "4: unknown key `s3.endpiont`"),
        ("[catalogs.c]\ntype = 'rest'\ns3.anonymous = 'yes'", "3: `s3.anonymous` must be true or false"),
        ("[catalogs.c]\ntype = 'rest'\ns3.access-key-id = 'a'", "3: `s3.access-key-id` and `s3.secret-access-key`"),
        ("[catalogs.c]\ntype = 'rest'\nuri = 'http://x'\ntoken = 'a'\ncredential = 'b'", "1: set either token or"),
        ("[catalogs.c]\ntype = 'rest'\nuri = 'http://x'\nheader.A = \"b\\nc: d\"", "1: \"header.A\" is not a valid"),
        ("[catalogs.c]\ntype = 'sql'\nuri = 'sqlite:///c'\nwarehouse = 'w'\ntoken = 'a'", "5: only a rest catalog"),
        ("[catalogs.c]\ntype = 'sql'\nuri = 'mysql://db/c'", "3: a sql catalog is kept in SQLite or PostgreSQL"),
        ("\n[catalogs.c]\ntype = 'sql'", "2: missing key `uri`"),
        ("[catalogs.c]\ntype = 'sql'\nuri = 'sqlite:///c'\nwarehouse = 'hdfs://b'", "4: warehouse can't be used"),
        ("[[policies]]\ntables = 'shop.*'", "2: catalog \"shop\" is not defined"),
        ("[[policies]]\ntables = '*'\ncheck_every = '0s'", "3: `check_every` must be more than zero"),
        ("[[policies]]\ntables = '*'\nfreshness = 'soon'", "3: \"soon\" is not a duration"),
        ("[[policies]]\ntables = '*'\nautonomy = { ingest = 'yes' }", "3: unknown value `yes`"),
        ("\r\n\r\n[listen\r\n", "3: "),
    ] {
        let problem = parse(text).unwrap_err();
        assert!(problem.starts_with(expected), "{text}\ngave {problem}");
    }
}

#[test]
fn problems_never_show_a_secret() {
    for text in [
        "[users]\nana = 'hunter2'",
        "[users.ana]\npassword = hunter2",
        "[users.ana]\npassword = ['hunter2']",
        "[users.ana]\npassword = 'hunter2${'",
        "[users.ana]\npassword = 'x'\nadmin = '${PASSWORD}'",
        "query_memory = '${PASSWORD}'",
        "[catalogs.c]\ntype = 'sql'\nuri = 'postgresql+psycopg2://ana:hunter2@db/c'",
        "[catalogs.c]\ntype = 'sql'\nuri = 'postgresql://ana:1/hunter2@db/c'\nwarehouse = 'w'",
        "[catalogs.c]\ntype = 'sql'\nuri = 'sqlite:///c'\nwarehouse = 's3://ana:hunter2@b/w'",
        "[catalogs.c]\ntype = 'rest'\nuri = 'https://ana:hunter2@x'",
        "[catalogs.c]\ntype = 'rest'\nuri = 'https://x'\ntoken = \"hunter2\\n\"",
        "[catalogs.c]\ntype = 'rest'\nuri = 'https://x'\ntoken = ['hunter2']",
    ] {
        assert!(!parse(text).unwrap_err().contains("hunter2"), "{text}");
    }
}

#[test]
fn paths_are_relative_to_the_file() {
    for (uri, expected) in [
        ("sqlite:////srv/c.db", "/srv/c.db"),
        ("sqlite:///c.db", "/etc/icepilot/c.db"),
        ("sqlite+pysqlite:///./a/../c.db?timeout=5", "/etc/icepilot/c.db"),
        ("postgresql+psycopg2://ana:hunter2@db:5432/c?password=hunter2", "postgresql://db:5432/c"),
        ("postgresql://ana@/c?host=/run/postgresql", "postgresql://localhost/c"),
        ("sqlite:////${PASSWORD}/$${c}.db", "/hunter2/${c}.db"),
    ] {
        let config = parse(&SQL_CATALOG.replace("sqlite:///c.db", uri)).unwrap();
        assert_eq!(config.catalogs[config.default_catalog()].address(), expected, "{uri}");
    }
}

#[test]
fn the_most_specific_policy_wins_setting_by_setting() {
    let policies = "
        [[policies]]
        tables = 'prod.shop.orders'
        check_every = '1s'
        [[policies]]
        tables = 'prod.shop.*'
        autonomy = { layout = 'autonomous' }
        check_every = '2s'
        [[policies]]
        tables = 'prod.*.*_log'
        target_file_size = '1KiB'";
    let config = parse(&format!("{SQL_CATALOG}{policies}")).unwrap();
    for (namespace, table, expected) in [
        ("shop", "orders", (Autonomy::Autonomous, 1, None)),
        ("shop", "audit_log", (Autonomy::Autonomous, 2, Some(1024))),
        ("shops", "orders", (Autonomy::Suggest, 30, None)),
    ] {
        let policy = config.policy(&TableName::new("prod", namespace, table));
        assert_eq!((policy.layout, policy.check_every.as_secs(), policy.target_file_bytes), expected, "{table}");
    }
    assert_eq!(parse("").unwrap().policy(&TableName::new("lake", "a", "b")).layout, Autonomy::ActAndReport);
}

#[test]
fn files_from_windows_load() {
    let text = "\u{feff}drain_timeout = '7s'\r\n[groups.g]\r\nengines = ['duckdb']\r\nresult_cache = true\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(Config::load(Some(file.path()), None).unwrap().drain_timeout.as_secs(), 7);
    }
}
