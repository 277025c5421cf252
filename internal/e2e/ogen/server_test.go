package ogen

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"testing"

	ht "github.com/ogen-go/ogen/http"
	"github.com/ogen-go/ogen/middleware"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/idemgen/idemgen/internal/e2e/ogen/api"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

const bytesType = "application/octet-stream"

// photo returns an upload under a new boundary.
func photo(content string) call {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, _ := form.CreateFormFile("photo", "tea.jpg") // a buffer takes every write
	_, _ = io.WriteString(part, content)
	form.Close()
	return call{route: "POST /photos", media: form.FormDataContentType(), body: body.String()}
}

func TestEveryKindOfOperationIsReplayed(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", 2<<20)
	for name, test := range map[string]struct {
		first, same, other call
		status, body       string
	}{
		"a sum type with a header": {call{}, call{body: ` {"item": "tea"}`}, call{body: `{"item":"rum"}`}, "201", `{"item":"tea","number":1}`},
		"no content, in a group":   {call{route: "DELETE /orders/a%2Fb"}, call{route: "DELETE /orders/a%2Fb"}, call{route: "DELETE /orders/c"}, "204", ""},
		"a stream": {
			call{route: "POST /labels", media: bytesType, body: "ann"}, call{route: "POST /labels", media: bytesType, body: "ann"},
			call{route: "POST /labels", media: bytesType, body: "bob"}, "200", "ann",
		},
		"an upload":      {photo(large), photo(large), photo(large + "y"), "201", fmt.Sprint(len(large))},
		"a raw response": {call{route: "POST /reports"}, call{route: "POST /reports"}, call{route: "POST /reports?all"}, "200", `{"run":1}`},
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, idempotency.Config{})
			h := s.server(api.WithMaxMultipartMemory(1 << 10))
			first, replay := s.expect(h, test.first, test.status), s.expect(h, test.same, test.status+" replayed")
			if first.Body.String() != test.body || replay.Body.String() != test.body {
				t.Errorf("got %.100q and then %.100q, want %q", first.Body, replay.Body, test.body)
			}
			if got, want := replay.Header().Get("Location"), first.Header().Get("Location"); got != want || (want != "") != (test.first == call{}) {
				t.Errorf("the locations are %q and %q", want, got)
			}
			s.expect(h, test.other, "422 key_reused")
			s.counted("runs", &s.runs, 1)
			s.counted("errors rendered", &s.rendered, 0)
		})
	}
}

func TestStreamIsClosedOnce(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	s.expect(s.server(), call{route: "POST /labels", media: bytesType}, "200")
	s.counted("closes", &s.closed, 1)
}

func TestClaimComesAfterSecurityAndValidation(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	h := s.server()
	s.expect(h, call{body: `{"item":""}`}, "418")
	s.expect(h, call{}, "201")
	s.expect(h, call{user: "bob"}, "201")
	s.revoked.Store(true)
	s.expect(h, call{}, "401")
	s.expect(h, call{key: "none"}, "401")
	s.revoked.Store(false)
	s.expect(h, call{}, "201 replayed")
	s.counted("runs", &s.runs, 2)
}

func TestPathPrefixAndTheServersMethods(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	h := s.server(api.WithPathPrefix("/v1"))
	s.expect(h, call{route: "POST /v1/orders"}, "201")
	s.expect(h, call{route: "POST /v1/orders"}, "201 replayed")
	s.expect(h, call{route: "POST /orders"}, "404")
	s.expect(h, call{route: "PUT /v1/orders"}, "405")
	s.expect(h, call{route: "GET /v1/orders/1"}, "200")
	s.expect(h, call{route: "GET /v1/orders/1"}, "200")
	if route, ok := h.FindRoute(http.MethodDelete, "/v1/orders/1"); !ok || route.Name() != api.CancelOrderOperation {
		t.Errorf("found %v, %t", route, ok)
	}
}

func TestEmbeddedServerRunsNoGuardedOperation(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	s.expect(s.server().Server, call{}, "500")
	s.counted("runs", &s.runs, 0)
}

// after returns middleware that passes the handler's results through change.
func after(change func(middleware.Response, error) (middleware.Response, error)) api.ServerOption {
	return api.WithMiddleware(func(req middleware.Request, next middleware.Next) (middleware.Response, error) {
		return change(next(req))
	})
}

func TestGuardsAnswerStandsWhateverMiddlewareMakesOfErrAnswered(t *testing.T) {
	t.Parallel()
	for name, instead := range map[string]error{
		"itself": idempotency.ErrAnswered, "another error": errBroken, "the document's error": ownError(500), "no error": nil,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, idempotency.Config{})
			var seen []error
			h := s.server(after(func(response middleware.Response, err error) (middleware.Response, error) {
				if seen = append(seen, err); err != nil {
					return response, instead
				}
				return response, nil
			}))
			first := s.expect(h, call{}, "201")
			if replay := s.expect(h, call{}, "201 replayed"); replay.Body.String() != first.Body.String() {
				t.Errorf("replayed %s for %s", replay.Body, first.Body)
			}
			s.expect(h, call{body: `{"item":"rum"}`}, "422 key_reused")
			s.expect(h, call{key: "none"}, "400 key_missing")
			if answered := idempotency.ErrAnswered; !slices.Equal(seen, []error{nil, answered, answered, answered}) {
				t.Errorf("the middleware saw %v", seen)
			}
			s.counted("errors rendered", &s.rendered, 0)
		})
	}
}

