package bench

import (
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"
	_ "modernc.org/sqlite"

	"github.com/idemgen/idemgen/internal/e2e/bench/httpapi"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

// A sqlDatabase is a kind of database, set up so that a commit waits for the disk.
type sqlDatabase struct {
	name     string
	newStore func(*sql.DB) *sqlstore.Store
	// create makes an empty database, and returns the store's pool and the handlers'.
	create func(name string) (own, handlers *sql.DB)
	orders string // creates the handlers' table
	fill   string // adds records like the guard's, given their number, the key of the number i, and their expiry
}

func BenchmarkSQLStoreOnMySQL(b *testing.B) {
	server := testserver.StartMySQL(b, "innodb-flush-log-at-trx-commit=1", "innodb-buffer-pool-size=1G", "innodb-log-file-size=96M")
	root := "root@tcp(" + server.Addr + ")/"
	sqlDatabase{
		name: "MySQL", newStore: sqlstore.NewMySQL,
		create: func(name string) (own, handlers *sql.DB) {
			execSQL(b, openSQL(b, "mysql", root, 1), "CREATE DATABASE "+name)
			return openSQL(b, "mysql", root+name, 32), openSQL(b, "mysql", root+name, 32)
		},
		orders: "CREATE TABLE orders (id BIGINT AUTO_INCREMENT PRIMARY KEY, charge BLOB)",
		fill: `INSERT INTO idempotency_records (store_key, record, expires_at)
			WITH RECURSIVE c (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM c WHERE i < 99)
			SELECT %[2]s, REPEAT('r', 242), %[3]d + i
			FROM (SELECT x.i * 10000 + y.i * 100 + z.i AS i FROM c x, c y, c z) n WHERE i < %[1]d ORDER BY i`,
	}.measure(b)
}

func BenchmarkSQLStoreOnSQLite(b *testing.B) {
	sqlDatabase{
		name: "SQLite", newStore: sqlstore.NewSQLite,
		create: func(name string) (own, handlers *sql.DB) {
			file := "file:" + filepath.Join(b.TempDir(), name) + "?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)&_txlock=immediate"
			// With one connection the handlers queue in the process, which is SQLite's best rate.
			return openSQL(b, "sqlite", file, 4), openSQL(b, "sqlite", file, 1)
		},
		orders: "CREATE TABLE orders (id INTEGER PRIMARY KEY, charge BLOB)",
		fill: `WITH RECURSIVE n (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < %[1]d)
			INSERT INTO idempotency_records (store_key, record, expires_at)
			SELECT CAST(%[2]s AS blob), zeroblob(242), %[3]d + i FROM n`,
	}.measure(b)
}

func (d sqlDatabase) measure(b *testing.B) {
	// A fixed number of requests keeps the small table small.
	rate := func(addr string) func() float64 {
		load{Addr: addr, Connections: 64, Requests: 128}.firsts(b) // opens connections
		return func() float64 { return load{Addr: addr, Connections: 64, Requests: 2000}.firsts(b).rate() }
	}
	plain, _ := d.serve(b, "plain", 0)
	few, trim := d.serve(b, "few", fewKeys)
	many, _ := d.serve(b, "many", manyKeys)
	withFew := rate(few)
	s := interleave(map[string]func() float64{"plain": rate(plain), "many": rate(many), "few": func() float64 { trim(); return withFew() }})
	report("first requests a second, "+d.name+" with CompleteTx, 64 clients", s["few"], target{})
	report("requests a second, "+d.name+" with one transaction and no guard, 64 clients", s["plain"], target{})
	report("rate with CompleteTx against that with no guard, "+d.name, s["few"].over(s["plain"]), target{"≥ 1/3", atLeast(1.0 / 3).met})
	report("time of a request with 1,000,000 keys against 10,000, "+d.name, s["few"].over(s["many"]), atMost(1.5))
}

// serve returns the address of a service whose new database has so many keys. With none it has
// no guard. trim deletes the keys that requests have added.
func (d sqlDatabase) serve(b *testing.B, name string, keys int) (addr string, trim func()) {
	own, handlers := d.create(name)
	execSQL(b, handlers, d.orders)
	if keys == 0 {
		return serveHTTP(b, httpapi.Handler(orderServer{db: handlers})), nil
	}
	store := d.newStore(own)
	if err := errors.Join(store.Migrate(b.Context()), store.Check(b.Context())); err != nil {
		b.Fatal(err)
	}
	// These records outlast any that the guard adds.
	expiry := time.Now().AddDate(1, 0, 0).UnixMicro()
	execSQL(b, handlers, fmt.Sprintf(d.fill, keys, keySQL(keys), expiry))
	// With a long timeout no client is refused, so the rate is that of stored responses.
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: store, StoreTimeout: time.Minute})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { guard.Close() })
	server := httpapi.WithIdempotency(orderServer{db: handlers, store: store}, guard, func(*http.Request) string { return "alice" })
	return serveHTTP(b, httpapi.Handler(server)), func() {
		execSQL(b, handlers, fmt.Sprint("DELETE FROM idempotency_records WHERE expires_at < ", expiry))
	}
}

// keySQL returns an expression for the key number i of so many. They rise, which makes a
// table quick to fill, and cover the range of the guard's keys evenly.
func keySQL(keys int) string {
	const base64URL = "-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz"
	key := "concat('idem:v1:payments:'"
	for shift := 24; shift >= 0; shift -= 6 {
		key += fmt.Sprintf(", substr('%s', 1 + (((i * %d) >> %d) & 63), 1)", base64URL, 1<<30/keys, shift)
	}
	return key + ", '" + base64URL[:38] + "')"
}

// An orderServer inserts a row for each request. With a store, its transaction holds the response too.
type orderServer struct {
	httpServer
	db    *sql.DB
	store *sqlstore.Store
}

func (s orderServer) Content(w http.ResponseWriter, r *http.Request) {
	runs.Add(1)
	respond := func(w http.ResponseWriter) error {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_, err := w.Write(charge)
		return err
	}
	if err := s.order(r, respond); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	_ = respond(w)
}

func (s orderServer) order(r *http.Request, respond func(http.ResponseWriter) error) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	tx, err := s.db.BeginTx(r.Context(), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(r.Context(), "INSERT INTO orders (charge) VALUES (?)", body); err != nil {
		return err
	}
	if s.store != nil {
		if err := s.store.CompleteTx(r.Context(), tx, respond); err != nil {
			return err
		}
	}
	return tx.Commit()
}

func openSQL(b *testing.B, driver, name string, connections int) *sql.DB {
	db, err := sql.Open(driver, name)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return db
}

func execSQL(b *testing.B, db *sql.DB, statement string) {
	if _, err := db.ExecContext(b.Context(), statement); err != nil {
		b.Fatal(err)
	}
}
