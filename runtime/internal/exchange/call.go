// Package exchange takes a request through the guard: it admits or refuses it, and
// judges what the handler's ending means for its key. It knows no router.
//
// A router's package drives each [Call]: it admits the request, runs the handler, ends
// the call, and then sends either the guard's answer or the handler's.
package exchange

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
	"github.com/idemgen/idemgen/runtime/internal/fingerprint"
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

var errNoSubject = errors.New("the subject is empty")

// A Source reads a request and its response, which are in a router's own types.
type Source interface {
	// Request reads the request, and leaves its body for the handler.
	Request() (fingerprint.Request, error)

	// SetSubject names the caller, before or after the body is read.
	SetSubject(subject string)

	// BodyFailure returns why the body, as far as it was read, cannot be had whole.
	BodyFailure() error

	// AcceptEncoding returns the values of that header of the request, joined by commas.
	AcceptEncoding() string

	// Header returns the response's header so far, sorted by name.
	Header() []wire.Field
}

// A Call is one request with a key, or with a fault in it, on its way through the guard.
type Call struct {
	// Set by NewCall.
	plan    *Plan
	source  Source
	key     Key
	attempt *attempt.Attempt
	strict  *strict // nil for a plain handler

	// Owned by the goroutine that serves the request: how Run has ended.
	failed, panicked bool

	// The rest is guarded by mu. Timeout middleware can run a strict handler, or an inner
	// guard, on a goroutine of its own. A call locks an outer one, and never the reverse.
	mu        sync.Mutex
	outcome   wire.Outcome
	answer    wire.Response // the guard's own, if its status is not 0
	before    []wire.Field  // the response's header before the handler ran
	host      *Call         // the outer guard's, if that holds the same key
	inner     innerCalls
	committed *Ending // the response that was last given to Commit
	finished  bool    // the outcome is reported
}

// innerCalls is what the guards inside a call have told it.
type innerCalls struct {
	refused       bool // one has refused the request
	stored, spent bool // one would store or spend the key that they share
	running       int  // how many share the key and have yet to finish
}

// NewCall returns the call for a request with ctx. That of a strict handler leaves the
// admission to [Strict].
func NewCall(ctx context.Context, p *Plan, source Source, key Key, isStrict bool) *Call {
	c := &Call{plan: p, source: source, key: key}
	if c.attempt = attempt.New(ctx, &p.Terms, c); isStrict {
		c.strict = &strict{}
	}
	return c
}

// Attempt implements [attempt.Holder].
func (c *Call) Attempt() *attempt.Attempt { return c.attempt }

// Context returns the handler's context.
func (c *Call) Context() context.Context { return c.attempt.Context() }

// EndContext ends the handler's context.
func (c *Call) EndContext() { c.attempt.EndContext() }

// Unguarded runs next for a request without a key.
func Unguarded(ctx context.Context, p *Plan, next func(context.Context) error) error {
	defer p.Observe(ctx, wire.Unguarded)
	return next(attempt.WithoutKey(ctx, &p.Terms))
}

// Admit checks the request and claims its key. Unless it reports that the handler is to
// run, the response is [Call.Answer]. A duplicate stops waiting for the first attempt
// when ctx ends.
func (c *Call) Admit(ctx context.Context, subject func() string) (run bool) {
	target, fault := c.target(subject)
	answer := attempt.Answer{Outcome: fault}
	if fault == "" {
		answer = c.claim(ctx, target)
	}
	// The host has the key, so going on without the store's word is no unguarded run.
	if answer.Host != nil && c.attempt.Join(answer.Host) != nil && !c.plan.Proceed {
		answer = attempt.Answer{Outcome: wire.StoreUnavailable}
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case answer.Host != nil:
		c.host = answer.Host.Holder().(*Call)
		c.host.hear(func(inner *innerCalls) { inner.running++ })
	case answer.Outcome == "":
	case answer.Outcome == wire.Replayed:
		if response, ok := c.readable(answer.Response); ok {
			c.outcome, c.answer = wire.Replayed, response
		} else {
			c.refuse(wire.ResponseUnavailable, 0)
		}
	case answer.Unchecked && c.plan.Proceed:
		c.outcome = wire.Proceeded
		c.attempt.Proceed()
	default:
		c.refuse(answer.Outcome, answer.RetryAfter)
	}
	return c.answer.Status == 0
}

