package pgstore_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// patience bounds what must not hang. It says nothing about speed.
const patience = time.Minute

var claim, record = []byte("claim"), []byte("record")

// A database has the store's tables and a table of orders, the tests' effect.
type database struct {
	t     testing.TB
	url   string
	pool  *pgxpool.Pool // for handlers and for the test's own queries
	store *pgstore.Store
}

func newDatabase(t testing.TB, server *testserver.Postgres) *database {
	t.Helper()
	url := server.NewDatabase(t)
	db := &database{t: t, url: url, pool: newPool(t, url), store: pgstore.New(newPool(t, url))}
	if err := db.store.Migrate(t.Context()); err != nil {
		t.Fatal(err)
	}
	db.exec(`CREATE TABLE orders (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY)`)
	return db
}

func newPool(t testing.TB, url string, changes ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		t.Fatal(err)
	}
	config.MaxConns = 8
	for _, change := range changes {
		change(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}

func oneConnection(c *pgxpool.Config) { c.MaxConns = 1 }

func (db *database) exec(sql string, args ...any) {
	db.t.Helper()
	if _, err := db.pool.Exec(db.t.Context(), sql, args...); err != nil {
		db.t.Fatal(err)
	}
}

// count returns the number of rows that "SELECT FROM " + from selects.
func (db *database) count(from string) (n int) {
	db.t.Helper()
	if err := db.pool.QueryRow(db.t.Context(), "SELECT count(*) FROM "+from).Scan(&n); err != nil {
		db.t.Fatal(err)
	}
	return n
}

func (db *database) wantRows(from string, want int) {
	db.t.Helper()
	if got := db.count(from); got != want {
		db.t.Errorf("%d rows in %s, want %d", got, from, want)
	}
}

func (db *database) awaitRows(from string, want int) {
	db.t.Helper()
	testwait.For(db.t, "the rows in "+from, func() bool { return db.count(from) == want })
}

// endLeases leaves each claim no more than the default ttl.
const endLeases = `UPDATE idempotency_claims SET expires_at = least(expires_at, now() + interval '24 hours')`

// lapse ends every lease, as if its owner had been paused for that long.
func (db *database) lapse() {
	db.t.Helper()
	db.exec(endLeases)
}

// A tracer notes the round trips of a pool.
type tracer struct {
	// started, if set, is called before each of them, and may hold it up.
	started func(ctx context.Context, sql string)

	mu    sync.Mutex
	ended []string // the statements of each
}

type tracedSQL struct{}

func (tr *tracer) attach(config *pgxpool.Config) { config.ConnConfig.Tracer = tr }

// trips returns how many round trips whose statements contain text have ended.
func (tr *tracer) trips(text string) (n int) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	for _, sql := range tr.ended {
		if strings.Contains(sql, text) {
			n++
		}
	}
	return n
}

func (tr *tracer) TraceBatchStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	var sql strings.Builder
	for _, query := range data.Batch.QueuedQueries {
		sql.WriteString(query.SQL)
	}
	if tr.started != nil {
		tr.started(ctx, sql.String())
	}
	return context.WithValue(ctx, tracedSQL{}, sql.String())
}

func (tr *tracer) TraceBatchEnd(ctx context.Context, _ *pgx.Conn, _ pgx.TraceBatchEndData) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.ended = append(tr.ended, ctx.Value(tracedSQL{}).(string))
}

func (*tracer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData) {}
func (*tracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)     {}
func (*tracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

// Words by which a test knows the store's statements.
const claiming, completing, releasing = "INSERT INTO idempotency_claims", "INSERT INTO idempotency_records", "-infinity"

// A network lets a test interfere with one message from a pool to its server.
type network struct {
	mu    sync.Mutex
	picks func(message []byte) bool
	fault fault
}

// A fault delivers a message in its own way, and then the connection breaks.
type fault func(conn net.Conn, message []byte)

// loseReply lets the server act on a message, and discards its answer.
func loseReply(conn net.Conn, message []byte) {
	defer conn.Close()
	_, _ = conn.Write(message)
	_, _ = conn.Read(make([]byte, 1))
}

// attach routes a pool through the network. The pool sends the text of each
// statement every time, so that a test can pick one by its words.
func (n *network) attach(config *pgxpool.Config) {
	config.ConnConfig.DefaultQueryExecMode = execModes["unprepared"]
	config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &faultyConn{Conn: conn, network: n}, nil
	}
}

// on applies a fault to the next message that contains text.
func (n *network) on(text string, f fault) {
	n.when(func(message []byte) bool { return strings.Contains(string(message), text) }, f)
}

// when applies a fault to the next message that picks accepts.
func (n *network) when(picks func(message []byte) bool, f fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.picks, n.fault = picks, f
}

// take returns the fault for a message, if it has one.
func (n *network) take(message []byte) (f fault) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.fault != nil && n.picks(message) {
		f, n.fault = n.fault, nil
	}
	return f
}

// struck reports whether the fault has been applied.
func (n *network) struck() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.fault == nil
}

func (n *network) wantStruck(t testing.TB) {
	t.Helper()
	if !n.struck() {
		t.Error("no message met the fault")
	}
}

// A faultyConn belongs to its fault once that has struck.
type faultyConn struct {
	net.Conn
	network *network

	mu     sync.Mutex
	broken bool
}

var errBroken = errors.New("the test broke the connection")

func (c *faultyConn) isBroken() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.broken
}

func (c *faultyConn) Write(message []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.broken {
		return 0, errBroken
	}
	if f := c.network.take(message); f != nil {
		c.broken = true
		f(c.Conn, []byte(string(message)))
		return len(message), nil
	}
	return c.Conn.Write(message)
}

func (c *faultyConn) Read(p []byte) (int, error) {
	if c.isBroken() {
		return 0, errBroken
	}
	return c.Conn.Read(p)
}

func (c *faultyConn) Close() error {
	if c.isBroken() {
		return nil
	}
	return c.Conn.Close()
}
