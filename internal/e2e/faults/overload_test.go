package faults

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// A crowd takes much of the machine, so its test runs beside no other.

const (
	distance = 10 * time.Millisecond

	// crowdedLease leaves a process time to renew while it starts thousands of
	// requests on a busy machine.
	crowdedLease = 2 * shortLease
)

// An owner is a request whose handler goes on until the test ends it, and a second
// instance that takes the key as soon as its claim lapses.
type owner struct {
	backend
	first  <-chan reply
	resume func()
	rival  http.Handler
}

func own(t *testing.T, guard *idempotency.Guard, rivalsStore idempotency.Store) *owner {
	o := &owner{}
	o.rival = api.Guarded(newGuard(t, idempotency.Config{Store: rivalsStore}), o.ServeHTTP)
	var started <-chan context.Context
	started, o.resume = o.holdNextRun(t, created)
	handler := api.Guarded(guard, o.ServeHTTP)
	testwait.For(t, "the owner's claim", func() bool {
		o.first = aside(t, handler, request{})
		select {
		case <-started:
			return true
		case <-o.first: // a busy machine can be too slow to connect
			return false
		}
	})
	return o
}

func (o *owner) stillHoldsItsKey(t *testing.T) {
	t.Helper()
	direct(t, o.rival, request{}).wantRefusal(t, inFlight)
}

func (o *owner) finish(t *testing.T) reply {
	t.Helper()
	o.resume()
	return receive(t, o.first).wantCreated(t)
}

func TestCrowdOfWaitingDuplicatesSharesOneWait(t *testing.T) {
	const duplicates = 2000
	server := startPostgres(t)
	for _, ownerIs := range []string{"in the same process", "in another"} {
		t.Run("owner "+ownerIs, func(t *testing.T) {
			t.Parallel()
			db := server.newDatabase(t)
			network := link.Start(t, server.Addr)
			network.DelayReplies(distance)
			crowded := tapInto(pgstore.New(db.pool(t, network.Addr)))
			guard := newGuard(t, idempotency.Config{Store: crowded, Lease: crowdedLease, Wait: patience})
			ownersStore, ownersGuard := crowded, guard
			if ownerIs == "in another" {
				ownersStore = tapInto(db.store(t))
				ownersGuard = newGuard(t, idempotency.Config{Store: ownersStore, Lease: crowdedLease})
			}
			o := own(t, ownersGuard, db.store(t))
			handler := api.Guarded(guard, o.ServeHTTP)

			var arrived sync.WaitGroup
			arrived.Add(duplicates)
			door := before(func(*http.Request) { arrived.Done() })(handler)
			var replies [duplicates]<-chan reply
			for i := range replies {
				replies[i] = aside(t, door, request{})
			}
			arrived.Wait()
			ownersStore.awaitRenewals(t, 1, func() { o.stillHoldsItsKey(t) })

			// One waiter may ask as often as it likes, but only one at a time.
			asked, since := crowded.succeeded(claims), time.Now()
			ownersStore.awaitRenewals(t, 1, func() { o.stillHoldsItsKey(t) })
			if n, most := crowded.succeeded(claims)-asked, int(time.Since(since)/distance)+1; n > most {
				t.Errorf("the waiters asked the store %d times, and one alone could ask %d times", n, most)
			}
			direct(t, handler, request{key: "bystander"}).wantCreated(t)

			own := o.finish(t)
			for _, r := range replies {
				receive(t, r).wantReplayOf(t, own)
			}
			o.wantRuns(t, 2)
			if n := crowded.succeeded(claims); n >= duplicates {
				t.Errorf("%d duplicates made %d claims", duplicates, n)
			}
		})
	}
}

// outcomes counts what a guard observes.
type outcomes struct {
	mu     sync.Mutex
	counts map[string]int
}

func (o *outcomes) observe(_ context.Context, e idempotency.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.counts == nil {
		o.counts = map[string]int{}
	}
	o.counts[e.Outcome]++
}

func (o *outcomes) count(outcome string) int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.counts[outcome]
}

