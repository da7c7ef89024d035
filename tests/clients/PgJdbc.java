import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;
import org.postgresql.PGStatement;

/** What DBeaver, Metabase and Tableau ask of pgjdbc. Arguments: URL, user, password, a tag. */
public class PgJdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            report("valid", connection.isValid(30));
            report("read committed", connection.getTransactionIsolation() == Connection.TRANSACTION_READ_COMMITTED);
            browse(connection.getMetaData());
            askEverything(connection.getMetaData());
            describeResult(connection);
            repeat(connection);
            bindEachWay(connection);
            timeOut(connection);
            fetchInPieces(connection, arguments[3]);
            write(connection);
        }
    }

    static void browse(DatabaseMetaData catalog) throws SQLException {
        report("keywords", List.of(catalog.getSQLKeywords().split(",")).contains("ilike"));
        report("columns",
                rows(catalog.getColumns(null, "demo", "nums", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE"));
        report("kinds",
                rows(catalog.getColumns(null, "drivers", "kinds", "%"), "COLUMN_NAME", "TYPE_NAME", "DATA_TYPE"));
        report("numeric", rows(catalog.getColumns(null, "drivers", "kinds", "price"), "COLUMN_SIZE", "DECIMAL_DIGITS"));
        report("catalogs", rows(catalog.getCatalogs(), "TABLE_CAT").contains(catalog.getConnection().getCatalog()));
        report("schemas", rows(catalog.getSchemas(null, "driv%"), "TABLE_SCHEM"));
        report("tables",
                rows(catalog.getTables(null, "drivers", "k%", new String[] {"TABLE"}), "TABLE_NAME", "TABLE_TYPE"));
        report("primary keys", rows(catalog.getPrimaryKeys(null, "demo", "nums"), "COLUMN_NAME"));
        report("foreign keys", rows(catalog.getImportedKeys(null, "demo", "nums"), "FKCOLUMN_NAME"));
        report("indexes", rows(catalog.getIndexInfo(null, "demo", "nums", false, true), "INDEX_NAME"));
        report("types", rows(catalog.getTypeInfo(), "TYPE_NAME").containsAll(List.of("int4", "text", "timestamptz")));
        report("longest name", catalog.getMaxColumnNameLength());
    }

    /** Every question that the driver has an answer to, with no filter or else about one table. */
    static void askEverything(DatabaseMetaData catalog) throws Exception {
        List<String> failed = new ArrayList<>();
        for (Method method : DatabaseMetaData.class.getDeclaredMethods()) {
            Iterator<String> names = Arrays.asList(null, "demo", "nums", null, "demo", "nums").iterator();
            Map<Class<?>, Object> others = Map.of(int.class, 0, boolean.class, false);
            Object[] arguments = Arrays.stream(method.getParameterTypes())
                    .map(type -> type == String.class ? names.next() : others.get(type)).toArray();
            try {
                method.invoke(catalog, arguments);
            } catch (InvocationTargetException error) {
                if (!(error.getCause() instanceof SQLFeatureNotSupportedException)) {
                    failed.add(method.getName() + ": " + error.getCause().toString().replace('\n', ' '));
                }
            }
        }
        report("unanswered", failed);
    }

    static void describeResult(Connection connection) throws SQLException {
        try (ResultSet result = connection.createStatement().executeQuery("SELECT id, id, tags FROM drivers.kinds")) {
            ResultSetMetaData columns = result.getMetaData();
            List<String> found = new ArrayList<>();
            for (int column = 1; column <= columns.getColumnCount(); column++) {
                found.add(columns.getColumnLabel(column) + " " + columns.getColumnTypeName(column));
            }
            report("result columns", found);
        }
    }

    /** The fifth run prepares the statement on the server, and from the sixth the results are binary. */
    static void repeat(Connection connection) throws SQLException {
        String sql = "SELECT id, name, price, ratio, ok, day, at, tags FROM drivers.kinds"
                + " WHERE id = ? AND name = ? AND price = ? AND at = ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            Set<String> answers = new HashSet<>();
            for (int run = 0; run < 8; run++) {
                statement.setInt(1, 1);
                statement.setString(2, "Zoë");
                statement.setBigDecimal(3, new BigDecimal("12.50"));
                statement.setTimestamp(4, Timestamp.from(Instant.parse("2024-03-10T03:30:00.123456Z")));
                ResultSet row = statement.executeQuery();
                row.next();
                answers.add(List.of(row.getLong(1), row.getString(2), row.getBigDecimal(3), row.getDouble(4),
                        row.getBoolean(5), row.getObject(6, LocalDate.class), row.getObject(7, OffsetDateTime.class),
                        Arrays.toString((Object[]) row.getArray(8).getArray())).toString());
            }
            report("prepared on the server", statement.unwrap(PGStatement.class).isUseServerPrepare());
            report("eight runs", answers);
        }
    }

    static void bindEachWay(Connection connection) throws SQLException {
        List<String> answers = new ArrayList<>();
        for (int type : new int[] {Types.SMALLINT, Types.BIGINT, Types.OTHER}) {
            try (PreparedStatement statement = connection.prepareStatement("SELECT n FROM demo.nums WHERE n=?")) {
                for (int run = 0; run < 8; run++) {
                    statement.setObject(1, "9", type);
                    answers.addAll(rows(statement.executeQuery(), "n"));
                }
            }
        }
        report("bound each way", String.join("", answers));
    }

    /** The driver sends a cancel request, on a connection of its own. */
    static void timeOut(Connection connection) {
        try (Statement statement = connection.createStatement()) {
            statement.setQueryTimeout(1);
            statement.executeQuery("SELECT sum((a.n + b.n + c.n + d.n) % 7)"
                    + " FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d");
        } catch (SQLException error) {
            report("timeout", error.getSQLState());
        }
    }

    static void fetchInPieces(Connection connection, String tag) throws SQLException {
        connection.setAutoCommit(false);
        connection.setReadOnly(true);
        try (Statement statement = connection.createStatement()) {
            statement.setFetchSize(7);
            List<String> numbers = rows(statement.executeQuery("SELECT /* " + tag + " */ n FROM demo.nums"), "n");
            report("fetched", numbers.size() + " " + numbers.stream().mapToInt(Integer::parseInt).sum());
        }
        connection.commit();
        connection.setReadOnly(false);
    }

    static void write(Connection connection) throws SQLException {
        String sql = "INSERT INTO drivers.written VALUES (?, 'pgjdbc')";
        try (PreparedStatement insert = connection.prepareStatement(sql)) {
            for (int id = 1; id <= 3; id++) {
                insert.setInt(1, id);
                insert.addBatch();
            }
            report("batch", Arrays.toString(insert.executeBatch()));
        }
        Savepoint savepoint = connection.setSavepoint();
        try {
            connection.createStatement().executeQuery("SELECT * FROM drivers.nothing");
        } catch (SQLException error) {
            report("error", error.getSQLState());
        }
        connection.rollback(savepoint);
        connection.commit();
    }

    static List<String> rows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(result.getString(column));
            }
            rows.add(row.toString());
        }
        return rows;
    }

    static void report(String name, Object value) {
        System.out.println(name + "\t" + value);
    }
}
