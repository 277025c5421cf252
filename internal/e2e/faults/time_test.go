package faults

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/redisstore"
)

// noticeHangUps returns middleware that yields each request's own context, which
// ends when its client hangs up.
func noticeHangUps() (api.MiddlewareFunc, <-chan context.Context) {
	contexts := make(chan context.Context, 1)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case contexts <- r.Context():
			default:
			}
			next.ServeHTTP(w, r)
		})
	}, contexts
}

func TestHandlerOutlivesItsClient(t *testing.T) {
	t.Parallel()
	notice, contexts := noticeHangUps()
	s := serve(t, idempotency.Config{Store: storeAt(t, startRedis(t).Addr), DisconnectGrace: time.Hour}, notice)
	started, resume := s.holdNextRun(t, answers(http.StatusAccepted))
	ctx, hangUp := context.WithCancel(t.Context())
	s.start(ctx, request{})
	handlerCtx := receive(t, started)
	hangUp()
	receive(t, receive(t, contexts).Done())

	s.post(request{}).wantRefusal(t, inFlight)
	if err := handlerCtx.Err(); err != nil {
		t.Errorf("the handler's context ended with its client: %v", err)
	}
	resume()
	s.retry(t, request{}, inFlight).wantReplayOf(t, reply{status: http.StatusAccepted})
	s.wantRuns(t, 1)
}

func TestRecordIsStoredThoughItsClientHasLeft(t *testing.T) {
	t.Parallel()
	notice, contexts := noticeHangUps()
	s, _, network := serveLinked(t, idempotency.Config{}, notice)
	s.onNextRun(answers(http.StatusAccepted))
	record := network.Hold("evalsha")
	ctx, hangUp := context.WithCancel(t.Context())
	s.start(ctx, request{})
	receive(t, record.Sprung)
	hangUp()
	receive(t, receive(t, contexts).Done())
	record.Release()

	s.retry(t, request{}, inFlight).wantReplayOf(t, reply{status: http.StatusAccepted})
	s.wantRuns(t, 1)
	s.log.Want(t)
}

func TestSlowHandlerKeepsItsKey(t *testing.T) {
	t.Parallel()
	outlast := func(t *testing.T, store idempotency.Store, renewals int) {
		var b backend
		tapped := tapInto(store)
		handler := api.Guarded(newGuard(t, idempotency.Config{Store: tapped, Lease: shortLease}), b.ServeHTTP)
		started, resume := b.holdNextRun(t, created)
		first := aside(t, handler, request{})
		ctx := receive(t, started)
		tapped.awaitRenewals(t, renewals, func() { direct(t, handler, request{}).wantRefusal(t, inFlight) })
		must(t, ctx.Err())
		resume()
		own := receive(t, first).wantCreated(t)
		direct(t, handler, request{}).wantReplayOf(t, own)
		b.wantRuns(t, 1)
	}
	t.Run("past its lease on redis", func(t *testing.T) { outlast(t, storeAt(t, startRedis(t).Addr), 4) })
	t.Run("for five leases in memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { outlast(t, memoryStore(t), 15) })
	})
}

func TestOwnerThatWasCutOffIsCancelled(t *testing.T) {
	t.Parallel()
	owner, db, network := serveLinked(t, idempotency.Config{Lease: shortLease})
	other := serve(t, idempotency.Config{Store: storeAt(t, db.Addr)})
	started, resume := owner.holdNextRun(t, answers(http.StatusInternalServerError))
	late := owner.start(t.Context(), request{})
	ctx := receive(t, started)

	heal := network.Cut()
	takenOver, finish := other.holdNextRun(t, created)
	awaitState(t, other.guard, "k", idempotency.KeyUnfinished)
	successor := other.start(t.Context(), request{})
	receive(t, takenOver)
	heal()
	receive(t, ctx.Done())
	if cause := context.Cause(ctx); !errors.Is(cause, idempotency.ErrClaimLost) {
		t.Errorf("the handler's context ended with %v, want %v", cause, idempotency.ErrClaimLost)
	}

	// The owner's failure must not free the claim of its successor.
	resume()
	receive(t, late).wantFresh(t, http.StatusInternalServerError)
	owner.post(request{}).wantRefusal(t, inFlight)
	finish()
	own := receive(t, successor).wantCreated(t)
	owner.post(request{}).wantReplayOf(t, own)
	owner.log.Want(t, "run twice")
}

func TestInstantRetryIsReplayed(t *testing.T) {
	t.Parallel()
	s, _, network := serveLinked(t, idempotency.Config{})
	for i := range 20 {
		r := request{key: strconv.Itoa(i)}
		first := s.post(r).wantCreated(t)
		s.post(r).wantReplayOf(t, first)
	}

	// That was no luck: the response waits for the record.
	started, finish := s.holdNextRun(t, created)
	first := s.start(t.Context(), request{})
	receive(t, started)
	record := network.Hold("evalsha")
	finish()
	receive(t, record.Sprung)
	s.post(request{}).wantRefusal(t, inFlight)
	if len(first) > 0 {
		t.Fatal("the client had its response before the store had the record")
	}
	record.Release()
	own := receive(t, first)
	s.post(request{}).wantReplayOf(t, own)
	s.wantRuns(t, 21)
}

