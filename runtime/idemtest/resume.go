package idemtest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	idempotency "github.com/idemgen/idemgen/runtime"
)

// expectResume retries a request whose response the guard has held back, and returns the
// answer that a repeat is to replay.
func (t *trial) expectResume(key string, first answer, before *rehearsal) (answer, error) {
	if !before.heldResponse() {
		return first, expectOwnIDs(before, nil)
	}
	retry, after, err := t.resume(key)
	switch {
	case err != nil:
		return retry, fmt.Errorf("in a retry with every step replayed, %w; a variable that a step's function sets is not set in such a retry", err)
	case retry.reason != "":
		return retry, fmt.Errorf("the repeat got %v, so %s", retry, t.explain(retry.reason))
	}
	if err := expectSameSteps(before, after); err != nil {
		return retry, err
	}
	if err := t.expectSameResponse(responsesOf(first, retry, before, after)); err != nil {
		return retry, err
	}
	return retry, expectOwnIDs(before, after)
}

// resume sends the retry. Like a client, it waits for a key that is in flight, since a step
// that has begun beside the first response holds that.
func (t *trial) resume(key string) (answer, *rehearsal, error) {
	for until := time.Now().Add(10 * time.Second); ; time.Sleep(20 * time.Millisecond) {
		r := rehearse(key, false)
		retry, err := t.send(key, "")
		if r.end(); retry.reason != idempotency.ReasonRequestInFlight || time.Now().After(until) {
			return retry, r, err
		}
	}
}

// responsesOf returns what to compare of two answers. Middleware outside the guard changes a
// replay's body too, so the bodies are those that the guard got, if it got both.
func responsesOf(first, retry answer, before, after *rehearsal) (response, response) {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	if after.hasBody {
		first.body, retry.body = before.body, after.body
	}
	return newResponse(first), newResponse(retry)
}

func (t *trial) expectSameResponse(first, retry response) error {
	places := t.mayDiffer.between(first, retry)
	if len(places) == 0 {
		return nil
	}
	causes := "a variable is set inside a step's function, which a replay skips: return it as the step's result\n" +
		"\tan id, a time or a random value is made outside a step: make it in one, and return it"
	if first.status != retry.status {
		causes = "a check outside the steps fails once a step has had its effect: move the check into that step\n" +
			"\tan effect outside the steps cannot happen twice: make it a step\n" +
			"\ta step's result could not be stored, which the guard logs: return a smaller one that JSON can hold\n\t" + causes
	}
	return fmt.Errorf("the handler cannot resume: a retry with every step replayed differs in %s\n\tfirst: %v\n\tretry: %v\n"+
		"the likely causes:\n\t%s\nif the difference is right, as with the current time, say so with idemtest.MayDiffer",
		strings.Join(places, ", "), first, retry, causes)
}

// expectSameSteps fails if the retry has run a step in place of one that it should have replayed.
func expectSameSteps(before, after *rehearsal) error {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	missed := slices.IndexFunc(before.steps, func(s *step) bool {
		again := after.find(s.key)
		return s.ran && s.succeeded && (again == nil || again.ran)
	})
	ran := slices.IndexFunc(after.steps, func(s *step) bool { return s.ran })
	if missed < 0 || ran < 0 {
		return nil
	}
	return fmt.Errorf("the handler cannot resume: a retry ran step %q and did not replay step %q, so an effect happens twice; "+
		"give each step the same name and each job the same key in every attempt, have subject return the same id each time, "+
		"and make one guard for all requests", after.steps[ran].name, before.steps[missed].name)
}

// expectOwnIDs fails if an outer ID was taken while only steps ran that never took their own.
// Code beside the steps may have taken it, but that does so in the retry too, if there is one.
func expectOwnIDs(before, after *rehearsal) error {
	rehearsals.mu.Lock()
	defer rehearsals.mu.Unlock()
	if after != nil && len(after.outerIDs) >= len(before.outerIDs) {
		return nil
	}
	for _, running := range before.outerIDs {
		if len(running) == 0 || slices.ContainsFunc(running, func(s *step) bool { return s.tookID || s.running }) {
			continue
		}
		var names []string
		for _, s := range running {
			names = append(names, fmt.Sprintf("%q", s.name))
		}
		return fmt.Errorf("step %s takes idempotency.ID from the outer context and never from its own, so it shares that id with every other step, "+
			"and a service that gets it twice drops the second effect; use the context that the step's function is given, "+
			"or if the outer id is meant, take it before the step starts", strings.Join(names, " or "))
	}
	return nil
}
