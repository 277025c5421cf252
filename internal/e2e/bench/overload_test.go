package bench

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/bench/httpapi"
	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testserver"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

const (
	// The way to the store carries a few hundred requests a second, however they are
	// batched. Twenty times that is still far less than a core can refuse.
	storeDistance  = 10 * time.Millisecond
	storeBandwidth = 150_000 // bytes a second

	overloadLease = 3 * time.Second
	liveHandlers  = 8
)

// BenchmarkOverload offers new keys at fixed rates, whatever becomes of the earlier
// ones, while a few handlers run throughout and must keep their claims.
func BenchmarkOverload(b *testing.B) {
	b.Run("Postgres", func(b *testing.B) {
		server := testserver.StartPostgres(b)
		overload(b, "Postgres", server.Addr, func(addr string) idempotency.Store {
			pool, err := pgxpool.New(b.Context(), strings.Replace(server.URL(), server.Addr, addr, 1)+"&pool_max_conns=4")
			must(b, err)
			b.Cleanup(pool.Close)
			store := pgstore.New(pool)
			must(b, store.Migrate(b.Context()))
			return store
		})
	})
	b.Run("Redis", func(b *testing.B) {
		overload(b, "Redis", testserver.StartRedis(b).Addr, func(addr string) idempotency.Store {
			rdb := redis.NewClient(&redis.Options{Addr: addr})
			b.Cleanup(func() { rdb.Close() })
			return redisstore.New(rdb)
		})
	})
}

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func overload(b *testing.B, name, addr string, open func(addr string) idempotency.Store) {
	network := link.Start(b, addr)
	rival := newInstance(b, open(addr))
	far := newInstance(b, open(network.Addr))
	network.DelayReplies(storeDistance)
	network.Throttle(storeBandwidth)

	saturation := far.saturation()
	lapsed := far.holdClaims(b, rival)
	var rates, pastSaturation sample
	for _, factor := range []float64{0.1, 0.5, 1, 2, 5, 10, 20} {
		// The longest queue that a guard can build is its timeout of two seconds.
		settle := 2500 * time.Millisecond
		if factor < 1 {
			settle = 200 * time.Millisecond
		}
		rate, offered := far.offer(factor*saturation, settle, 4*time.Second) // a few batches more or less must not show
		if offered < 0.9*factor*saturation {
			b.Errorf("this machine offered %.0f requests a second of %.0f; run the benchmark on an idle one", offered, factor*saturation)
		}
		if rates = append(rates, rate); factor > 1 {
			pastSaturation = append(pastSaturation, rate)
		}
		report(fmt.Sprintf("stored responses a second at %v times saturation, %s 10 ms away", factor, name), sample{rate}, target{})
	}
	report("… the lowest past saturation against the best", sample{slices.Min(pastSaturation) / max(slices.Max(rates), saturation)}, atLeast(0.8))
	report(fmt.Sprintf("… lapsed claims of %d live handlers", liveHandlers), sample{float64(lapsed())}, atMost(0))
	report("… connections opened", sample{float64(network.Connections())}, target{})
}

// An instance is a guarded server without a socket.
type instance struct {
	guard    *idempotency.Guard
	handler  http.Handler
	stored   atomic.Int64 // responses that the store took before they were sent
	requests sync.WaitGroup
}

func newInstance(b *testing.B, store idempotency.Store) *instance {
	in := &instance{}
	var err error
	in.guard, err = idempotency.New(idempotency.Config{
		Prefix: "payments", Store: store, Lease: overloadLease, Logger: slog.New(slog.DiscardHandler),
		Observe: func(_ context.Context, e idempotency.Event) {
			if e.Outcome == idempotency.OutcomeStored {
				in.stored.Add(1)
			}
		},
	})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		in.requests.Wait()
		_ = in.guard.Close() // the rates show what was not stored
	})
	in.handler = httpApp(in.guard)
	return in
}

func newCharge(ctx context.Context, key string) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/content", bytes.NewReader(charge)) // it is well formed
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Idempotency-Key", key)
	return r
}

func post(handler http.Handler, key string) (status int) {
	w := httptest.NewRecorder()
	handler.ServeHTTP(w, newCharge(context.Background(), key))
	return w.Code
}

func (in *instance) postNew() { post(in.handler, fmt.Sprint("new-", series.Add(1))) }

// perSecond returns how fast count grows over the next window.
func perSecond(count *atomic.Int64, window time.Duration) float64 {
	before, start := count.Load(), time.Now()
	time.Sleep(window)
	return float64(count.Load()-before) / time.Since(start).Seconds()
}

// saturation returns the rate of clients that are enough to keep the store busy, and
// too few to make a call time out.
func (in *instance) saturation() float64 {
	var done atomic.Bool
	for range 32 {
		in.requests.Go(func() {
			for !done.Load() {
				in.postNew()
			}
		})
	}
	defer in.requests.Wait()
	defer done.Store(true)
	time.Sleep(500 * time.Millisecond)
	return perSecond(&in.stored, 2*time.Second)
}

// offer sends rate new keys a second for settle, and then for the window that it measures.
func (in *instance) offer(rate float64, settle, window time.Duration) (stored, offered float64) {
	measured := make(chan float64)
	go func() {
		time.Sleep(settle)
		measured <- perSecond(&in.stored, window)
	}()
	start, tick := time.Now(), time.Tick(time.Millisecond)
	for sent := 0.0; ; {
		select {
		case stored = <-measured:
			return stored, (sent + 1) / time.Since(start).Seconds()
		case <-tick:
			for due := time.Since(start).Seconds() * rate; sent < due; sent++ {
				in.requests.Go(in.postNew)
			}
		}
	}
}

// A slowServer works before it answers.
type slowServer struct {
	httpServer
	work func()
}

func (s slowServer) Content(w http.ResponseWriter, r *http.Request) {
	s.work()
	s.Unannotated(w, r)
}

// holdClaims starts handlers that run until lapsed is called. That returns how many
// of their keys rival, which retries them all the while, could take.
func (in *instance) holdClaims(b *testing.B, rival *instance) (lapsed func() int) {
	ctx, end := context.WithCancel(b.Context())
	started := make(chan bool)
	slow := httpapi.Handler(httpapi.WithIdempotency(slowServer{work: func() { started <- true; <-ctx.Done() }}, in.guard, func(*http.Request) string { return "alice" }))
	var taken atomic.Int64
	var group sync.WaitGroup
	for i := range liveHandlers {
		key, refused := fmt.Sprint("live-", i), make(chan int, 1)
		group.Go(func() { refused <- post(slow, key) })
		select {
		case <-started:
		case status := <-refused:
			b.Fatalf("a live handler's request got %d before the load began", status)
		}
		group.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(100 * time.Millisecond) {
				if post(rival.handler, key) == http.StatusCreated && ctx.Err() == nil {
					taken.Add(1)
					return
				}
			}
		})
	}
	return func() int {
		end()
		group.Wait()
		return int(taken.Load())
	}
}
