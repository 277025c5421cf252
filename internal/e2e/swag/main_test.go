package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi2"
	"github.com/gin-gonic/gin"

	"github.com/idemgen/idemgen/internal/e2e/regenerate"
	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

func newHandler(t *testing.T, p *payments) http.Handler {
	gin.SetMode(gin.TestMode)
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: idempotency.NewMemoryStore(1 << 26)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { guard.Close() })
	return newRouter(guard, p)
}

func post(path, contentType, body string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	r.Header.Set("Content-Type", contentType)
	r.SetBasicAuth("ann", "secret")
	return r
}

func TestServicePassesVerify(t *testing.T) {
	var p payments
	idemtest.Verify(t, newHandler(t, &p), IdempotentPolicies(),
		post("/v1/charges", "application/json", `{"amount": 5}`),
		post("/v1/charges/1/refunds", "application/x-www-form-urlencoded", "reference=r1"))
	if n := p.entries.Load(); n != 2 {
		t.Errorf("the handlers ran %d times, want once each", n)
	}
}

func TestServiceHasThePublishedDocument(t *testing.T) {
	w := httptest.NewRecorder()
	newHandler(t, nil).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/swagger.json", nil))
	var document openapi2.T
	if err := json.Unmarshal(w.Body.Bytes(), &document); err != nil {
		t.Fatal(err)
	}
	if operation := document.Paths["/charges"].Post; len(operation.Parameters) != 2 || !strings.Contains(w.Body.String(), `"422"`) {
		t.Errorf("the operation lacks the key's header, or its 422:\n%s", w.Body)
	}
}

func TestGeneratedFilesAreCurrent(t *testing.T) { regenerate.Check(t) }
