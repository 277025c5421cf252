package faults

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	"github.com/idemgen/idemgen/internal/testwait"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A request is a POST. Its zero value charges an amount under the key "k".
type request struct {
	path, key, body, contentType string
	header                       http.Header
}

func (r request) build(ctx context.Context, to endpoint) *http.Request {
	body := strings.NewReader(cmp.Or(r.body, `{"amount":100}`))
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(to)+cmp.Or(r.path, "/charges"), body)
	if err != nil {
		panic(err)
	}
	req.GetBody = nil // with it, net/http resends a request that has a key
	req.Header.Set("Idempotency-Key", cmp.Or(r.key, "k"))
	req.Header.Set("Content-Type", cmp.Or(r.contentType, "application/json"))
	maps.Copy(req.Header, r.header)
	return req
}

// A reply is a whole response, or the error that came in its place.
type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func replyOf(response *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return reply{status: response.StatusCode, header: response.Header, body: string(body), err: err}
}

func (r reply) reason() string { return r.header.Get("Idempotency-Error") }
func (r reply) replayed() bool { return r.header.Get("Idempotent-Replayed") == "true" }

func (r reply) String() string {
	if r.err != nil {
		return r.err.Error()
	}
	return fmt.Sprintf("%d %v %.200q", r.status, r.header, r.body)
}

// wantFresh checks that the handler itself gave the reply, and returns it.
func (r reply) wantFresh(t testing.TB, status int) reply {
	t.Helper()
	if r.err != nil || r.status != status || r.replayed() || r.reason() != "" {
		t.Fatalf("want the handler's own %d, got %v", status, r)
	}
	return r
}

func (r reply) wantCreated(t testing.TB) reply {
	t.Helper()
	return r.wantFresh(t, http.StatusCreated)
}

func (r reply) wantReplayOf(t testing.TB, first reply) reply {
	t.Helper()
	if r.err != nil || !r.replayed() || r.status != first.status || r.body != first.body {
		t.Fatalf("want a replay of %v, got %v", first, r)
	}
	return r
}

// The reasons of refusals, by shorter names.
const (
	inFlight    = idempotency.ReasonRequestInFlight
	reused      = idempotency.ReasonKeyReused
	spent       = idempotency.ReasonResponseUnavailable
	unavailable = idempotency.ReasonStoreUnavailable
	failed      = idempotency.ReasonHandlerFailed
	unreadable  = idempotency.ReasonRequestUnreadable
)

func (r reply) wantRefusal(t testing.TB, reason string) {
	t.Helper()
	status := map[string]int{inFlight: 409, reused: 422, spent: 409, unavailable: 503, unreadable: 400, failed: 500}[reason]
	passes := reason == inFlight || reason == unavailable || reason == failed
	if r.status != status || r.reason() != reason || (r.header.Get("Retry-After") != "") != passes {
		t.Fatalf("want %d %s, got %v", status, reason, r)
	}
}

var client = &http.Client{
	Timeout:   patience,
	Transport: &http.Transport{DisableCompression: true, DisableKeepAlives: true},
}

// An endpoint is the URL of a server.
type endpoint string

func (e endpoint) post(r request) reply { return <-e.start(context.Background(), r) }

// start sends a request without waiting for its reply. The client hangs up when
// ctx ends.
func (e endpoint) start(ctx context.Context, r request) <-chan reply {
	replies := make(chan reply, 1)
	go func() { replies <- replyOf(client.Do(r.build(ctx, e))) }()
	return replies
}

// call sends a request through next as the generated client does: with retries, and
// following redirects.
func (e endpoint) call(t testing.TB, next idempotency.Doer, r request) reply {
	retrying, err := idempotency.Retry{FirstDelay: 10 * time.Millisecond}.Wrap(next, string(e), api.IdempotentPolicies(), nil)
	if err != nil {
		return reply{err: err}
	}
	req := r.build(t.Context(), e)
	req.GetBody = func() (io.ReadCloser, error) { return r.build(t.Context(), e).Body, nil }
	return replyOf(retrying.Do(req))
}

// retry repeats a request for as long as it is refused for one of reasons.
func (e endpoint) retry(t testing.TB, r request, reasons ...string) (last reply) {
	t.Helper()
	testwait.For(t, fmt.Sprint("an answer other than ", reasons), func() bool {
		last = e.post(r)
		return !slices.Contains(reasons, last.reason())
	})
	return last
}
