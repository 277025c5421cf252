package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "shop")
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, "shop.db")

	db, err := sql.Open("sqlite", "file:"+file+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	store := sqlstore.NewSQLite(db) // or sqlstore.NewMySQL(db)
	if err := store.Migrate(ctx); err != nil {
		log.Panic(err)
	}
	guard, err := idempotency.New(idempotency.Config{Prefix: "shop", Store: store})
	if err != nil {
		log.Panic(err)
	}
	defer guard.Close()

	if _, err := db.ExecContext(ctx, `CREATE TABLE orders (id integer PRIMARY KEY)`); err != nil {
		log.Panic(err)
	}
	placeOrder := func(w http.ResponseWriter, r *http.Request) error {
		tx, err := db.BeginTx(r.Context(), nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		var id int64
		if err := tx.QueryRowContext(r.Context(), `INSERT INTO orders DEFAULT VALUES RETURNING id`).Scan(&id); err != nil {
			return err
		}
		respond := func(w http.ResponseWriter) error {
			_, err := fmt.Fprintln(w, "order", id)
			return err
		}
		if err := store.CompleteTx(r.Context(), tx, respond); err != nil {
			return err
		}
		if err := tx.Commit(); err != nil {
			return err
		}
		return respond(w)
	}
	guarded := guard.Middleware(idempotency.Policy{Operation: "POST /orders"}, func(*http.Request) string { return "customer-1" })
	handler := guarded(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := placeOrder(w, r); err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	}))
	for _, key := range []string{"4f1c", "4f1c", "9b2e"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("Idempotency-Key", key)
		handler.ServeHTTP(w, r)
		fmt.Print(w.Body)
	}
	// Output:
	// order 1
	// order 1
	// order 2
}
