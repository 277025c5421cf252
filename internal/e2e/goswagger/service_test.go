package goswagger

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-openapi/loads"

	"github.com/idemgen/idemgen/internal/e2e/goswagger/restapi"
	"github.com/idemgen/idemgen/internal/e2e/goswagger/restapi/operations"
	"github.com/idemgen/idemgen/internal/e2e/regenerate"
	"github.com/idemgen/idemgen/runtime/idemtest"
)

func newHandler(t *testing.T) http.Handler {
	document, err := loads.Embedded(restapi.SwaggerJSON, restapi.FlatSwaggerJSON)
	if err != nil {
		t.Fatal(err)
	}
	api := operations.NewPaymentsAPI(document)
	server := restapi.NewServer(api)
	server.ConfigureAPI()
	t.Cleanup(api.ServerShutdown)
	return server.GetHandler()
}

func charge(user, password, amount string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/v1/charges", strings.NewReader(amount))
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Idempotency-Key", "the-key-of-one-charge")
	r.SetBasicAuth(user, password)
	return r
}

func TestServerPassesVerify(t *testing.T) {
	idemtest.Verify(t, newHandler(t), restapi.IdempotentPolicies(), charge("ann", "secret", "5"))
}

// go-swagger authenticates inside its handler, which a replay does not reach.
func TestOnlyItsCallerGetsAReplay(t *testing.T) {
	handler := newHandler(t)
	for _, c := range []struct{ user, password, want string }{
		{"ann", "secret", "201 1"},
		{"ann", "secret", "201 1"},
		{"ann", "guess", "401 "},
		{"bob", "secret", "201 2"},
	} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, charge(c.user, c.password, "5"))
		if got := fmt.Sprint(w.Code, " ", w.Body); !strings.HasPrefix(got, c.want) {
			t.Errorf("%s with the password %s got %q, want %q", c.user, c.password, got, c.want)
		}
	}
}

func TestServerHasThePublishedDocument(t *testing.T) {
	w := httptest.NewRecorder()
	newHandler(t).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/swagger.json", nil))
	document, err := loads.Embedded(w.Body.Bytes(), w.Body.Bytes())
	if err != nil {
		t.Fatal(err)
	}
	if operation := document.Spec().Paths.Paths["/charges"].Post; len(operation.Parameters) != 2 || !strings.Contains(w.Body.String(), "Idempotency-Key") {
		t.Errorf("the operation lacks the key's header:\n%s", w.Body)
	}
}

func TestGeneratedFilesAreCurrent(t *testing.T) { regenerate.Check(t) }
