import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.math.BigDecimal;
import java.sql.*;
import java.util.*;

/** Arrow's Flight SQL JDBC driver. Arguments: URL, user, password, and a URL that names a catalog. */
public class FlightJdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            query(connection);
            bindEveryKind(connection);
            describeResult(connection);
            timeOut(connection);
            browse(connection.getMetaData());
            askEverything(connection.getMetaData());
            write(connection);
        }
        // It stays open: given a catalog, the driver closes its channel and then calls on it.
        Statement elsewhere = DriverManager.getConnection(arguments[3], arguments[1], arguments[2]).createStatement();
        report("catalog", rows(elsewhere.executeQuery("SELECT current_database() AS name"), "name"));
        System.exit(0);
    }

    static void query(Connection connection) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            report("answer", rows(statement.executeQuery("SELECT 41+1"), "?column?"));
            statement.executeQuery("SELECT * FROM drivers.nothing");
        } catch (SQLException error) {
            report("error", error.getMessage().contains("SQLSTATE 42P01"));
        }
        try (PreparedStatement statement = connection.prepareStatement("SELECT n FROM demo.nums WHERE n=?")) {
            report("parameters", statement.getParameterMetaData().getParameterCount());
            statement.setInt(1, 5);
            report("bound", rows(statement.executeQuery(), "n"));
        }
        String sql = "SELECT id, name, price, ratio, ok, day, tags FROM drivers.kinds"
                + " WHERE name = ? AND ratio = ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            statement.setString(1, "Zoë");
            statement.setDouble(2, 0.25);
            report("row", rows(statement.executeQuery(), "id", "name", "price", "ratio", "ok", "day", "tags"));
        }
    }

    /** The driver converts each value to the type that the server asks for. */
    static void bindEveryKind(Connection connection) throws SQLException {
        Timestamp moment = Timestamp.valueOf("2024-03-10 03:30:00.123");
        Map<String, Object> values = new LinkedHashMap<>();
        values.put("boolean", true);
        values.put("smallint", (short) 7);
        values.put("bigint", 9007199254740993L);
        values.put("real", 1.5f);
        values.put("numeric(12,2)", new BigDecimal("12.50"));
        values.put("bytea", new byte[] {0, -1});
        values.put("date", java.sql.Date.valueOf("2024-03-10"));
        values.put("time", Time.valueOf("03:30:01"));
        values.put("timestamp", moment);
        values.put("timestamptz", moment);
        values.put("text", null);
        List<String> found = new ArrayList<>();
        for (Map.Entry<String, Object> value : values.entrySet()) {
            String sql = "SELECT CAST(? AS " + value.getKey() + ")::text AS text";
            try (PreparedStatement statement = connection.prepareStatement(sql)) {
                statement.setObject(1, value.getValue());
                found.addAll(rows(statement.executeQuery(), "text"));
            }
        }
        report("parameter kinds", found);
    }

    static void describeResult(Connection connection) throws SQLException {
        String sql = "SELECT id, id + 1 AS id, price, at FROM drivers.kinds WHERE id = 1";
        try (Statement statement = connection.createStatement()) {
            ResultSet row = statement.executeQuery(sql);
            row.next();
            report("repeated names", row.getLong(1) + " " + row.getLong(2));
            report("digits", row.getMetaData().getPrecision(3) + " " + row.getMetaData().getScale(3));
            report("instant", row.getTimestamp(4).toInstant());
        }
    }

    /** The driver never sends a cancel: it drops the call. */
    static void timeOut(Connection connection) {
        try (Statement statement = connection.createStatement()) {
            statement.setQueryTimeout(1);
            statement.executeQuery("SELECT /* endless */ sum((a.n + b.n + c.n + d.n) % 7)"
                    + " FROM demo.nums a, demo.nums b, demo.nums c, demo.nums d").next();
        } catch (SQLException error) {
            report("timeout", error.getMessage().contains("timed out"));
        }
    }

    static void browse(DatabaseMetaData catalog) throws SQLException {
        report("product", catalog.getDatabaseProductName());
        report("catalogs", rows(catalog.getCatalogs(), "TABLE_CAT"));
        report("schemas", rows(catalog.getSchemas(null, "driv%"), "TABLE_CATALOG", "TABLE_SCHEM"));
        report("table types", rows(catalog.getTableTypes(), "TABLE_TYPE"));
        report("tables", rows(catalog.getTables(null, "drivers", "k%", new String[] {"TABLE"}), "TABLE_NAME"));
        report("columns",
                rows(catalog.getColumns(null, "demo", "nums", "%"), "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE"));
        report("numeric", rows(catalog.getColumns(null, "drivers", "kinds", "price"), "COLUMN_SIZE", "DECIMAL_DIGITS"));
        report("keys", List.of(
                rows(catalog.getPrimaryKeys(null, "demo", "nums"), "COLUMN_NAME"),
                rows(catalog.getImportedKeys(null, "demo", "nums"), "FKCOLUMN_NAME"),
                rows(catalog.getExportedKeys(null, "demo", "nums"), "FKCOLUMN_NAME"),
                rows(catalog.getCrossReference(null, "demo", "nums", null, "drivers", "kinds"), "FKCOLUMN_NAME")));
    }

    /** The driver casts each of SqlInfo's values to the type that it expects, and fails if one is missing. */
    static void askEverything(DatabaseMetaData catalog) throws Exception {
        List<String> failed = new ArrayList<>();
        for (Method method : catalog.getClass().getDeclaredMethods()) {
            boolean isFact = method.getReturnType().isPrimitive() || method.getReturnType() == String.class;
            if (isFact && method.getParameterCount() == 0 && isJdbc(method)) {
                try {
                    DatabaseMetaData.class.getMethod(method.getName()).invoke(catalog);
                } catch (InvocationTargetException error) {
                    failed.add(method.getName() + ": " + error.getCause());
                }
            }
        }
        report("unanswered", failed);
        report("full outer joins", catalog.supportsFullOuterJoins());
    }

    static boolean isJdbc(Method method) {
        return Arrays.stream(DatabaseMetaData.class.getMethods())
                .anyMatch(own -> own.getName().equals(method.getName()));
    }

    static void write(Connection connection) throws SQLException {
        String sql = "INSERT INTO drivers.written VALUES (?, 'flight')";
        try (PreparedStatement insert = connection.prepareStatement(sql)) {
            for (int id = 1; id <= 4; id++) {
                insert.setInt(1, id);
                insert.addBatch();
            }
            insert.executeBatch();
        }
        try (PreparedStatement insert = connection.prepareStatement(sql)) {
            insert.setInt(1, 5);
            report("inserted", insert.executeUpdate());
            insert.execute();
        }
        try (Statement statement = connection.createStatement()) {
            statement.execute("INSERT INTO drivers.written VALUES (6, 'flight')");
            report("deleted", statement.executeUpdate("DELETE FROM drivers.written WHERE id > 3"));
        }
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
        result.close();
        return rows;
    }

    static void report(String name, Object value) {
        System.out.println(name + "\t" + value);
    }
}
