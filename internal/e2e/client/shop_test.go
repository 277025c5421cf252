package client

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/e2e/client/api"
	idempotency "github.com/idemgen/idemgen/runtime"
)

const basePath = "/shop/v1"

// A loss is what the proxy does with a response that the server has given.
type loss int

const (
	deliver loss = iota
	hangUp
	cutBody
	gatewayTimeout
)

// A shop is a guarded server behind a proxy. Its operations all place an order.
type shop struct {
	status func() int             // of the handler's response; nil is 201
	lose   func(attempt int) loss // counting from 1; nil loses nothing
	url    string

	mu       sync.Mutex
	orders   []string // their items
	attempts []*http.Request
}

func (s *shop) PlaceOrder(w http.ResponseWriter, r *http.Request) {
	var order api.NewOrder
	if err := json.NewDecoder(r.Body).Decode(&order); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	s.orders = append(s.orders, order.Item)
	number := len(s.orders)
	s.mu.Unlock()

	w.Header().Set("Content-Type", "application/json")
	status := http.StatusCreated
	if s.status != nil {
		status = s.status()
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(api.PlacedOrder{Number: number, Item: order.Item})
}

func (s *shop) AmendOrder(w http.ResponseWriter, r *http.Request, _ string) { s.PlaceOrder(w, r) }
func (s *shop) ImportOrder(w http.ResponseWriter, r *http.Request)          { s.PlaceOrder(w, r) }
func (s *shop) Pay(w http.ResponseWriter, r *http.Request)                  { s.PlaceOrder(w, r) }
func (s *shop) PlaceGift(w http.ResponseWriter, r *http.Request, _ api.PlaceGiftParams) {
	s.PlaceOrder(w, r)
}

func (s *shop) Reorder(w http.ResponseWriter, r *http.Request, _ api.ReorderParams) {
	s.PlaceOrder(w, r)
}

// open starts the server and its proxy, and returns a client that retries quickly.
func (s *shop) open(t *testing.T, opts ...api.ClientOption) *api.ClientWithResponses {
	t.Helper()
	guard, err := idempotency.New(idempotency.Config{Prefix: "shop", Store: idempotency.NewMemoryStore(64 << 20)})
	check(t, err)
	t.Cleanup(func() { check(t, guard.Close()) })
	guarded := api.WithIdempotency(s, guard, func(*http.Request) string { return idempotency.Anonymous })
	server := httptest.NewServer(api.HandlerWithOptions(guarded, api.StdHTTPServerOptions{BaseURL: basePath}))
	t.Cleanup(server.Close)

	target, err := url.Parse(server.URL)
	check(t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { s.relay(w, r, forward) }))
	t.Cleanup(proxy.Close)

	s.url = proxy.URL + basePath
	client, err := api.NewIdempotentClient(s.url, idempotency.Retry{MaxAttempts: 30, FirstDelay: time.Millisecond, MaxDelay: 10 * time.Millisecond}, opts...)
	check(t, err)
	return client
}

func (s *shop) relay(w http.ResponseWriter, r *http.Request, forward http.Handler) {
	s.mu.Lock()
	s.attempts = append(s.attempts, r)
	fate := deliver
	if s.lose != nil {
		fate = s.lose(len(s.attempts))
	}
	s.mu.Unlock()

	answer := httptest.NewRecorder()
	forward.ServeHTTP(answer, r)
	switch fate {
	case hangUp:
		panic(http.ErrAbortHandler)
	case gatewayTimeout:
		w.WriteHeader(http.StatusGatewayTimeout)
		return
	}
	for name, values := range answer.Header() {
		w.Header()[name] = values
	}
	w.WriteHeader(answer.Code)
	if fate == cutBody {
		_, _ = io.CopyN(w, answer.Body, int64(answer.Body.Len()/2))
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = io.Copy(w, answer.Body)
}

// loseFirst hangs up on the first n attempts.
func loseFirst(n int) func(int) loss {
	return func(attempt int) loss {
		if attempt <= n {
			return hangUp
		}
		return deliver
	}
}

// sent returns the value of a header in each attempt.
func (s *shop) sent(header string) (values []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.attempts {
		values = append(values, r.Header.Get(header))
	}
	return values
}

func (s *shop) keys() []string { return s.sent("Request-Key") }

func (s *shop) placed() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.orders)
}

func (s *shop) expect(t *testing.T, attempts, orders int) {
	t.Helper()
	if keys, placed := s.keys(), s.placed(); len(keys) != attempts || len(placed) != orders {
		t.Errorf("%d attempts placed %d orders, want %d and %d", len(keys), len(placed), attempts, orders)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
