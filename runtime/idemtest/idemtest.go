// Package idemtest proves, in a service's own tests, that its operations are guarded,
// and that its handlers can resume.
//
// A server that nobody wrapped compiles, serves, and runs every retry again. One
// call of [Verify] catches that, and whatever else keeps a key from its guard.
package idemtest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// Verify fails t unless handler guards each operation of policies, which come from
// the generated IdempotentPolicies. Pass the handler that the service really
// serves, with all its middleware, and for each operation a request that succeeds.
// Each failure names the operation, the likely cause, and what to do.
//
// Verify sends each request with a fresh UUID wherever its policy has the key, in
// place of any that is there; a key that is a JSON integer gets a fresh integer. It
// then expects
//
//   - a replay when the request is repeated,
//   - a 422 when a query parameter is added, and
//   - any 400 without the key, where one is required.
//
// Where a request takes steps, itself or in a job, Verify first rehearses a resume. The
// handler runs to its end, the guard holds that response back, and a retry with every step
// replayed must give the same status, body and Location, except where [MayDiffer] allows.
// So each step runs once and the code outside them twice, as after a crash. JSON is
// compared by value, and Config.Observe gets the outcome released before stored. No client
// can turn a rehearsal on.
//
// Nothing is rehearsed in another process, under ReplayAll, after CompleteTx or a Keep outside
// a step, or if a step has failed or is still running. A job that took steps before that point
// stays unfinished in the test's store. In its own process, Verify also fails for a step that
// takes ID from an outer context and never from its own.
//
// Of a key of several parts, the fresh value goes into each that the request leaves out. If it
// has them all, the value goes into the first that is no boolean, and the others stay.
//
// A request belongs to the operation whose path template matches the end of its
// path, so paths may have a prefix. It reaches handler over a connection on
// loopback, whatever host it names, and keeps its Host, RemoteAddr, TLS state and
// context values. For fiber, pass adaptor.FiberApp(app). If requests are signed,
// wrap handler in one that signs them, since Verify changes them.
func Verify(t testing.TB, handler http.Handler, policies []idempotency.Policy, requests ...*http.Request) {
	t.Helper()
	for _, err := range verify(handler, policies, requests) {
		t.Errorf("idemtest: %v", err)
	}
}

func verify(handler http.Handler, policies []idempotency.Policy, requests []*http.Request) (failures []error) {
	switch {
	case handler == nil:
		return []error{errors.New("the handler is nil; pass the one that the service serves")}
	case len(policies) == 0:
		return []error{errors.New("there are no policies; annotate an operation with x-idempotent, run go generate, and pass IdempotentPolicies()")}
	case slices.ContainsFunc(requests, func(r *http.Request) bool { return r == nil || r.URL == nil }):
		return []error{errors.New("a request is nil or has no URL; make each with httptest.NewRequest")}
	}
	routes, err := newRoutes(policies)
	if err != nil {
		return []error{err}
	}
	owners := assign(routes, requests)
	for i, r := range requests {
		if owners[i] < 0 {
			failures = append(failures, fmt.Errorf("%s %s: no guarded operation has this method and path; "+
				"correct the request, or annotate its operation with x-idempotent and run go generate", method(r), r.URL.EscapedPath()))
		} else if err := try(handler, policies[owners[i]], r); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", policies[owners[i]].Operation, err))
		}
	}
	for i, policy := range policies {
		if !slices.Contains(owners, i) {
			failures = append(failures, fmt.Errorf("%s: the operation has no request, so nothing shows that it is guarded; "+
				"pass Verify one that succeeds", policy.Operation))
		}
	}
	return failures
}

// try returns the first thing that is wrong with an operation. What follows would
// only repeat its cause.
func try(handler http.Handler, policy idempotency.Policy, r *http.Request) error {
	policy.ReplayHeader = cmp.Or(policy.ReplayHeader, "Idempotent-Replayed")
	t, err := newTrial(handler, policy, r)
	if err != nil {
		return err
	}
	key := newUUID()
	if err := t.expectReplay(key); err != nil {
		return err
	}
	if err := t.expectReuseRefused(key); err != nil {
		return err
	}
	if policy.Required {
		return t.expectKeyRequired()
	}
	return nil
}

