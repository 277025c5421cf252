package history

import "slices"

// A finding is what the asking function of StepOrRecover says of the work.
type finding string

const (
	done    finding = "done"
	notDone finding = "not done"
	inDoubt finding = "in doubt"
)

// A call is one call of a step, and all that is known of it. What did not happen has
// the time 0.
type call struct {
	attempt *attempt
	step    string

	called, asked, ran instant
	ended              instant // when the last of its functions returned, or never
	returned           instant // or never

	began   instant // what the asking function was given
	finding finding
	ids     []string // what ID gave each function
	runs    int
	fails   bool // the work returns an error
	keep    keeping

	answer answer
	source int // the id of the attempt that made the result

	// Its server may have lost the key before the result was stored.
	exposed bool
}

// hasResult reports whether the handler got a result.
func (c *call) hasResult() bool { return c.answer == fresh || c.answer == replayed }

// madeResult reports whether one of the call's functions returned a result.
func (c *call) madeResult() bool {
	return c.finding == done || c.ran != 0 && !c.fails && c.ended != never
}

// mayHaveStarted reports whether the key may say that this call started the work.
func (c *call) mayHaveStarted() bool {
	return c.ran != 0 || !c.hasResult() && c.answer != spent && c.finding != done && c.finding != inDoubt
}

// start is the span in which the call started its work, if it did.
func (c *call) start() span {
	s := span{max(c.called, c.asked) - rounding, c.ran}
	if c.ran == 0 {
		s.to = c.returned
	}
	return s
}

// A stepHistory is the calls of one step by one request under one key.
type stepHistory struct {
	calls  []*call
	losses []span
}

// knows reports whether the store has lost nothing from the start of the two calls'
// attempts to their last use of it, so that c must take the other into account.
func (h stepHistory) knows(c, other *call) bool {
	last := func(c *call) instant {
		if c.returned == never {
			return max(c.called, c.asked, c.ran)
		}
		return c.returned
	}
	return !slices.ContainsFunc(h.losses, span{min(c.attempt.arrived, other.attempt.arrived), max(last(c), last(other))}.overlaps)
}

// some reports whether a call besides c satisfies f.
func (h stepHistory) some(c *call, f func(*call) bool) bool {
	return slices.ContainsFunc(h.calls, func(other *call) bool { return other != c && f(other) })
}

// someKnown is some among the calls that c knows of.
func (h stepHistory) someKnown(c *call, f func(*call) bool) bool {
	return h.some(c, func(other *call) bool { return f(other) && h.knows(c, other) })
}

// maker returns the call that made the result which c returned, or nil.
func (h stepHistory) maker(c *call) *call {
	for _, other := range h.calls {
		if other.attempt.id == c.source && other.madeResult() && other.ended <= c.returned {
			return other
		}
	}
	return nil
}

// What can be wrong with a key's steps.
const (
	ruleMisfit       = "a step's answer does not fit what ran"
	ruleRerun        = "a step ran again after its result"
	ruleRerunKept    = "a kept step ran again"
	ruleSpentWrongly = "a step is spent without a kept attempt or a lost result"
	ruleLoser        = "a step returned a result that does not stand"
	ruleUnasked      = "a step ran again without asking"
	ruleAskedWrongly = "a step asked about a start that was not the latest"
	ruleSharedID     = "two steps or two requests share an id"
	ruleNewID        = "a step's id changed"
)

// stepRules say what no call may do. Who may start a step is for the key's model.
var stepRules = []struct {
	name   string
	broken func(stepHistory, *call) bool
}{
	{ruleMisfit, stepHistory.incoherent},
	{ruleRerun, stepHistory.repeatsResult},
	{ruleRerunKept, stepHistory.repeatsKept},
	{ruleSpentWrongly, stepHistory.spentWrongly},
	{ruleLoser, stepHistory.returnsLoser},
	{ruleUnasked, stepHistory.skipsAsking},
	{ruleAskedWrongly, stepHistory.asksWrongly},
}