func TestRefusalsThatOgenMeetsAsErrorsSkipTheUsersErrorHandling(t *testing.T) {
	s := newShop(t, idempotency.Config{MaxRequestBytes: 100})
	s.order = func(ctx context.Context, _ *api.Order) (api.CreateOrderRes, error) {
		_, err := idempotency.Step(ctx, "charge", func(context.Context) (int, error) { return 1, nil })
		if err != nil {
			return nil, err
		}
		return &api.CreateOrderTooManyRequests{}, nil
	}
	h := s.server()
	s.expect(h, call{body: `{"item":"` + strings.Repeat("x", 100) + `"}`}, "413 request_too_large")
	s.expect(h, call{}, "429")
	s.expect(h, call{body: `{"item":"rum"}`}, "422 key_reused")
	s.counted("errors rendered", &s.rendered, 0)
}

func TestOutcomes(t *testing.T) {
	t.Parallel()
	type change = func(middleware.Response, error) (middleware.Response, error)
	fail := func(err error) change {
		return func(middleware.Response, error) (middleware.Response, error) { return middleware.Response{}, err }
	}
	const spent = "409 response_unavailable"
	for _, test := range []struct {
		name         string
		response     api.CreateOrderRes
		err          error
		middleware   change
		first, retry string
	}{
		{"a 402 of the sum", &api.CreateOrderPaymentRequired{}, nil, nil, "402", "402 replayed"},
		{"a 429 of the sum", &api.CreateOrderTooManyRequests{}, nil, nil, "429", "429"},
		{"the document's error", nil, ownError(404), nil, "404", "404 replayed"},
		{"the document's error, wrapped", nil, fmt.Errorf("ordering: %w", ownError(404)), nil, "404", "404 replayed"},
		{"the document's error as a 503", nil, ownError(503), nil, "503", "503"},
		{"an error that NewError makes a 410", nil, errSoldOut, nil, "410", "410"},
		{"not implemented", nil, ht.ErrNotImplemented, nil, "418", "418"},
		{"no response and no error", nil, nil, nil, "500", spent},
		{"middleware fails after a 201", created("tea", 1), nil, fail(errBroken), "500", spent},
		{"middleware fails after a 429", &api.CreateOrderTooManyRequests{}, nil, fail(errBroken), "500", "500"},
		{"middleware fails after the document's 404", nil, ownError(404), fail(errBroken), "500", spent},
		{"middleware makes a 201 the document's 500", created("tea", 1), nil, fail(ownError(500)), "500", spent},
		{"middleware makes an error the document's 404", nil, errBroken, fail(ownError(404)), "404", "404"},
		{"middleware makes an error a 201", nil, errBroken, func(middleware.Response, error) (middleware.Response, error) {
			return middleware.Response{Type: created("tea", 1)}, nil
		}, "201", "201 replayed"},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := newShop(t, idempotency.Config{})
			s.order = func(context.Context, *api.Order) (api.CreateOrderRes, error) { return test.response, test.err }
			var options []api.ServerOption
			if test.middleware != nil {
				options = append(options, after(test.middleware))
			}
			s.settles(s.server(options...), call{}, test.first, test.retry)
		})
	}
}

// settles sends c twice. A retry that gets the first status afresh has run again.
func (s *shop) settles(h http.Handler, c call, first, retry string) {
	s.Helper()
	s.expect(h, c, first)
	if s.expect(h, c, retry); retry == first {
		s.counted("runs", &s.runs, 2)
	} else {
		s.counted("runs", &s.runs, 1)
	}
}

func TestRawHandlerThatFailsIsJudgedByWhatItWrote(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		written      int
		err          error
		first, retry string
	}{
		{0, errBroken, "500", "500"},
		{0, ownError(404), "404", "404 replayed"},
		{200, errBroken, "200", "409 response_unavailable"},
		{200, ownError(500), "200", "409 response_unavailable"},
		{404, errBroken, "404", "404"},
	} {
		t.Run(fmt.Sprint(test.written, " ", test.err), func(t *testing.T) {
			s := newShop(t, idempotency.Config{})
			s.report = func(w http.ResponseWriter) error {
				if test.written != 0 {
					w.WriteHeader(test.written)
				}
				return test.err
			}
			s.settles(s.server(), call{route: "POST /reports"}, test.first, test.retry)
		})
	}
}

func TestMiddlewareThatFailsAfterARawAnswerSpendsTheKey(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	h := s.server(after(func(response middleware.Response, _ error) (middleware.Response, error) { return response, errBroken }))
	s.settles(h, call{route: "POST /reports"}, "200", "409 response_unavailable")
}

