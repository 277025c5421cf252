package operating

import (
	"cmp"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// patience is longer than anything takes on a loaded machine.
const patience = time.Minute

const operation = "POST /charges"

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An instance is one process of a service.
type instance struct {
	*idempotency.Guard
	log *testguard.Log
}

func newInstance(t *testing.T, store idempotency.Store, config idempotency.Config) instance {
	t.Helper()
	log := &testguard.Log{}
	config.Prefix, config.Store, config.Logger = "payments", store, slog.New(slog.NewTextHandler(log, nil))
	config.StoreTimeout, config.Lease = patience, cmp.Or(config.Lease, 5*patience)
	return instance{testguard.New(t, config), log}
}

// A route is a guarded handler.
type route struct{ http.Handler }

// route guards handler with a ttl of an hour.
func (i instance) route(replay idempotency.Replay, handler http.HandlerFunc) route {
	policy := idempotency.Policy{Operation: operation, TTL: time.Hour, Replay: replay}
	return route{i.Middleware(policy, func(r *http.Request) string { return r.Header.Get("Caller") })(handler)}
}

type answer struct {
	status   int
	body     string // of the handler's response
	replayed bool
	reason   string // of the guard's refusal
}

var (
	inFlight    = answer{status: http.StatusConflict, reason: idempotency.ReasonRequestInFlight}
	unavailable = answer{status: http.StatusServiceUnavailable, reason: idempotency.ReasonStoreUnavailable}
	overQuota   = answer{status: http.StatusTooManyRequests, reason: idempotency.ReasonQuotaExceeded}
)

func (rt route) post(subject, key string) answer {
	r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader("10 EUR"))
	r.Header.Set("Caller", subject)
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	rt.ServeHTTP(w, r)
	if reason := w.Header().Get("Idempotency-Error"); reason != "" {
		return answer{status: w.Code, reason: reason}
	}
	return answer{status: w.Code, body: w.Body.String(), replayed: w.Header().Get("Idempotent-Replayed") == "true"}
}

func expect(t *testing.T, what string, got, want answer) {
	t.Helper()
	if got != want {
		t.Errorf("%s got %.40v, want %.40v", what, got, want)
	}
}
