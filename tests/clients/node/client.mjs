// node-postgres. Argument: a postgresql:// URL.
import pg from "pg";
import Cursor from "pg-cursor";

const report = (name, value) => console.log(`${name}\t${JSON.stringify(value)}`);
const client = new pg.Client({ connectionString: process.argv[2] });
await client.connect();

const results = await client.query("SELECT 1 AS one; SELECT count(*) FROM demo.nums");
report("simple", results.map((result) => result.rows));

const kinds = await client.query(
  "SELECT id, name, price, ratio, ok, at, tags FROM drivers.kinds WHERE id = ANY($1) AND at = $2 AND ok = $3",
  [[1, 7], "2024-03-10T03:30:00.123456Z", true],
);
report("row", kinds.rows);

const named = { name: "by_number", text: "SELECT n FROM demo.nums WHERE n = $1", rowMode: "array" };
report("named", [(await client.query(named, [5])).rows, (await client.query(named, [6])).rows]);

const cursor = client.query(new Cursor("SELECT n FROM demo.nums WHERE n > $1", [0]));
const sizes = [];
for (let rows = await cursor.read(200); rows.length > 0; rows = await cursor.read(200)) {
  sizes.push(rows.length);
}
await cursor.close();
report("pieces", sizes);

await client.query("SELECT * FROM drivers.nothing").catch((error) => report("error", [error.code, error.position]));

await client.query("BEGIN");
const insert = "INSERT INTO drivers.written VALUES ($1, $4), ($2, $4), ($3, $4)";
const inserted = await client.query(insert, [1, 2, 3, "node"]);
await client.query("COMMIT");
report("inserted", inserted.rowCount);
await client.end();
