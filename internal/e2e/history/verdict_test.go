package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// Why a handler ran for a key that had run before.
const (
	reasonFailed = "the earlier attempt failed"
	reasonDied   = "the owner was killed"
	reasonSilent = "the owner was paused or cut off from the store"
	reasonLost   = "the store lost its data"
	reasonNone   = "unexplained"
)

// A verdict is what the check makes of a run.
type verdict struct {
	requests, jobs, keys, faults, runs int
	exposed                            int // the runs whose claim the model would let lapse
	answers, stepAnswers               map[answer]int
	situations                         map[string]int
	secondRuns                         map[string]int // by reason
	violations                         []violation
}

// A violation is a key that the model does not allow.
type violation struct {
	rule     string
	attempts []*attempt
	losses   []span
}

const (
	ruleOfKeys    = "no order of the attempts fits the key's states"
	ruleUndecided = "the search has found no order of the attempts in time"
)

// judge checks attempts, once every server has ended.
func (f *fleet) judge(attempts []*attempt) verdict {
	slices.SortFunc(attempts, func(a, b *attempt) int { return cmp.Compare(a.id, b.id) })
	for _, s := range f.servers {
		f.must(s.readJournal(attempts))
		s.silences = append(s.silences, f.outages...)
		slices.SortFunc(s.silences, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	}
	v := verdict{answers: map[answer]int{}, stepAnswers: map[answer]int{}, situations: map[string]int{}, secondRuns: map[string]int{}}
	for _, s := range situations {
		v.situations[s.name] = 0
	}
	histories, ids := map[key][]*attempt{}, stepIDs{}
	for _, a := range attempts {
		a.infer(f.overloads)
		v.count(a)
		histories[a.key] = append(histories[a.key], a)
	}
	v.keys = len(histories)
	for _, key := range slices.Sorted(maps.Keys(histories)) {
		history := histories[key]
		rule := brokenStepRule(history, f.losses, ids)
		switch search(history, f.losses) {
		case porcupine.Illegal:
			rule = ruleOfKeys
		case porcupine.Unknown:
			rule = ruleUndecided
		}
		if rule != "" {
			v.violations = append(v.violations, violation{rule, history, f.losses})
		}
		countSituations(v.situations, history)
		runs := slices.DeleteFunc(slices.Clone(history), func(a *attempt) bool { return a.runs == 0 })
		slices.SortFunc(runs, func(a, b *attempt) int { return cmp.Compare(a.ran, b.ran) })
		for i := 1; i < len(runs); i++ {
			v.secondRuns[explain(runs[i-1], runs[i], f.losses)]++
		}
	}
	return v
}

func (v *verdict) count(a *attempt) {
	v.requests++
	v.answers[a.answer]++
	v.runs += a.runs
	if a.key.isJob() {
		v.jobs++
	}
	if a.reason != "" {
		v.exposed++
	}
	for _, c := range a.calls {
		v.stepAnswers[c.answer]++
	}
}

// explain names the reason for a run after the one before it. The model decides
// whether the run was allowed; this only sorts the runs for the report.
func explain(before, run *attempt, losses []span) string {
	switch {
	case before.ended <= run.ran && !before.recorded() && before.ending(state{steps: before.early}).phase != finished:
		return reasonFailed
	case slices.ContainsFunc(losses, span{min(before.arrived, run.arrived), run.ran}.overlaps):
		return reasonLost
	case before.mayLapseBy(run.ran) && !before.kept():
		return before.reason
	case run.mayLapseBy(before.ran) && !run.kept(): // it claimed first, and stalled before its handler
		return run.reason
	default:
		return reasonNone
	}
}

func (v verdict) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%d requests (%d of them jobs), %d keys, %d faults, %d runs (%d exposed to a lapse), %d keys against the model\nanswers:\n",
		v.requests, v.jobs, v.keys, v.faults, v.runs, v.exposed, len(v.violations))
	writeCounts(&b, v.answers)
	b.WriteString("what handlers got from their steps:\n")
	writeCounts(&b, v.stepAnswers)
	b.WriteString("situations met:\n")
	writeCounts(&b, v.situations)
	b.WriteString("runs after the first of a key:\n")
	writeCounts(&b, v.secondRuns)
	return b.String()
}

func writeCounts[Name ~string](b *strings.Builder, counts map[Name]int) {
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(b, "%9d  %s\n", counts[name], name)
	}
}

// String lists the attempts on the key, with times from its first.
func (v violation) String() string {
	var b strings.Builder
	first, last := v.attempts[0], v.attempts[len(v.attempts)-1]
	since := func(then instant) string {
		if then == never {
			return "never"
		}
		return (then - first.sent).Round(time.Microsecond).String()
	}
	writeKeep := func(k keeping) {
		if k.calledBy(never) {
			fmt.Fprintf(&b, "; Keep %s to %s, ok: %v", since(k.from), since(k.to), k.ok)
		}
	}
	fmt.Fprintf(&b, "key %d (job: %v, replay all: %v): %s\n", first.key, first.key.isJob(), first.key.replaysAll(), v.rule)
	for _, a := range v.attempts {
		fmt.Fprintf(&b, "attempt %d to %s, amount %d, %s to %s: %s %d from attempt %d",
			a.id, a.server.Addr, a.amount, since(a.sent), since(a.answered), a.answer, a.status, a.source)
		if a.runs > 0 {
			fmt.Fprintf(&b, "; ran %s to %s, %s, outcome %q at %s", since(a.ran), since(a.ended), a.fate, a.outcome, since(cmp.Or(a.left, never)))
		}
		if writeKeep(a.keep); a.runs > 0 || a.abortive() {
			fmt.Fprintf(&b, "; settled by %s", since(a.settled))
		}
		if a.reason != "" {
			fmt.Fprintf(&b, "; may lapse from %s: %s", since(a.lapses), a.reason)
		}
		for _, c := range a.calls {
			fmt.Fprintf(&b, "\n\tstep %s %.8s, %s to %s: %s from attempt %d", c.step, c.ids, since(c.called), since(c.returned), c.answer, c.source)
			if c.asked != 0 {
				fmt.Fprintf(&b, "; asked at %s about %s: %s", since(c.asked), since(c.began), c.finding)
			}
			if c.ran != 0 {
				fmt.Fprintf(&b, "; ran %s to %s, exposed: %v", since(c.ran), since(c.ended), c.exposed)
			}
			writeKeep(c.keep)
		}
		b.WriteByte('\n')
	}
	for _, loss := range v.losses {
		if loss.overlaps(span{first.sent, last.answered}) {
			fmt.Fprintf(&b, "the store lost its data, %s to %s\n", since(loss.from), since(loss.to))
		}
	}
	return b.String()
}
