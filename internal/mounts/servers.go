package mounts

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/ssa"
)

const wrapperType = "ServerInterfaceWrapper"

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
	var ends []ssa.Instruction
	for _, m := range mounts {
		ends = append(ends, m.Instruction)
	}
	guarded := func(w way) bool {
		_, unguarded := p.prove(mounts[slices.Index(ends, w.end())], w.frame())
		return !unguarded
	}

	var try func(m mount, w way)
	try = func(m mount, w way) {
		pr, unguarded := p.prove(m, w.frame())
		if !unguarded {
			for _, longer := range p.through(pr.needsCaller, w) {
				try(m, longer)
			}
			return
		}
		var at []token.Pos
		for _, call := range w[:len(w)-1] {
			at = append(at, call.Pos())
		}
		if variable, ok := m.server.(*ssa.Alloc); ok && m.wrapper && variable.Pos().IsValid() {
			at = append(at, variable.Pos())
		}
		at = append(at, m.Pos())
		if !p.linkedWith(at[0], byHand) && !p.hasAlternative(w, ends, guarded) {
			found = append(found, finding{at, p.advice(m, pr.strict, at[0], len(w) > 1)})
		}
	}
	for _, m := range mounts {
		try(m, way{m.Instruction})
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

// servedOgenServers returns the values of ogen's Server that serve requests outside
// tests. One that only finds routes does not, nor one that the guarded server may replace.
func (p *program) servedOgenServers() (served []ssa.Value) {
	var bare []*ssa.MakeInterface
	guarded := make(map[slot]bool)
	for _, instr := range p.instructions {
		switch x, ok := instr.(*ssa.MakeInterface); {
		case !ok || !hasMethod(x.Type(), "ServeHTTP") || p.inTestHelper(x.Parent().Pos()):
		case p.isType(x.X.Type(), "Server"):
			bare = append(bare, x)
		case p.isType(x.X.Type(), "IdempotentServer"):
			for _, user := range *x.Referrers() {
				for _, s := range assigned(user) {
					guarded[s] = true
				}
			}
		}
	}
	for _, x := range bare {
		if !all(*x.Referrers(), func(user ssa.Instruction) bool {
			return slices.ContainsFunc(assigned(user), func(s slot) bool { return guarded[s] })
		}) {
			served = append(served, x.X)
		}
	}
	for _, u := range p.uses {
		if p.isMethod(u.of, "Server") && u.of.Name() == "ServeHTTP" && len(u.args) > 0 && !p.inTestHelper(u.Parent().Pos()) {
			served = append(served, u.args[0])
		}
	}
	return served
}

// unguardedOgenServers returns the calls of ogen's NewServer whose result serves requests.
func (p *program) unguardedOgenServers() []finding {
	if !p.guarded.ogen {
		return nil
	}
	var guards []ssa.Instruction
	for _, u := range p.uses {
		if p.isFunc(u.of, "NewIdempotentServer") {
			guards = append(guards, u.Instruction)
		}
	}
	guarded := func(w way) bool { return slices.Contains(guards, w.end()) }
	var found []finding
	byHand := p.guardsByHand()
	for _, v := range p.servedOgenServers() {
		s := search{program: p}
		servers, _ := s.origins(value{v, anyCaller})
		for _, server := range servers {
			call, ok := server.Value.(*ssa.Call)
			if !ok || calledFunc(call) == nil || !p.isFunc(calledFunc(call), "NewServer") || p.linkedWith(call.Pos(), byHand) ||
				p.hasAlternative(way{call}, append([]ssa.Instruction{call}, guards...), guarded) {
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
