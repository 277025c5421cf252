package pgstore_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idemgen/idemgen/internal/testserver"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

// TestRecordsOfTransactions calls the store, with no guard, around a transaction
// that writes a record.
func TestRecordsOfTransactions(t *testing.T) {
	t.Parallel()
	runScenarios(t, testserver.StartPostgres(t), []scenario{
		atEveryLevel("a pending record is in flight, and its claim can be renewed", pendingRecordIsInFlight),
		atEveryLevel("a record commits over one that has expired", commitsOverExpiredRecord),
		atEveryLevel("a live record aborts the transaction", liveRecordAborts),
		atEveryLevel("records of neighbouring keys cause no serialization failure", neighboursDoNotConflict),
		{"another serialization failure is no loss of the key", otherFailureIsNoLoss},
		{"every lookup in a batch learns of a pending record", batchedLookupsSeePending},
		{"a lookup does not miss a commit that ends while it runs", lookupSeesCommitMidway},
		{"a renewal finds a value that comes while it runs", renewalSeesCommitMidway},
		{"a released claim cannot be renewed while its record is pending", releasedClaimStaysReleased},
		{"no call waits for an expired record that is being written over", expiredRecordHoldsUpNobody},
		{"a claim that a record left behind never comes back", leftClaimStaysHidden},
		{"a claim that a record left behind is deleted", leftClaimIsDeleted},
		{"a step's result is one round trip, and so is a refused renewal", stepCallsAreOneTrip},
	})
}

func atEveryLevel(name string, run func(*testing.T, *database, pgx.TxIsoLevel)) scenario {
	return scenario{name, func(t *testing.T, base *database) {
		for _, level := range isolationLevels {
			t.Run(string(level), func(t *testing.T) {
				db := *base
				db.t = t
				db.exec(`TRUNCATE orders, idempotency_claims, idempotency_records RESTART IDENTITY`)
				run(t, &db, level)
			})
		}
	}}
}

// insert writes the record R in tx.
func (db *database) insert(tx pgx.Tx, key string) error {
	return db.store.Insert(db.t.Context(), tx, key, []byte("R"), time.Hour)
}

// pending returns an open transaction that has written the record R for keys.
func (db *database) pending(level pgx.TxIsoLevel, keys ...string) pgx.Tx {
	db.t.Helper()
	tx := db.begin(level)
	for _, key := range keys {
		must(db.t, db.insert(tx, key))
	}
	return tx
}

func (db *database) want(c caller, want string) {
	db.t.Helper()
	c.start(db.t.Context(), db.store).want(db.t, want)
}

func pendingRecordIsInFlight(t *testing.T, db *database, level pgx.TxIsoLevel) {
	ctx := t.Context()
	for end, after := range map[string][]string{"COMMIT": {"found R", "found R"}, "ROLLBACK": {"found B", "ok"}} {
		request, step := "request "+end, "step "+end
		db.want(claims(request, "A"), "ok")
		tx := db.pending(level, request, step)
		db.want(looksUp(request), "pending A")
		db.want(looksUp(step), "pending")
		db.want(renews(step, "A"), "absent")

		must(t, took(db.store.Renew(ctx, request, []byte("A"), []byte("B"), 2*time.Hour)))
		value, left, err := db.store.Lookup(ctx, request)
		if string(value) != "B" || left < 2*time.Hour-patience || left > 2*time.Hour || !errors.Is(err, idempotency.ErrInFlight) {
			t.Errorf("after a renewal, Lookup = %q, %v, %v", value, left, err)
		}

		_, err = tx.Exec(ctx, end)
		must(t, err)
		db.want(looksUp(request), after[0])
		db.want(looksUp(step), after[1])
	}
}

func commitsOverExpiredRecord(t *testing.T, db *database, level pgx.TxIsoLevel) {
	db.exec(`INSERT INTO idempotency_records VALUES ('swept', 'old', now())`)
	tx := db.begin(level)
	must(t, db.store.Sweep(), db.insert(tx, "swept"), tx.Commit(t.Context()))

	db.exec(`INSERT INTO idempotency_records VALUES ('unswept', 'old', now())`)
	tx = db.pending(level, "unswept")
	must(t, db.store.Sweep(), tx.Commit(t.Context()))

	// Here the sweep comes between the two things that the transaction locks.
	db.exec(`INSERT INTO idempotency_records VALUES ('contested', 'old', now())`)
	tx = db.begin(level)
	_, err := tx.Exec(t.Context(), `SELECT pg_advisory_xact_lock(hashtextextended('contested', 2))`)
	must(t, err, db.store.Sweep())
	db.wantRows(`idempotency_records WHERE key = 'contested'`, 1)
	must(t, db.insert(tx, "contested"), tx.Commit(t.Context()))

	db.wantValues("contested=R swept=R unswept=R")
}

