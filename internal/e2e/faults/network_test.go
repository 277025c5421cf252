package faults

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// shortTimeout is for tests in which a call to the store must time out.
const shortTimeout = time.Second

func TestResentClaimIsRecognized(t *testing.T) {
	t.Parallel()
	s, db, network := serveLinked(t, idempotency.Config{})
	network.LoseReplyTo("set")
	started, resume := s.holdNextRun(t, created)
	first := s.start(t.Context(), request{})
	select {
	case r := <-first:
		t.Fatalf("the handler did not run: %v", r)
	case <-started:
	}
	if n := db.calls(t, "set"); n != 2 {
		t.Errorf("Redis got the claim %d times, want 2", n)
	}
	resume()
	own := receive(t, first).wantCreated(t)
	s.post(request{}).wantReplayOf(t, own)
	s.wantRuns(t, 1)
	s.log.Want(t)
}

func TestResentRecordIsNoSecondRun(t *testing.T) {
	t.Parallel()
	s, db, network := serveLinked(t, idempotency.Config{})
	network.LoseReplyTo("evalsha")
	first := s.post(request{}).wantCreated(t)
	if n := db.scripts(t); n != 2 {
		t.Errorf("Redis got the record %d times, want 2", n)
	}
	wantFullTTL(t, db, db.onlyKey(t))
	s.post(request{}).wantReplayOf(t, first)
	s.wantRuns(t, 1)
	s.log.Want(t)
}

func TestResentReleaseFreesTheKey(t *testing.T) {
	t.Parallel()
	s, db, network := serveLinked(t, idempotency.Config{})
	network.LoseReplyTo("evalsha")
	s.onNextRun(answers(http.StatusBadGateway))
	s.post(request{}).wantFresh(t, http.StatusBadGateway)
	if n := db.scripts(t); n != 2 {
		t.Errorf("Redis got the release %d times, want 2", n)
	}
	s.post(request{}).wantCreated(t)
	s.wantRuns(t, 2)
	s.log.Want(t)
}

func TestLateRenewalChangesNothing(t *testing.T) {
	t.Parallel()
	// late returns when a handler has ended and its renewal has arrived after it.
	late := func(t *testing.T, status int) (*service, database) {
		t.Parallel()
		s, db, network := serveLinked(t, idempotency.Config{Lease: 2 * shortLease})
		renewal := network.Hold("evalsha")
		_, resume := s.holdNextRun(t, answers(status))
		first := s.start(t.Context(), request{})
		receive(t, renewal.Sprung)
		resume()
		receive(t, first).wantFresh(t, status)
		gets := db.calls(t, "get")
		renewal.Release()
		testwait.For(t, "the renewal to arrive", func() bool { return db.calls(t, "get") > gets })
		return s, db
	}
	t.Run("after the record", func(t *testing.T) {
		s, db := late(t, http.StatusAccepted)
		wantFullTTL(t, db, db.onlyKey(t))
		s.post(request{}).wantReplayOf(t, reply{status: http.StatusAccepted})
		s.log.Want(t)
	})
	t.Run("after the release", func(t *testing.T) {
		s, db := late(t, http.StatusBadGateway)
		if keys := db.keys(t); len(keys) > 0 {
			t.Errorf("the renewal has brought back %q", keys)
		}
		s.post(request{}).wantCreated(t)
		s.log.Want(t)
	})
}

// Redis is reachable throughout. Only the connection of one renewal is dead, and
// the store's timeout is far longer than the lease.
func TestStalledRenewalDoesNotCostTheClaim(t *testing.T) {
	t.Parallel()
	const lease = 2 * shortLease
	s, db, network := serveLinked(t, idempotency.Config{Lease: lease})
	renewal := network.Hold("evalsha")
	_, resume := s.holdNextRun(t, created)
	first := s.start(t.Context(), request{})
	receive(t, renewal.Sprung)
	key := db.onlyKey(t)
	least := db.admin.PTTL(t.Context(), key).Val()
	testwait.For(t, "the next renewal", func() bool {
		wantState(t, s.guard, "k", idempotency.KeyInFlight)
		left := db.admin.PTTL(t.Context(), key).Val()
		renewed := left > least
		least = left
		return renewed
	})
	s.post(request{}).wantRefusal(t, inFlight)
	resume()
	receive(t, first).wantCreated(t)
	s.wantRuns(t, 1)
}

func TestHungStoreIsGivenUp(t *testing.T) {
	t.Parallel()
	db := startRedis(t)
	// This client never times out, so only the guard can end a call.
	store := redisstore.New(dial(t, &redis.Options{Addr: db.Addr, ReadTimeout: -1}))
	s := serve(t, idempotency.Config{Store: store, StoreTimeout: shortTimeout})
	db.Pause()

	s.post(request{}).wantRefusal(t, unavailable)
	s.wantRuns(t, 0)
	s.post(request{path: "/notes", key: "proceed"}).wantCreated(t)
	s.wantRuns(t, 1)
	s.log.Want(t, "the store is failing")

	db.Resume()
	s.retry(t, request{}, unavailable, inFlight).wantCreated(t)
	s.wantRuns(t, 2)
}