func (t *trial) expectReplay(key string) error {
	rehearsal := rehearse(key, true)
	defer rehearsal.end()
	first, err := t.send(key, "")
	switch {
	case err != nil:
		return err
	case first.replayed || first.reason == idempotency.ReasonKeyReused:
		return fmt.Errorf("a request with a fresh key got %v, so the guard saw an old key; "+
			"remove the middleware or proxy that overwrites %s", first, t.place())
	case first.reason != "":
		return fmt.Errorf("the request got %v, so %s", first, t.explain(first.reason))
	}
	if first, err = t.expectResume(key, first, rehearsal); err != nil {
		return err
	}
	repeat, err := t.send(key, "")
	switch {
	case err != nil:
		return err
	case repeat.reason != "":
		return fmt.Errorf("the repeat got %v, so %s", repeat, t.explain(repeat.reason))
	case !repeat.replayed:
		return fmt.Errorf("the repeat was not replayed: %s", t.explainNoReplay(first))
	case repeat.status != first.status:
		return fmt.Errorf("the request got %v and its repeat %v, so middleware outside the guard changes the answer; "+
			"have it treat both alike", first, repeat)
	}
	return nil
}

func (t *trial) expectReuseRefused(key string) error {
	name := "idemtest"
	for slices.Contains(t.parts, idempotency.KeyPart{Query: name}) || slices.Contains(t.policy.IgnoreQuery, name) {
		name += "_"
	}
	changed, err := t.send(key, name+"="+newUUID())
	switch {
	case err != nil || changed.status == http.StatusUnprocessableEntity:
		return err
	case changed.replayed:
		return fmt.Errorf("a different request with the same key got %v, not a 422, so its query did not reach the guard; "+
			"have middleware and proxies pass the whole query on", changed)
	}
	return fmt.Errorf("the same key with the query parameter %q added got %v, not a 422, so something answered before the guard; "+
		"let that parameter through, and if requests are signed, wrap the handler in a signer", name, changed)
}

func (t *trial) expectKeyRequired() error {
	for _, part := range t.parts {
		keyless, err := t.send(newUUID(), "", part)
		if err != nil {
			return err
		}
		if keyless.status != http.StatusBadRequest {
			return fmt.Errorf("a request without a key got %v, not a 400, so the mounted guard does not require one, or something in front of it supplies %s or answers first; "+
				"mount the wrapper that was generated with these policies, and let such a request reach it unchanged", keyless, placeOf(part))
		}
	}
	return nil
}

// explain gives the likely cause of a refusal, and its remedy.
func (t *trial) explain(reason string) string {
	switch reason {
	case idempotency.ReasonKeyMissing:
		return "the key did not reach the guard; have each proxy and middleware in front of it pass on " + t.place()
	case idempotency.ReasonKeyInvalid:
		return "the key was changed or repeated on its way to the guard; have it arrive once, as it was sent, in " + t.place()
	case idempotency.ReasonSubjectMissing:
		return "the subject was empty; authenticate in middleware that runs before the guard, have subject read what it sets, and give the request credentials"
	case idempotency.ReasonRequestUnreadable:
		return "middleware read the body before the guard, or it is still compressed; have the middleware put the plain body back"
	case idempotency.ReasonRequestTooLarge:
		return "the body is over a limit; send a smaller one, or raise Config.MaxRequestBytes"
	case idempotency.ReasonStoreUnavailable:
		return "the guard cannot use its store; start the store for this test, or use idempotency.NewMemoryStore"
	case idempotency.ReasonKeyReused:
		return "something in front of the guard changes the request each time; list what it changes under ignore, or take it out of headers, in x-idempotent"
	case idempotency.ReasonRequestInFlight:
		return "the first request outlived its answer; raise the timeout of the middleware or proxy that answered for it"
	case idempotency.ReasonResponseUnavailable:
		return "the operation is guarded, but its response was not kept; use a request that is answered without an error or a hijack, within Config.MaxResponseBytes"
	}
	return "the guard refused it; change the request or the guard's Config so that it succeeds"
}

// explainNoReplay gives the likely cause of a second run, and its remedy. Only a
// guard that sees the key calls an overlong one invalid, which tells the causes apart.
func (t *trial) explainNoReplay(first answer) string {
	probe, err := t.send(strings.Repeat("k", 256), "")
	guarded := err == nil && probe.reason == idempotency.ReasonKeyInvalid
	switch {
	case guarded && first.status >= 300:
		return fmt.Sprintf("the first answer was %v, which the guard did not store; use a request that succeeds", first)
	case guarded:
		return "a guard sees the key, but did not find the first response; make one guard for all requests, or give all one store that is running, " +
			"have subject return the same id each time, and let the " + t.policy.ReplayHeader + " header through to the client"
	case first.status >= 400:
		return fmt.Sprintf("the request got %v and met no guard; give it the path, credentials and body with which it succeeds", first)
	}
	return "no guard saw the key, so the server is not wrapped, the router has another instance than the wrapped one, or a proxy drops the key; " +
		"serve what WithIdempotency, NewIdempotentStrictHandler, NewIdempotentRoutes or NewIdempotentServer returns, and pass on " + t.place()
}
