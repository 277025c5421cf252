// Package service is a huma service that is guarded as the manual says. Its tests also
// try the guard on each of huma's adapters.
package service

import (
	_ "embed"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/idemgen/idemgen/internal/e2e/huma/charges"
	idempotency "github.com/idemgen/idemgen/runtime"
)

//go:generate go run ./spec
//go:generate go tool idemgen -router huma openapi.json

//go:embed openapi.gen.json
var published []byte

// New returns the service's handler.
func New(guard *idempotency.Guard) http.Handler {
	mux := http.NewServeMux()
	api := humago.New(mux, charges.Config())
	api.UseMiddleware(authenticate)
	routes := NewIdempotentRoutes(guard, func(ctx huma.Context) string { return userOf(ctx) })
	charges.Register(api, routes.ByOperation)

	front := http.NewServeMux()
	front.Handle("/", mux)
	for _, format := range []string{"json", "yaml"} { // JSON is YAML too
		front.HandleFunc("GET /openapi."+format, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/openapi+"+format)
			_, _ = w.Write(published)
		})
		front.Handle("GET /openapi-3.0."+format, http.NotFoundHandler())
	}
	return front
}

type userKey struct{}

// authenticate takes a caller's word for its name, as only a test may.
func authenticate(ctx huma.Context, next func(huma.Context)) {
	next(huma.WithValue(ctx, userKey{}, ctx.Header("Authorization")))
}

func userOf(ctx huma.Context) string {
	user, _ := ctx.Context().Value(userKey{}).(string)
	return user
}
