package idemtest_test

import (
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

var orders = policy{Operation: "POST /orders", Required: true}

// A shop counts what its handlers do.
type shop struct {
	store         *idempotency.MemoryStore
	guard         *idempotency.Guard
	runs, effects atomic.Int64

	mu       sync.Mutex
	outcomes []string
}

func newShop(t *testing.T) *shop {
	s := &shop{store: idempotency.NewMemoryStore(64 << 20)}
	var err error
	s.guard, err = idempotency.New(idempotency.Config{Prefix: "test", Store: s.store, Logger: slog.New(slog.DiscardHandler),
		Observe: func(_ context.Context, e idempotency.Event) {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.outcomes = append(s.outcomes, e.Outcome)
		}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.guard.Close() })
	return s
}

// step takes a step whose effect is counted, and whose result is that of work.
func (s *shop) step(ctx context.Context, name string, work func(context.Context) string) string {
	result, err := idempotency.Step(ctx, name, func(ctx context.Context) (string, error) {
		s.effects.Add(1)
		return work(ctx), nil
	})
	if err != nil {
		return err.Error()
	}
	return result
}

// job does work in a resumable job.
func (s *shop) job(ctx context.Context, key string, work func(context.Context) string) string {
	result, _, err := idempotency.Do(ctx, s.guard, idempotency.Job{Name: "order", Key: key, Resumable: true}, func(ctx context.Context) (string, error) {
		return work(ctx), nil
	})
	if err != nil {
		return err.Error()
	}
	return result
}

func random(context.Context) string { return rand.Text() }

func id(ctx context.Context) string {
	id, _ := idempotency.ID(ctx)
	return id
}

// A handler makes its mistake if wrong is set, and is otherwise its correct twin.
type handler func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool)

func (s *shop) serve(h handler, wrong bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.runs.Add(1)
		h(r.Context(), s, w, wrong)
	})
}

func (s *shop) guarded(p policy, h handler, wrong bool) http.Handler {
	return s.guard.Middleware(p, anonymous)(s.serve(h, wrong))
}

func (s *shop) expect(t *testing.T, runs, effects int64) {
	t.Helper()
	if s.runs.Load() != runs || s.effects.Load() != effects {
		t.Errorf("got %d runs and %d effects, want %d and %d", s.runs.Load(), s.effects.Load(), runs, effects)
	}
}

func (s *shop) charge(ctx context.Context, wrong bool) (charge string) {
	result := s.step(ctx, "charge", func(context.Context) string {
		charge = "ch_1"
		return charge
	})
	if wrong {
		return charge
	}
	return result
}

func variableInStep(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
	fmt.Fprintf(w, `{"charge":%q}`, s.charge(ctx, wrong))
}

func (s *shop) book(ctx context.Context, wrong bool) string {
	outside := rand.Text()
	if inside := s.step(ctx, "book", func(context.Context) string { return outside }); !wrong {
		return inside
	}
	return outside
}

func outerID(outer context.Context, s *shop, w http.ResponseWriter, wrong bool) {
	fmt.Fprint(w, s.step(outer, "charge", func(ctx context.Context) string {
		if wrong {
			return id(outer)
		}
		return id(outer) + id(ctx)
	}))
}

