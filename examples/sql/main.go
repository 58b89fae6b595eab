// SQL answers questions from the PostgreSQL database at DATABASE_URL, and asks
// before it changes anything. Connect as a role with few rights: a read-only
// transaction protects the tables, and does not restrain a superuser.
//
//	go run ./examples/sql "Which product sold best?"
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/rein/rein"
	"github.com/rein/rein/llm/providers"
)

const maxRows = 100

type statement struct {
	SQL string `json:"sql" jsonschema:"one PostgreSQL statement"`
}

type table struct {
	Columns []string `json:"columns"`
	Rows    [][]any  `json:"rows"`
	Cut     bool     `json:"more_rows_left_out,omitzero"`
}

type database struct{ *pgxpool.Pool }

func (db database) query(ctx context.Context, s statement) (t table, err error) {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{AccessMode: pgx.ReadOnly})
	if err != nil {
		return t, err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	rows, err := tx.Query(ctx, s.SQL, pgx.QueryResultFormats{pgx.TextFormatCode})
	if err != nil {
		return t, err
	}
	defer rows.Close()
	for _, column := range rows.FieldDescriptions() {
		t.Columns = append(t.Columns, column.Name)
	}
	for rows.Next() {
		if t.Cut = len(t.Rows) == maxRows; t.Cut {
			break
		}
		row := make([]any, len(t.Columns))
		for i, text := range rows.RawValues() {
			if text != nil {
				row[i] = string(text)
			}
		}
		t.Rows = append(t.Rows, row)
	}
	return t, rows.Err()
}

func (db database) change(ctx context.Context, s statement) (string, error) {
	tag, err := db.Exec(ctx, s.SQL)
	return tag.String(), err
}

// connect is a toolset: it runs when a session opens, and the pool closes with the session.
func connect(ctx context.Context, _ *rein.Scope) (*rein.Kit, error) {
	address := os.Getenv("DATABASE_URL")
	if address == "" {
		return nil, errors.New("set DATABASE_URL to a PostgreSQL database")
	}
	pool, err := pgxpool.New(ctx, address)
	if err != nil {
		return nil, err
	}
	query := rein.Func("query", "Runs a statement that only reads, and returns its first rows.", database{pool}.query)
	query.Effect = rein.ReadOnly
	change := rein.Func("change", "Runs a statement that changes the database.", database{pool}.change)
	return &rein.Kit{
		Tools:        []*rein.Tool{query, change},
		Instructions: "Look up the tables in information_schema before you use them.",
		Close:        func() error { pool.Close(); return nil },
	}, nil
}

func main() {
	model, err := providers.New(cmp.Or(os.Getenv("REIN_MODEL"), providers.Default()), nil)
	if err != nil {
		log.Fatal("set a vendor's API key or REIN_MODEL: ", err)
	}
	answers := bufio.NewScanner(os.Stdin)
	agent := &rein.Agent{
		Model:  model,
		Tools:  []rein.Toolset{rein.ToolsetFunc(connect)},
		Policy: rein.Policy{Ask: []string{"change"}},
		Approver: func(_ context.Context, q *rein.Question) (rein.Decision, error) {
			fmt.Fprintf(os.Stderr, "Run %s? [y/N] ", q.Args)
			return rein.Decision{Approve: answers.Scan() && strings.EqualFold(answers.Text(), "y")}, nil
		},
	}
	res, err := agent.Run(context.Background(), cmp.Or(strings.Join(os.Args[1:], " "), "Describe this database."), nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(res.Text)
}
