package faults

import (
	"compress/gzip"
	"context"
	"io"
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	validator "github.com/oapi-codegen/nethttp-middleware"

	"github.com/idemgen/idemgen/internal/e2e/faults/api"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// before returns middleware that calls f ahead of the guard.
func before(f func(*http.Request)) api.MiddlewareFunc {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f(r)
			next.ServeHTTP(w, r)
		})
	}
}

func TestConsumedBodiesAreNeverTakenForEqual(t *testing.T) {
	t.Parallel()
	config := idempotency.Config{Store: storeAt(t, startRedis(t).Addr)}
	t.Run("parsed form", func(t *testing.T) {
		s := serve(t, config, before(func(r *http.Request) { r.FormValue("token") }))
		const form = "application/x-www-form-urlencoded"
		for name, p := range map[string]pair{
			"form":   {request{body: "amount=1", contentType: form}, request{body: "amount=2", contentType: form}},
			"upload": {upload(t, []byte("1")), upload(t, []byte("2"))},
		} {
			p.first.key, p.second.key = name, name
			first := s.post(p.first).wantCreated(t)
			s.post(p.second).wantRefusal(t, reused)
			s.post(p.first).wantReplayOf(t, first)
		}
	})
	t.Run("nothing left", func(t *testing.T) {
		s := serve(t, config, before(func(r *http.Request) { _, _ = io.ReadAll(r.Body) }))
		s.post(request{}).wantRefusal(t, unreadable)
		s.wantRuns(t, 0)
		s.log.Want(t, "earlier middleware")
	})
	t.Run("start of a large body", func(t *testing.T) {
		s := serve(t, config, before(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 1) }))
		large := make([]byte, 2<<20)
		s.post(request{body: string(large), contentType: "image/png"}).wantRefusal(t, unreadable)
		s.post(upload(t, large)).wantRefusal(t, unreadable)
		s.wantRuns(t, 0)
		s.log.Want(t, "earlier middleware")
	})
}

// A strictBackend serves charges as a strict server, and counts its runs.
type strictBackend struct {
	api.StrictServerInterface
	backend
	charge func(api.Order) api.Receipt
}

func (b *strictBackend) CreateCharge(_ context.Context, r api.CreateChargeRequestObject) (api.CreateChargeResponseObject, error) {
	b.runs.Add(1)
	return api.CreateCharge201JSONResponse(b.charge(*r.Body)), nil
}

// guarded returns the backend behind middleware and a guard on Redis.
func (b *strictBackend) guarded(t *testing.T, middleware ...api.StrictMiddlewareFunc) http.Handler {
	guard := newGuard(t, idempotency.Config{Store: storeAt(t, startRedis(t).Addr)})
	return api.Handler(api.NewIdempotentStrictHandler(b, middleware, guard, func(context.Context) string { return "ann" }))
}

func TestRevokedCallerGetsNoReplay(t *testing.T) {
	t.Parallel()
	var revoked atomic.Bool
	authenticate := func(next api.StrictHandlerFunc, _ string) api.StrictHandlerFunc {
		return func(ctx context.Context, w http.ResponseWriter, r *http.Request, request any) (any, error) {
			if revoked.Load() {
				http.Error(w, "revoked", http.StatusForbidden)
				return nil, nil
			}
			return next(ctx, w, r, request)
		}
	}
	b := &strictBackend{charge: func(api.Order) api.Receipt { return api.Receipt{Total: 42} }}
	server := listen(t, b.guarded(t, authenticate))
	first := server.post(request{}).wantCreated(t)
	revoked.Store(true)
	if r := server.post(request{}).wantFresh(t, http.StatusForbidden); r.body != "revoked\n" {
		t.Errorf("the refusal has the body %q", r.body)
	}
	revoked.Store(false)
	server.post(request{}).wantReplayOf(t, first)
	b.wantRuns(t, 1)
}

// encoding/json would take ROLE for role, behind the validator's back.
func TestHandlerGetsTheValueThatWasValidated(t *testing.T) {
	t.Parallel()
	document, err := openapi3.NewLoader().LoadFromFile("api/openapi.yaml")
	must(t, err)
	validate := validator.OapiRequestValidator(document)
	roles := make(chan api.OrderRole, 1)
	b := &strictBackend{charge: func(order api.Order) api.Receipt {
		roles <- *order.Role
		return api.Receipt{}
	}}
	for name, handler := range map[string]http.Handler{"without": api.Handler(api.NewStrictHandler(b, nil)), "with": b.guarded(t)} {
		listen(t, validate(handler)).post(request{body: `{"amount":1,"role":"user","ROLE":"admin"}`}).wantCreated(t)
		if role := <-roles; role != "user" {
			t.Errorf("%s the guard, the handler got the role %q", name, role)
		}
	}
}

func TestStrictResponseThatCannotBeRenderedSpendsItsKey(t *testing.T) {
	t.Parallel()
	b := &strictBackend{charge: func(api.Order) api.Receipt { return api.Receipt{Total: math.NaN()} }}
	server := listen(t, b.guarded(t))
	server.post(request{}).wantFresh(t, http.StatusInternalServerError)
	server.post(request{}).wantRefusal(t, spent)
	b.wantRuns(t, 1)
}

// gzipWriter sets its header with the status, as most compressors do.
type gzipWriter struct {
	http.ResponseWriter
	zip *gzip.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zip.Write(p) }

func (w gzipWriter) WriteHeader(status int) {
	w.Header().Set("Content-Encoding", "gzip")
	w.Header().Del("Content-Length")
	w.ResponseWriter.WriteHeader(status)
}

func compress(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept-Encoding") == "gzip" {
			zipped := gzipWriter{w, gzip.NewWriter(w)}
			defer zipped.zip.Close()
			w = zipped
		}
		next.ServeHTTP(w, r)
	})
}

func TestReplayIsCompressedForItsOwnClient(t *testing.T) {
	t.Parallel()
	s := serve(t, idempotency.Config{Store: storeAt(t, startRedis(t).Addr)}, compress)
	postZipped := func() reply {
		r := s.post(request{header: http.Header{"Accept-Encoding": {"gzip"}}})
		unzipped, err := gzip.NewReader(strings.NewReader(r.body))
		must(t, err)
		body, err := io.ReadAll(unzipped)
		must(t, err)
		r.body = string(body)
		return r
	}
	first := postZipped().wantCreated(t)
	if encoding := s.post(request{}).wantReplayOf(t, first).header.Get("Content-Encoding"); encoding != "" {
		t.Errorf("a plain replay has the Content-Encoding %q", encoding)
	}
	postZipped().wantReplayOf(t, first)
}
