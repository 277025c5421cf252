package attempt

import (
	"bytes"
	"context"

	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A job is one call of [Do].
type job struct {
	attempt *Attempt
	fits    checker
	outcome wire.Outcome
}

func (j *job) Attempt() *Attempt { return j.attempt }

// Do runs a job. It passes the outcome to observe, also if work panics.
func Do[T any](ctx context.Context, terms *Terms, target Target, observe func(context.Context, wire.Outcome), work func(context.Context) (T, error)) (result T, replayed bool, err error) {
	if err := ctx.Err(); err != nil {
		return result, false, err
	}
	if target.Resumes && awaited(target.Key) {
		return result, false, nil
	}
	j := &job{fits: check[T]}
	j.attempt = New(ctx, terms, j)
	defer j.attempt.Done()
	defer j.attempt.EndContext()
	answer := j.attempt.Claim(ctx, target)
	if target.Resumes && answer.Outcome != "" { // so there is no attempt
		return result, false, nil
	}
	defer func() { observe(j.attempt.values, j.outcome) }()
	switch j.outcome = answer.Outcome; j.outcome {
	case "":
		if err = Storable[T](); err != nil { // only here, since a stored result that decodes is replayed
			j.attempt.Undo()
			j.outcome = wire.Released
			break
		}
		result, err = perform(j, work)
	case wire.Replayed:
		if result, err = replay[T](answer.Result); err != nil {
			j.outcome = wire.ResponseUnavailable
		}
	default:
		err = refusal(ctx, answer)
	}
	return result, j.outcome == wire.Replayed, err
}

// perform runs the work of a job that has its key, and settles that.
func perform[T any](j *job, work func(context.Context) (T, error)) (result T, err error) {
	a, returned := j.attempt, false
	defer func() { // for each way out that leaves no result
		if !returned {
			a.Panicked()
		}
		switch status := a.Status(); {
		case !status.Holds:
		case status.Foreign:
			a.Release(true)
			j.outcome = wire.KeyReused
		case status.Kept || returned && err == nil:
			j.outcome = a.Complete(record.Record{Kind: record.Spent})
		default:
			j.outcome = a.Release(true)
		}
	}()
	result, err = work(a.Context())
	returned = true
	switch {
	case a.Status().Foreign:
		var none T
		return none, ErrKeyReused
	case err != nil:
		return result, err
	}

	r, result := recordOf(a.terms, result)
	switch committed := a.Committed(); {
	case committed == nil:
	case bytes.Equal(committed.Data, r.Data):
		if !a.Status().Kept { // or else there are effects that no rollback undoes
			j.outcome = a.Yield(wire.Stored)
			return result, nil
		}
	case a.hasCommitted():
		j.outcome = a.Yield(wire.Stored)
		return replay[T](committed.Data)
	}
	j.outcome = a.Complete(r)
	return result, nil
}

// hasCommitted reports whether the store is seen to hold the record of [Attempt.Commit].
func (a *Attempt) hasCommitted() bool {
	found, _ := a.terms.Store.Lookup(a.values, storage.Finish, a.target.Key) // a failure shows nothing
	a.mu.Lock()
	defer a.mu.Unlock()
	return bytes.Equal(found.Value, a.written)
}