func liveRecordAborts(t *testing.T, db *database, level pgx.TxIsoLevel) {
	wantAborted := func(tx pgx.Tx, key string, err error) {
		t.Helper()
		if end := tx.Commit(t.Context()); !errors.Is(err, idempotency.ErrClaimLost) || !errors.Is(end, pgx.ErrTxCommitRollback) {
			t.Errorf("%s: the insert returned %v, and the commit %v", key, err, end)
		}
	}
	for _, before := range []string{"absent", "expired"} {
		if before == "expired" {
			db.exec(`UPDATE idempotency_records SET expires_at = now()`)
		}
		const early, late, open = "before the snapshot", "after the snapshot", "during the insert"
		db.want(completes(early, "A", "S"), "ok")
		tx := db.begin(level)
		wantAborted(tx, early, db.insert(tx, early))

		tx = db.begin(level)
		db.want(completes(late, "A", "S"), "ok")
		wantAborted(tx, late, db.insert(tx, late))

		rival, refused := db.pending(level, open), make(chan error)
		tx = db.begin(level)
		go func() { refused <- db.insert(tx, open) }()
		db.awaitRows(waitingForLock, 1)
		must(t, rival.Commit(t.Context()))
		wantAborted(tx, open, <-refused)
		db.wantValues(late + "=S " + early + "=S " + open + "=R")
	}
}

// neighboursDoNotConflict has each transaction write where the others would have
// read, had they looked for their own keys.
func neighboursDoNotConflict(t *testing.T, db *database, level pgx.TxIsoLevel) {
	txs := []pgx.Tx{db.begin(level), db.begin(level), db.begin(level)}
	for _, before := range []string{"absent", "expired"} {
		for i, tx := range txs {
			must(t, db.insert(tx, fmt.Sprint("first ", i)))
		}
		for i, tx := range txs {
			must(t, db.insert(tx, fmt.Sprint("second ", i)))
		}
		for i, tx := range txs {
			if err := tx.Commit(t.Context()); err != nil {
				t.Errorf("on %s keys, transaction %d: %v", before, i, err)
			}
		}
		db.wantRows(`idempotency_records WHERE expires_at > now()`, 2*len(txs))
		db.exec(`UPDATE idempotency_records SET expires_at = now()`)
		for i := range txs {
			txs[i] = db.begin(level)
		}
	}
}

func otherFailureIsNoLoss(t *testing.T, db *database) {
	tx := db.begin(pgx.RepeatableRead)
	db.exec(`INSERT INTO idempotency_records VALUES ('k', 'came and went', now())`)
	err := db.insert(tx, "k")
	if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != "40001" || errors.Is(err, idempotency.ErrClaimLost) {
		t.Errorf("the insert returned %v, want a plain serialization failure", err)
	}
	must(t, db.pending(pgx.RepeatableRead, "k").Commit(t.Context()))
}

func batchedLookupsSeePending(t *testing.T, db *database) {
	db.want(claims("k", "A"), "ok")
	db.pending(pgx.ReadCommitted, "k")
	j := newJam(t, db)
	results := []result{j.queue(t.Context(), looksUp("k")), j.queue(t.Context(), looksUp("k"))}
	j.clear()
	for _, r := range results {
		r.want(t, "pending A")
	}
}

// A haltingConn calls halt before the message that starts a trip's writes.
type haltingConn struct {
	net.Conn
	halt func()
}

func (c haltingConn) Write(message []byte) (int, error) {
	const header = 5 // a message's type and length
	cut := bytes.Index(message, []byte("FETCH ALL")) - header
	if cut < 0 {
		return c.Conn.Write(message)
	}
	if n, err := c.Conn.Write(message[:cut]); err != nil {
		return n, err
	}
	c.halt()
	n, err := c.Conn.Write(message[cut:])
	return cut + n, err
}

// commitDuring commits tx when c's first trip has read the key, and taken no lock.
func (db *database) commitDuring(tx pgx.Tx, c caller) result {
	g := newGate(db.t)
	halt := sync.OnceFunc(g.pass)
	store := pgstore.New(newPool(db.t, db.url+"&application_name=halted", func(config *pgxpool.Config) {
		config.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return haltingConn{conn, halt}, err
		}
	}))
	defer g.open()
	r := c.start(db.t.Context(), store)
	g.await(db.t)
	db.awaitRows(`pg_stat_activity WHERE application_name = 'halted' AND datname = current_database() AND state = 'idle in transaction'`, 1)
	must(db.t, tx.Commit(db.t.Context()))
	return r
}

