package history

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/sqlstore"
)

var sqlTables = []string{"idempotency_claims", "idempotency_records"}

// connectSQL is connect for a driver of database/sql. The call only reads, so a wait for a
// lock that the guards themselves cause is no silence.
func connectSQL(driver, name string) (store idempotency.Store, ping func(context.Context) error, err error) {
	db, err := sql.Open(driver, name)
	if err != nil {
		return nil, nil, err
	}
	if driver == sqliteDriver {
		store = sqlstore.NewSQLite(db)
	} else {
		_ = mysql.SetLogger(&mysql.NopLogger{})
		db.SetMaxOpenConns(32)
		db.SetMaxIdleConns(32)
		store = sqlstore.NewMySQL(db)
	}
	own, err := sql.Open(driver, name)
	return store, func(ctx context.Context) error {
		_, err := own.ExecContext(ctx, "SELECT 1 /* "+link.Urgent+" */ FROM "+strings.Join(sqlTables, ", ")+" LIMIT 0")
		return err
	}, err
}

func openSQL(t *testing.T, driver, name string) *sql.DB {
	db, err := sql.Open(driver, name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { db.Close() })
	return db
}

type mysqlServer struct {
	*testserver.MySQL
	admin *sql.DB
}

func startMySQL(t *testing.T) database {
	m := mysqlServer{MySQL: testserver.StartMySQL(t)}
	root := "root@tcp(" + m.Addr + ")/"
	// Unlike root, this user is bound by read_only.
	_, err := openSQL(t, "mysql", root+"?multiStatements=true").ExecContext(t.Context(), `CREATE DATABASE history;
		CREATE USER service@'127.0.0.1'; GRANT SELECT, INSERT, UPDATE, DELETE ON history.* TO service@'127.0.0.1'`)
	m.admin = openSQL(t, "mysql", root+"history?multiStatements=true")
	m.admin.SetMaxIdleConns(0) // so that a lock ends with its connection, and a crash leaves none stale
	if err = errors.Join(err, sqlstore.NewMySQL(m.admin).Migrate(t.Context())); err != nil {
		t.Fatal(err)
	}
	// A claim takes about ten round trips, and may wait for as many. Its SQL has the key five
	// times, in hexadecimal.
	return database{m.Addr, "mysql:service@tcp(" + m.Addr + ")/history", storeTimeout / 30, 5,
		slices.Concat(commonFaults, []fault{m.endSessions, m.lockTables, m.readOnly, m.crash, m.loseData})}
}

func (m mysqlServer) exec(f *fleet, statement string) {
	_, err := m.admin.ExecContext(f.t.Context(), statement)
	f.must(err)
}

func (m mysqlServer) endSessions(f *fleet, _ int, _ *rand.Rand) {
	const gone = 1094
	var ids string
	f.must(m.admin.QueryRowContext(f.t.Context(), "SELECT COALESCE(GROUP_CONCAT(id), '') FROM information_schema.processlist WHERE user = 'service'").Scan(&ids))
	for id := range strings.FieldsSeq(strings.ReplaceAll(ids, ",", " ")) {
		_, err := m.admin.ExecContext(f.t.Context(), "KILL "+id)
		if failure, ok := errors.AsType[*mysql.MySQLError](err); !ok || failure.Number != gone {
			f.must(err)
		}
	}
}

// whileLocked runs statements in a session that has locked the store's tables.
func (m mysqlServer) whileLocked(f *fleet, statements string) {
	const deadlock = 1213
	for {
		_, err := m.admin.ExecContext(f.t.Context(), "LOCK TABLES "+strings.Join(sqlTables, " WRITE, ")+" WRITE; "+statements+"; UNLOCK TABLES")
		if failure, ok := errors.AsType[*mysql.MySQLError](err); !ok || failure.Number != deadlock {
			f.must(err)
			return
		}
	}
}

// lockTables is what a careless migration does.
func (m mysqlServer) lockTables(f *fleet, _ int, random *rand.Rand) {
	m.whileLocked(f, fmt.Sprintf("DO SLEEP(%f)", between(random, brief, lasting).Seconds()))
}

// readOnly is a primary that a failover has demoted, and then promotes again.
func (m mysqlServer) readOnly(f *fleet, _ int, random *rand.Rand) {
	defer f.outageSince(now())
	m.exec(f, "SET GLOBAL read_only = ON")
	time.Sleep(between(random, brief, lasting))
	m.exec(f, "SET GLOBAL read_only = OFF")
}

// crash keeps all that was committed.
func (m mysqlServer) crash(*fleet, int, *rand.Rand) { m.Restart() }

// loseData is a failover to a replica that has nothing.
func (m mysqlServer) loseData(f *fleet, _ int, _ *rand.Rand) {
	from := now()
	m.whileLocked(f, "TRUNCATE "+strings.Join(sqlTables, "; TRUNCATE "))
	f.losses = append(f.losses, span{from, now()})
}

