import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;

/** What BI tools and applications ask of Connector/J. Arguments: user, password, and a URL for each session. */
public class ConnectorJ {
    static int session;

    public static void main(String[] arguments) throws Exception {
        for (session = 0; session + 2 < arguments.length; session++) {
            try (Connection connection = DriverManager.getConnection(arguments[session + 2], arguments[0], arguments[1])) {
                report("valid", connection.isValid(30));
                browse(connection.getMetaData());
                askEverything(connection.getMetaData());
                read(connection);
                timeOut(connection);
                write(connection);
            }
        }
    }

    static void browse(DatabaseMetaData catalog) throws SQLException {
        report("catalogs", rows(catalog.getCatalogs(), "TABLE_CAT"));
        report("tables",
                rows(catalog.getTables("drivers", null, "%", new String[] {"TABLE", "VIEW"}), "TABLE_NAME", "TABLE_TYPE"));
        report("columns", rows(catalog.getColumns("drivers", null, "kinds", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE"));
        report("digits", rows(catalog.getColumns("drivers", null, "kinds", "price"), "COLUMN_SIZE", "DECIMAL_DIGITS"));
    }

    /** Every question that the driver has an answer to, about one table. */
    static void askEverything(DatabaseMetaData catalog) throws Exception {
        List<String> failed = new ArrayList<>();
        for (Method method : DatabaseMetaData.class.getDeclaredMethods()) {
            Iterator<String> names = Arrays.asList("demo", null, "nums", "demo", null, "nums").iterator();
            Map<Class<?>, Object> others = Map.of(int.class, ResultSet.TYPE_FORWARD_ONLY, boolean.class, false);
            Object[] arguments = Arrays.stream(method.getParameterTypes())
                    .map(type -> type == String.class ? names.next() : others.get(type)).toArray();
            if (method.getName().equals("supportsResultSetConcurrency")) {
                arguments[1] = ResultSet.CONCUR_READ_ONLY;
            }
            try {
                method.invoke(catalog, arguments);
            } catch (InvocationTargetException error) {
                if (!(error.getCause() instanceof SQLFeatureNotSupportedException)) {
                    failed.add(method.getName());
                }
            }
        }
        report("unanswered", failed.stream().sorted().toList());
    }

    static void read(Connection connection) throws SQLException {
        Object[] values = {1L, "Zoë \\ '", new BigDecimal("12.5"), 0.25, true, LocalDate.of(2024, 3, 10),
                LocalDateTime.of(2024, 3, 10, 3, 30, 0, 123456000), new byte[] {0, -1, '\''}};
        try (PreparedStatement statement = connection.prepareStatement("SELECT * FROM kinds WHERE id = ? AND name = ?"
                + " AND price = ? AND ratio = ? AND ok = ? AND day = ? AND at = ? AND raw = ?")) {
            for (int index = 0; index < values.length; index++) {
                statement.setObject(index + 1, values[index]);
            }
            report("row", rows(statement.executeQuery(), "id", "name", "price", "ratio", "ok", "day", "at", "tags"));
        }
        try (Statement statement = connection.createStatement()) {
            statement.setMaxRows(2);
            report("max rows", rows(statement.executeQuery("SELECT n FROM demo.nums ORDER BY n"), "n"));
        }
        try (PreparedStatement statement = connection.prepareStatement("SELECT n FROM demo.nums")) {
            statement.setFetchSize(70);
            report("fetched", rows(statement.executeQuery(), "n").stream().mapToInt(Integer::parseInt).sum());
        }
    }

    /** The driver sends KILL QUERY on another connection. */
    static void timeOut(Connection connection) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            statement.setQueryTimeout(1);
            statement.executeQuery("SELECT count(*) FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d"
                    + " WHERE a.n + b.n + c.n + d.n < 0");
        } catch (SQLTimeoutException expected) {
            report("timeout", true);
        }
    }

    static void write(Connection connection) throws SQLException {
        String client = "'java " + session + "'";
        try (PreparedStatement insert = connection.prepareStatement("INSERT INTO written VALUES (?, " + client + ")")) {
            connection.setReadOnly(true);
            report("read only", connection.isReadOnly());
            connection.setReadOnly(false);
            connection.setTransactionIsolation(Connection.TRANSACTION_REPEATABLE_READ);
            connection.setAutoCommit(false);
            for (int id = 1; id <= 2; id++) {
                insert.setInt(1, id);
                insert.addBatch();
            }
            insert.executeBatch();
            Savepoint savepoint = connection.setSavepoint();
            insert.executeUpdate();
            connection.rollback(savepoint);
            connection.commit();
        }
        String written = "SELECT id FROM written WHERE client = " + client + " ORDER BY id";
        report("written", rows(connection.createStatement().executeQuery(written), "id"));
    }

    static List<String> rows(ResultSet result, String... columns) throws SQLException {
        List<String> rows = new ArrayList<>();
        while (result.next()) {
            StringJoiner row = new StringJoiner(" ");
            for (String column : columns) {
                row.add(String.valueOf(result.getObject(column)));
            }
            rows.add(row.toString());
        }
        return rows;
    }

    static void report(String name, Object value) {
        System.out.println(session + " " + name + "\t" + value);
    }
}