// flood has clients send new keys until stop is called. A client that is refused
// pauses for a second, as Retry-After asks.
func flood(t *testing.T, handler http.Handler, clients int) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var group sync.WaitGroup
	var keys atomic.Int64
	for i := range clients {
		group.Go(func() {
			for pause := time.Second * time.Duration(i) / time.Duration(clients); ; {
				select {
				case <-ctx.Done():
					return
				case <-time.After(pause):
				}
				if pause = 0; direct(t, handler, request{key: fmt.Sprint(clients, "-", keys.Add(1))}).reason() != "" {
					pause = time.Second
				}
			}
		})
	}
	stop = func() { cancel(); group.Wait() }
	t.Cleanup(stop)
	return stop
}

// The network carries about a hundred requests a second, however they are batched.
func TestOverloadedStoreKeepsClaimsAndConnections(t *testing.T) {
	overload := func(t *testing.T, addr string, open func(addr string) idempotency.Store) {
		network := link.Start(t, addr)
		network.DelayReplies(distance)
		network.Throttle(50_000)
		var seen outcomes
		store := tapInto(open(network.Addr))
		guard := newGuard(t, idempotency.Config{Store: store, Lease: crowdedLease, StoreTimeout: 2 * time.Second, Observe: seen.observe})
		o := own(t, guard, open(addr))

		stop := flood(t, api.Guarded(guard, created), 1500)
		for range 4 {
			stored := seen.count(idempotency.OutcomeStored)
			store.awaitRenewals(t, 1, func() { o.stillHoldsItsKey(t) })
			testwait.For(t, "more responses to be stored", func() bool { return seen.count(idempotency.OutcomeStored) > stored })
		}
		stop()
		o.finish(t)
		o.wantRuns(t, 1)

		stored, late, refused := seen.count(idempotency.OutcomeStored), seen.count(idempotency.OutcomeDeferred), seen.count(unavailable)
		t.Logf("%d stored, %d late, %d refused; %d claims failed in the store; %d connections", stored, late, refused, store.failed(claims), network.Connections())
		if refused == 0 {
			t.Error("no request was refused, so the store was not overloaded")
		}
		if late > stored/5 {
			t.Errorf("%d records had to wait behind new claims, and %d were stored at once", late, stored)
		}
		if n := store.failed(claims); n > refused/5 {
			t.Errorf("%d of %d refused requests had a call to the store fail", n, refused)
		}
		if n := network.Connections(); n > 5*poolSize {
			t.Errorf("a pool of %d opened %d connections", poolSize, n)
		}
	}
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := startPostgres(t).newDatabase(t)
		overload(t, db.Addr, func(addr string) idempotency.Store { return pgstore.New(db.pool(t, addr)) })
	})
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		overload(t, startRedis(t).Addr, func(addr string) idempotency.Store { return smallStoreAt(t, addr) })
	})
}

// The store is a user's own, with a pool of connections and a clock that the
// machine's load does not touch.
func TestAnyStoreKeepsItsRateUnderOverload(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		const perCall = 4 * distance
		pool := make(chan struct{}, poolSize)
		store := tapInto(memoryStore(t))
		store.around = func(_ verb, _ string, send func() error) error {
			pool <- struct{}{}
			defer func() { <-pool }()
			time.Sleep(perCall)
			return send()
		}
		var seen outcomes
		handler := api.Guarded(newGuard(t, idempotency.Config{Store: store, StoreTimeout: 2 * time.Second, Observe: seen.observe}), created)
		const seconds, best = 5, int(poolSize * time.Second / perCall / 2)
		for _, clients := range []int{2 * poolSize, 20 * best} {
			stop := flood(t, handler, clients)
			time.Sleep(3 * time.Second)
			stored := seen.count(idempotency.OutcomeStored)
			time.Sleep(seconds * time.Second)
			if rate := (seen.count(idempotency.OutcomeStored) - stored) / seconds; rate < best*8/10 {
				t.Errorf("%d clients had %d responses stored a second, and the store can take %d", clients, rate, best)
			}
			stop()
		}
		for calls := -1; calls != store.succeeded(claims)+store.succeeded(releases); time.Sleep(time.Second) {
			calls = store.succeeded(claims) + store.succeeded(releases)
		}
	})
}

func smallStoreAt(t *testing.T, addr string) idempotency.Store {
	return redisstore.New(dial(t, &redis.Options{Addr: addr, PoolSize: poolSize}))
}
