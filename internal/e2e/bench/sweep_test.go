package bench

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

var linkSpeed = flag.Float64("link", 1, "multiplies the bandwidth of the sweep's links, for a machine with more cores")

// The loads of a cell, against what its pool carries.
const (
	lowLoad  = 0.78
	highLoad = 3
)

// A responseSize comes with the bandwidth of the link to the store. That keeps the pool or
// the link the bottleneck, since a load that two cores cannot offer shows nothing of the
// guard. It also bounds what one load stores to a few hundred megabytes.
type responseSize struct {
	name      string
	bytes     int
	bandwidth float64 // bytes a second
	callers   int     // enough to begin with, for a store that is called directly
}

var responseSizes = []responseSize{{"200B", 200, 2 << 20, 128}, {"1MiB", 1 << 20, 32 << 20, 8}}

// A database opens stores, each with a default pool of its own.
type database struct {
	open  func(*testing.B, *network) idempotency.Store
	empty func(*testing.B)
}

// BenchmarkSweep looks for a healthy store that is refused work which it could carry,
// however far it is, however large the responses, and however they arrive. One cell is,
// for example, -bench Sweep/Redis/^10ms/1MiB/bursty.
func BenchmarkSweep(b *testing.B) {
	var rows strings.Builder
	sweep := func(b *testing.B, name string, db database) {
		for _, distance := range []time.Duration{0, 10, 50, 100} {
			b.Run(fmt.Sprintf("%dms", distance), func(b *testing.B) {
				for _, size := range responseSizes {
					b.Run(size.name, func(b *testing.B) {
						label := fmt.Sprintf("%s | %d | %s", name, distance, size.name)
						sweepArrivals(b, &rows, label, db, distance*time.Millisecond, size)
					})
				}
			})
		}
	}
	b.Run("Postgres", func(b *testing.B) { sweep(b, "Postgres", postgresDatabase(b)) })
	b.Run("Redis", func(b *testing.B) { sweep(b, "Redis", redisDatabase(b)) })
	fmt.Printf("\n| store | ms away | response | arrivals | the pool carries, a second | 503s at %v of that | stored a second at %v times "+
		"| … against the best | ran twice | lost | |\n| --- | ---: | ---: | --- | ---: | ---: | ---: | ---: | ---: | ---: | --- |\n"+
		"| target | | | | | 0 | | ≥ 0.8 | 0 | 0 | |\n%s\n", lowLoad, highLoad, &rows)
}

func sweepArrivals(b *testing.B, rows *strings.Builder, label string, db database, distance time.Duration, size responseSize) {
	far := db.open(b, &network{roundTrip: distance, perSecond: size.bandwidth * *linkSpeed})
	near := db.open(b, nil)
	carried := carries(b, far, distance, size)
	db.empty(b)
	for _, arrivals := range []arrivals{steady, bursty} {
		b.Run(arrivals.name, func(b *testing.B) {
			s := newService(b, far, near, size.bytes)
			below := s.offer(arrivals, lowLoad*carried, 0, 2*time.Second)
			db.empty(b)
			// While the queues fill, claims take more than their half of the pool.
			past := s.offer(arrivals, highLoad*carried, 2*time.Second, 3*time.Second)
			db.empty(b)

			// The pool's own rate counts as the best. A guard that falls short of the lower
			// load then misses a target, though its queue hides that for a few seconds.
			share := past.rate / max(carried, below.rate, past.rate)
			twice, lost := below.twice.Load()+past.twice.Load(), below.lost.Load()+past.lost.Load()
			verdict := "met"
			switch {
			case twice+lost > 0:
				verdict = "**missed**"
				b.Errorf("%d keys ran twice, and %d lost their response", twice, lost)
			case below.behind() || past.behind():
				verdict = "void"
				b.Error("this machine did not offer the load on time; run the benchmark on an idle one")
			case below.refused.Load() > 0 || share < 0.8:
				verdict = "**missed**"
			}
			fmt.Fprintf(rows, "| %s | %s | %.0f | %d of %d | %.0f | %.2f | %d | %d | %s |\n",
				label, arrivals.name, carried, below.refused.Load(), below.sent, past.rate, share, twice, lost, verdict)
		})
	}
}

