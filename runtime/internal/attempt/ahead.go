package attempt

import (
	"github.com/idemgen/idemgen/runtime/internal/record"
	"github.com/idemgen/idemgen/runtime/internal/storage"
)

// A readAhead has the results of a resumed attempt's finished steps, which it reads side by
// side since it is about to replay them all. The holder of the attempt's turn owns it.
type readAhead struct {
	found  map[string]*storage.Found // by name; nil for one that has been handed out
	failed bool                      // perhaps they are too large to come together
}

// lookupAhead is [StepRun.lookup] for a step that its key's claim shows as finished.
func (s *StepRun) lookupAhead(claim *record.Record) ([]byte, error) {
	a := s.attempt
	var found *storage.Found
	err := a.inTurn(s.ctx, func() error {
		ahead := &a.steps.ahead
		if _, read := ahead.found[s.name]; !read && !ahead.failed {
			ahead.failed = s.readAhead(claim) != nil
		}
		if found = ahead.found[s.name]; found != nil {
			ahead.found[s.name] = nil
			return nil
		}
		return s.ctx.Err()
	})
	switch {
	case err != nil:
		return nil, err
	case found == nil || found.Kind != record.Result:
		return s.lookup()
	}
	return s.read(found)
}

// readAhead reads the step's result with the next that are unread, if there are any.
func (s *StepRun) readAhead(claim *record.Record) error {
	a := s.attempt
	ahead, steps := &a.steps.ahead, []record.Step{*s.earlier}
	a.mu.Lock()
	for _, step := range a.claim.Steps.Started {
		_, read := ahead.found[step.Name]
		run := a.steps.taken[step.Name]
		if step.Finished && !read && (run == nil || run != s && !run.succeeded) && len(steps) < lookupsAtOnce {
			steps = append(steps, step)
		}
	}
	a.mu.Unlock()
	if len(steps) == 1 {
		return nil
	}
	if ahead.found == nil {
		ahead.found = map[string]*storage.Found{}
	}
	results, err := a.terms.results(a.values, a.target.Key, claim, steps)
	for i, found := range results {
		ahead.found[steps[i].Name] = &found
	}
	return err
}
