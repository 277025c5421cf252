package service

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humabunrouter"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"
	"github.com/danielgtaylor/huma/v2/adapters/humaecho"
	"github.com/danielgtaylor/huma/v2/adapters/humafiber"
	"github.com/danielgtaylor/huma/v2/adapters/humaflow"
	"github.com/danielgtaylor/huma/v2/adapters/humaflow/flow"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/danielgtaylor/huma/v2/adapters/humahttprouter"
	"github.com/danielgtaylor/huma/v2/adapters/humamux"
	_ "github.com/danielgtaylor/huma/v2/formats/cbor"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	fiber2 "github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v3"
	"github.com/gorilla/mux"
	"github.com/julienschmidt/httprouter"
	echo4 "github.com/labstack/echo/v4"
	"github.com/labstack/echo/v5"
	"github.com/uptrace/bunrouter"
	"github.com/valyala/fasthttp"

	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/huma"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// An adapter is one of huma's.
type adapter struct {
	name       string
	build      func(huma.Config) (huma.API, *fasthttp.Server) // the server is fiber's, or nil
	newContext func(*huma.Operation, *http.Request, http.ResponseWriter) huma.Context

	// native answers 202 with a text through the router's own types, and returns the
	// context that the router has. It is nil where Unwrap cannot be guarded.
	native func(ctx huma.Context, text string) context.Context
}

func throughPair(unwrap func(huma.Context) (*http.Request, http.ResponseWriter)) func(huma.Context, string) context.Context {
	return func(ctx huma.Context, text string) context.Context {
		r, w := unwrap(ctx)
		w.WriteHeader(http.StatusAccepted)
		_, _ = io.WriteString(w, text)
		return r.Context()
	}
}

func onFiber(name string, config fiber.Config) adapter {
	return adapter{name: name, build: func(c huma.Config) (huma.API, *fasthttp.Server) {
		app := fiber.New(config)
		return startsFiber{humafiber.New(app, c), func() { app.Handler() }}, app.Server()
	}, native: func(ctx huma.Context, text string) context.Context {
		c := humafiber.Unwrap(ctx)
		_ = c.Status(http.StatusAccepted).SendString(text)
		return c.Context()
	}}
}

// startsFiber is an API whose routes must be built before it serves.
type startsFiber struct {
	huma.API
	start func()
}

var adapters = []adapter{
	{name: "humago", native: throughPair(humago.Unwrap),
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humago.New(http.NewServeMux(), c), nil }},
	{name: "humachi", native: throughPair(humachi.Unwrap), newContext: humachi.NewContext,
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humachi.New(chi.NewMux(), c), nil }},
	{name: "humamux", native: throughPair(humamux.Unwrap), newContext: humamux.NewContext,
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humamux.New(mux.NewRouter(), c), nil }},
	{name: "humaflow", native: throughPair(humaflow.Unwrap), newContext: humaflow.NewContext,
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humaflow.New(flow.New(), c), nil }},
	{name: "humahttprouter",
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humahttprouter.New(httprouter.New(), c), nil }},
	{name: "humabunrouter",
		build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humabunrouter.New(bunrouter.New(), c), nil }},
	{name: "humagin", build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humagin.New(gin.New(), c), nil },
		native: func(ctx huma.Context, text string) context.Context {
			c := humagin.Unwrap(ctx)
			c.String(http.StatusAccepted, text)
			return c
		}},
	{name: "humaecho", build: func(c huma.Config) (huma.API, *fasthttp.Server) {
		e := echo.New()
		e.Logger = slog.New(slog.DiscardHandler)
		return humaecho.New(e, c), nil
	}, native: func(ctx huma.Context, text string) context.Context {
		c := humaecho.Unwrap(ctx)
		_ = c.String(http.StatusAccepted, text)
		return c.Request().Context()
	}},
	{name: "humaecho4", build: func(c huma.Config) (huma.API, *fasthttp.Server) { return humaecho.NewV4(echo4.New(), c), nil },
		native: func(ctx huma.Context, text string) context.Context {
			c := humaecho.UnwrapV4(ctx)
			_ = c.String(http.StatusAccepted, text)
			return c.Request().Context()
		}},
	onFiber("humafiber", fiber.Config{}),
	onFiber("humafiber-streaming", fiber.Config{StreamRequestBody: true}),
	{name: "humafiber2", build: func(c huma.Config) (huma.API, *fasthttp.Server) {
		app := fiber2.New()
		return startsFiber{humafiber.NewV2(app, c), func() { app.Handler() }}, app.Server()
	}, native: func(ctx huma.Context, text string) context.Context {
		c := humafiber.UnwrapV2(ctx)
		_ = c.Status(http.StatusAccepted).SendString(text)
		return c.UserContext()
	}},
}

func init() { gin.SetMode(gin.ReleaseMode) }