func (h stepHistory) incoherent(c *call) bool {
	switch {
	case c.runs > 1, c.answer == garbled, c.ran != 0 && c.asked != 0 && c.finding != notDone:
		return true
	case c.answer == reused: // another request has the key only if the store lost it
		return h.knows(c, c)
	default:
		return c.hasResult() && h.maker(c) == nil
	}
}

func (h stepHistory) repeatsResult(c *call) bool {
	return (c.ran != 0 || c.asked != 0) && h.someKnown(c, func(b *call) bool {
		return b.answer == replayed && b.returned < c.called ||
			b.ran != 0 && b.madeResult() && !b.exposed && b.ran < c.called ||
			b.madeResult() && !b.exposed && b.attempt.reason == "" && b.ended < c.called
	})
}

func (h stepHistory) repeatsKept(c *call) bool {
	return c.ran != 0 && h.someKnown(c, func(b *call) bool { return b.keep.ok && b.ran < c.called })
}

// spentWrongly allows for a key that outlives a result: an attempt that is running when
// the store loses its data writes its claim again, and not its results.
func (h stepHistory) spentWrongly(c *call) bool {
	return c.answer == spent && !h.some(c, func(b *call) bool {
		return b.keep.calledBy(c.returned) && (b.fails || b.exposed) ||
			(b.keep.calledBy(c.returned) || b.madeResult() && b.ended < c.returned) && !h.knows(c, b)
	})
}

// returnsLoser allows two results for one reason: the store did not take the first,
// which was returned before any other was begun. A result from before a loss of data may
// also land after it, when nothing tells a later run that it is on its way.
func (h stepHistory) returnsLoser(c *call) bool {
	unstored := func(first, second *call) bool {
		maker := h.maker(second)
		return first.answer == fresh && first.exposed && maker != nil && first.ended <= max(maker.asked, maker.ran)
	}
	landedLate := func(replay, run *call) bool {
		maker := h.maker(replay)
		return run.answer == fresh && run.exposed && maker != nil && maker.exposed && !h.knows(run, maker)
	}
	return c.hasResult() && h.someKnown(c, func(b *call) bool {
		return b.hasResult() && b.source != c.source && !landedLate(b, c) && !landedLate(c, b) && !unstored(b, c) && !unstored(c, b)
	})
}

func (h stepHistory) skipsAsking(c *call) bool {
	return c.step == askingStep && c.ran != 0 && c.asked == 0 &&
		h.someKnown(c, func(b *call) bool { return b.ran != 0 && b.ran < c.called })
}

func (h stepHistory) asksWrongly(c *call) bool {
	if c.asked == 0 {
		return false
	}
	started := h.some(c, func(b *call) bool { return b.mayHaveStarted() && b.start().overlaps(span{c.began, c.began}) })
	// An attempt that has lost its key knows nothing of those that came after it.
	return !started || h.someKnown(c, func(b *call) bool {
		return b.ran != 0 && b.ran < c.called && c.began < b.start().from && (b.ran < c.attempt.arrived || b.attempt == c.attempt)
	})
}

// A purpose is what a step's id stands for.
type purpose struct {
	key    key
	amount int
	step   string
}

func (c *call) purpose() purpose { return purpose{c.attempt.key, c.attempt.amount, c.step} }

// stepIDs holds the ids of all keys' steps.
type stepIDs map[string]purpose

// brokenStepRule returns a rule that the steps of one key's attempts break, or "".
// It adds their ids to seen.
func brokenStepRule(attempts []*attempt, losses []span, seen stepIDs) string {
	steps, ids := map[purpose][]*call{}, map[purpose]string{}
	for _, a := range attempts {
		for _, c := range a.calls {
			p := c.purpose()
			steps[p] = append(steps[p], c)
			for _, id := range c.ids {
				if other, ok := seen[id]; ok && other != p {
					return ruleSharedID
				}
				if other, ok := ids[p]; ok && other != id {
					return ruleNewID
				}
				seen[id], ids[p] = p, id
			}
		}
	}
	for _, rule := range stepRules {
		for _, calls := range steps {
			if slices.ContainsFunc(calls, func(c *call) bool { return rule.broken(stepHistory{calls, losses}, c) }) {
				return rule.name
			}
		}
	}
	return ""
}
