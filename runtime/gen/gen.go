// Package gen is what the code that idemgen generates calls. Programs do not use it,
// and it changes with the generator.
package gen

import (
	"context"
	"net/http"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/fasthttp"
	"github.com/idemgen/idemgen/runtime/internal/nethttp"
)

// SupportsV3 is named by generated code, which therefore compiles only against a
// runtime that fits it.
const SupportsV3 = true

// ContextKey is where a request's context holds the guard's state. It is a string so
// that generated code can copy that state into a router's own context, such as gin's,
// whose keys are strings.
const ContextKey = attempt.ContextKey

// An Operation is a policy bound to a guard. Generated code passes the requests of
// each guarded operation through one.
type Operation struct {
	plan *exchange.Plan
}

// NewOperation binds policy to guard. It panics where [idempotency.Guard.Middleware] does.
func NewOperation(guard *idempotency.Guard, policy idempotency.Policy) *Operation {
	// The plan comes out of the middleware, so that Guard needs no method for this package.
	middleware := guard.Middleware(policy, func(*http.Request) string { return "" })
	return &Operation{middleware(nil).(*nethttp.Handler).Plan}
}

// Serve passes a request through the guard to next. next
// gets the writer and request that the handler must use. If the guard answers
// the request itself, next is not called. The only error is that of next.
func (op *Operation) Serve(w http.ResponseWriter, r *http.Request, subject func(*http.Request) string, next func(http.ResponseWriter, *http.Request) error) error {
	return nethttp.Serve(op.plan, w, r, subject, next)
}

// ServeStrict is the outer layer around a strict handler.
// It is like [Operation.Serve], but leaves the claim to [Strict], which next
// reaches after the strict middleware.
func (op *Operation) ServeStrict(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) error) error {
	return nethttp.Serve(op.plan, w, r, nil, next)
}

// Pass is [Operation.Serve] for a request with a safe method, which has passed a guard
// but never has a key.
func (op *Operation) Pass(w http.ResponseWriter, r *http.Request, next func(http.ResponseWriter, *http.Request) error) (err error) {
	nethttp.Pass(op.plan, r, func(r *http.Request) { err = next(w, r) })
	return err
}

// PassFastHTTP is [Operation.Pass] on fasthttp.
func (op *Operation) PassFastHTTP(ctx context.Context, next func(context.Context) error) error {
	return next(attempt.WithoutKey(ctx, &op.plan.Terms))
}

// FastHTTP is a request to a fasthttp server such as fiber.
// Its fields are the parts of one *fasthttp.RequestCtx, named by their methods
// so that this package does not import fasthttp.
type FastHTTP = fasthttp.Parts

// ServeFastHTTP is [Operation.Serve] on fasthttp. ctx is the
// context that the router keeps for handlers, and next gets the one that must
// replace it.
func (op *Operation) ServeFastHTTP(ctx context.Context, parts FastHTTP, subject func() string, next func(context.Context) error) error {
	return fasthttp.Serve(ctx, op.plan, parts, subject, next)
}

// ServeFastHTTPStrict is [Operation.ServeStrict] on fasthttp.
func (op *Operation) ServeFastHTTPStrict(ctx context.Context, parts FastHTTP, next func(context.Context) error) error {
	return fasthttp.Serve(ctx, op.plan, parts, nil, next)
}

// Strict is the inner layer around a strict handler's operation.
// It claims the key and calls handler. For a replay or a refusal it
// returns no response and no error, and the outer layer answers.
func Strict[Request, Response any](ctx context.Context, subject func(context.Context) string, request Request, handler func(context.Context, Request) (Response, error)) (response Response, err error) {
	return exchange.Strict(ctx, subject, request, handler)
}

// AfterStrict takes what the outermost strict middleware has returned, and then any
// error of the rendering, with a nil response.
func AfterStrict(ctx context.Context, response any, err error) {
	exchange.AfterStrict(ctx, response, err)
}