func TestFailureAfterTheEffectRunsAgainUnlessKept(t *testing.T) {
	t.Parallel()
	const paused = 0 // the retry gets handler_failed, until a lease has passed
	fails := answers(http.StatusInternalServerError)
	s, _ := serveRedis(t, idempotency.Config{})
	for _, c := range []struct {
		name, path string
		handler    http.HandlerFunc
		retry      int
	}{
		{"final-500", "/charges", fails, http.StatusCreated},
		{"final-panic", "/charges", panics, paused},
		{"keep-500", "/charges", keeps(fails), http.StatusInternalServerError},
		{"keep-panic", "/charges", keeps(panics), http.StatusConflict},
		{"all-500", "/payouts", fails, http.StatusInternalServerError},
		{"all-panic", "/payouts", panics, http.StatusConflict},
	} {
		t.Run(c.name, func(t *testing.T) {
			s.runs.Store(0)
			s.onNextRun(c.handler)
			r := request{path: c.path, key: c.name}
			first := s.post(r)
			switch retry := s.post(r); c.retry {
			case http.StatusCreated:
				retry.wantCreated(t)
				s.wantRuns(t, 2)
			case paused:
				retry.wantRefusal(t, failed)
				s.wantRuns(t, 1)
			case http.StatusConflict:
				retry.wantRefusal(t, spent)
				s.wantRuns(t, 1)
			default:
				retry.wantReplayOf(t, first.wantFresh(t, c.retry))
				s.wantRuns(t, 1)
			}
		})
	}
}

func TestKeyIsNewAfterItsTTL(t *testing.T) {
	t.Parallel()
	s, db := serveRedis(t, idempotency.Config{})
	sent := time.Now()
	s.post(request{path: "/holds"}).wantCreated(t)
	testwait.For(t, "Redis to drop the key by itself", func() bool { return db.admin.DBSize(t.Context()).Val() == 0 })
	if lived := time.Since(sent); lived < time.Second {
		t.Errorf("the record was gone after %v, within its ttl of 1s", lived)
	}
	s.post(request{path: "/holds", body: `{"amount":7}`}).wantCreated(t)
	s.wantRuns(t, 2)
}

// direct serves a request without a network, as a test with a clock of its own
// must.
func direct(t *testing.T, handler http.Handler, r request) reply {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, r.build(t.Context(), "http://127.0.0.1"))
	return replyOf(recorder.Result(), nil)
}

// aside is direct without waiting for the reply.
func aside(t *testing.T, handler http.Handler, r request) <-chan reply {
	replies := make(chan reply, 1)
	go func() { replies <- direct(t, handler, r) }()
	return replies
}

// One server has the machine's clock. The other lives in a synctest bubble, whose
// clock starts in the year 2000.
func TestOnlyTheStoresClockCounts(t *testing.T) {
	t.Parallel()
	for name, year := range map[string]int{"behind": 2000, "ahead": 2100} {
		t.Run(name, func(t *testing.T) {
			onTime, db := serveRedis(t, idempotency.Config{})
			stored := onTime.post(request{key: "stored"}).wantCreated(t)
			started, _ := onTime.holdNextRun(t, created)
			onTime.start(t.Context(), request{key: "running"})
			receive(t, started)
			ask, told := make(chan request), make(chan reply)
			go func() {
				for r := range ask {
					told <- onTime.post(r)
				}
			}()
			defer close(ask)

			synctest.Test(t, func(t *testing.T) {
				time.Sleep(time.Until(time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)))
				store := redisstore.New(dial(t, &redis.Options{Addr: db.Addr, ReadTimeout: -1}))
				var duplicate reply
				skewed := api.Guarded(newGuard(t, idempotency.Config{Store: store}), func(w http.ResponseWriter, r *http.Request) {
					ask <- request{}
					duplicate = <-told
					created(w, r)
				})
				direct(t, skewed, request{key: "stored"}).wantReplayOf(t, stored)
				direct(t, skewed, request{key: "running"}).wantRefusal(t, inFlight)
				first := direct(t, skewed, request{}).wantCreated(t)
				duplicate.wantRefusal(t, inFlight)
				ask <- request{}
				(<-told).wantReplayOf(t, first)
			})
			for _, key := range []string{"stored", "running"} {
				must(t, onTime.guard.Forget(t.Context(), idempotency.Anonymous, key, ""))
			}
			wantFullTTL(t, db, db.onlyKey(t))
			onTime.wantRuns(t, 2)
		})
	}
}
