package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// The refusals of [Do] and [Step], for [errors.Is]. After each, the function was
// not run.
var (
	// ErrInFlight reports that another attempt has the key. Try again later.
	ErrInFlight = storage.ErrInFlight

	// ErrKeyReused reports that the key was first used with another input, or by
	// another request. No retry helps.
	ErrKeyReused = attempt.ErrKeyReused

	// ErrSpent reports that an earlier attempt has run and left no result, or one
	// that no longer decodes. No retry helps.
	ErrSpent = attempt.ErrSpent

	// ErrStoreUnavailable reports that the key could not be checked. Try again later.
	ErrStoreUnavailable = attempt.ErrStoreUnavailable

	// ErrQuotaExceeded reports that the job's subject is over
	// [Config.MaxSubjectBytes]. Try again later.
	ErrQuotaExceeded = attempt.ErrQuotaExceeded
)

// A Job is a piece of work that may be asked for more than once, such as a
// queue's message.
type Job struct {
	// Name is the kind of work, such as "send-receipt", and is required. Each name
	// has its own keys, and is the [Event.Operation].
	Name string

	// Subject keeps the keys of different callers or tenants apart. It may be empty.
	Subject string

	// Key is any text but "", and is the same in every delivery.
	Key string

	// Input counts byte for byte: the key with another input gets [ErrKeyReused].
	Input []byte

	// TTL is how long the result is replayed, from its completion. The default is
	// 24 hours.
	TTL time.Duration

	// Resumable stores Subject, Key and Input until the job has finished, encrypted like
	// a record, so that [Resume] can finish it if nothing delivers it again. On a store
	// without Scan, such a job fails before it runs.
	Resumable bool
}

// Do runs work once for the job, and returns its result to every later call with
// replayed set.
//
// The result is stored as JSON, and the first caller too gets the decoded value.
// A type that cannot come back from JSON is an error before work runs. A value that
// cannot be stored, such as one that is too large, still reaches the first caller, and
// spends the key. If work returns an error or panics, a retry runs it again or, after
// [Keep], gets [ErrSpent]. A stored result that no longer decodes into T gives
// [ErrSpent], and never a second run.
//
// JSON methods on a pointer count wherever the value stands, so big.Int works by value.
// A number in an any comes back as a float64, or as a json.Number if it is an integer
// whose digits that would change. The values that cannot be stored include a NaN, a cycle,
// a channel in an any, a field that MarshalJSON writes and nothing reads, and a large
// integer that UnmarshalJSON rounds. A stored result that decodes is replayed even if
// its type would be refused.
//
// The context of work ends with ctx, and when another attempt has taken over the
// key. A result is stored all the same.
func Do[T any](ctx context.Context, guard *Guard, j Job, work func(context.Context) (T, error)) (result T, replayed bool, err error) {
	key, err := guard.jobKey(j)
	switch {
	case err != nil:
		return result, false, fmt.Errorf("idempotency: %w", err)
	case j.TTL != 0 && j.TTL < time.Millisecond:
		return result, false, fmt.Errorf("idempotency: Job.TTL is %v; use a millisecond or more, or 0 for 24 hours", j.TTL)
	}
	terms := guard.terms(j.Name, record.Result, min(cmp.Or(j.TTL, defaultTTL), forever))
	target := attempt.Target{Key: key, Text: j.Key, Subject: j.Subject, Fingerprint: sha256.Sum256(j.Input)}
	if j.Resumable {
		if err := guard.keeper.Store.CanScan(); err != nil {
			return result, false, fmt.Errorf("idempotency: nothing could resume the job: %w", err)
		}
		target.Job = &record.Job{Subject: j.Subject, Key: j.Key, TTL: terms.TTL, Input: j.Input}
	}
	return attempt.Do(ctx, &terms, target, guard.observer(j.Name), work)
}

