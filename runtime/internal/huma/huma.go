// Package huma guards the operations of huma on any of its adapters, through package
// nethttp or fasthttp. It imports neither huma nor a router, and reaches a router
// only through exported methods and fields.
package huma

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
)

// Context is the part of huma.Context that names none of huma's types.
type Context interface {
	Context() context.Context
	BodyReader() io.Reader
	SetReadDeadline(time.Time) error
	SetStatus(int)
	Status() int
	SetHeader(name, value string)
	BodyWriter() io.Writer
}

// A Request is one request to an operation.
type Request struct {
	Context Context // as it has reached the guard
	Adapter Context // the adapter's own, from under those of middleware

	Values context.Context // what the handler's context is derived from

	// The operation's limits, which huma applies only after the guard has read the body.
	MaxBodyBytes    int64
	BodyReadTimeout time.Duration

	Subject func() string

	// One of these runs the handler.
	OverNetHTTP func(*Call)
	InPlace     func(context.Context) // with the adapter's own reader and writer
}

// An Operation guards one of huma's.
type Operation struct {
	Plan *exchange.Plan
	Keep func(context.Context) error // package idempotency's
}

// Serve passes a request through the guard. One that cannot be guarded gets a 500,
// with or without a key.
func (op *Operation) Serve(r Request) {
	plan := op.Plan
	if 0 < r.MaxBodyBytes && r.MaxBodyBytes < plan.MaxRequest {
		limited := *plan
		limited.MaxRequest, plan = r.MaxBodyBytes, &limited
	}
	var err error
	unwrapped := unwrap(r.Adapter)
	if router, ok := findRouter(unwrapped); ok {
		op.serveNetHTTP(plan, r, router)
	} else if parts, ok := findFastHTTP(unwrapped); ok {
		err = op.serveFastHTTP(plan, r, parts)
	} else {
		err = fmt.Errorf("the context %T leads to no router that the guard knows; if it is middleware's, give it a method Unwrap() huma.Context", r.Adapter)
	}
	if err != nil {
		plan.Store.Log.Seldom("a request got 500 because it cannot be guarded", plan.Operation, err)
		Refuse(r.Context)
	}
}

// Pass is Serve for a request with a safe method, which has passed a guard but never has
// a key. It calls r.InPlace.
func (op *Operation) Pass(r Request) {
	ctx := attempt.WithoutKey(r.Values, &op.Plan.Terms)
	state, unwrapped := ctx.Value(attempt.ContextKey), unwrap(r.Adapter)
	if router, ok := findRouter(unwrapped); ok {
		if gin, ok := router.shared.(*ginContext); ok {
			gin.values.Set(attempt.ContextKey, state)
		}
	} else if parts, ok := findFastHTTP(unwrapped); ok {
		parts.Ctx.SetUserValue(attempt.ContextKey, state)
	}
	r.InPlace(ctx)
}

// Refuse answers a request that cannot be guarded.
func Refuse(ctx Context) {
	ctx.SetHeader("Content-Type", "application/problem+json")
	ctx.SetStatus(http.StatusInternalServerError)
	_, _ = io.WriteString(ctx.BodyWriter(), `{"status":500,"title":"Internal Server Error",`+
		`"detail":"The idempotency guard is not set up for this operation, and nothing was done. The server's log has the reason."}`+"\n")
}

// unwrap returns the results of an adapter's method Unwrap, whose types are its router's.
func unwrap(adapter any) []reflect.Value {
	if method := reflect.ValueOf(adapter).MethodByName("Unwrap"); method.IsValid() && method.Type().NumIn() == 0 {
		return method.Call(nil)
	}
	return nil
}

// statusClientClosed is what huma sets when it cannot marshal a body and the context has ended.
const statusClientClosed = 499

var errRendering = errors.New("huma could not render the response")

// run calls the handler. It spends the key where huma fails to render the handler's
// output and hides that behind a status of its own, since the effect may have been made.
func (op *Operation) run(ctx context.Context, status func() int, handler func()) error {
	returned := false
	defer func() {
		if !returned && status() == http.StatusNotAcceptable {
			op.keep(ctx)
		}
	}()
	handler()
	if returned = true; status() == statusClientClosed && ctx.Err() != nil {
		op.keep(ctx)
		return errRendering
	}
	return nil
}

func (op *Operation) keep(ctx context.Context) {
	_ = op.Keep(context.WithoutCancel(ctx)) // the attempt is kept even if the store is not told
}