func TestEachMistakeIsCaughtAndItsTwinPasses(t *testing.T) {
	for name, c := range map[string]struct {
		handler handler
		runs    int64
		words   []string
	}{
		"a variable set in a step": {variableInStep, 2, []string{"the body at /charge", `first: 200, {"charge":"ch_1"}`, `retry: 200, {"charge":""}`, "variable is set inside a step", "MayDiffer"}},
		"an id made outside a step": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			fmt.Fprint(w, "order ", s.book(ctx, wrong))
		}, 2, []string{"differs in the body\n", "made outside a step"}},
		"a Location made outside a step": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			w.Header().Set("Location", "/orders/"+s.book(ctx, wrong))
			w.WriteHeader(http.StatusCreated)
		}, 2, []string{"differs in Location\n", "retry: 201, Location /orders/"}},
		"a check that a step makes fail": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			if wrong && s.effects.Load() > 0 {
				http.Error(w, "sold out", http.StatusConflict)
				return
			}
			fmt.Fprint(w, s.step(ctx, "reserve", func(context.Context) string { return fmt.Sprint(s.effects.Load() == 1) }))
		}, 2, []string{"the status", "retry: 409, sold out", "move the check into that step"}},
		"ID from the outer context": {outerID, 2, []string{`step "charge" takes idempotency.ID from the outer context`}},
		"ID from the outer context, where nothing resumes": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			if idempotency.Keep(ctx) == nil {
				outerID(ctx, s, w, wrong)
			}
		}, 1, []string{"from the outer context"}},
		"ID from the outer context, and not beside the step": {func(ctx context.Context, s *shop, _ http.ResponseWriter, wrong bool) {
			started, taken := make(chan struct{}), make(chan struct{})
			start := sync.OnceFunc(func() { close(started) })
			go func() {
				<-started
				id(ctx)
				close(taken)
			}()
			s.step(ctx, "charge", func(context.Context) string {
				start()
				if <-taken; wrong {
					return id(ctx)
				}
				return ""
			})
			start()
			<-taken
		}, 2, []string{"from the outer context"}},
		"the request's ID in a job's step": {func(ctx context.Context, s *shop, _ http.ResponseWriter, wrong bool) {
			s.job(ctx, "mail", func(inJob context.Context) string {
				return s.step(inJob, "send", func(own context.Context) string {
					if wrong {
						return id(ctx)
					}
					return id(own)
				})
			})
		}, 2, []string{`step "send" takes idempotency.ID from the outer context`}},
		"a step whose name changes": {func(ctx context.Context, s *shop, _ http.ResponseWriter, wrong bool) {
			s.step(ctx, fmt.Sprint("mail ", wrong && s.runs.Load() > 1), random)
		}, 2, []string{`ran step "mail true" and did not replay step "mail false"`}},
		"a variable set in a job's step": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			fmt.Fprint(w, s.job(ctx, id(ctx), func(ctx context.Context) string { return s.charge(ctx, wrong) }))
		}, 2, []string{"first: 200, ch_1", "retry: 200, no body"}},
		"a variable set in a step of a job in a job": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			fmt.Fprint(w, s.job(ctx, id(ctx), func(ctx context.Context) string {
				return s.job(ctx, id(ctx), func(ctx context.Context) string { return s.charge(ctx, wrong) })
			}))
		}, 2, []string{"retry: 200, no body"}},
		"a job whose key changes": {func(ctx context.Context, s *shop, _ http.ResponseWriter, wrong bool) {
			s.job(ctx, fmt.Sprint(wrong && s.runs.Load() > 1), func(ctx context.Context) string { return s.charge(ctx, false) })
		}, 2, []string{"an effect happens twice"}},
		"a variable in a stream": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			fmt.Fprintln(w, "{}")
			w.(http.Flusher).Flush()
			variableInStep(ctx, s, w, wrong)
		}, 2, []string{"the body at /charge"}},
		"a variable in a compressed body": {func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			fmt.Fprint(zipped, s.charge(ctx, wrong))
			zipped.Close()
		}, 2, []string{"first: 200, ch_1"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			expectFailure(t, newShop(t).guarded(orders, c.handler, true), []policy{orders}, []*http.Request{post("/orders", "", "")}, c.words...)

			s := newShop(t)
			idemtest.Verify(t, s.guarded(orders, c.handler, false), []policy{orders}, post("/orders", "", ""))
			s.expect(t, c.runs, 1)
			for key, err := range s.guard.Unfinished(t.Context()) {
				t.Errorf("left unfinished: %+v, %v", key, err)
			}
		})
	}
}

// completes takes a step and commits its response, which it then sends with a suffix.
func completes(suffix string) handler {
	return func(ctx context.Context, s *shop, w http.ResponseWriter, _ bool) {
		order := s.book(ctx, true)
		write := func(w http.ResponseWriter) error { _, err := fmt.Fprint(w, order); return err }
		if err := idempotency.CompleteWith(ctx, s.store, write, func(key string, claim, record []byte, ttl time.Duration) error {
			return s.store.Complete(ctx, key, claim, record, ttl)
		}); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, order, suffix)
	}
}

