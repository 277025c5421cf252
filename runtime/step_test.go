package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// A journey is a service whose handler takes steps.
type journey struct {
	*service
	steps   []string
	failing string   // the step that fails
	taken   []string // the steps that ran
	ids     map[string]string
}

func newJourney(t *testing.T, config idempotency.Config, policy idempotency.Policy, steps ...string) *journey {
	j := &journey{steps: steps, ids: map[string]string{}}
	j.service = newService(t, config, policy, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "/orders/1")
		var results []int
		for _, name := range j.steps {
			result, err := idempotency.Step(r.Context(), name, func(ctx context.Context) (int, error) {
				j.taken = append(j.taken, name)
				id, _ := idempotency.ID(ctx)
				if j.ids[id] = name; name == j.failing {
					return 0, errWork
				}
				return len(j.taken), nil
			})
			if err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
				return
			}
			results = append(results, result)
		}
		fmt.Fprint(w, results)
	})
	return j
}

func (j *journey) expectTaken(names ...string) {
	j.t.Helper()
	if !slices.Equal(j.taken, names) {
		j.t.Errorf("the steps that ran are %v, want %v", j.taken, names)
	}
}

// A listingStore knows the keys that have been written.
type listingStore struct {
	*faultyStore
	keys sync.Map
}

func (s *listingStore) Claim(ctx context.Context, key string, claim []byte, lease time.Duration) ([]byte, bool, error) {
	s.keys.Store(key, true)
	return s.faultyStore.Claim(ctx, key, claim, lease)
}

func (s *listingStore) Complete(ctx context.Context, key string, claim, record []byte, ttl time.Duration) error {
	s.keys.Store(key, true)
	return s.faultyStore.Complete(ctx, key, claim, record, ttl)
}

func (s *listingStore) values() (values []string) {
	for key := range s.keys.Range {
		if value, _, _ := s.Store.(*idempotency.MemoryStore).Lookup(context.Background(), key.(string)); value != nil {
			values = append(values, string(value))
		}
	}
	return values
}

func TestARetryResumesAtTheFirstUnfinishedStep(t *testing.T) {
	store, calls := newFaultyStore(t), new(atomic.Int32)
	store.on(func(string) error { calls.Add(1); return nil })
	j := newJourney(t, idempotency.Config{Store: store}, idempotency.Policy{}, "reserve", "charge", "book")
	j.failing = "book"
	if j.post("k"); calls.Load() != 2+1+2*2+1 {
		t.Errorf("a request with two steps that finish and one that fails made %d calls", calls.Load())
	}
	j.failing, j.steps = "", []string{"charge", "added", "reserve", "book"} // as after a deploy
	if w := j.post("k"); w.Body.String() != "[2 4 1 5]" {
		t.Errorf("got %s", w.Body)
	}
	j.expectTaken("reserve", "charge", "book", "added", "book")
	if j.expect(2, "released", "stored"); len(j.ids) != 4 {
		t.Errorf("four steps had the ids %v", j.ids)
	}
}

func TestAStepBindsTheKeyToItsRequest(t *testing.T) {
	for _, steps := range [][]string{{"charge", "book"}, {"another"}} {
		j := newJourney(t, idempotency.Config{}, idempotency.Policy{}, "charge", "book")
		j.failing = "book"
		j.do(keyed("k", "177"))
		j.failing, j.steps = "", steps
		w := j.do(keyed("k", "9000"))
		if w.Code != http.StatusUnprocessableEntity || w.Header().Get("Location") != "" || w.Header().Get("Content-Type") != "application/problem+json" || !strings.HasPrefix(w.Body.String(), "{") {
			t.Errorf("another request got %d %v %s", w.Code, w.Header(), w.Body)
		}
		j.steps = []string{"charge", "book"}
		j.do(keyed("k", "177"))
		j.expectTaken("charge", "book", "book")
		j.expect(2, "released", "key_reused", "stored")
	}
}

func TestTheBindingLastsATTLFromTheLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &listingStore{faultyStore: newFaultyStore(t)}
		j := newJourney(t, idempotency.Config{Store: store}, idempotency.Policy{TTL: time.Hour}, "a", "b", "c")
		for _, j.failing = range []string{"b", "c"} {
			j.post("k")
			time.Sleep(59 * time.Minute)
		}
		j.do(keyed("k", "other"))
		if time.Sleep(2 * time.Minute); len(store.values()) > 0 {
			t.Errorf("after the ttl, the store holds %q", store.values())
		}
		j.failing = ""
		j.do(keyed("k", "other"))
		j.expect(3, "released", "released", "key_reused", "stored")
	})
}

func TestForgetErasesStepsFromAnyProcessAndOnAFullStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &listingStore{faultyStore: &faultyStore{Store: idempotency.NewMemoryStore(4000)}}
		defer store.Store.(*idempotency.MemoryStore).Close()
		store.heal()
		j := newJourney(t, idempotency.Config{Store: store}, idempotency.Policy{TTL: time.Hour}, "a", "b", "c")
		for _, j.failing = range []string{"b", ""} { // so that the first step's result expires
			j.post("k")
			time.Sleep(45 * time.Minute)
		}
		_ = store.Store.Complete(t.Context(), "filler", nil, make([]byte, 4000), time.Hour)
		operator := newWorker(t, idempotency.Config{Store: store})
		if err := operator.guard.Forget(t.Context(), idempotency.Anonymous, "k", ""); err != nil || len(store.values()) > 0 {
			t.Errorf("got %v, and the store holds %q", err, store.values())
		}
	})
}

