package gen

import (
	"context"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strconv"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/huma"
)

// A HumaOperation is an [Operation] for huma. Its method Serve takes a [HumaRequest].
type HumaOperation = huma.Operation

// A HumaRequest is a request to an operation of huma, in terms that need no import of it.
type HumaRequest = huma.Request

// A HumaCall is the handler's request and writer, on an adapter over net/http.
type HumaCall = huma.Call

// NewHumaOperation is [NewOperation] for huma. Accept counts in the fingerprint, since
// huma chooses by it the format in which a response is stored.
func NewHumaOperation(guard *idempotency.Guard, policy idempotency.Policy) *HumaOperation {
	policy.Headers = append(slices.Clip(policy.Headers), "Accept")
	return &HumaOperation{Plan: NewOperation(guard, policy).plan, Keep: idempotency.Keep}
}

// RefuseHuma answers 500 to a request for an annotated operation that the generated code lacks.
func RefuseHuma(ctx huma.Context, operation string) {
	slog.Error("idempotency: a request got 500 because its operation has x-idempotent, but no generated middleware; "+
		"run go generate, and do not hide the operation from the document", "operation", operation)
	huma.Refuse(ctx)
}

// RenderHuma calls render, and returns as an error the panic by which huma reports a failure.
// Once ctx has ended huma hides failures, so no rendering counts then.
func RenderHuma(ctx context.Context, render func()) (err error) {
	defer func() {
		if p := recover(); p != nil {
			if err, _ = p.(error); err == nil {
				err = fmt.Errorf("%v", p)
			}
		}
	}()
	render()
	return ctx.Err()
}

// HumaSchemaNamer returns a namer for a registry of huma that gives no two types one name.
func HumaSchemaNamer() func(reflect.Type, string) string {
	var types []reflect.Type
	return func(t reflect.Type, _ string) string {
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if !slices.Contains(types, t) {
			types = append(types, t)
		}
		return "T" + strconv.Itoa(slices.Index(types, t))
	}
}

// HumaStreams reports whether the body of an output is a function.
func HumaStreams[Output any]() bool {
	body, ok := reflect.TypeFor[Output]().FieldByName("Body")
	return ok && body.Type.Kind() == reflect.Func
}
