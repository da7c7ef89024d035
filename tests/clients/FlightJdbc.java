import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.sql.*;
import java.util.*;

/** Arrow's Flight SQL JDBC driver. Arguments: URL, user, password. */
public class FlightJdbc {
    public static void main(String[] arguments) throws Exception {
        try (Connection connection = DriverManager.getConnection(arguments[0], arguments[1], arguments[2])) {
            query(connection);
            browse(connection.getMetaData());
            askEverything(connection.getMetaData());
            write(connection);
        }
    }

    static void query(Connection connection) throws SQLException {
        try (Statement statement = connection.createStatement()) {
            report("answer", rows(statement.executeQuery("SELECT 41+1"), "?column?"));
            report("catalog", rows(statement.executeQuery("SELECT current_database() AS name"), "name"));
            statement.executeQuery("SELECT * FROM drivers.nothing");
        } catch (SQLException error) {
            report("error", error.getMessage().contains("SQLSTATE 42P01"));
        }
        try (PreparedStatement statement = connection.prepareStatement("SELECT n FROM lake.demo.nums WHERE n=?")) {
            report("parameters", statement.getParameterMetaData().getParameterCount());
            statement.setInt(1, 5);
            report("bound", rows(statement.executeQuery(), "n"));
        }
        String sql = "SELECT id, name, price, ratio, ok, day, tags FROM lake.drivers.kinds"
                + " WHERE name = ? AND ratio = ?";
        try (PreparedStatement statement = connection.prepareStatement(sql)) {
            statement.setString(1, "Zoë");
            statement.setDouble(2, 0.25);
            report("row", rows(statement.executeQuery(), "id", "name", "price", "ratio", "ok", "day", "tags"));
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
        String sql = "INSERT INTO lake.drivers.written VALUES (?, 'flight')";
        try (PreparedStatement insert = connection.prepareStatement(sql)) {
            for (int id = 1; id <= 4; id++) {
                insert.setInt(1, id);
                insert.addBatch();
            }
            insert.executeBatch();
        }
        try (Statement statement = connection.createStatement()) {
            report("deleted", statement.executeUpdate("DELETE FROM lake.drivers.written WHERE id = 4"));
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
        return rows;
    }

    static void report(String name, Object value) {
        System.out.println(name + "\t" + value);
    }
}
