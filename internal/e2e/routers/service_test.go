package routers

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	"github.com/idemgen/idemgen/internal/testguard"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A router is one kind of generated server.
type router struct {
	name   string
	family family
	build  func(*service) app

	// handwritten has build register each route by hand, in place of a generated server.
	handwritten bool

	// setUp is the manual's set-up, with a handler that answers by the script.
	setUp func(*service) app

	// lacks matches the names of the tests that it cannot run, which end with their form.
	lacks *regexp.Regexp
}

type family int

const (
	netHTTP   family = iota // handlers take (w, r), and cannot return an error
	framework               // a context of the router's own, over net/http
	fast                    // fasthttp
)

// routers is filled by each router's file.
var routers []router

// An app is a built router: it has a handler, or is fiber's.
type app struct {
	handler http.Handler
	fast    *fasthttp.Server
	adapted http.Handler // fast, through fiber's adaptor
}

// A service is one test's server. It starts with its first request, so until
// then the test may set its options.
type service struct {
	*testing.T
	router
	strict bool

	config       idempotency.Config
	handler      script.Handler                // by default it answers 201 with the item and the run's number
	unguarded    bool                          // no guard is installed
	gzips        bool                          // outer middleware compresses
	readsForm    bool                          // outer middleware parses the form
	expires      bool                          // the request's deadline has passed
	cancels      chan context.CancelFunc       // gets what ends each request's context
	ownContext   bool                          // plain handlers pass on the router's context, not the request's
	streams      bool                          // fasthttp streams request bodies
	keepsCase    bool                          // fasthttp leaves header names as they were sent
	records      bool                          // outer middleware has iris record the response
	base         context.Context               // on fiber, a context that outlives the request
	inflates     bool                          // outer middleware decompresses the request, and leaves its length
	wrappedTwice bool                          // a second generated wrapper is around the first
	aroundStrict func(strictCall) (any, error) // is strict middleware, after authentication

	guard   *idempotency.Guard
	misuses []misuse
	untyped func(script.Reply) any // returns a strict response
	client  *http.Client
	start   sync.Once
	address string

	revoked  atomic.Bool
	requests atomic.Int64
	runs     atomic.Int64
	panics   atomic.Int64
	events   chan idempotency.Event
	lines    chan logLine
	left     chan struct{} // net/http has seen a request's context end
}

// A logLine is what outer middleware learns of a response from the router.
type logLine struct{ status, size int }

// everywhere runs test on every router, plain and strict.
func everywhere(t *testing.T, test func(*service)) {
	t.Parallel()
	where(t, anywhere, func(s *service) {
		s.Parallel()
		test(s)
	})
}

// where runs test, one after another, on the services that keep accepts.
func where(t *testing.T, keep func(*service) bool, test func(*service)) {
	for _, r := range routers {
		for _, mode := range []string{"plain", "strict"} {
			lacking := r.lacks != nil && r.lacks.MatchString(t.Name()+"/"+mode) ||
				r.handwritten && sharedStore != nil // no store can tell it from its generated server
			if !lacking && keep(&service{router: r, strict: mode == "strict"}) {
				t.Run(r.name+"/"+mode, func(t *testing.T) { test(newService(t, r, mode == "strict")) })
			}
		}
	}
}

func anywhere(*service) bool      { return true }
func isPlain(s *service) bool     { return !s.strict }
func isStrict(s *service) bool    { return s.strict }
func onFasthttp(s *service) bool  { return s.family == fast }
func overNetHTTP(s *service) bool { return s.family != fast }

// custom returns a plain service whose app is the test's own.
func custom(t *testing.T, build func(*service) app) *service {
	return newService(t, router{build: build}, false)
}

// services gives each service a prefix of its own.
var services atomic.Int64

func newService(t *testing.T, r router, strict bool) *service {
	s := &service{
		T: t, router: r, strict: strict,
		events: make(chan idempotency.Event, 1000),
		lines:  make(chan logLine, 1000),
		left:   make(chan struct{}, 1000),
		client: &http.Client{
			Timeout:       patience,
			Transport:     &http.Transport{DisableCompression: true},
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	s.config = idempotency.Config{
		Prefix:       fmt.Sprint("routers-", services.Add(1)),
		Store:        sharedStore,
		StoreTimeout: patience,
		Logger:       slog.New(slog.DiscardHandler),
		Observe:      func(_ context.Context, e idempotency.Event) { offer(s.events, e) },
	}
	s.handler = func(_ context.Context, item string) script.Reply {
		return script.Reply{Status: http.StatusCreated, JSON: map[string]any{"item": item, "run": s.runs.Load()}}
	}
	return s
}

// app builds the service.
func (s *service) app() app {
	s.guard = testguard.New(s.T, s.config)
	return s.build(s)
}

// addr returns the address of the service, which it starts if need be.
func (s *service) addr() string {
	s.start.Do(func() {
		if a := s.app(); a.fast != nil {
			s.listenFast(a.fast)
		} else {
			s.listen(a.handler)
		}
		s.Cleanup(s.client.CloseIdleConnections)
	})
	return s.address
}

func (s *service) listen(handler http.Handler) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		context.AfterFunc(r.Context(), func() { offer(s.left, struct{}{}) })
		if s.inflates {
			inflateHTTP(r)
		}
		ctx, cancel := s.enter(r.Context(), w.Header().Set)
		defer cancel()
		handler.ServeHTTP(w, r.WithContext(ctx))
	}))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError) // some scripts misuse the writer
	server.Start()
	s.Cleanup(server.Close)
	s.address = server.Listener.Addr().String()
}

