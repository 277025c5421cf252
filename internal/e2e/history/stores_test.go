package history

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// A database is the server of a store, with the faults that suit it. A file has no addr.
type database struct {
	addr, url string
	farthest  time.Duration // the longest round trip at which it is held to answer in time
	bulk      int           // the bytes of a renewal, against Redis's
	faults    []fault
}

// connect returns a server process's store, and a call to the same server over a
// connection of its own.
func connect(url string, flaw flaw) (store idempotency.Store, ping func(context.Context) error, err error) {
	if addr, ok := strings.CutPrefix(url, "redis://"); ok {
		client, own := redis.NewClient(&redis.Options{Addr: addr}), redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1})
		return flaw.spoil(redisstore.New(client), client), func(ctx context.Context) error { return own.Exists(ctx, link.Urgent).Err() }, nil
	}
	if driver, name, _ := strings.Cut(url, ":"); driver == "mysql" || driver == sqliteDriver {
		return connectSQL(driver, name)
	}
	pool, err := pgxpool.New(context.Background(), url+"&pool_max_conns=4")
	if err != nil {
		return nil, nil, err
	}
	own, err := pgxpool.New(context.Background(), url)
	return pgstore.New(pool), func(ctx context.Context) error {
		_, err := own.Exec(ctx, "SELECT FROM idempotency_claims, idempotency_records LIMIT 0 -- "+link.Urgent)
		return err
	}, err
}

type redisServer struct {
	*testserver.Redis
	admin *redis.Client
}

func startRedis(t *testing.T) database {
	r := redisServer{Redis: testserver.StartRedis(t)}
	r.admin = redis.NewClient(&redis.Options{Addr: r.Addr, ReadTimeout: patience})
	t.Cleanup(func() { r.admin.Close() })
	return database{r.Addr, r.URL(), farthest, 1, slices.Concat(commonFaults, []fault{r.flushScripts, r.fill, r.pause, r.restart, r.crash})}
}

func (r redisServer) flushScripts(f *fleet, _ int, _ *rand.Rand) {
	f.must(r.admin.ScriptFlush(f.t.Context()).Err())
}

func (r redisServer) fill(f *fleet, _ int, random *rand.Rand) {
	f.must(r.admin.ConfigSet(f.t.Context(), "maxmemory", "1").Err())
	time.Sleep(between(random, brief, lasting))
	f.must(r.admin.ConfigSet(f.t.Context(), "maxmemory", "0").Err())
}

func (r redisServer) pause(_ *fleet, _ int, random *rand.Rand) {
	r.Pause()
	defer r.Resume()
	time.Sleep(between(random, brief, lasting))
}

// restart keeps the data, but leaves no snapshot for crash to find.
func (r redisServer) restart(f *fleet, _ int, _ *rand.Rand) {
	r.Restart()
	f.must(os.Remove(filepath.Join(r.Dir, "dump.rdb")))
}

func (r redisServer) crash(f *fleet, _ int, _ *rand.Rand) {
	from := now()
	r.Kill()
	f.losses = append(f.losses, span{from, now()})
	r.Restart()
}

type postgresServer struct{ *testserver.Postgres }

func startPostgres(t *testing.T) database {
	p := postgresServer{testserver.StartPostgres(t, "deadlock_timeout=50ms")}
	pool, err := pgxpool.New(t.Context(), p.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer pool.Close()
	if err := pgstore.New(pool).Migrate(t.Context()); err != nil {
		t.Fatal(err)
	}
	return database{p.Addr, p.URL(), farthest, 1, slices.Concat(commonFaults, []fault{p.endSessions, p.lockTables, p.crash, p.loseData})}
}

// transact runs statement in a transaction, and then calls hold before it commits.
func (p postgresServer) transact(f *fleet, statement string, hold func()) {
	const deadlock = "40P01"
	ctx := f.t.Context()
	conn, err := pgx.Connect(ctx, p.URL())
	f.must(err)
	defer conn.Close(ctx)
	for {
		err := pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, statement)
			if err == nil {
				hold()
			}
			return err
		})
		if failure, ok := errors.AsType[*pgconn.PgError](err); !ok || failure.Code != deadlock {
			f.must(err)
			return
		}
	}
}

func (p postgresServer) endSessions(f *fleet, _ int, _ *rand.Rand) {
	p.transact(f, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()", func() {})
}

// lockTables is what a careless migration does.
func (p postgresServer) lockTables(f *fleet, _ int, random *rand.Rand) {
	p.transact(f, "LOCK idempotency_claims, idempotency_records", func() { time.Sleep(between(random, brief, lasting)) })
}

// crash keeps all that was committed.
func (p postgresServer) crash(*fleet, int, *rand.Rand) { p.Restart() }

// loseData is a failover to a replica that has nothing.
func (p postgresServer) loseData(f *fleet, _ int, _ *rand.Rand) {
	from := now()
	p.transact(f, "TRUNCATE idempotency_claims, idempotency_records", func() {})
	f.losses = append(f.losses, span{from, now()})
}