func newGuard(t *testing.T, store idempotency.Store) *idempotency.Guard {
	if store == nil {
		memory := idempotency.NewMemoryStore(16 << 20)
		t.Cleanup(memory.Close)
		store = memory
	}
	guard, err := idempotency.New(idempotency.Config{
		Prefix: "huma", Store: store, StoreTimeout: time.Minute, DisconnectGrace: time.Millisecond,
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = guard.Close() })
	return guard
}

// A server is one test's API. It has the routes of the behaviour suite's document, and
// starts with its first request.
type server struct {
	*testing.T
	adapter
	api    huma.API
	fast   *fasthttp.Server
	routes *api.IdempotentRoutes
	url    func() string

	runs     atomic.Int64
	statuses chan int // what huma middleware before the guard has seen
	panics   chan any
}

func everywhere(t *testing.T, test func(*server)) {
	for _, a := range adapters {
		t.Run(a.name, func(t *testing.T) { test(newServer(t, a, huma.DefaultConfig("Test", "1"), nil)) })
	}
}

func newServer(t *testing.T, a adapter, config huma.Config, store idempotency.Store) *server {
	s := &server{T: t, adapter: a, statuses: make(chan int, 100), panics: make(chan any, 100)}
	s.api, s.fast = a.build(config)
	s.routes = api.NewIdempotentRoutes(newGuard(t, store), userOf)
	s.routes.AdapterContext = a.newContext
	s.api.UseMiddleware(func(ctx huma.Context, next func(huma.Context)) {
		defer func() {
			if p := recover(); p != nil {
				s.panics <- p
				ctx.SetStatus(http.StatusInternalServerError)
			}
			s.statuses <- ctx.Status()
		}()
		next(ctx)
	}, authenticate)
	s.url = sync.OnceValue(func() string {
		if s.fast == nil {
			web := httptest.NewUnstartedServer(s.api.Adapter())
			web.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) // recovery sets a second status
			web.Start()
			t.Cleanup(web.Close)
			return web.URL
		}
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		s.api.(startsFiber).start()
		go s.fast.Serve(listener) //nolint:errcheck // it ends with the listener
		t.Cleanup(func() { listener.Close() })
		return "http://" + listener.Addr().String()
	})
	return s
}

// orders returns the operation POST /orders, with the guard.
func (s *server) orders() huma.Operation {
	return huma.Operation{
		OperationID: "createOrder", Method: http.MethodPost, Path: "/orders", DefaultStatus: http.StatusCreated,
		Middlewares: huma.Middlewares{s.routes.CreateOrder},
	}
}

// quotes returns the operation PUT /quotes/{id}, which replays only a success.
func (s *server) quotes() huma.Operation {
	return huma.Operation{OperationID: "putQuote", Method: http.MethodPut, Path: "/quotes/{id}", Middlewares: huma.Middlewares{s.routes.PutQuote}}
}

type response struct {
	status int
	header http.Header
	body   string
}

// send sends JSON as ann, with a key. header has further names and values.
func (s *server) send(route, body string, header ...string) response {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	r, err := http.NewRequest(method, s.url()+path, strings.NewReader(body))
	if err != nil {
		s.Fatal(err)
	}
	r.Close = true
	r.Header = http.Header{"Authorization": {"ann"}, "Content-Type": {"application/json"}, "Idempotency-Key": {"k"}}
	for ; len(header) > 0; header = header[2:] {
		if r.Header.Set(header[0], header[1]); header[1] == "" {
			r.Header.Del(header[0])
		}
	}
	got, err := (&http.Client{Timeout: time.Minute}).Do(r)
	if err != nil {
		s.Fatal(err)
	}
	defer got.Body.Close()
	text, err := io.ReadAll(got.Body)
	if err != nil {
		s.Fatal(err)
	}
	return response{got.StatusCode, got.Header, string(text)}
}

const replayHeader = "Idempotent-Replayed"

// fresh checks that r is no replay and no refusal, and has status and a text.
func (s *server) fresh(r response, status int, text string) response {
	s.Helper()
	if r.status != status || !strings.Contains(r.body, text) || r.header.Get(replayHeader)+r.header.Get("Idempotency-Error") != "" {
		s.Errorf("got %v, want a fresh %d with %q", r, status, text)
	}
	return r
}

func (s *server) replays(r, first response) {
	s.Helper()
	same := r.status == first.status && r.body == first.body && r.header.Get(replayHeader) == "true"
	for _, name := range []string{"Content-Type", "Link", "Location"} {
		same = same && strings.Join(r.header[name], ", ") == strings.Join(first.header[name], ", ")
	}
	if !same {
		s.Errorf("got %v, want a replay of %v", r, first)
	}
}

func (s *server) refused(r response, reason string) {
	s.Helper()
	if r.header.Get("Idempotency-Error") != reason {
		s.Errorf("got %v, want %s", r, reason)
	}
}

func (s *server) ran(want int64) {
	s.Helper()
	if got := s.runs.Load(); got != want {
		s.Errorf("the handler ran %d times, want %d", got, want)
	}
}
