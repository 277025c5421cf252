package ogen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idemgen/idemgen/internal/e2e/ogen/api"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// A shop has all of ogen's handlers. A test may replace two of its operations.
type shop struct {
	api.UnimplementedHandler
	*testing.T
	guard *idempotency.Guard

	order  func(context.Context, *api.Order) (api.CreateOrderRes, error)
	report func(http.ResponseWriter) error

	runs     atomic.Int64
	rendered atomic.Int64 // calls of NewError and of the error handler
	closed   atomic.Int64 // labels
	revoked  atomic.Bool
}

func newShop(t *testing.T, config idempotency.Config) *shop {
	config.Prefix, config.Logger = "shop", slog.New(slog.DiscardHandler)
	if config.Store == nil {
		memory := idempotency.NewMemoryStore(256 << 20)
		t.Cleanup(memory.Close)
		config.Store = memory
	}
	guard, err := idempotency.New(config)
	check(t, err)
	t.Cleanup(func() { guard.Close() })
	return &shop{T: t, guard: guard}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *shop) server(options ...api.ServerOption) *api.IdempotentServer {
	server, err := api.NewIdempotentServer(s, s, s, s.guard, userOf, append(options, api.WithErrorHandler(s.handleError))...)
	check(s.T, err)
	return server
}

type userKey struct{}

func userOf(ctx context.Context) string {
	user, _ := ctx.Value(userKey{}).(string)
	return user
}

func (s *shop) authenticate(token string) (user string, ok bool) { return token, !s.revoked.Load() }

func (s *shop) HandleBearer(ctx context.Context, _ api.OperationName, t api.Bearer) (context.Context, error) {
	user, ok := s.authenticate(t.Token)
	if !ok {
		return nil, errUnknownToken
	}
	return context.WithValue(ctx, userKey{}, user), nil
}

var (
	errUnknownToken = errors.New("unknown token")
	errSoldOut      = errors.New("sold out")
	errBroken       = errors.New("broken")
)

func (s *shop) NewError(_ context.Context, err error) *api.ErrorStatusCode {
	s.rendered.Add(1)
	switch {
	case errors.Is(err, errUnknownToken):
		return ownError(http.StatusUnauthorized)
	case errors.Is(err, errSoldOut):
		return ownError(http.StatusGone)
	}
	return &api.ErrorStatusCode{StatusCode: http.StatusInternalServerError, Response: api.Error{Message: err.Error()}}
}

func ownError(status int) *api.ErrorStatusCode {
	return &api.ErrorStatusCode{StatusCode: status, Response: api.Error{Message: http.StatusText(status)}}
}

func (s *shop) handleError(_ context.Context, w http.ResponseWriter, _ *http.Request, err error) {
	s.rendered.Add(1)
	http.Error(w, err.Error(), http.StatusTeapot)
}

func created(item string, number int) *api.OrderHeaders {
	return &api.OrderHeaders{Location: fmt.Sprint("/orders/", number), Response: api.Order{Item: item, Number: api.NewOptInt(number)}}
}

func (s *shop) CreateOrder(ctx context.Context, order *api.Order) (api.CreateOrderRes, error) {
	number := s.runs.Add(1)
	if s.order != nil {
		return s.order(ctx, order)
	}
	return created(order.Item, int(number)), nil
}

func (s *shop) GetOrder(_ context.Context, params api.GetOrderParams) (*api.Order, error) {
	s.runs.Add(1)
	return &api.Order{Item: params.ID}, nil
}

func (s *shop) CancelOrder(context.Context, api.CancelOrderParams) error {
	s.runs.Add(1)
	return nil
}

func (s *shop) CreateReturn(context.Context, api.CreateReturnParams) error {
	s.runs.Add(1)
	return nil
}

type label struct {
	io.Reader
	closed *atomic.Int64
}

func (l label) Close() error {
	l.closed.Add(1)
	return nil
}

// PrintLabel streams the request's body back.
func (s *shop) PrintLabel(_ context.Context, req api.PrintLabelReq) (api.PrintLabelOK, error) {
	s.runs.Add(1)
	return api.PrintLabelOK{Data: label{req.Data, &s.closed}}, nil
}

func (s *shop) AddPhoto(_ context.Context, req *api.AddPhotoReq) (int, error) {
	s.runs.Add(1)
	photo, err := io.ReadAll(req.Photo.File)
	return len(photo), err
}

func (s *shop) CreateReport(_ context.Context, w http.ResponseWriter) error {
	if run := s.runs.Add(1); s.report == nil {
		_, err := fmt.Fprintf(w, `{"run":%d}`, run)
		return err
	}
	return s.report(w)
}

// A call is what differs from ann's keyed order of tea.
type call struct{ route, media, body, key, user string }

func (c call) request() *http.Request {
	method, target, _ := strings.Cut(cmp.Or(c.route, "POST /orders"), " ")
	r := httptest.NewRequest(method, target, strings.NewReader(cmp.Or(c.body, `{"item":"tea"}`)))
	r.Header.Set("Content-Type", cmp.Or(c.media, "application/json"))
	r.Header.Set("Authorization", "Bearer "+cmp.Or(c.user, "ann"))
	if c.key != "none" {
		r.Header.Set("Idempotency-Key", cmp.Or(c.key, "key-1"))
	}
	return r
}

// expect sends c, and compares the status of the answer, followed by "replayed" or
// by the reason of a refusal.
func (s *shop) expect(h http.Handler, c call, want string) *httptest.ResponseRecorder {
	s.Helper()
	w := httptest.NewRecorder()
	h.ServeHTTP(w, c.request())
	got := fmt.Sprint(w.Code, " ", w.Header().Get("Idempotency-Error"))
	if w.Header().Get("Idempotent-Replayed") == "true" {
		got += "replayed"
	}
	if got = strings.TrimSpace(got); got != want {
		s.Errorf("%+.60v: got %s (%.200s), want %s", c, got, w.Body, want)
	}
	return w
}

func (s *shop) counted(what string, count *atomic.Int64, want int64) {
	s.Helper()
	if got := count.Load(); got != want {
		s.Errorf("%d %s, want %d", got, what, want)
	}
}
