package attempt

import (
	"context"
	"errors"
	"fmt"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/result"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A checker returns the JSON of value, if that comes back as the type of a job's or a step's result.
type checker func(value any) ([]byte, error)

func check[T any](value any) ([]byte, error) {
	data, _, err := result.Encode[T](value)
	return data, err
}

// Storable returns an error if a T can never come back from its record.
func Storable[T any]() error {
	if err := result.Check[T](); err != nil {
		return fmt.Errorf("idempotency: %w", err)
	}
	return nil
}

func (k *Keeper) checkSize(data []byte) error {
	if int64(len(data)) > k.MaxResult {
		return fmt.Errorf("the result has %d bytes, and the limit is %d", len(data), k.MaxResult)
	}
	return nil
}

// recordOf returns the record of value, and value as a replay of that would give it. One
// that is too large, or does not come back, has the record of a spent key, and the latter
// is returned as it is. The value never depends on terms, which is nil without a guard.
func recordOf[T any](terms *Terms, value T) (record.Record, T) {
	data, decoded, err := result.Encode[T](value)
	if err == nil {
		value = decoded
	}
	if terms == nil {
		return record.Record{}, value
	}
	if err == nil {
		err = terms.checkSize(data)
	}
	if err != nil {
		terms.Store.Log.Seldom("a result cannot be stored, so its key is spent; return a value that JSON can hold, within Config.MaxResponseBytes", terms.Operation, err)
		return record.Record{Kind: record.Spent}, value
	}
	return record.Record{Kind: record.Result, Data: data}, value
}

// replay returns a stored result.
func replay[T any](data []byte) (T, error) {
	value, err := result.Decode[T](data)
	if err != nil {
		err = fmt.Errorf("%w: what it stored does not decode into %T; keep the type able to read what earlier deploys stored: %w", ErrSpent, value, err)
	}
	return value, err
}

// CommitResult passes the record of value, for the innermost job or step of ctx, to
// write. It does nothing where no key is claimed.
func CommitResult(ctx context.Context, store storage.Backend, value any, write Writer) error {
	a, s := Of(ctx)
	if a == nil || !a.Status().Claimed {
		return Passed(ctx)
	}
	var fits checker
	var commit func(record.Record, Writer) error
	switch j, isJob := a.holder.(*job); {
	case s != nil:
		if err := a.otherStore(store); err != nil {
			return err
		}
		fits, commit = s.fits, s.commit
	case isJob:
		if err := a.CanCommit(store); err != nil {
			return err
		}
		fits, commit = j.fits, a.Commit
	default:
		return errors.New("idempotency: a result belongs to a job or a step; pass the context that Do or Step gives, or store a request's response with CompleteTx")
	}
	data, err := fits(value)
	if err == nil {
		err = a.terms.checkSize(data)
	}
	if err != nil {
		return fmt.Errorf("idempotency: the result cannot be stored; pass the value that the job or step will return: %w", err)
	}
	return commit(record.Record{Kind: record.Result, Data: data}, write)
}
