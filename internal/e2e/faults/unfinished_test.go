package faults

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/e2e/faults/link"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestHalfDoneOrderOutlastsOtherRequestsAndItsOwnRefusal(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		s := serve(t, idempotency.Config{Store: store})
		var steps stepLog
		s.onNextRun(steps.handler(answers(http.StatusServiceUnavailable), "charge"))
		s.post(request{}).wantFresh(t, http.StatusServiceUnavailable)

		for _, other := range []request{{path: "/notes"}, {path: "/payouts"}, {body: `{"amount":7}`}} {
			s.post(other).wantRefusal(t, reused)
		}
		s.wantRuns(t, 1)

		// The charge has emptied the account, so a check before the first step fails.
		s.onNextRun(answers(http.StatusPaymentRequired))
		s.post(request{}).wantFresh(t, http.StatusPaymentRequired)
		wantState(t, s.guard, "k", idempotency.KeyUnfinished, "charge")

		s.onNextRun(steps.handler(created, "charge", "book"))
		booked := s.post(request{}).wantCreated(t)
		s.post(request{}).wantReplayOf(t, booked)
		steps.want(t, "charge", "book")
	})
}

func TestClientDoesNotRepeatAPanic(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		s := serve(t, idempotency.Config{Store: store})
		for range 12 {
			s.onNextRun(panics)
		}
		answer := s.call(t, client, request{})
		s.wantRuns(t, 1)
		answer.wantRefusal(t, failed)

		other := serve(t, idempotency.Config{Store: store})
		other.post(request{}).wantRefusal(t, failed)
		other.post(request{body: `{"amount":7}`}).wantRefusal(t, reused)
		other.wantRuns(t, 0)

		// An abort is an ordinary failure.
		other.onNextRun(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
		other.call(t, client, request{key: "aborted"}).wantCreated(t)
		other.wantRuns(t, 2)
	})
}

func TestRetryRunsOneLeaseAfterAPanic(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		s := serve(t, idempotency.Config{Store: store, Lease: shortLease})
		s.onNextRun(panics)
		sent := time.Now()
		if r := s.post(request{}); r.err == nil {
			t.Fatalf("the panic did not reach the server, which answered %v", r)
		}
		s.retry(t, request{}, failed).wantCreated(t)
		if waited := time.Since(sent); waited < shortLease {
			t.Errorf("the retry ran after %v, within the lease of %v", waited, shortLease)
		}
		s.wantRuns(t, 2)
	})
}

func TestKeyThatReturnsWithAnotherRequestGivesItsStepsOtherIDs(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		s := listen(t, api.Guarded(newGuard(t, idempotency.Config{Store: store}), func(w http.ResponseWriter, r *http.Request) {
			id, _ := idempotency.Step(r.Context(), "pay", func(ctx context.Context) (string, error) {
				id, _ := idempotency.ID(ctx)
				return id, nil
			})
			_, _ = io.WriteString(w, id)
		}))
		stepID := func(body string) string {
			return s.retry(t, request{path: "/holds", key: "rent", body: body}, reused).wantFresh(t, http.StatusOK).body
		}
		if first, second := stepID(`{"amount":100}`), stepID(`{"amount":700}`); first == "" || second == "" || first == second {
			t.Errorf("the steps had the IDs %q and %q, want two", first, second)
		}
	})
}

func TestClientFollowsARedirectWithItsKey(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		const moved = "/accounts/a/transfers"
		s := serve(t, idempotency.Config{Store: store})
		for _, status := range []int{http.StatusTemporaryRedirect, http.StatusPermanentRedirect} {
			for _, path := range []string{"/charges", "/payouts"} {
				key := path + strconv.Itoa(status)
				s.onNextRun(http.RedirectHandler(moved, status).ServeHTTP)
				own := s.call(t, client, request{path: path, key: key}).wantCreated(t)
				s.post(request{path: moved, key: key}).wantReplayOf(t, own)
			}
		}
		s.wantRuns(t, 8)
	})
}

func TestStepsCostTwoCallsEachAndOneWhenReplayed(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		var calls atomic.Int32
		tapped := tapInto(store)
		tapped.around = func(_ verb, _ string, send func() error) error {
			calls.Add(1)
			return send()
		}
		s := serve(t, idempotency.Config{Store: tapped})
		names := make([]string, 256)
		for i := range names {
			names[i] = strconv.Itoa(i)
		}
		var steps stepLog
		attempt := func(status, most int) {
			t.Helper()
			s.onNextRun(steps.handler(answers(status), names...))
			s.post(request{}).wantFresh(t, status)
			if n := int(calls.Swap(0)); n > most {
				t.Errorf("%d steps took %d calls, want at most %d", len(names), n, most)
			}
		}
		// Beside the steps: the claim, a look for an earlier release's steps, and the ending.
		attempt(http.StatusServiceUnavailable, 2*len(names)+3)
		// Beside the steps: the claim, a look at its lease, the takeover and the record.
		attempt(http.StatusCreated, len(names)+4)
		steps.want(t, names...)
	})
}

// If each step waited for those before it, the last would return after 16 timeouts.
func TestParallelStepsOnAHungStoreGiveUpTogether(t *testing.T) {
	onEachServer(t, func(t *testing.T, s site) {
		const deadline, timeout, busyMachine = time.Second, 2 * time.Second, 5 * time.Second
		network := link.Start(t, s.addr)
		guard := newGuard(t, idempotency.Config{Store: s.via(network.Addr), StoreTimeout: timeout})
		testwait.For(t, "a connection", func() bool { return guard.Check(t.Context()) == nil })
		var steps stepLog
		_, _, err := idempotency.Do(t.Context(), guard, idempotency.Job{Name: "ship", Key: "k"}, func(ctx context.Context) (int, error) {
			must(t, steps.take(ctx, "first"))
			defer network.Cut()()
			ctx, cancel := context.WithTimeout(ctx, deadline)
			defer cancel()
			var all sync.WaitGroup
			began := time.Now()
			for i := range 16 {
				all.Go(func() {
					if steps.take(ctx, strconv.Itoa(i)) == nil {
						t.Error("a step succeeded without a store")
					}
				})
			}
			all.Wait()
			if took := time.Since(began); took > deadline+timeout+busyMachine {
				t.Errorf("the steps returned after %v, with a deadline of %v and a timeout of %v", took, deadline, timeout)
			}
			return 0, nil
		})
		must(t, err)
		steps.want(t, "first")
	})
}

func TestHandlerNeverStartsOnALeaseThatMayHaveEnded(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		landed, arrive := make(chan struct{}), make(chan struct{})
		slow := tapInto(store)
		slow.around = func(v verb, _ string, send func() error) error {
			err := send()
			if v == claims && slow.succeeded(claims) == 0 {
				close(landed)
				select {
				case <-arrive:
				case <-t.Context().Done():
				}
			}
			return err
		}
		late, other := serve(t, idempotency.Config{Store: slow, Lease: time.Second}), serve(t, idempotency.Config{Store: store})
		first := late.start(t.Context(), request{})
		receive(t, landed)
		own := other.retry(t, request{}, inFlight).wantCreated(t)
		close(arrive)

		if r := receive(t, first); r.reason() != inFlight && r.reason() != unavailable {
			r.wantReplayOf(t, own)
		}
		late.retry(t, request{}, inFlight, unavailable).wantReplayOf(t, own)
		late.wantRuns(t, 0)
	})
}