func TestRightHandlersPass(t *testing.T) {
	type writer = http.ResponseWriter
	for name, c := range map[string]struct {
		replay        idempotency.Replay
		runs, effects int64
		handler       handler
	}{
		"no steps": {runs: 1, handler: func(ctx context.Context, _ *shop, w writer, _ bool) { fmt.Fprint(w, id(ctx), rand.Text()) }},
		"a job without steps": {runs: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.job(ctx, id(ctx), random), rand.Text())
		}},
		"a job without steps after a step": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.step(ctx, "a", random), s.job(ctx, id(ctx), random))
		}},
		"a job that takes its ID beside a step": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, _ writer, _ bool) {
			started, done := make(chan struct{}), make(chan string, 1)
			start := sync.OnceFunc(func() { close(started) })
			go func() {
				<-started
				done <- s.job(ctx, "mail", id)
				close(done)
			}()
			s.step(ctx, "a", func(context.Context) string {
				start()
				return <-done
			})
			start()
			<-done
		}},
		"a job in a step": {runs: 2, effects: 2, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.step(ctx, "a", func(ctx context.Context) string {
				return s.job(ctx, id(ctx), func(ctx context.Context) string { return s.step(ctx, "b", id) })
			}))
		}},
		"replay all": {replay: idempotency.ReplayAll, runs: 1, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.job(ctx, id(ctx), func(ctx context.Context) string { return s.book(ctx, true) }))
		}},
		"Keep after a step": {runs: 1, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.book(ctx, true), idempotency.Keep(ctx))
		}},
		"Keep in a step": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprint(w, s.step(ctx, "a", func(ctx context.Context) string { return fmt.Sprint(idempotency.Keep(ctx), rand.Text()) }))
		}},
		"a transaction after a step":                {runs: 1, effects: 1, handler: completes("")},
		"a transaction, and more bytes than it has": {runs: 1, effects: 1, handler: completes("\n")},
		"a step whose failure is tolerated": {runs: 1, effects: 2, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			_, _ = idempotency.Step(ctx, "mail", func(context.Context) (int64, error) { return s.effects.Add(1), errors.New("no answer") })
			fmt.Fprint(w, s.book(ctx, false))
		}},
		"a step that is recovered": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			pay := func() (string, error) {
				return idempotency.StepOrRecover(ctx, "pay",
					func(context.Context) (string, error) { s.effects.Add(1); return "", errors.New("no answer") },
					func(ctx context.Context, _ time.Time) (string, bool, error) { return id(ctx), true, nil })
			}
			transfer, err := pay()
			if err != nil {
				transfer, err = pay()
			}
			fmt.Fprint(w, transfer, err)
		}},
		"steps side by side": {runs: 2, effects: 8, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			var results [8]string
			var all sync.WaitGroup
			for i := range results {
				all.Go(func() { results[i] = s.step(ctx, fmt.Sprint(i), id) })
			}
			all.Wait()
			fmt.Fprint(w, results)
		}},
		"a refusal as a result": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			http.Error(w, s.step(ctx, "charge", random), http.StatusPaymentRequired)
		}},
		"members in another order": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			fmt.Fprintf(w, []string{`{"a":%q,"b":[1]}`, `{"b":[1], "a":%q}`}[s.runs.Load()%2], s.book(ctx, false))
		}},
		"a random boundary": {runs: 2, effects: 1, handler: func(ctx context.Context, s *shop, w writer, _ bool) {
			form := multipart.NewWriter(w)
			w.Header().Set("Content-Type", form.FormDataContentType())
			_ = form.WriteField("order", s.book(ctx, false))
			form.Close()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, p := newShop(t), orders
			p.Replay = c.replay
			idemtest.Verify(t, s.guarded(p, c.handler, false), []policy{p}, post("/orders", "", ""))
			s.expect(t, c.runs, c.effects)
			for key, err := range s.guard.Unfinished(t.Context()) {
				t.Errorf("left unfinished: %+v, %v", key, err)
			}
		})
	}
}

