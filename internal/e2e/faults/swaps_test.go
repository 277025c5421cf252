package faults

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestTakeoverFailsIfTheOwnerHasRenewedSinceTheLook(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		spy := &keySpy{Store: store}
		var looked atomic.Bool
		ownerStore, rivalStore := tapInto(spy), tapInto(store)
		ownerStore.around = func(v verb, _ string, send func() error) error {
			if v == renewals && !looked.Load() {
				return errDown
			}
			return send()
		}
		takingOver, renewed := make(chan struct{}), make(chan struct{})
		rivalStore.around = func(v verb, _ string, send func() error) error {
			if v == renewals && looked.CompareAndSwap(false, true) {
				close(takingOver)
				<-renewed
			}
			return send()
		}
		owner, rival := serve(t, idempotency.Config{Store: ownerStore, Lease: 2 * shortLease}), serve(t, idempotency.Config{Store: rivalStore})
		started, resume := owner.holdNextRun(t, created)
		first := owner.start(t.Context(), request{})
		ctx := receive(t, started)
		spy.slot(t).endLease()

		retry := rival.start(t.Context(), request{})
		select {
		case <-takingOver:
		case r := <-retry:
			t.Fatalf("the retry tried no takeover, and got %v", r)
		}
		ownerStore.awaitRenewals(t, 1, func() {})
		close(renewed)
		receive(t, retry).wantRefusal(t, inFlight)
		must(t, ctx.Err())
		resume()
		own := receive(t, first).wantCreated(t)
		rival.post(request{}).wantReplayOf(t, own)
		rival.wantRuns(t, 0)
	})
}

// insist repeats what the store failed, as a handler may.
func insist(try func() error) (err error) {
	for range 5 {
		if err = try(); !errors.Is(err, idempotency.ErrStoreUnavailable) {
			break
		}
	}
	return err
}

func TestOwnerGoesOnAfterTheReplyToASwapIsLost(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		for name, lose := range map[string]func(send func() error) error{
			"failed": func(send func() error) error { return errors.Join(send(), errDown) },
			"resent": func(send func() error) error { return errors.Join(send(), send()) },
		} {
			t.Run(name, func(t *testing.T) {
				var armed atomic.Bool
				lossy := tapInto(store)
				lossy.around = func(v verb, _ string, send func() error) error {
					if v == renewals && armed.CompareAndSwap(true, false) {
						return lose(send)
					}
					return send()
				}
				s := serve(t, idempotency.Config{Store: lossy, Lease: shortLease})
				var steps stepLog
				s.onNextRun(func(w http.ResponseWriter, r *http.Request) {
					ctx := r.Context()
					for _, swap := range []func() error{
						func() error { return steps.take(ctx, "charge") },
						func() error { return idempotency.Keep(ctx) },
						func() error { // a renewal
							for armed.Load() && ctx.Err() == nil {
								time.Sleep(20 * time.Millisecond)
							}
							return nil
						},
						func() error { return steps.take(ctx, "book") },
					} {
						armed.Store(true)
						if err := errors.Join(insist(swap), context.Cause(ctx)); err != nil {
							t.Error(err)
						}
					}
					created(w, r)
				})
				own := s.post(request{key: name}).wantCreated(t)
				serve(t, idempotency.Config{Store: store}).post(request{key: name}).wantReplayOf(t, own)
				wantState(t, s.guard, name, idempotency.KeyStored, "charge", "book")
				steps.want(t, "charge", "book")
				if s.log.Has("twice") {
					t.Error("the guard warns of a second run")
				}
			})
		}
	})
}

// The last swap lands unseen, so the record is sent against a value that the key no longer has.
func TestRecordIsStoredAfterTheReplyToTheLastSwapIsLost(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		var armed atomic.Bool
		lossy := tapInto(store)
		lossy.around = func(v verb, _ string, send func() error) error {
			if v == renewals && armed.Load() {
				return errors.Join(send(), errDown)
			}
			return send()
		}
		s := serve(t, idempotency.Config{Store: lossy})
		s.onNextRun(func(w http.ResponseWriter, r *http.Request) {
			armed.Store(true)
			if err := idempotency.Keep(r.Context()); !errors.Is(err, idempotency.ErrStoreUnavailable) {
				t.Errorf("Keep returned %v, want ErrStoreUnavailable", err)
			}
			armed.Store(false)
			w.WriteHeader(http.StatusBadGateway)
		})
		own := s.post(request{}).wantFresh(t, http.StatusBadGateway)
		serve(t, idempotency.Config{Store: store}).retry(t, request{}, inFlight).wantReplayOf(t, own)
		if s.log.Has("twice") {
			t.Error("the guard warns of a second run")
		}
	})
}