// claim asks for the key. A record that seems another request's may have this one's
// unfolded fingerprint, which no body has as its own if the two differ.
func (c *Call) claim(ctx context.Context, target attempt.Target) attempt.Answer {
	answer := c.attempt.Claim(ctx, target)
	if answer.Outcome != wire.KeyReused {
		return answer
	}
	if request, err := c.source.Request(); err == nil {
		if sum, ok := request.UnfoldedSum(c.plan.Rules); ok && sum != target.Fingerprint {
			target.Fingerprint = sum
			return c.attempt.Claim(ctx, target)
		}
	}
	return answer
}

func (c *Call) target(subject func() string) (t attempt.Target, fault wire.Outcome) {
	p := c.plan
	if c.key.Fault != "" {
		return t, c.key.Fault
	}
	if t.Subject = subject(); t.Subject == "" {
		p.log("a request got 401; authenticate in middleware that runs before the guard, or return idempotency.Anonymous if the API has no callers", errNoSubject)
		return t, wire.SubjectMissing
	}
	c.source.SetSubject(t.Subject)
	request, err := c.source.Request()
	if err == nil {
		t.Fingerprint, err = request.Sum(&p.Rules)
	}
	if err != nil {
		return t, p.bodyFault(err)
	}
	if t.Text = c.key.Text; p.Key.Parts == nil {
		t.Key = record.RequestKey(p.Store.Prefix, t.Subject, p.Scope, t.Text)
	} else {
		t.Key = record.PartsKey(p.Store.Prefix, t.Subject, p.Scope, t.Text)
	}
	return t, ""
}

// refuse makes a refusal the guard's answer. The mutex is held.
func (c *Call) refuse(reason wire.Outcome, retryAfter time.Duration) {
	c.outcome, c.answer = reason, c.plan.refusal(reason, c.key.part, retryAfter)
	for outer := c.attempt.Outer(); outer != nil; outer = outer.Outer() {
		if call, ok := outer.Holder().(*Call); ok {
			call.hear(func(inner *innerCalls) { inner.refused = true })
		}
	}
}

// hear lets an inner call change what this one knows of it.
func (c *Call) hear(change func(*innerCalls)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.inner)
}

// Run calls the handler. However that ends, [Call.Overrules] comes next.
func (c *Call) Run(next func(context.Context) error) error {
	c.before = c.source.Header()
	c.failed, c.panicked = true, true
	defer c.notePanic()
	err := next(c.Context())
	c.failed, c.panicked = err != nil, false
	return err
}

// notePanic is deferred. It tells the attempt of a panic, which then goes on up.
func (c *Call) notePanic() {
	p := recover()
	if p == nil {
		return
	}
	if err, _ := p.(error); !errors.Is(err, http.ErrAbortHandler) {
		c.attempt.Acting().Panicked()
	}
	panic(p)
}

// Failed reports whether the handler has panicked or returned an error.
func (c *Call) Failed() bool { return c.failed }

// Overrules completes e with how the handler ended, and reports whether the response is
// [Call.Answer] after all. Otherwise it is the handler's, which needs [Call.Finish].
func (c *Call) Overrules(e *Ending) bool {
	e.failed, e.panicked = c.failed, c.panicked
	if c.strict != nil {
		if answers, running := c.endStrict(e); answers || running {
			return !running && !e.panicked
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.acting().Status().Foreign || e.Sent || e.Hijacked || e.panicked {
		return false
	}
	c.refuse(wire.KeyReused, 0)
	c.answer.Header = append(wire.AppendChanges(nil, c.source.Header(), c.before), c.answer.Header...)
	return true
}

// Answer finishes the call, and returns the guard's own response.
func (c *Call) Answer() wire.Response {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.answer
	if c.outcome == wire.Replayed {
		r.Header = append(c.replayHeader(r.Header), wire.Field{Name: c.plan.ReplayHeader, Value: "true"})
	}
	if undo := c.undoCoding(); undo != nil {
		r.Header = append(undo, r.Header...)
	}
	c.finish(&Ending{})
	return r
}

// acting returns the attempt that has the call's key, if any has. The mutex is held.
func (c *Call) acting() *attempt.Attempt {
	if c.host != nil {
		return c.host.attempt
	}
	return c.attempt
}