func TestTheRehearsalReachesTheHandlerInEverySetUp(t *testing.T) {
	inBody, inParts := orders, orders
	inBody.KeyBody, inParts.KeyParts = "/id", []idempotency.KeyPart{{Header: "Hook"}, {Body: "/id"}}
	for name, c := range map[string]struct {
		policy policy
		around func(*testing.T, *shop, http.Handler) http.Handler
	}{
		"an integer key": {policy: inBody},
		"a key of parts": {policy: inParts},
		"a replaced context": {orders, func(_ *testing.T, _ *shop, next http.Handler) http.Handler {
			return after(func(r *http.Request) { *r = *r.WithContext(context.Background()) }, next)
		}},
		"middleware that stamps the body": {orders, func(_ *testing.T, _ *shop, next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				next.ServeHTTP(w, r)
				fmt.Fprint(w, rand.Text())
			})
		}},
		"the same guard twice": {orders, func(_ *testing.T, s *shop, next http.Handler) http.Handler {
			return s.guard.Middleware(orders, anonymous)(next)
		}},
		"another guard outside": {orders, func(t *testing.T, _ *shop, next http.Handler) http.Handler {
			return newShop(t).guard.Middleware(orders, anonymous)(next)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			build := func(s *shop, wrong bool) http.Handler {
				if c.around == nil {
					return s.guarded(c.policy, variableInStep, wrong)
				}
				return c.around(t, s, s.guarded(c.policy, variableInStep, wrong))
			}
			request, s := post("/orders", "application/json", `{"id":1}`), newShop(t)
			expectFailure(t, build(newShop(t), true), []policy{c.policy}, []*http.Request{request}, "cannot resume")
			idemtest.Verify(t, build(s, false), []policy{c.policy}, request)
			s.expect(t, 2, 1)
		})
	}
}

func TestARequestWithoutAHostHasTheSameOneInItsRetry(t *testing.T) {
	s, request := newShop(t), post("/orders", "", "")
	request.Host = ""
	idemtest.Verify(t, s.guard.Middleware(orders, anonymous)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "http://"+r.Host+"/orders/"+s.book(r.Context(), false))
		w.WriteHeader(http.StatusCreated)
	})), []policy{orders}, request)
}

func TestOnlyVerifysOwnRequestsAreRehearsed(t *testing.T) {
	s := newShop(t)
	guarded := s.guarded(orders, variableInStep, false)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			idemtest.Verify(t, after(func(*http.Request) {
				other := post("/orders", "", "") // from a client, while the rehearsal runs
				other.Header.Set("Idempotency-Key", rand.Text())
				for _, want := range []string{"", "true"} {
					w := httptest.NewRecorder()
					if guarded.ServeHTTP(w, other); w.Header().Get("Idempotent-Replayed") != want {
						t.Errorf("another client got %v", w.Header())
					}
				}
			}, guarded), []policy{orders}, post("/orders", "", ""))
		})
	}
	all.Wait()
	if twice := s.runs.Load() - s.effects.Load(); twice != 4 {
		t.Errorf("%d requests were rehearsed, want 4", twice)
	}
}

func TestObserveSeesTheRehearsalAsAResume(t *testing.T) {
	s := newShop(t)
	idemtest.Verify(t, s.guarded(orders, variableInStep, false), []policy{orders}, post("/orders", "", ""))
	if want := []string{"released", "stored", "replayed", "key_reused", "key_missing"}; !slices.Equal(s.outcomes, want) {
		t.Errorf("got %q, want %q", s.outcomes, want)
	}
}

