package mounts

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

const (
	wrapperType = "ServerInterfaceWrapper"

	// maxCalls is how many helpers deep a mount is traced to the caller that chose the server.
	maxCalls = 6
)

// A mount puts oapi-codegen's server on a router.
type mount struct {
	use
	server  ssa.Value
	wrapper bool // server is a ServerInterfaceWrapper, of which one method is routed
}

func (p *program) mounts() []mount {
	var list []mount
	for _, u := range p.uses {
		switch {
		case p.fileAt(u.Pos()) == nil || len(u.args) == 0:
		case p.isFunc(u.of, "Handler") || p.isFunc(u.of, "RegisterHandlers"):
			if i := slices.IndexFunc(u.args, func(arg ssa.Value) bool { return p.isType(arg.Type(), "ServerInterface") }); i >= 0 {
				list = append(list, mount{use: u, server: u.args[i]})
			}
		case p.isMethod(u.of, wrapperType) && slices.Contains(p.guarded.methods, u.of.Name()):
			list = append(list, mount{use: u, server: u.args[0], wrapper: true})
		}
	}
	return list
}

// prove reports whether m is certainly unguarded, during a call.
func (p *program) prove(m mount, in *frame) (*proof, bool) {
	pr := p.newProof()
	if !m.wrapper {
		return pr, pr.unguarded(value{m.server, in}, p.guarded.methods...)
	}
	obj, _, _ := types.LookupFieldOrMethod(m.server.Type(), true, nil, "Handler")
	handler, _ := obj.(*types.Var)
	return pr, pr.unguardedField(value{m.server, in}, handler, []string{m.of.Name()})
}

// unguardedServers returns the mounts of oapi-codegen's server that have no guard.
func (p *program) unguardedServers() []finding {
	if len(p.guarded.methods) == 0 {
		return nil
	}
	var found []finding
	mounts, byHand := p.mounts(), p.guardsByHand()

	// try proves m for the calls that lead to it, the outermost first.
	var try func(m mount, calls []ssa.CallInstruction)
	try = func(m mount, calls []ssa.CallInstruction) {
		var (
			in *frame
			at []token.Pos
		)
		for _, call := range calls {
			in = &frame{call.Common().StaticCallee(), call.Common().Args, in}
			at = append(at, call.Pos())
		}
		pr, unguarded := p.prove(m, in)
		if !unguarded {
			for _, call := range p.callers[pr.needsCaller] {
				if len(calls) < maxCalls && !slices.Contains(calls, call) {
					try(m, append([]ssa.CallInstruction{call}, calls...))
				}
			}
			return
		}
		if variable, ok := m.server.(*ssa.Alloc); ok && m.wrapper && variable.Pos().IsValid() {
			at = append(at, variable.Pos())
		}
		at = append(at, m.Pos())
		hasAlternative := slices.ContainsFunc(mounts, func(other mount) bool {
			if !exclusive(m, other) {
				return false
			}
			_, unguarded := p.prove(other, in)
			return !unguarded
		})
		if !hasAlternative && !p.linkedWith(at[0], byHand) {
			found = append(found, finding{at, p.advice(m, pr.strict, at[0], len(calls) > 0)})
		}
	}
	for _, m := range mounts {
		try(m, nil)
	}
	return found
}

// advice says what to write instead of m, to the code at pos.
func (p *program) advice(m mount, strict *types.Func, pos token.Pos, indirect bool) string {
	guarded := p.qualified("WithIdempotency", pos) + "(server, guard, subject)"
	switch {
	case strict == nil:
	case strings.HasSuffix(strict.Name(), "WithOptions"):
		guarded = p.qualified("NewIdempotentStrictHandlerWithOptions", pos) + "(server, middlewares, guard, subject, options)"
	default:
		guarded = p.qualified("NewIdempotentStrictHandler", pos) + "(server, middlewares, guard, subject)"
	}
	name, code := p.qualified(wrapperType, pos), "{Handler: "+guarded+"}"
	if !m.wrapper {
		var args []string
		for param := range m.of.Signature().Params().Variables() {
			if p.isType(param.Type(), "ServerInterface") {
				args = append(args, guarded)
			} else {
				args = append(args, param.Name())
			}
		}
		name, code = p.qualified(m.of.Name(), pos), "("+strings.Join(args, ", ")+")"
	}
	if indirect {
		return fmt.Sprintf("this call has %s at %s mount the server without the guard, so a retry runs again; give it %s", name, p.position(m.Pos()), guarded)
	}
	return fmt.Sprintf("%s mounts the server without the guard, so a retry runs again; write %[1]s%s", name, code)
}

// unguardedOgenServers returns the calls of ogen's NewServer whose result serves
// requests. One that only finds routes is no mount.
func (p *program) unguardedOgenServers() []finding {
	if !p.guarded.ogen {
		return nil
	}
	var served []ssa.Value
	for _, instr := range p.instructions {
		if x, ok := instr.(*ssa.MakeInterface); ok && p.isType(x.X.Type(), "Server") && hasMethod(x.Type(), "ServeHTTP") {
			served = append(served, x.X)
		}
	}
	for _, u := range p.uses {
		if p.isMethod(u.of, "Server") && u.of.Name() == "ServeHTTP" && len(u.args) > 0 {
			served = append(served, u.args[0])
		}
	}
	var found []finding
	byHand := p.guardsByHand()
	for _, v := range served {
		s := search{program: p}
		servers, _ := s.origins(value{v, anyCaller})
		for _, server := range servers {
			call, ok := server.Value.(*ssa.Call)
			if !ok || calledFunc(call) == nil || !p.isFunc(calledFunc(call), "NewServer") || p.linkedWith(call.Pos(), byHand) ||
				slices.ContainsFunc(p.uses, func(u use) bool { return p.isFunc(u.of, "NewIdempotentServer") && exclusive(call, u) }) {
				continue
			}
			var handlers []string
			for param := range call.Call.Signature().Params().Variables() {
				handlers = append(handlers, param.Name())
			}
			found = append(found, finding{[]token.Pos{call.Pos()}, fmt.Sprintf("%s makes a server without the guard, so a retry runs again; write %s(%s, guard, subject, opts...)",
				p.qualified("NewServer", call.Pos()), p.qualified("NewIdempotentServer", call.Pos()), strings.Join(handlers[:len(handlers)-1], ", "))})
		}
	}
	return found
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
