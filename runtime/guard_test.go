package idempotency_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

func TestNewNamesEveryInvalidField(t *testing.T) {
	_, err := idempotency.New(idempotency.Config{Lease: 30, Wait: -time.Second, MaxRequestBytes: -1})
	for _, want := range []string{"Prefix is empty", "Store is nil", "NewMemoryStore", "Lease is 30ns", "Wait is -1s", "MaxRequestBytes is -1"} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want an error with %q, got %v", want, err)
		}
	}
	for _, prefix := range []string{"{tag}", "a\nb", "a\x00", "\xff", strings.Repeat("p", 201)} {
		if _, err := idempotency.New(idempotency.Config{Prefix: prefix, Store: idempotency.NewMemoryStore(64 << 20)}); err == nil {
			t.Errorf("the prefix %q is accepted", prefix)
		}
	}
}

func TestMistakesPanicAtConstruction(t *testing.T) {
	guard := newService(t, idempotency.Config{}, idempotency.Policy{}, created).guard
	for want, construct := range map[string]func(){
		"guard is nil":           func() { (*idempotency.Guard)(nil).Middleware(idempotency.Policy{}, anonymous) },
		"subject is nil":         func() { guard.Middleware(idempotency.Policy{}, nil) },
		"set Config.ErrorBody":   func() { guard.Middleware(idempotency.Policy{ErrorSchema: true}, anonymous) },
		"needs Policy.Operation": func() { guard.Middleware(idempotency.Policy{Scope: idempotency.ScopeOperation}, anonymous) },
		"TTL is 60ns":            func() { guard.Middleware(idempotency.Policy{TTL: 60}, anonymous) },
		`"If Match"`:             func() { guard.Middleware(idempotency.Policy{Headers: []string{"If Match"}}, anonymous) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("want a panic with %q, got %s", want, got)
				}
			}()
			construct()
		}()
	}
}

func TestAGuardThatProtectsNothingSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		used, forgotten := newService(t, idempotency.Config{}, idempotency.Policy{}, created), &service{t: t}
		if _, err := idempotency.New(idempotency.Config{Prefix: "test", Store: idempotency.NewMemoryStore(64 << 20), Logger: slog.New(slog.NewTextHandler(&forgotten.log, nil))}); err != nil {
			t.Fatal(err)
		}
		time.Sleep(time.Hour)
		used.expectLog()
		forgotten.expectLog("protects no operation")
	})
}

func TestAnEmptySubjectIsLoggedWithItsLikelyCause(t *testing.T) {
	s := newService(t, idempotency.Config{}, idempotency.Policy{}, created)
	s.Handler = s.guard.Middleware(idempotency.Policy{}, func(*http.Request) string { return "" })(s.Handler)
	s.post("a")
	s.post("b")
	s.expect(0, "subject_missing", "subject_missing")
	s.expectLog("authenticate in middleware that runs before the guard")
}

func TestMiddlewarePassesSafeMethodsThrough(t *testing.T) {
	s := newService(t, idempotency.Config{}, idempotency.Policy{Required: true}, created)
	s.do(httptest.NewRequest(http.MethodGet, "/charges", nil))
	s.do(httptest.NewRequest(http.MethodDelete, "/charges", nil))
	s.expect(1, "key_missing")
}

func TestARefusalIsAProblem(t *testing.T) {
	s := newService(t, idempotency.Config{}, idempotency.Policy{Required: true, Header: "x-request-key"}, created)
	w := s.post("in the wrong header")
	var got idempotency.Problem
	if err := json.Unmarshal(w.Body.Bytes(), &got); err != nil {
		t.Fatal(err)
	}
	if got.Status != w.Code || got.Reason != "key_missing" || got.Title == "" || !strings.Contains(got.Detail, "X-Request-Key") ||
		w.Header().Get("Content-Type") != "application/problem+json" || w.Header().Get("Idempotency-Error") != got.Reason {
		t.Errorf("got %d %v %s", w.Code, w.Header(), w.Body)
	}
}

func TestErrorBodyReplacesTheProblem(t *testing.T) {
	s := newService(t, idempotency.Config{ErrorBody: func(p idempotency.Problem) any {
		if p.Reason == idempotency.ReasonKeyReused {
			return func() {} // which is not JSON
		}
		return map[string]int{"code": p.Status}
	}}, idempotency.Policy{ErrorSchema: true}, created)
	if w := s.post(""); w.Body.String() != "{\"code\":400}\n" || w.Header().Get("Content-Type") != "application/json" {
		t.Errorf("got %v %s", w.Header(), w.Body)
	}
	s.post("k")
	if w := s.do(keyed("k", "other")); w.Code != http.StatusUnprocessableEntity || w.Header().Get("Content-Type") != "application/problem+json" {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
	s.expectLog("ErrorBody is not JSON")
}

func TestScopeDecidesWhetherOperationsShareKeys(t *testing.T) {
	guard := newService(t, idempotency.Config{}, idempotency.Policy{}, created).guard
	post := func(scope idempotency.Scope, path string) *httptest.ResponseRecorder {
		r, w := keyed("k", ""), httptest.NewRecorder()
		r.RequestURI = path
		guard.Middleware(idempotency.Policy{Operation: "POST " + path, Scope: scope}, anonymous)(http.HandlerFunc(created)).ServeHTTP(w, r)
		return w
	}
	for scope, want := range map[idempotency.Scope]int{idempotency.ScopeSubject: 422, idempotency.ScopeOperation: 201} {
		if post(scope, "/a"); post(scope, "/b").Code != want {
			t.Errorf("under scope %d, want %d for the key on another operation", scope, want)
		}
	}
	if err := guard.Forget(context.Background(), idempotency.Anonymous, `"k"`, "POST /a"); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{"/a": "", "/b": "true"} {
		if got := post(idempotency.ScopeOperation, path).Header().Get("Idempotent-Replayed"); got != want {
			t.Errorf("after forgetting /a, Idempotent-Replayed on %s is %q", path, got)
		}
	}
}

func TestForgetRefusesWhatCannotBeAKey(t *testing.T) {
	guard := newService(t, idempotency.Config{}, idempotency.Policy{}, created).guard
	if guard.Forget(context.Background(), "", "k", "") == nil || guard.Forget(context.Background(), "alice", "a\tb", "") == nil {
		t.Error("want an error for an empty subject and for an invalid key")
	}
}

func TestWithoutAKeyIDAndKeepDoNothing(t *testing.T) {
	s := newService(t, idempotency.Config{}, idempotency.Policy{}, func(_ http.ResponseWriter, r *http.Request) {
		_ = idempotency.Keep(r.Context())
		if id, ok := idempotency.ID(r.Context()); ok {
			t.Errorf("ID is %q", id)
		}
	})
	s.do(httptest.NewRequest(http.MethodPost, "/charges", nil))
	s.expect(1, "unguarded")
}