func TestOwnerGoesOnFromItsEarlierValueAfterAFailover(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		spy := &keySpy{Store: store}
		s := serve(t, idempotency.Config{Store: spy})
		var steps stepLog
		started, fail := s.holdNextRun(t, answers(http.StatusServiceUnavailable))
		first := s.start(t.Context(), request{})
		ctx := receive(t, started)
		key := spy.slot(t)

		must(t, steps.take(ctx, "reserve"))
		earlier := key.value()
		must(t, steps.take(ctx, "charge"))
		key.set(earlier, time.Hour+ttl)
		must(t, steps.take(ctx, "book"))
		key.set(earlier, time.Hour+ttl)
		fail()
		receive(t, first).wantFresh(t, http.StatusServiceUnavailable)
		wantState(t, s.guard, "k", idempotency.KeyUnfinished, "reserve", "charge", "book")

		s.onNextRun(steps.handler(created, "reserve", "charge", "book"))
		s.post(request{}).wantCreated(t)
		steps.want(t, "reserve", "charge", "book")
		s.log.Want(t)
	})
}

// failingAfter returns a store on which the first call of one verb lands and loses its
// reply. Every later call fails until heal, which first waits for two more to be tried.
func failingAfter(t *testing.T, store idempotency.Store, lost verb) (_ *tap, heal func()) {
	var landed, healed atomic.Bool
	var refused atomic.Int32
	failing := tapInto(store)
	failing.around = func(v verb, _ string, send func() error) error {
		switch {
		case v == lost && landed.CompareAndSwap(false, true):
			return errors.Join(send(), errDown)
		case landed.Load() && !healed.Load():
			refused.Add(1)
			return errDown
		}
		return send()
	}
	return failing, func() {
		before := refused.Load()
		testwait.For(t, "two more attempts in the background", func() bool { return refused.Load() >= before+2 })
		healed.Store(true)
	}
}

// The lease is an hour, so only the undoing frees the key.
func TestClaimWhoseHandlerNeverStartedIsUndone(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		other := serve(t, idempotency.Config{Store: store})
		for _, path := range []string{"/charges", "/payouts"} {
			failing, heal := failingAfter(t, store, claims)
			s := serve(t, idempotency.Config{Store: failing})
			s.post(request{path: path, key: path}).wantRefusal(t, unavailable)
			wantState(t, other.guard, path, idempotency.KeyInFlight)
			heal()
			awaitState(t, other.guard, path, idempotency.KeyAbsent)
			other.post(request{path: path, key: path, body: `{"amount":7}`}).wantCreated(t)
			s.wantRuns(t, 0)
		}
	})
}

func TestTakeoverWhoseHandlerNeverStartedIsUndone(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		other := serve(t, idempotency.Config{Store: store})
		// A deploy may have changed the policy since the key was left unfinished.
		for key, replay := range map[string]idempotency.Replay{"final": idempotency.ReplayFinal, "all": idempotency.ReplayAll} {
			var steps stepLog
			other.onNextRun(steps.handler(answers(http.StatusBadGateway), "charge"))
			other.post(request{key: key}).wantFresh(t, http.StatusBadGateway)

			failing, heal := failingAfter(t, store, renewals)
			var b backend
			policy := idempotency.Policy{Operation: "POST /charges", Replay: replay}
			direct(t, newGuard(t, idempotency.Config{Store: failing}).Middleware(policy, anonymous)(&b), request{key: key}).wantRefusal(t, unavailable)
			wantState(t, other.guard, key, idempotency.KeyInFlight, "charge")
			heal()
			awaitState(t, other.guard, key, idempotency.KeyUnfinished)

			other.post(request{key: key, body: `{"amount":7}`}).wantRefusal(t, reused)
			other.onNextRun(steps.handler(created, "charge", "book"))
			other.post(request{key: key}).wantCreated(t)
			steps.want(t, "charge", "book")
			b.wantRuns(t, 0)
		}
	})
}

