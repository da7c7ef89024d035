//! The file as it is written. Values keep their place in the text wherever a later check may have to name the line.
//!
//! The comments on these fields, and on those of the other sections, are the text of the config's reference.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use documented::DocumentedFields;
use icepilot_maintenance::Autonomy;
use icepilot_router::{Feature, Objective};
use serde::Deserialize;
use toml::Spanned;

use super::values::{Address, Amount, Hours, Period, Secret, Size, SizeOrOff};
use super::{Priority, catalog, guards, identity, incidents, ingest, telemetry};

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    /// icepilot's own files. `--data-dir` overrides it. Default: `./icepilot-data`.
    pub data_dir: Option<PathBuf>,
    /// The folder of the [contracts](contracts.md). Default: none.
    pub contracts_dir: Option<Spanned<PathBuf>>,
    /// A `postgresql://` URL, for [replicas](replicas.md). It needs `audit_key`. Default: `store.db` in `data_dir`.
    pub store: Option<Spanned<Secret>>,
    /// The memory limit of each engine, shared by its queries. Default: `4GiB`.
    pub query_memory: Option<Size>,
    /// The size of the [column cache](routing.md#the-column-cache), or `off`. Default: `2GiB`.
    pub column_cache: Option<SizeOrOff>,
    /// How long running work has to finish after SIGTERM. Default: `20s`.
    pub drain_timeout: Option<Period>,
    /// The key of `hash` masks. Default: generated in `data_dir`, or with `store` derived from `audit_key`.
    pub mask_key: Option<Secret>,
    /// The [key of the audit chain](audit.md#the-key). Default: generated in `data_dir`.
    pub audit_key: Option<Secret>,
    /// The secret behind [passwords' salts](access.md#passwords) and the tokens that icepilot grants. Default: as for
    /// `mask_key`.
    pub login_key: Option<Secret>,
    /// Each is an IP address or `localhost`, and a port. Port 0 takes a free one, and the log names it. Addresses other
    /// than loopback need a user or `[oidc]`.
    pub listen: Listen,
    /// It covers all four listeners, each on its one port. TLS 1.2 and 1.3 are offered, without post-quantum key
    /// exchange.
    pub tls: Option<Tls>,
    /// [Limits](limits.md) says what a client sees past each.
    pub limits: Limits,
    /// Without any, there is an embedded catalog named `lake`. The default catalog is `lake`, or else the first by
    /// name. `type` is `sql` or `rest`. The other keys are Iceberg's own properties: see [catalogs and
    /// storage](catalogs.md).
    pub catalogs: BTreeMap<Spanned<String>, catalog::Section>,
    /// Without any, the engines are `datafusion`, and `duckdb` where its library is found.
    pub engines: BTreeMap<Spanned<String>, Engine>,
    /// The group `default` always exists, with every engine and no guards unless it is given some. See
    /// [groups](groups.md).
    pub groups: BTreeMap<String, Group>,
    /// The first that matches [chooses the group](groups.md#choosing-the-group). Each needs at least one condition. In
    /// names, `*` stands for any text.
    pub selectors: Vec<Spanned<Selector>>,
    /// Each [rule](groups.md#rules) has either `pin` or `exclude`, and any of the conditions.
    pub rules: Vec<Spanned<Rule>>,
    /// See [the result cache](groups.md#the-result-cache).
    pub result_cache: ResultCache,
    /// A named set, or as `[groups.NAME.guards]` a group's own. Each [guard](guards.md) is off unless it is set.
    pub guards: BTreeMap<String, guards::Section>,
    /// See [approvals](approvals.md).
    pub approvals: guards::ApprovalsSection,
    /// See [users and permissions](access.md). A user can't be named `token`, or begin with `ipk_`.
    pub users: BTreeMap<Spanned<String>, identity::UserSection>,
    /// See [roles](access.md#roles).
    pub roles: BTreeMap<String, identity::RoleSection>,
    /// See [OIDC](access.md#oidc). `a.b` is the claim of that name, or else the member `b` of the claim `a`.
    pub oidc: Option<identity::OidcSection>,
    /// The resources of [maintenance](healing.md).
    pub maintenance: Maintenance,
    /// Each steers [maintenance](healing.md#policies), [incidents](incidents.md) and [branches](branches.md).
    /// [Configuration](configuration.md) says how they combine.
    pub policies: Vec<Policy>,
    /// See [incidents](incidents.md).
    pub incidents: incidents::Section,
    /// See [notifications](incidents.md#notifications).
    pub notifications: Vec<Spanned<incidents::ReceiverSection>>,
    /// The limits of [the gate](contracts.md).
    pub ingest: ingest::Section,
    /// Each is a topic that is [read into a contract's table](kafka.md).
    pub kafka: Vec<Spanned<ingest::KafkaSection>>,
    /// See [observability](observability.md).
    pub telemetry: telemetry::Section,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of addresses")]
