package main

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/pgstore"
)

const (
	bankTimeout = 300 * time.Millisecond

	// showsWithin is the longest time from the start of a step until the bank's
	// search shows its transfer, with a wide margin.
	showsWithin = 4 * time.Second
)

var errTooEarly = errors.New("the bank may yet show the transfer")

type transfer struct{ ID string }

type service struct {
	bank string
	db   *pgxpool.Pool
	keys *pgstore.Store
}

func (s *service) payOrRecover(ctx context.Context, order string) (transfer, error) {
	return idempotency.StepOrRecover(ctx, "pay",
		func(ctx context.Context) (transfer, error) { return s.send(ctx, order) },
		func(ctx context.Context, began time.Time) (transfer, bool, error) {
			early := time.Since(began) < showsWithin // before the search, which takes time too
			reference, _ := idempotency.ID(ctx)
			found, err := s.search(ctx, reference)
			switch {
			case len(found) > 0:
				return found[0], true, nil
			case err == nil && early:
				err = errTooEarly
			}
			return transfer{}, false, err
		})
}

func (s *service) payInAStep(ctx context.Context, order string) (transfer, error) {
	return idempotency.Step(ctx, "pay", func(ctx context.Context) (transfer, error) { return s.send(ctx, order) })
}

// booked returns a payer that also books the transfer, in a step of its own.
func (s *service) booked(pay payer) payer {
	return func(ctx context.Context, order string) (transfer, error) {
		paid, err := pay(ctx, order)
		if err != nil {
			return paid, err
		}
		return idempotency.Step(ctx, "book", func(ctx context.Context) (transfer, error) {
			return paid, pgx.BeginFunc(ctx, s.db, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, `INSERT INTO payouts VALUES ($1, $2)`, order, paid.ID); err != nil {
					return err
				}
				return s.keys.ResultTx(ctx, tx, paid)
			})
		})
	}
}

// send makes a transfer. The bank keeps its reference, and never compares it.
func (s *service) send(ctx context.Context, order string) (transfer, error) {
	reference, _ := idempotency.ID(ctx)
	return call[transfer](ctx, http.MethodPost, s.bank, url.Values{"order": {order}, "reference": {reference}})
}

func (s *service) search(ctx context.Context, reference string) ([]transfer, error) {
	return call[[]transfer](ctx, http.MethodGet, s.bank, url.Values{"reference": {reference}})
}

func call[T any](ctx context.Context, method, bank string, query url.Values) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, bankTimeout)
	defer cancel()
	r, err := http.NewRequestWithContext(ctx, method, bank+"/transfers?"+query.Encode(), nil)
	if err != nil {
		return answer, err
	}
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return answer, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer, err
}