// The lease is an hour, so only a release lets the retry run.
func TestClaimThatLandsAfterItsTimeoutIsReleased(t *testing.T) {
	t.Parallel()
	for name, readTimeout := range map[string]time.Duration{"its reply is read": patience, "its connection is closed": shortTimeout} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := startRedis(t)
			network := link.Start(t, db.Addr)
			store := redisstore.New(dial(t, &redis.Options{Addr: network.Addr, ReadTimeout: readTimeout, MaxRetries: -1}))
			s := serve(t, idempotency.Config{Store: store, StoreTimeout: shortTimeout})
			testwait.For(t, "a connection", func() bool { return store.Delete(t.Context(), "warm") == nil })
			claim := network.Hold("set")
			testwait.For(t, "a claim to be on its way", func() bool {
				s.post(request{}).wantRefusal(t, unavailable)
				select {
				case <-claim.Sprung:
					return true
				case <-time.After(shortLease): // a busy machine has not sent it in time
					return false
				}
			})
			// The guard's first release comes too early to find the claim.
			testwait.For(t, "a release", func() bool { return db.calls(t, "get") > 0 })
			claim.Release()
			testwait.For(t, "the claim to land", func() bool { return db.calls(t, "set") > 0 })

			s.retry(t, request{}, inFlight, unavailable).wantCreated(t)
			s.wantRuns(t, 1)
		})
	}
}

func TestRecordIsStoredWhenTheStoreReturns(t *testing.T) {
	t.Parallel()
	db := startRedis(t)
	store := tapInto(storeAt(t, db.Addr))
	s := serve(t, idempotency.Config{Store: store})
	started, resume := s.holdNextRun(t, created)
	first := s.start(t.Context(), request{})
	receive(t, started)
	db.Stop()
	resume()
	own := receive(t, first).wantCreated(t)

	// Even an operation that proceeds does not run a key known to have run.
	s.post(request{}).wantRefusal(t, unavailable)
	s.post(request{path: "/notes"}).wantRefusal(t, unavailable)
	tried := store.failed(completes)
	testwait.For(t, "two more attempts in the background", func() bool { return store.failed(completes) >= tried+2 })
	db.Restart()

	other := serve(t, idempotency.Config{Store: storeAt(t, db.Addr)})
	other.retry(t, request{}, inFlight).wantReplayOf(t, own)
	wantFullTTL(t, db, db.onlyKey(t))
	s.wantRuns(t, 1)
	other.wantRuns(t, 0)
	s.log.Want(t, "the store is failing")
}

// Together they are more than the guard keeps through an outage that outlasts the lease.
func TestLargeRecordsOutlastARestartOfTheStore(t *testing.T) {
	t.Parallel()
	const requests = 70
	s, db := serveRedis(t, idempotency.Config{})
	body := strings.Repeat("x", responseLimit)
	var replies [requests]<-chan reply
	var resumes [requests]func()
	for i := range requests {
		var started <-chan context.Context
		started, resumes[i] = s.holdNextRun(t, writes(body))
		replies[i] = s.start(t.Context(), request{key: strconv.Itoa(i)})
		receive(t, started)
	}
	// Redis comes back without the claims, as it would after a lease.
	db.Kill()
	for _, resume := range resumes {
		resume()
	}
	for _, first := range replies {
		receive(t, first).wantFresh(t, http.StatusOK)
	}
	db.Restart()

	for i := range requests {
		s.retry(t, request{key: strconv.Itoa(i)}, unavailable).wantReplayOf(t, reply{status: http.StatusOK, body: body})
	}
	s.wantRuns(t, requests)
}

func TestCloseCountsTheRecordsThatAreLost(t *testing.T) {
	t.Parallel()
	s, db := serveRedis(t, idempotency.Config{})
	var replies []<-chan reply
	var resumes []func()
	for i := range 3 {
		started, resume := s.holdNextRun(t, created)
		replies, resumes = append(replies, s.start(t.Context(), request{key: strconv.Itoa(i)})), append(resumes, resume)
		receive(t, started)
	}
	db.Kill()
	for i, resume := range resumes {
		resume()
		receive(t, replies[i]).wantCreated(t)
	}
	if err := s.guard.Close(); err == nil || !strings.Contains(err.Error(), " 3 ") {
		t.Errorf("Close returned %v, want an error that counts 3 records", err)
	}
}

func TestRunningHandlerReclaimsAKeyThatRedisLost(t *testing.T) {
	t.Parallel()
	s, db := serveRedis(t, idempotency.Config{Lease: shortLease})
	started, resume := s.holdNextRun(t, created)
	first := s.start(t.Context(), request{})
	receive(t, started)
	db.Kill()
	db.Restart()
	testwait.For(t, "a renewal", func() bool { return len(db.keys(t)) == 1 })
	s.post(request{}).wantRefusal(t, inFlight)
	resume()
	own := receive(t, first).wantCreated(t)
	s.post(request{}).wantReplayOf(t, own)
	s.wantRuns(t, 1)
}

// A call takes two fifths of the timeout, and the first on a connection takes more
// than all of it.
func TestConnectionThatIsSlowToOpenIsKept(t *testing.T) {
	t.Parallel()
	reach := func(t *testing.T, addr string, open func(addr string) idempotency.Store) {
		network := link.Start(t, addr)
		network.DelayReplies(shortTimeout * 2 / 5)
		s := serve(t, idempotency.Config{Store: open(network.Addr), StoreTimeout: shortTimeout})
		attempts := 0
		testwait.For(t, "a request to be let in", func() bool {
			attempts++
			return s.post(request{key: strconv.Itoa(attempts)}).reason() != unavailable
		})
	}
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		reach(t, startRedis(t).Addr, func(addr string) idempotency.Store { return storeAt(t, addr) })
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		db := startPostgres(t).newDatabase(t)
		reach(t, db.Addr, func(addr string) idempotency.Store { return pgstore.New(db.pool(t, addr)) })
	})
}