func TestResumeLeavesAHeldJobToTheRetry(t *testing.T) {
	s := newShop(t)
	guarded := s.guarded(orders, func(ctx context.Context, s *shop, w http.ResponseWriter, _ bool) {
		if s.runs.Load() == 2 { // the job is unfinished, and Resume looks at once
			brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			_ = idempotency.Resume(brief, s.guard, "order", func(context.Context, idempotency.Job) (string, error) { return "resumed", nil })
		}
		fmt.Fprint(w, s.job(ctx, id(ctx), func(ctx context.Context) string { return s.charge(ctx, false) }))
	}, false)
	idemtest.Verify(t, guarded, []policy{orders}, post("/orders", "", ""))
	s.expect(t, 2, 1)
}

func TestMayDifferAllowsOnlyWhatItNames(t *testing.T) {
	service := func(wrong bool) http.Handler {
		return newShop(t).guarded(orders, func(ctx context.Context, s *shop, w http.ResponseWriter, wrong bool) {
			run := s.runs.Load()
			fmt.Fprintf(w, `{"servedAt":%d,"items":[{"age":%d,"charge":%q}]}`, run, run, s.charge(ctx, wrong))
		}, wrong)
	}
	request, policies := post("/orders", "", ""), []policy{orders}
	expectFailure(t, service(false), policies, []*http.Request{request}, "/items/0/age")
	expectFailure(t, service(false), policies, []*http.Request{idemtest.MayDiffer(request, "servedAt")}, `MayDiffer got "servedAt"`)
	request = idemtest.MayDiffer(request, "/servedAt", "/items/*/age")
	idemtest.Verify(t, service(false), policies, request)
	expectFailure(t, service(true), policies, []*http.Request{request}, "/items/0/charge")

	everything := func() http.Handler {
		return newShop(t).guarded(orders, func(ctx context.Context, s *shop, w http.ResponseWriter, _ bool) {
			w.Header().Set("Location", rand.Text())
			w.WriteHeader(http.StatusOK + int(s.runs.Load()))
			fmt.Fprint(w, s.book(ctx, true))
		}, false)
	}
	for places, left := range map[string]string{"status Location": "the body", "status body": "Location", "body Location": "the status"} {
		r := idemtest.MayDiffer(post("/orders", "", ""), strings.Fields(places)...)
		expectFailure(t, everything(), policies, []*http.Request{r}, "differs in "+left+"\n")
	}
}

func TestAStepThatOutlivesTheResponseHasItsEffectOnce(t *testing.T) {
	for name, beginsInTime := range map[string]bool{"it is running": true, "it starts later": false} {
		t.Run(name, func(t *testing.T) {
			s, verified := newShop(t), make(chan struct{})
			var background sync.WaitGroup
			idemtest.Verify(t, s.guarded(orders, func(ctx context.Context, s *shop, w http.ResponseWriter, _ bool) {
				fmt.Fprint(w, s.book(ctx, false))
				started := make(chan struct{})
				background.Go(func() {
					if !beginsInTime {
						<-verified
					}
					s.step(context.WithoutCancel(ctx), "mail", func(context.Context) string {
						close(started)
						<-verified
						return ""
					})
				})
				if beginsInTime {
					<-started
				}
			}, false), []policy{orders}, post("/orders", "", ""))
			close(verified)
			if background.Wait(); s.effects.Load() != 2 {
				t.Errorf("got %d effects, want the booking and the mail", s.effects.Load())
			}
		})
	}
}

func TestAJobWhoseResultIsCommittedIsReplayedWhole(t *testing.T) {
	s := newShop(t)
	var works atomic.Int64
	idemtest.Verify(t, s.guarded(orders, func(ctx context.Context, s *shop, w http.ResponseWriter, _ bool) {
		fmt.Fprint(w, s.job(ctx, id(ctx), func(ctx context.Context) string {
			order := fmt.Sprint(s.book(ctx, true), works.Add(1))
			if err := idempotency.ResultWith(ctx, s.store, order, func(key string, claim, record []byte, ttl time.Duration) error {
				return s.store.Complete(ctx, key, claim, record, ttl)
			}); err != nil {
				t.Error(err)
			}
			return order
		}))
	}, false), []policy{orders}, post("/orders", "", ""))
	if s.expect(t, 2, 1); works.Load() != 1 {
		t.Errorf("the job ran %d times, want once", works.Load())
	}
}
