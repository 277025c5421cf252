// Package charges is a service's huma operations. It does not import the code that is
// generated from their document.
package charges

import (
	"context"
	"net/http"
	"sync/atomic"

	"github.com/danielgtaylor/huma/v2"
)

// Config returns the API's.
func Config() huma.Config { return huma.DefaultConfig("Charges", "1") }

// Register adds the operations to api. guard is the middleware of the annotated ones.
func Register(api huma.API, guard func(huma.Context, func(huma.Context))) {
	huma.Register(api, huma.Operation{
		OperationID:   "createCharge",
		Method:        http.MethodPost,
		Path:          "/charges",
		DefaultStatus: http.StatusCreated,
		Extensions:    map[string]any{"x-idempotent": map[string]any{"required": true}},
		Middlewares:   huma.Middlewares{guard},
	}, createCharge)
}

// A Charge is a payment that has been taken.
type Charge struct {
	ID     int64 `json:"id" readOnly:"true"`
	Amount int   `json:"amount" minimum:"1"`
}

type message struct{ Body Charge }

var lastID atomic.Int64

func createCharge(_ context.Context, in *message) (*message, error) {
	return &message{Charge{ID: lastID.Add(1), Amount: in.Body.Amount}}, nil
}
