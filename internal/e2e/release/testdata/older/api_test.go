package api

import (
	"net/http"
	"net/http/httptest"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

type server struct{}

func (server) CreateCharge(w http.ResponseWriter, _ *http.Request, _ string) {
	w.WriteHeader(http.StatusCreated)
}

func TestGuarded(t *testing.T) {
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: idempotency.NewMemoryStore(64 << 20)})
	if err != nil {
		t.Fatal(err)
	}
	defer guard.Close()
	handler := Handler(WithIdempotency(server{}, guard, func(*http.Request) string { return "ann" }))
	idemtest.Verify(t, handler, IdempotentPolicies(), httptest.NewRequest(http.MethodPost, "/accounts/a1/charges", nil))
}