// carries returns how many keys a second store claims and completes without a guard.
// Callers are added for as long as they do not queue for several round trips.
func carries(b *testing.B, store idempotency.Store, distance time.Duration, size responseSize) float64 {
	const claimBytes, recordOverhead = 80, 100 // about what a guard writes
	var (
		calls, callers atomic.Int64
		growing, done  atomic.Bool
		group          sync.WaitGroup
		call           func()
	)
	record := noise(size.bytes + recordOverhead)
	call = func() {
		for !done.Load() {
			n, start := series.Add(1), time.Now()
			key, claim := fmt.Sprintf("idem:v1:payments:%043d", n), fmt.Appendf(nil, "%0*d", claimBytes, n)
			_, _, err := store.Claim(b.Context(), key, claim, time.Hour)
			calls.Add(1)
			if err = errors.Join(err, store.Complete(b.Context(), key, claim, record, time.Hour)); err != nil {
				if !done.Swap(true) {
					b.Errorf("without a guard: %v", err)
				}
				return
			}
			calls.Add(1)
			if growing.Load() && time.Since(start) < 4*distance+50*time.Millisecond && callers.Add(1) < int64(16*size.callers) {
				group.Go(call)
			}
		}
	}
	growing.Store(true)
	for range size.callers {
		group.Go(call)
	}
	time.Sleep(300*time.Millisecond + 12*distance) // connections open too
	growing.Store(false)
	rate := perSecond(&calls, time.Second+5*distance) / 2
	done.Store(true)
	if group.Wait(); b.Failed() {
		b.FailNow()
	}
	return rate
}

func postgresDatabase(b *testing.B) database {
	url := testserver.StartPostgres(b).URL()
	connect := func(b *testing.B, n *network) *pgxpool.Pool {
		config, err := pgxpool.ParseConfig(url)
		must(b, err)
		if n != nil {
			config.ConnConfig.DialFunc = n.dial
		}
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		must(b, err)
		b.Cleanup(pool.Close)
		return pool
	}
	admin := connect(b, nil)
	must(b, pgstore.New(admin).Migrate(b.Context()))
	return database{
		open: func(b *testing.B, n *network) idempotency.Store { return pgstore.New(connect(b, n)) },
		empty: func(b *testing.B) {
			_, err := admin.Exec(b.Context(), "TRUNCATE idempotency_claims, idempotency_records")
			must(b, err)
		},
	}
}

func redisDatabase(b *testing.B) database {
	addr := testserver.StartRedis(b, "--save", "").Addr
	connect := func(b *testing.B, n *network) *redis.Client {
		options := &redis.Options{Addr: addr}
		if n != nil {
			options.Dialer = n.dial
		}
		rdb := redis.NewClient(options)
		b.Cleanup(func() { rdb.Close() })
		return rdb
	}
	admin := connect(b, nil)
	return database{
		open:  func(b *testing.B, n *network) idempotency.Store { return redisstore.New(connect(b, n)) },
		empty: func(b *testing.B) { must(b, admin.FlushAll(b.Context()).Err()) },
	}
}

// A network gives connections a distance and a shared bandwidth. Unlike a proxy it
// copies nothing, and so leaves the cores to the guard and the store.
type network struct {
	roundTrip time.Duration
	perSecond float64 // bytes to the store

	mu   sync.Mutex
	free time.Time // when all that was written will have passed
}

func (n *network) dial(ctx context.Context, kind, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, kind, addr)
	if err != nil {
		return nil, err
	}
	return &networkConn{Conn: conn, network: n}, nil
}

// pass waits until so many bytes have had their turn.
func (n *network) pass(bytes int) {
	const credit = 5 * time.Millisecond // makes up for sleeps that end late
	n.mu.Lock()
	if earliest := time.Now().Add(-credit); n.free.Before(earliest) {
		n.free = earliest
	}
	n.free = n.free.Add(time.Duration(float64(bytes) / n.perSecond * float64(time.Second)))
	wait := time.Until(n.free)
	n.mu.Unlock()
	time.Sleep(wait)
}

type networkConn struct {
	net.Conn
	network *network
	asked   atomic.Bool // it has written since it last read
}

// Write sends p in pieces, so that connections take turns as their packets would.
func (c *networkConn) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		piece := p[written:min(len(p), written+64<<10)]
		c.network.pass(len(piece))
		c.asked.Store(true)
		var n int
		n, err = c.Conn.Write(piece)
		written += n
	}
	return written, err
}

// Read delays the start of each reply by the round trip.
func (c *networkConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.asked.Swap(false) {
		time.Sleep(c.network.roundTrip)
	}
	return n, err
}