pub struct Listen {
    /// The Postgres protocol. Default: `127.0.0.1:5433`.
    pub postgres: Option<Spanned<Address>>,
    /// The MySQL protocol. Default: `127.0.0.1:3307`.
    pub mysql: Option<Spanned<Address>>,
    /// Arrow Flight SQL. Default: `127.0.0.1:50051`.
    pub flight: Option<Spanned<Address>>,
    /// The [console](console.md), the [API](api.md), [MCP](mcp.md), the [served catalog](serving.md), probes and
    /// metrics. Default: `127.0.0.1:8181`.
    pub http: Option<Spanned<Address>>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with a certificate and a key")]
pub struct Tls {
    /// A PEM file with the server's certificate, and then any intermediate ones. Default: required.
    pub certificate: Spanned<PathBuf>,
    /// A PEM file with its private key, without a passphrase. Default: required.
    pub key: Spanned<PathBuf>,
    /// Refuse clients that don't use TLS, except at `/healthz`, `/readyz` and `/metrics`. Default: `false`.
    #[serde(default)]
    pub required: bool,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of limits")]
pub struct Limits {
    /// A statement's text, or that of several sent together. Default: `16MiB`.
    pub statement_size: Option<Size>,
    /// One message, such as a statement's parameters. Default: `64MiB`.
    pub message_size: Option<Size>,
    /// Those of one statement. Default: `65535`.
    pub parameters: Option<NonZeroUsize>,
    /// Those of each listener, logged in or not. Default: `2000`.
    pub connections: Option<NonZeroUsize>,
    /// A session's prepared statements. Default: `10000`.
    pub statements: Option<NonZeroUsize>,
    /// A session's cursors and portals. Default: `100`.
    pub cursors: Option<NonZeroUsize>,
    /// From connecting to the end of the login. Default: `60s`.
    pub login_timeout: Option<Spanned<Period>>,
    /// How long a client may neither send nor read. Default: `8h`.
    pub idle_timeout: Option<Spanned<Period>>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of an engine's settings")]
pub struct Engine {
    /// `datafusion`, `duckdb`, `trino` or `spark`. Default: required.
    #[serde(rename = "type")]
    #[documented_fields(rename = "type")]
    pub kind: Spanned<EngineKind>,
    /// DuckDB's shared library. Default: `ICEPILOT_DUCKDB_LIBRARY`, else the usual places.
    pub library: Option<Spanned<PathBuf>>,
    /// Local folders that DuckDB may read beside the warehouses, such as those of a REST catalog. Default: none.
    pub folders: Option<Spanned<Vec<PathBuf>>>,
    /// `http://host:8080` or `https://…` for [Trino](trino.md), `sc://host:15002` for [Spark](spark.md). Default:
    /// required of a cluster.
    pub url: Option<Spanned<String>>,
    /// A cluster's service login. Every routed query runs under it. Default: `icepilot`.
    pub user: Option<Spanned<String>>,
    /// That login's password. Beyond loopback it is sent only over TLS. Default: none.
    pub password: Option<Spanned<Secret>>,
    /// A bearer token in its place. Default: none.
    pub token: Option<Spanned<Secret>>,
    /// A PEM file with the authority that signed a cluster's certificate. Default: the system's.
    pub ca_file: Option<Spanned<PathBuf>>,
    /// What a cluster calls each catalog, as in `{ lake = "iceberg" }`. Default: the same names.
    pub catalogs: Option<Spanned<BTreeMap<Spanned<String>, String>>>,
    /// A cluster's cores, for predictions until runs have corrected them. Default: this machine's cores.
    pub threads: Option<Spanned<NonZeroUsize>>,
    /// The memory limit of an engine in process. Default: `query_memory`.
    pub memory: Option<Spanned<Size>>,
    /// Larger scans go to an engine that takes them, if there is one. Default: `16GiB` in process if there is a
    /// cluster, else no limit.
    pub largest_scan: Option<Size>,
    /// `{ per_tib = …, per_hour = … }`: the [price](guards.md#prices-and-budgets) of a query's bytes and time. Default:
    /// `0`.
    #[serde(default)]
    pub price: Price,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table with per_tib or per_hour")]
pub struct Price {
    pub per_tib: Amount,
    pub per_hour: Amount,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EngineKind {
    DataFusion,
    DuckDb,
    Trino,
    Spark,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(default, deny_unknown_fields, expecting = "a table of a group's settings")]
pub struct Group {
    /// The engines that may run the group's queries. Default: all.
    pub engines: Option<Spanned<Vec<Spanned<String>>>>,
    /// A Trino or Spark engine that gets each statement as it is written. The group can't have guards. Default: none.
    pub dialect: Option<Spanned<String>>,
    /// Rank engines by `latency` or by `cost`. Default: `latency`.
    pub objective: Objective,
    /// Correct predictions from observed runs. With `false` they are fixed, and no other engine is tried. Default:
    /// `true`.
    pub learning: Option<bool>,
    /// `high`, `normal` or `low`: who gets the processor first. Default: `normal`.
    pub priority: Priority,
    /// How many of the group's queries run at once, on each replica. Default: no limit.
    pub max_concurrent: Option<NonZeroUsize>,
    /// How many more may wait. Default: `1000`.
    pub max_queued: Option<usize>,
    /// How long one may wait. Default: `5m`.
    pub queue_timeout: Option<Spanned<Period>>,
    /// The longest that a statement may take. A session can only lower it. Default: no limit.
    pub statement_timeout: Option<Spanned<Period>>,
    /// The group gets engines of its own, each with this limit. Default: the engine's.
    pub memory: Option<Size>,
    /// Whether results are used again. Default: `true`.
    pub result_cache: Option<bool>,
    /// A table with the keys of `[guards.NAME]`. Default: none.
    pub guards: guards::Section,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with a group and its conditions")]
pub struct Selector {
    /// The user's name.
    pub user: Option<String>,
    /// `postgres`, `mysql`, `flight`, `mcp` or `api`.
    pub protocol: Option<Protocol>,
    /// What the client calls itself.
    pub application_name: Option<String>,
    /// The setting `icepilot.tag`.
    pub tag: Option<String>,
    /// Required. It is passed over for users whose own guards are stricter.
    pub group: Spanned<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    Postgres,
    Mysql,
    Flight,
    Mcp,
    Api,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of a rule's settings")]
pub struct Rule {
    /// The query runs in one of this list.
    pub groups: Option<Spanned<Vec<Spanned<String>>>>,
    /// It reads a table with this full name, in which `*` stands for any text.
    pub tables: Option<Spanned<String>>,
    /// It has a `join`, an `aggregate` or a `sort`.
    pub shape: Option<Feature>,
    /// It scans more than this size, counted as for `max_scan`.
    pub scan_over: Option<Size>,
    /// It scans less than this size.
    pub scan_under: Option<Size>,
    /// The one engine that may run the query.
    pub pin: Option<Spanned<String>>,
    /// A list of engines that may not.
    pub exclude: Option<Spanned<Vec<Spanned<String>>>>,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table with size or max_result")]
pub struct ResultCache {
    /// The memory for cached results. The least recently used go first. Default: `256MiB`.
    pub size: Option<Size>,
    /// Larger results are not kept. Default: `8MiB`.
    pub max_result: Option<Size>,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of maintenance settings")]
pub struct Maintenance {
    /// The memory limit of a rewrite. Sorts spill beyond it. Default: `1GiB`.
    pub memory: Option<Size>,
    /// The parallelism of a rewrite. Default: one per core.
    pub threads: Option<NonZeroUsize>,
    /// The name of a Trino or Spark engine that [takes large rewrites](procedures.md#on-a-cluster). Default: none.
    pub remote: Option<Spanned<String>>,
    /// The size above which a rewrite goes there. Default: `50GiB`.
    pub remote_over: Option<Size>,
}

#[derive(Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table of a policy's settings")]
pub struct Policy {
    /// A full table name, in which `*` stands for any text. Default: required.
    pub tables: Spanned<String>,
    /// A table of the keys below. Default: see there.
    #[serde(default)]
    pub autonomy: Domains,
    /// How often the table is checked. Default: `30s`.
    pub check_every: Option<Spanned<Period>>,
    /// The size of rewritten and imported files. Default: the table's `write.target-file-size-bytes`, else `512MiB`.
    pub target_file_size: Option<Size>,
    /// The age at which snapshots [expire](procedures.md#expire_snapshots). Default: the table's
    /// `history.expire.max-snapshot-age-ms`, else `5d`.
    pub keep_snapshots: Option<Period>,
    /// The age at which a file that the table doesn't reach is [removed](procedures.md#remove_orphan_files). At least
    /// `1d`. Default: `3d`.
    pub orphan_age: Option<Spanned<Period>>,
    /// How often the loop looks for orphans. Default: `1d`.
    pub orphan_every: Option<Spanned<Period>>,
    /// When the loop may act, as `HH:MM-HH:MM` in UTC. It may wrap midnight: `22:00-06:00`. Default: any time.
    pub window: Option<Hours>,
    /// The size that the loop may rewrite of each table in 24 hours. Default: no limit.
    pub daily_rewrite: Option<Size>,
    /// Whether the [advisor](layout.md#the-choice) may replace an order that the table's owner declared. Default:
    /// `false`.
    pub replace_sort_order: Option<bool>,
    /// Whether every file that has a deleted row is [rewritten](healing.md#the-queue), whatever the window and budget.
    /// Default: `false`.
    pub erase_deletes: Option<bool>,
    /// The longest that it may go without a commit. Default: by the table's history.
    pub freshness: Option<Spanned<Period>>,
    /// A fix that reaches more tables and views waits for an approval. Default: `10`.
    pub max_blast_radius: Option<usize>,
    /// How long a fix has to take effect. Default: `30m`.
    pub verify_within: Option<Spanned<Period>>,
    /// The webhook that [reruns the table's job](incidents.md#causes-and-fixes): an https URL, or an http one on
    /// loopback. Default: none.
    pub rerun: Option<Spanned<Secret>>,
    /// How long after its last commit a branch is dropped. Default: `7d`.
    pub keep_branches: Option<Spanned<Period>>,
    /// Whether a merge into the table waits for an approval. Default: `false`.
    pub merge_approval: Option<bool>,
    /// Names with [queries that must give `true`](branches.md#verifiers). Default: none.
    #[serde(default)]
    pub verifiers: BTreeMap<String, Spanned<String>>,
}

#[derive(Default, Deserialize, DocumentedFields)]
#[serde(deny_unknown_fields, expecting = "a table such as { layout = \"suggest\" }")]
pub struct Domains {
    /// Rewrites and statistics. Default: `act_and_report` on the embedded catalog, else `suggest`.
    pub layout: Option<Autonomy>,
    /// Snapshot expiry and orphan removal. Default: `suggest`.
    pub retention: Option<Autonomy>,
    /// [Rollbacks and reruns](incidents.md#the-dial-and-the-gates). Default: `suggest`.
    pub quality: Option<Autonomy>,
    /// Promotions of types. Default: `suggest`.
    pub schema: Option<Autonomy>,
    /// [Patches](drift.md), as far as their contract allows too. Default: `suggest`.
    pub ingest: Option<Autonomy>,
}