// A sqliteFile is the file that the servers share. Its own connection never waits for a lock.
type sqliteFile struct{ own *sql.Conn }

func startSQLite(t *testing.T) database {
	name := "file:" + filepath.Join(t.TempDir(), "history.db") + "?_pragma=journal_mode(wal)"
	db := openSQL(t, "sqlite", name)
	err := sqlstore.NewSQLite(db).Migrate(t.Context())
	own, connErr := db.Conn(t.Context())
	if err = errors.Join(err, connErr); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { own.Close() })
	s := sqliteFile{own}
	return database{url: sqliteDriver + ":" + name + sqliteOptions, faults: []fault{
		killServer, s.killWriter,
		s.pause(brief), s.pause(lasting), s.pauseWriter(brief), s.pauseWriter(lasting), s.pauseNonWriter,
		s.holdLock(brief), s.holdLock(lasting),
		overload, finishTogether, s.loseData,
	}}
}

func (s sqliteFile) exec(f *fleet, statement string) {
	_, err := s.own.ExecContext(f.t.Context(), statement)
	f.must(err)
}

// lockTaken are the errors of a BEGIN that another process is in the way of. The second comes
// after ten seconds, from one that was paused while it changed the log's index.
var lockTaken = []int{sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL}

// begin starts a write transaction, unless others hold the write lock for all of limit.
func (s sqliteFile) begin(f *fleet, limit time.Duration) bool {
	for deadline := now() + limit; now() < deadline; time.Sleep(time.Millisecond) {
		_, err := s.own.ExecContext(f.t.Context(), "BEGIN IMMEDIATE")
		if failure, ok := errors.AsType[*sqlite.Error](err); !ok || !slices.Contains(lockTaken, failure.Code()&0xff) {
			f.must(err)
			return true
		}
	}
	return false
}

// writable reports whether the write lock comes free within limit.
func (s sqliteFile) writable(f *fleet, limit time.Duration) bool {
	began := s.begin(f, limit)
	if began {
		s.exec(f, "ROLLBACK")
	}
	return began
}

// transact runs statement in a write transaction of another program, which stays open for d.
func (s sqliteFile) transact(f *fleet, statement string, d time.Duration) {
	if !s.begin(f, patience) {
		f.t.Fatalf("the write lock has not come free in %v", patience)
	}
	defer f.outageSince(now())
	s.exec(f, statement)
	time.Sleep(d)
	s.exec(f, "COMMIT")
}

func (s sqliteFile) holdLock(d time.Duration) fault {
	return func(f *fleet, _ int, _ *rand.Rand) { s.transact(f, "SELECT 1", d) }
}

// loseData is the restoring of a backup that has nothing.
func (s sqliteFile) loseData(f *fleet, _ int, _ *rand.Rand) {
	from := now()
	s.transact(f, "DELETE FROM "+strings.Join(sqlTables, "; DELETE FROM "), 0)
	f.losses = append(f.losses, span{from, now()})
}

// catch pauses the server i at a moment when it holds the write lock, or when it does not.
// A server that does not oblige within a lease is paused as it is.
func (s sqliteFile) catch(f *fleet, i int, writing bool) (paused *server, since instant) {
	paused = f.live[i].Load()
	for deadline := now() + lease; ; time.Sleep(3 * time.Millisecond) {
		since = now()
		paused.Pause()
		time.Sleep(time.Millisecond) // for the signal to arrive
		if s.writable(f, brief/2) != writing || now() > deadline {
			return paused, since
		}
		paused.Resume()
	}
}

// resumeAfter resumes a server once it has been paused for d. Its pause is an outage for the
// others only while the write lock is seen to be taken.
func (s sqliteFile) resumeAfter(f *fleet, paused *server, since instant, d time.Duration) {
	defer paused.Resume()
	for from := since; now() < since+d; from = now() {
		s.writable(f, since+d-now())
		f.outageSince(from)
		time.Sleep(brief / 2)
	}
}

func (s sqliteFile) pause(d time.Duration) fault {
	return func(f *fleet, i int, _ *rand.Rand) {
		paused := f.live[i].Load()
		paused.Pause()
		s.resumeAfter(f, paused, now(), d)
	}
}

func (s sqliteFile) pauseWriter(d time.Duration) fault {
	return func(f *fleet, i int, _ *rand.Rand) {
		paused, since := s.catch(f, i, true)
		s.resumeAfter(f, paused, since, d)
	}
}

// pauseNonWriter lets the others take its keys over.
func (s sqliteFile) pauseNonWriter(f *fleet, i int, _ *rand.Rand) {
	paused, since := s.catch(f, i, false)
	s.resumeAfter(f, paused, since, lasting)
}

func (s sqliteFile) killWriter(f *fleet, i int, random *rand.Rand) {
	s.catch(f, i, true)
	killServer(f, i, random)
}