// Resume finishes the resumable jobs of a name that have failed, or whose process has died.
// It runs until ctx ends, and then returns that error once its jobs have returned. Any number
// of instances may run it.
//
// At once, and then about every lease, it finds those jobs and does each as [Do] would, a few
// at a time. A job that fails again waits for a lease, and then twice as long each time, up
// to an hour. None is resumed later than its ttl from its first start, nor one that is
// spent, erased or forgotten. One that is running when ctx ends is cancelled, and left to
// the next Resume. Each attempt reaches [Config.Observe], and a panic is logged. An idle
// Resume costs the same however many keys are stored.
//
// A request that must not stay half done calls Do with its own [ID] as the job's key, the
// request as its input, and at least its own ttl.
func Resume[T any](ctx context.Context, guard *Guard, name string, work func(context.Context, Job) (T, error)) error {
	if _, err := guard.jobKey(Job{Name: name, Key: "any"}); err != nil {
		return fmt.Errorf("idempotency: %w", err)
	}
	if err := attempt.Storable[T](); err != nil {
		return err
	}
	return guard.keeper.Resume(ctx, name, func(target attempt.Target) {
		stored := target.Job
		job := Job{Name: name, Subject: stored.Subject, Key: stored.Key, Input: bytes.Clone(stored.Input), TTL: stored.TTL, Resumable: true}
		terms := guard.terms(name, record.Result, job.TTL)
		_, _, _ = attempt.Do(ctx, &terms, target, guard.observer(name), func(ctx context.Context) (T, error) { return work(ctx, job) }) // Observe has the outcome
	})
}

func (g *Guard) jobKey(j Job) (string, error) {
	switch {
	case g == nil || g.keeper == nil:
		return "", errors.New("the guard is nil or zero; pass one made by idempotency.New")
	case j.Name == "":
		return "", errors.New(`Job.Name is empty; name the kind of work, such as "send-receipt"`)
	case j.Key == "":
		return "", errors.New("Job.Key is empty; use what is the same in every delivery, such as the message's id")
	}
	g.unused.Stop()
	return record.JobKey(g.config.Prefix, j.Name, j.Subject, j.Key), nil
}

// Step runs a part of a request or job once across all its attempts. A retry
// after a failure or a crash gets the result of each step that has finished, and
// so resumes at the first that has not. Results and errors follow the rules of
// [Do]. On a request without a key, work just runs. On a context that has passed
// no guard and is not [Unguarded], Step fails.
//
// Steps are found by name, so they may run side by side, and a deploy may add or
// reorder them. A key can have 256. A name that is running or has succeeded in this
// attempt is an error, and so is a step inside a step. A step that is cut off between
// its effect and its result runs again, with the same [ID].
//
// Starting a step binds the key to this request or input for the ttl, so any other
// is refused before its handler starts. The attempt holds its key until each step that
// it started has returned, and starts none once it has failed or lost the key. If two
// attempts do run one step, both get the result that was stored first. If the store keeps
// an attempt from a step, only a 2xx of that attempt is stored, unless it runs at most once.
//
// A step in strict middleware, before the handler or after a replay, is an error. On a
// context from [context.WithoutCancel], a step that goes on after its request's answer is
// stored is not cancelled, and one that starts then just runs.
func Step[T any](ctx context.Context, name string, work func(context.Context) (T, error)) (T, error) {
	return attempt.Step(ctx, name, work, nil)
}

// StepOrRecover is a [Step] that asks before it runs again. It is for an effect that
// takes no key, such as a transfer at a bank that only offers a search.
//
// Whenever work has been started under this key and left no result, in this attempt or
// an earlier one, ask runs in its place. began is work's latest start, by the clock of
// the process that made it; asking does not move it. If ask reports done, its result is the
// step's. Otherwise work runs again. So while the effect may still be on its way, ask returns
// an error, which leaves the step in doubt. Both functions get the same [ID].
//
// On a request that runs unguarded because the store has failed, nothing can tell a
// retry from a first attempt, so StepOrRecover returns [ErrStoreUnavailable].
func StepOrRecover[T any](ctx context.Context, name string, work func(context.Context) (T, error), ask func(ctx context.Context, began time.Time) (result T, done bool, err error)) (T, error) {
	if ask == nil {
		var none T
		return none, fmt.Errorf("idempotency: step %q has no function to ask with; pass one, or use Step", name)
	}
	return attempt.Step(ctx, name, work, ask)
}