func lookupSeesCommitMidway(t *testing.T, db *database) {
	db.want(claims("request", "A"), "ok")
	for _, key := range []string{"request", "step"} {
		db.commitDuring(db.pending(pgx.ReadCommitted, key), looksUp(key)).want(t, "found R")
	}
}

func renewalSeesCommitMidway(t *testing.T, db *database) {
	db.want(claims("k", "A"), "ok")
	db.commitDuring(db.pending(pgx.ReadCommitted, "k"), renews("k", "A")).want(t, "found R")
	db.wantValues("k=R")
}

func releasedClaimStaysReleased(t *testing.T, db *database) {
	db.want(claims("k", "A"), "ok")
	tx := db.pending(pgx.ReadCommitted, "k")
	db.want(releases("k", "A"), "ok")
	db.want(renews("k", "A"), "absent")
	db.want(looksUp("k"), "pending A")
	must(t, tx.Rollback(t.Context()))
	db.want(looksUp("k"), "ok")
}

func expiredRecordHoldsUpNobody(t *testing.T, db *database) {
	db.exec(`INSERT INTO idempotency_records VALUES ('k', 'old', now())`)
	tx := db.pending(pgx.ReadCommitted, "k")
	db.want(looksUp("k"), "pending")
	db.want(renews("k", "A"), "absent")
	db.want(deletes("k"), "ok")

	// A claim cannot be granted yet, and waits without a connection.
	var tr tracer
	claimed := claims("k", "A").start(t.Context(), pgstore.New(newPool(t, db.url, tr.attach)))
	testwait.For(t, "the claim to be sent again", func() bool {
		db.wantRows(waitingForLock, 0)
		return tr.trips(claiming) > 3
	})
	must(t, tx.Rollback(t.Context()))
	claimed.want(t, "ok")
	db.want(looksUp("k"), "found A")
}

// leaveClaim commits a record beside the claim A, as a process does that then dies.
func (db *database) leaveClaim(key string) {
	db.t.Helper()
	db.want(claims(key, "A"), "ok")
	must(db.t, db.pending(pgx.ReadCommitted, key).Commit(db.t.Context()))
}

func leftClaimStaysHidden(t *testing.T, db *database) {
	for key, tc := range map[string]struct {
		call         caller
		result, then string
	}{
		"lookup":   {looksUp("lookup"), "ok", "ok"},
		"renew":    {renews("renew", "A"), "absent", "ok"},
		"claim":    {claims("claim", "B"), "ok", "found B"},
		"complete": {completes("complete", "B", "S"), "ok", "found S"},
		"delete":   {deletes("delete"), "ok", "ok"},
	} {
		db.leaveClaim(key)
		db.exec(`UPDATE idempotency_records SET expires_at = now() WHERE key = $1`, key)
		db.want(tc.call, tc.result)
		db.want(looksUp(key), tc.then)
	}

	// This sweep does not reach the key among the claims, only among the records.
	db.leaveClaim("sweep")
	db.exec(`UPDATE idempotency_records SET expires_at = now() WHERE key = 'sweep'`)
	must(t, db.store.SweepRecords())
	db.wantValues("claim=B complete=S")
	db.wantRows("idempotency_records", 1)
}

// leftClaimIsDeleted also keeps the claim from an instance of an earlier release,
// whose sweep would delete the record alone.
func leftClaimIsDeleted(t *testing.T, db *database) {
	for _, key := range []string{"release", "renew", "replace", "sweep"} {
		db.leaveClaim(key)
	}
	db.want(claims("unfinished", "A"), "ok")
	db.want(releases("release", "A"), "ok")
	db.want(renews("renew", "A"), "found R")
	db.want(completes("replace", "R", "S"), "ok")
	db.wantRows("idempotency_claims", 2)
	must(t, db.store.Sweep())
	db.wantValues("release=R renew=R replace=S sweep=R unfinished=A")
}

func stepCallsAreOneTrip(t *testing.T, db *database) {
	var tr tracer
	store := pgstore.New(newPool(t, db.url, tr.attach))
	completes("k", "nothing", "R").start(t.Context(), store).want(t, "ok")
	renews("k", "A").start(t.Context(), store).want(t, "found R")
	if trips := tr.trips(""); trips != 2 {
		t.Errorf("two calls made %d round trips", trips)
	}
}