func TestHandlerThatOutlivesATimeoutKeepsItsKey(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	running, finish, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	s.order = func(context.Context, *api.Order) (api.CreateOrderRes, error) {
		close(running)
		<-finish
		return created("tea", 1), nil
	}
	impatient := s.server(api.WithMiddleware(func(req middleware.Request, next middleware.Next) (middleware.Response, error) {
		go func() {
			defer close(done)
			_, _ = next(req) // nobody is left to hear of it
		}()
		<-running
		return middleware.Response{}, ownError(http.StatusGatewayTimeout)
	}))
	s.expect(impatient, call{}, "504")
	s.expect(s.server(), call{}, "409 request_in_flight")
	close(finish)
	<-done
	s.expect(s.server(), call{}, "409 response_unavailable")
}

func TestMiddlewareThatReplacesTheContextStopsTheHandler(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	h := s.server(api.WithMiddleware(func(req middleware.Request, next middleware.Next) (middleware.Response, error) {
		req.SetContext(context.Background())
		return next(req)
	}))
	if got := s.expect(h, call{}, "500").Body.String(); !strings.Contains(got, "derive the new context") {
		t.Errorf("got %s", got)
	}
	s.counted("runs", &s.runs, 0)
}

func TestTracesHaveTheStatusOfTheGuardsAnswerAndNoError(t *testing.T) {
	s, spans := newShop(t, idempotency.Config{}), tracetest.NewSpanRecorder()
	h := s.server(api.WithTracerProvider(trace.NewTracerProvider(trace.WithSpanProcessor(spans))))
	s.expect(h, call{}, "201")
	s.expect(h, call{}, "201 replayed")
	s.expect(h, call{body: `{"item":"rum"}`}, "422 key_reused")
	var statuses []int64
	for _, span := range spans.Ended() {
		if span.Status().Code == codes.Error || len(span.Events()) > 0 {
			t.Errorf("a span has %v and %v", span.Status(), span.Events())
		}
		for _, a := range span.Attributes() {
			if a.Key == "http.response.status_code" {
				statuses = append(statuses, a.Value.AsInt64())
			}
		}
	}
	if want := []int64{201, 201, 422}; !reflect.DeepEqual(statuses, want) {
		t.Errorf("the spans have the statuses %v, want %v", statuses, want)
	}
}

func TestManualsSetUpPassesVerify(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	handler, raw, security, guard := s, s, s, s.guard
	answered := 0
	logging := func(req middleware.Request, next middleware.Next) (middleware.Response, error) {
		response, err := next(req)
		if errors.Is(err, idempotency.ErrAnswered) {
			answered++
		}
		return response, err
	}
	server, err := api.NewIdempotentServer(handler, raw, security, guard, userOf, api.WithMiddleware(logging))
	check(t, err)
	idemtest.Verify(t, server, api.IdempotentPolicies(),
		call{}.request(), call{route: "DELETE /orders/1"}.request(), call{route: "POST /labels", media: bytesType}.request(),
		photo("tea").request(), call{route: "POST /reports"}.request(), call{route: "POST /returns"}.request())
	if want := 2*6 + 1; answered != want {
		t.Errorf("the guard answered %d times, want %d", answered, want)
	}
}

func TestRoutesAreStillGenerated(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	bare, err := api.NewServer(s, s, s)
	check(t, err)
	h := api.NewIdempotentRoutes(s.guard, func(*http.Request) string { return "ann" }).CreateOrder(bare)
	s.settles(h, call{}, "201", "201 replayed")

	// On the way from those to the server, both may be in place.
	h = api.NewIdempotentRoutes(s.guard, func(*http.Request) string { return "ann" }).CreateOrder(s.server())
	s.expect(h, call{}, "201 replayed")
	s.expect(h, call{key: "key-2"}, "201")
	s.expect(h, call{key: "key-2"}, "201 replayed")
}

func TestPreflightAllowsTheKeysHeader(t *testing.T) {
	s := newShop(t, idempotency.Config{})
	silent := api.WithMethodNotAllowed(func(http.ResponseWriter, *http.Request, string) {})
	for _, h := range []http.Handler{s.server(), s.server(silent)} {
		for route, want := range map[string]string{
			"POST /orders":     "Authorization,Content-Type,Idempotency-Key",
			"DELETE /orders/1": "Authorization,Idempotency-Key",
			"GET /orders/1":    "Authorization",
			"POST /returns":    "Authorization,X-Shop,X-Return",
		} {
			method, path, _ := strings.Cut(route, " ")
			r, w := httptest.NewRequest(http.MethodOptions, path, nil), httptest.NewRecorder()
			r.Header.Set("Access-Control-Request-Method", method)
			h.ServeHTTP(w, r)
			if got := strings.Join(w.Result().Header.Values("Access-Control-Allow-Headers"), ","); got != want {
				t.Errorf("%s allows %q, want %q", route, got, want)
			}
		}
	}
}
