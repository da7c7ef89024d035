//! The session that rendered SQL has its meaning in, whatever the cluster's defaults are.

pub(crate) const SETTINGS: &[(&str, &str)] = &[
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.session.timeZone", "UTC"),
    ("spark.sql.timestampType", "TIMESTAMP_LTZ"),
    ("spark.sql.caseSensitive", "true"),
    ("spark.sql.decimalOperations.allowPrecisionLoss", "false"),
    ("spark.sql.groupByOrdinal", "true"),
    ("spark.sql.crossJoin.enabled", "true"),
    ("spark.sql.legacy.statisticalAggregate", "false"),
    ("spark.sql.legacy.followThreeValuedLogicInArrayExists", "true"),
    ("spark.sql.legacy.nullInEmptyListBehavior", "false"),
    ("spark.sql.legacy.timeParserPolicy", "CORRECTED"),
    // Users' constants and names stay text: `${env:…}` would be replaced by the cluster's secrets.
    ("spark.sql.variable.substitute", "false"),
    ("spark.sql.parser.escapedStringLiterals", "false"),
    ("spark.sql.parser.quotedRegexColumnNames", "false"),
    // An alias would hide the outer query's column of the same name.
    ("spark.sql.lateralColumnAlias.enableImplicitResolution", "false"),
    // It is off for the sake of subqueries that read a lambda's parameters, which ours never do.
    ("spark.sql.analyzer.allowSubqueryExpressionsInLambdasOrHigherOrderFunctions", "true"),
    // Otherwise what can fail is computed ahead of the condition that guards it.
    ("spark.sql.subexpressionElimination.skipForShortcutExpr", "true"),
    // It moves the point at which integers overflow.
    ("spark.sql.optimizer.excludedRules", "org.apache.spark.sql.catalyst.optimizer.ReorderAssociativeOperator"),
    // Spark 4.1 takes some unions to be partitioned by a key when they aren't, and a group above them then comes twice.
    ("spark.sql.unionOutputPartitioning", "false"),
    // Iceberg would answer `min` and `max` from bounds, which leave NaN out.
    ("spark.sql.iceberg.aggregate-push-down.enabled", "false"),
    // Keeps a mask's key out of the statements and plans that Spark's UI and event log show.
    ("spark.sql.redaction.string.regex", r"(?<=X'|X\\'|0x)[0-9A-Fa-f]+"),
];
