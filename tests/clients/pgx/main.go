// pgx, which Grafana uses. Argument: a postgresql:// URL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

var ctx = context.Background()

func main() {
	connection := must(pgx.Connect(ctx, os.Args[1]))
	defer connection.Close(ctx)
	report("ping", connection.Ping(ctx))
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement,
		pgx.QueryExecModeCacheDescribe,
		pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec,
		pgx.QueryExecModeSimpleProtocol,
	} {
		report(mode.String(), readRow(connection, mode))
	}
	pipeline(connection)
	rows := [][]any{{1, "pgx"}, {2, "pgx"}, {3, "pgx"}}
	table := pgx.Identifier{"drivers", "written"}
	report("copied", must(connection.CopyFrom(ctx, table, []string{"id", "client"}, pgx.CopyFromRows(rows))))
}

func readRow(connection *pgx.Conn, mode pgx.QueryExecMode) string {
	var row struct {
		id      int64
		name    string
		price   pgtype.Numeric
		ratio   float64
		ok      bool
		day, at time.Time
		tags    []int32
	}
	sql := "SELECT id, name, price, ratio, ok, day, at, tags FROM drivers.kinds WHERE id = ANY($1) AND at = $2"
	at := time.Date(2024, 3, 10, 3, 30, 0, 123456000, time.UTC)
	found := connection.QueryRow(ctx, sql, mode, []int64{1, 7}, at)
	check(found.Scan(&row.id, &row.name, &row.price, &row.ratio, &row.ok, &row.day, &row.at, &row.tags))
	day, instant := row.day.Format(time.DateOnly), row.at.UTC().Format(time.RFC3339Nano)
	return fmt.Sprintf("%v %v %v %v %v %v %v %v",
		row.id, row.name, must(row.price.Value()), row.ratio, row.ok, day, instant, row.tags)
}

// The statements after a failure are skipped, and the connection lives on.
func pipeline(connection *pgx.Conn) {
	batch := &pgx.Batch{}
	for _, divisor := range []int{5, 0, 1} {
		batch.Queue("SELECT sum(n / $1) FROM demo.nums WHERE n = 500", divisor)
	}
	results := connection.SendBatch(ctx, batch)
	var quotient int64
	check(results.QueryRow().Scan(&quotient))
	var failure *pgconn.PgError
	if !errors.As(results.Close(), &failure) {
		log.Fatal("a division by zero did not fail")
	}
	report("pipeline", fmt.Sprintf("%d %s", quotient, failure.Code))
}

func report(name string, value any) {
	fmt.Printf("%s\t%v\n", name, value)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
