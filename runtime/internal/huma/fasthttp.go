package huma

import (
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/exchange"
	"github.com/idemgen/idemgen/runtime/internal/fasthttp"
)

// findFastHTTP returns the parts of the *fasthttp.RequestCtx under fiber's context.
func findFastHTTP(unwrapped []reflect.Value) (parts fasthttp.Parts, ok bool) {
	if len(unwrapped) != 1 {
		return parts, false
	}
	method := unwrapped[0].MethodByName("RequestCtx") // fiber 3
	if !method.IsValid() {
		method = unwrapped[0].MethodByName("Context") // fiber 2
	}
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return parts, false
	}
	ctx := method.Call(nil)[0]
	request, response := address(ctx, "Request"), address(ctx, "Response")
	ok = as(ctx, &parts.Ctx) && as(request, &parts.Request) && as(response, &parts.Response) &&
		as(address(request, "Header"), &parts.RequestHeader) && as(address(response, "Header"), &parts.ResponseHeader)
	return parts, ok
}

// serveFastHTTP replaces no reader and no writer: the guard works on fasthttp's own
// request and response, which every way of reading and writing ends in.
func (op *Operation) serveFastHTTP(plan *exchange.Plan, r Request, parts fasthttp.Parts) error {
	if r.Context.BodyWriter() != r.Adapter.BodyWriter() { // it may hold back some of what the handler writes
		return errors.New("on fiber, huma middleware before the guard has replaced the BodyWriter; make it fiber's middleware, or put it after the guard")
	}
	timed := r.BodyReadTimeout != 0 && plan.ReadsBody() && parts.Request.BodyStream() != nil
	if timed {
		_ = r.Context.SetReadDeadline(deadline(r.BodyReadTimeout)) // huma, too, goes on without one
	}
	endDeadline := func() {
		if timed {
			_ = r.Context.SetReadDeadline(time.Time{})
		}
	}
	ran := false
	// The only error is that of run, and huma has answered then.
	_ = fasthttp.Serve(r.Values, plan, parts, r.Subject, func(ctx context.Context) error {
		ran = true
		endDeadline()
		parts.Ctx.SetUserValue(attempt.ContextKey, ctx.Value(attempt.ContextKey))
		return op.run(ctx, parts.ResponseHeader.StatusCode, func() { r.InPlace(ctx) })
	})
	if !ran {
		endDeadline()
	}
	if status := parts.ResponseHeader.StatusCode(); status != r.Context.Status() {
		r.Context.SetStatus(status) // for the middleware before the guard
	}
	return nil
}