func TestBadUseOfStepIsAnError(t *testing.T) {
	s := newWorker(t, idempotency.Config{})
	_, _, _ = idempotency.Do(t.Context(), s.guard, receiptJob, func(ctx context.Context) (int, error) {
		try := func(name string, work func(context.Context) (int, error), want string) {
			t.Helper()
			if _, err := idempotency.Step(ctx, name, work); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("step %q: got %v, want %q", name, err, want)
			}
		}
		try("", work(s, 1, nil), "has 0 bytes")
		try("a", work(s, 1, errWork), "the work failed")
		try("a", work(s, 1, nil), "<nil>")
		try("a", work(s, 1, nil), "already run in this attempt")
		try("b", func(ctx context.Context) (int, error) { return idempotency.Step(ctx, "c", work(s, 1, nil)) }, `"c" is inside step "b"`)
		var side sync.WaitGroup
		for i := range 254 {
			side.Go(func() { try(fmt.Sprint(i), work(s, 1, nil), "<nil>") })
		}
		side.Wait()
		try("one more", work(s, 1, nil), "can have 256 steps")
		return 0, nil
	})
	s.expect(256, "stored")
}

func TestKeepInAStepSpendsOnlyTheStep(t *testing.T) {
	var errs []error
	s := newService(t, idempotency.Config{}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		_, err := idempotency.Step(r.Context(), "charge", func(ctx context.Context) (int, error) {
			_ = idempotency.Keep(ctx)
			return 0, errWork
		})
		errs = append(errs, err)
		w.WriteHeader(http.StatusInternalServerError)
	})
	s.post("k")
	s.post("k")
	if s.expect(2, "released", "released"); !errors.Is(errs[0], errWork) || !errors.Is(errs[1], idempotency.ErrSpent) {
		t.Errorf("got %v", errs)
	}
}

func TestOnAnUnguardedRequestAStepJustRuns(t *testing.T) {
	store := newFaultyStore(t)
	store.fail()
	j := newJourney(t, idempotency.Config{Store: store}, proceed, "a", "b")
	j.do(typed("/", "", ""))
	j.post("k")
	j.expectTaken("a", "b", "a", "b")
	if j.expect(2, "unguarded", "proceeded"); len(j.ids) != 4 || j.ids[""] != "" {
		t.Errorf("want an id for each step, with a key and without; got %v", j.ids)
	}
}

func TestAnAttemptThatWasCutOffStartsNoStep(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore(t)
		successor := newJourney(t, idempotency.Config{Store: store.Store}, idempotency.Policy{}, "a", "b")
		owner := newService(t, idempotency.Config{Store: store}, idempotency.Policy{}, func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(5 * time.Second)
			var cutID string
			_, _ = idempotency.Step(r.Context(), "a", func(ctx context.Context) (int, error) {
				cutID, _ = idempotency.ID(ctx)
				store.fail()
				time.Sleep(30 * time.Second)
				successor.post("k")
				store.heal()
				return 0, errWork
			})
			if _, err := idempotency.Step(r.Context(), "c", work(successor.service, 0, nil)); !errors.Is(err, idempotency.ErrClaimLost) || successor.ids[cutID] != "a" {
				t.Errorf("the next step got %v; the successor's ids are %v, and the cut one's %s", err, successor.ids, cutID)
			}
		})
		owner.post("k")
		successor.expect(1, "stored")
		successor.expectTaken("a", "b")
	})
}

func TestATransactionBelongsToTheInnermostAttempt(t *testing.T) {
	store := idempotency.NewMemoryStore(1 << 20)
	defer store.Close()
	commit := func(key string, claim, record []byte, ttl time.Duration) error {
		return store.Complete(t.Context(), key, claim, record, ttl)
	}
	expect := func(err error, want string) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	failure := func(w http.ResponseWriter) error { w.WriteHeader(http.StatusInternalServerError); return nil }
	s := newService(t, idempotency.Config{Store: wrapper{store, nil}}, idempotency.Policy{}, func(w http.ResponseWriter, r *http.Request) {
		expect(idempotency.ResultWith(r.Context(), store, 1, commit), "belongs to a job or a step")
		got, err := idempotency.Step(r.Context(), "book", func(ctx context.Context) (int, error) {
			expect(idempotency.CompleteWith(ctx, store, failure, commit), "inside a job or a step")
			expect(idempotency.ResultWith(ctx, store, "no int", commit), "cannot be stored")
			expect(idempotency.ResultWith(ctx, newFaultyStore(t), 1, commit), "another store")
			return 2, idempotency.ResultWith(ctx, store, 1, commit)
		})
		if got != 1 || err != nil {
			t.Errorf("the step gave %d, %v, and not what a replay would", got, err)
		}
		expect(idempotency.CompleteWith(r.Context(), store, failure, commit), "<nil>")
		_ = failure(w)
	})
	s.post("k")
	s.post("k")
	s.expect(1, "stored", "replayed")
	s.expectLog()
}

func TestStrictMiddlewareTakesNoStepWithoutTheKey(t *testing.T) {
	var taken, refused []string
	s := strictService(t, func(ctx context.Context, _ http.ResponseWriter, next strictHandler) (Pay500ResponseObject, error) {
		step := func(name string) {
			_, err := idempotency.Step(ctx, name, func(context.Context) (int, error) {
				taken = append(taken, name)
				return 0, nil
			})
			if strings.Contains(fmt.Sprint(err), "call it in the handler") {
				refused = append(refused, name)
			}
		}
		step("before")
		defer step("after")
		return next(ctx)
	}, answering(Pay500201JSONResponse{}, nil))
	s.post("k")
	s.post("k")
	if s.expect(1, "stored", "replayed"); !slices.Equal(taken, []string{"after"}) || !slices.Equal(refused, []string{"before", "before", "after"}) {
		t.Errorf("the steps %v ran, and %v were refused", taken, refused)
	}
}