func (s *service) listenFast(server *fasthttp.Server) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		s.Fatal(err)
	}
	if handler := server.Handler; s.inflates {
		server.Handler = func(c *fasthttp.RequestCtx) {
			inflateFast(&c.Request)
			handler(c)
		}
	}
	go server.Serve(listener) //nolint:errcheck // it ends with the listener
	s.Cleanup(func() { listener.Close() })
	s.address = listener.Addr().String()
}

// enter is the outermost middleware.
func (s *service) enter(ctx context.Context, setHeader func(name, value string)) (context.Context, context.CancelFunc) {
	setHeader("X-Request-Id", strconv.FormatInt(s.requests.Add(1), 10))
	if s.base != nil {
		ctx = s.base
	}
	if s.cancels != nil {
		ctx, cancel := context.WithCancel(ctx)
		s.cancels <- cancel
		return ctx, cancel
	}
	if s.expires {
		return context.WithTimeout(ctx, 0)
	}
	return ctx, func() {}
}

func (s *service) log(status, size int) { offer(s.lines, logLine{status, max(size, 0)}) }

// recoverWith is deferred by the router's recovery middleware.
func (s *service) recoverWith(answer func()) {
	if recover() != nil {
		s.panics.Add(1)
		answer()
	}
}

// authenticate returns the caller. One without a token has no name.
func (s *service) authenticate(authorization string) (user string, ok bool) {
	return strings.Clone(strings.TrimPrefix(authorization, "Bearer ")), !s.revoked.Load()
}

type userKey struct{}

func withUser(ctx context.Context, user string) context.Context {
	return context.WithValue(ctx, userKey{}, user)
}

// userOf also finds a user in the values of gin and iris, whose keys are strings.
func userOf(ctx context.Context) string {
	user, ok := ctx.Value(userKey{}).(string)
	if !ok {
		user, _ = ctx.Value("user").(string)
	}
	return user
}

func anonymous[Request any](Request) string { return idempotency.Anonymous }

var errBroken = errors.New("broken")

// handle is the handler of every operation.
func (s *service) handle(ctx context.Context, item string) script.Reply {
	s.runs.Add(1)
	return s.handler(ctx, item)
}

// answers makes the handler answer with a status and a text.
func (s *service) answers(status int, text string) {
	s.handler = func(context.Context, string) script.Reply {
		return script.Reply{Status: status, Body: strings.NewReader(text)}
	}
}

func (s *service) ran(want int64) {
	s.Helper()
	if runs := s.runs.Load(); runs != want {
		s.Errorf("the handler ran %d times, want %d", runs, want)
	}
}

// observed checks that Observe is called once for each of outcomes, in any
// order, and no more.
func (s *service) observed(outcomes ...string) {
	s.Helper()
	var got []string
	for len(got) < len(outcomes) || len(s.events) > 0 {
		got = append(got, await(s.T, s.events, fmt.Sprint("outcomes ", outcomes, " after ", got)).Outcome)
	}
	slices.Sort(got)
	if slices.Sort(outcomes); !slices.Equal(got, outcomes) {
		s.Errorf("observed %v, want %v", got, outcomes)
	}
}

// patience bounds every wait, and is reached only by a failing test.
const patience = time.Minute

func await[T any](t *testing.T, c <-chan T, what string) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(patience):
		t.Fatalf("gave up waiting for %s", what)
		panic("unreachable")
	}
}

func offer[T any](c chan<- T, v T) {
	select {
	case c <- v:
	default:
	}
}

// A gate holds a handler until the test opens it.
type gate struct {
	reached, opened chan struct{}
	open            func()
}

func (s *service) newGate() *gate {
	g := &gate{reached: make(chan struct{}, 100), opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	context.AfterFunc(s.Context(), g.open)
	return g
}

func (g *gate) wait() {
	g.reached <- struct{}{}
	<-g.opened
}

// holdHandler puts a gate in front of the handler.
func (s *service) holdHandler() *gate {
	g, handler := s.newGate(), s.handler
	s.handler = func(ctx context.Context, item string) script.Reply {
		g.wait()
		return handler(ctx, item)
	}
	return g
}
