// Package restapi is the server, whose handlers and guard this file sets up.
package restapi

import (
	"crypto/tls"
	_ "embed" // for the published document
	"log"
	"net/http"
	"sync/atomic"

	"github.com/go-openapi/errors"
	"github.com/go-openapi/loads"
	"github.com/go-openapi/runtime/middleware"

	"github.com/idemgen/idemgen/internal/e2e/goswagger/restapi/operations"
	idempotency "github.com/idemgen/idemgen/runtime"
)

//go:embed swagger.gen.yaml
var published []byte

func configureAPI(api *operations.PaymentsAPI) http.Handler {
	api.BasicAuth = func(user, password string) (*string, error) {
		if password != "secret" {
			return nil, errors.Unauthenticated("basic")
		}
		return &user, nil
	}
	var charges atomic.Int64
	api.CreateChargeHandler = operations.CreateChargeHandlerFunc(func(operations.CreateChargeParams, *string) middleware.Responder {
		return operations.NewCreateChargeCreated().WithPayload(charges.Add(1))
	})

	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: idempotency.NewMemoryStore(64 << 20)})
	if err != nil {
		log.Fatal(err)
	}
	api.ServerShutdown = func() { guard.Close() }

	guarded := NewIdempotentRoutes(guard, func(r *http.Request) string {
		principal, _, err := api.Context().Authorize(r, middleware.MatchedRouteFrom(r))
		if user, ok := principal.(*string); ok && err == nil {
			return *user
		}
		return ""
	})
	api.AddMiddlewareFor("POST", "/charges", guarded.CreateCharge) // after the handlers are set

	document, err := loads.Analyzed(published, "")
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/", api.Serve(nil))
	mux.HandleFunc("GET /swagger.json", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(document.Raw())
	})
	return mux
}

func configureFlags(*operations.PaymentsAPI)       {}
func configureTLS(*tls.Config)                     {}
func configureServer(*http.Server, string, string) {}