func TestSlowOwnerOfAKeptClaimStillStoresItsResponse(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		spy := &keySpy{Store: store}
		owner, other := serve(t, idempotency.Config{Store: spy}), serve(t, idempotency.Config{Store: store})
		for _, r := range []request{{key: "all", path: "/payouts"}, {key: "kept"}} {
			started, resume := owner.holdNextRun(t, created)
			first := owner.start(t.Context(), r)
			if ctx := receive(t, started); r.key == "kept" {
				must(t, idempotency.Keep(ctx))
			}
			key := spy.slot(t)
			key.endLease()
			claim := key.value()

			other.post(r).wantRefusal(t, spent)
			if after := key.value(); !slices.Equal(after, claim) {
				t.Errorf("the retry changed the claim from %q to %q", claim, after)
			}
			resume()
			own := receive(t, first).wantCreated(t)
			other.post(r).wantReplayOf(t, own)
		}
		other.wantRuns(t, 0)
		owner.log.Want(t)
	})
}

// A slowStep is an attempt that waits inside the step "pay", whose result is its name.
type slowStep struct {
	ctx    context.Context // the handler's
	finish func() (string, error)
	answer func() reply // ends the handler, with what Step returned
}

func startSlowStep(t *testing.T, s *service, key, name string) slowStep {
	var result string
	var err error
	started, resume := s.holdNextRun(t, func(w http.ResponseWriter, _ *http.Request) {
		if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, result)
	})
	replies := s.start(t.Context(), request{key: key})
	ctx := receive(t, started)
	inside, leave, returned := make(chan struct{}), make(chan struct{}), make(chan struct{})
	go func() {
		defer close(returned)
		result, err = idempotency.Step(ctx, "pay", func(context.Context) (string, error) {
			close(inside)
			select {
			case <-leave:
			case <-t.Context().Done():
			}
			return name, nil
		})
	}()
	select {
	case <-inside:
	case <-returned:
		t.Fatalf("the step of the %s did not run: %v", name, err)
	}
	return slowStep{
		ctx:    ctx,
		finish: func() (string, error) { close(leave); receive(t, returned); return result, err },
		answer: func() reply { resume(); return receive(t, replies) },
	}
}

func TestTwoAttemptsInOneStepGetTheResultThatStands(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		spy := &keySpy{Store: store}
		s, other := serve(t, idempotency.Config{Store: spy}), serve(t, idempotency.Config{Store: store})
		for _, order := range [][2]string{{"owner", "successor"}, {"successor", "owner"}} {
			winner := order[0]
			owner := startSlowStep(t, s, winner, "owner")
			spy.slot(t).endLease()
			successor := startSlowStep(t, other, winner, "successor")
			for _, name := range order {
				if got, err := map[string]slowStep{"owner": owner, "successor": successor}[name].finish(); got != winner || err != nil {
					t.Errorf("the %s finished first, and the step of the %s returned %q and %v", winner, name, got, err)
				}
			}

			var steps stepLog
			if steps.take(owner.ctx, "book") == nil {
				t.Error("the attempt that has lost its key took another step")
			}
			steps.want(t)
			own := successor.answer().wantFresh(t, http.StatusOK)
			owner.answer()
			s.post(request{key: winner}).wantReplayOf(t, own)
		}
	})
}

func TestForgetLeavesNoResultOfAKeysSteps(t *testing.T) {
	onAllStores(t, func(t *testing.T, store idempotency.Store) {
		var keys sync.Map
		tapped := tapInto(store)
		tapped.around = func(_ verb, key string, send func() error) error {
			keys.Store(key, true)
			return send()
		}
		held := func() (n int) {
			for key := range keys.Range {
				if (slot{t, store, key.(string)}).value() != nil {
					n++
				}
			}
			return n
		}
		s, tool := serve(t, idempotency.Config{Store: tapped}), newGuard(t, idempotency.Config{Store: store})
		for ending, then := range map[string]http.HandlerFunc{
			"stored":     created,
			"unfinished": answers(http.StatusBadGateway),
			"spent":      keeps(panics),
		} {
			var steps stepLog
			s.onNextRun(steps.handler(then, "charge", "book"))
			s.post(request{})
			if n := held(); n != 3 {
				t.Errorf("%s: the store has %d values, want the key's and two results", ending, n)
			}
			must(t, tool.Forget(t.Context(), idempotency.Anonymous, "k", "POST /charges"))
			if n := held(); n != 0 {
				t.Errorf("%s: after Forget, the store has %d values", ending, n)
			}
			steps.want(t, "charge", "book")
		}
	})
}
