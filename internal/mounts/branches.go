package mounts

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// maxCalls is how many helpers deep a mount is traced to the caller that chose the server.
const maxCalls = 6

// A way is the calls that lead to an instruction, the outermost first, and then that instruction.
type way []ssa.Instruction

func (w way) end() ssa.Instruction { return w[len(w)-1] }

// frame returns the call during which w ends.
func (w way) frame() (in *frame) {
	for _, instr := range w[:len(w)-1] {
		call := instr.(ssa.CallInstruction).Common()
		in = &frame{call.StaticCallee(), call.Args, in}
	}
	return in
}

// through returns w with each call of fn in front of it, apart from those that serve tests.
func (p *program) through(fn *ssa.Function, w way) (longer []way) {
	for _, call := range p.callers[fn] {
		if len(w) <= maxCalls && !slices.Contains(w, ssa.Instruction(call)) && !p.inTestHelper(call.Pos()) {
			longer = append(longer, slices.Concat(way{call}, w))
		}
	}
	return longer
}

// hasAlternative reports whether the unguarded w is only taken in place of a branch
// that leads to a guard. That is one of ends, on a way for which guarded holds.
func (p *program) hasAlternative(w way, ends []ssa.Instruction, guarded func(way) bool) bool {
	var ways []way
	for _, end := range ends {
		ways = append(ways, way{end})
	}
	for i := 0; i < len(ways); i++ {
		ways = append(ways, p.through(ways[i][0].Parent(), ways[i])...)
	}
	var optional func(w way) bool
	optional = func(w way) bool {
		for i, fork := range w {
			guards := func(rest way) bool { return guarded(slices.Concat(w[:i], rest)) }
			for _, other := range ways {
				repeats := func(same way) bool { return same[0] == other[0] && same.end() == w.end() && !guards(same) }
				if exclusive(fork, other[0]) && guards(other) && !slices.ContainsFunc(ways, repeats) {
					return true
				}
			}
		}
		longer := p.through(w[0].Parent(), w)
		return len(longer) > 0 && all(longer, optional)
	}
	return optional(w)
}

// exclusive reports whether a function runs at most one of a and b.
func exclusive(a, b ssa.Instruction) bool {
	return a.Parent() == b.Parent() && !reaches(a.Block(), b.Block()) && !reaches(b.Block(), a.Block())
}

func reaches(from, to *ssa.BasicBlock) bool {
	seen := map[*ssa.BasicBlock]bool{from: true}
	for queue := []*ssa.BasicBlock{from}; len(queue) > 0; queue = queue[1:] {
		for _, next := range queue[0].Succs {
			if !seen[next] {
				seen[next] = true
				queue = append(queue, next)
			}
		}
	}
	return seen[to]
}

// A slot is a variable or a field. A field has a variable only if that is local.
type slot struct {
	variable ssa.Value
	field    *types.Var
}

// assigned returns the slots to which user gives the value that it uses.
func assigned(user ssa.Instruction) (slots []slot) {
	seen := make(map[ssa.Instruction]bool)
	for queue := []ssa.Instruction{user}; len(queue) > 0; queue = queue[1:] {
		if seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		switch x := queue[0].(type) {
		case *ssa.Phi:
			slots, queue = append(slots, slot{variable: x}), append(queue, *x.Referrers()...)
		case *ssa.Store:
			s := slot{variable: x.Addr}
			if address, ok := x.Addr.(*ssa.FieldAddr); ok {
				s = slot{field: fieldOf(address.X.Type(), address.Field)}
				if local, ok := address.X.(*ssa.Alloc); ok {
					s.variable = local
				}
			}
			slots = append(slots, s)
		}
	}
	return slots
}
