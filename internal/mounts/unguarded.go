package mounts

import (
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// A proof shows that a server has no guard: each of its guarded operations ends
// in code that hands the request to nothing that might be one.
type proof struct {
	search
	request []types.Type // the router's parameters, with which every operation starts
	strict  *types.Func  // the constructor of the strict handler that was met, if any
	assumed map[value]bool
	read    map[*ssa.Function]bool // those without the request that have been read
}

func (p *program) newProof() *proof {
	pr := &proof{search: search{program: p}, assumed: make(map[value]bool), read: make(map[*ssa.Function]bool)}
	if server := p.generated.Scope().Lookup("ServerInterface"); server != nil && len(p.guarded.methods) > 0 {
		method, _, _ := types.LookupFieldOrMethod(server.Type(), true, nil, p.guarded.methods[0])
		params := method.(*types.Func).Signature().Params()
		pr.request = []types.Type{params.At(0).Type()}
		if hasMethod(pr.request[0], "WriteHeader") && params.Len() > 1 && params.At(1).Type().String() == "*net/http.Request" {
			pr.request = append(pr.request, params.At(1).Type())
		}
	}
	return pr
}

// unguarded reports whether v is certainly a server that guards none of these operations.
func (p *proof) unguarded(v value, operations ...string) bool {
	servers, ok := p.origins(v)
	return ok && p.allUnguarded(servers, operations)
}

func (p *proof) allUnguarded(servers []value, operations []string) bool {
	return len(servers) > 0 && all(servers, func(server value) bool {
		if p.assumed[server] { // a loop decorates it again and again
			return true
		}
		p.assumed[server] = true
		defer delete(p.assumed, server)
		switch x := server.Value.(type) {
		case *ssa.Call:
			if fn := calledFunc(x); fn != nil && p.isFunc(fn, "NewStrictHandler") {
				p.strict = fn
				return true
			}
		case *ssa.MakeInterface:
			return p.holdsNoGuard(value{x.X, server.in}, operations) && all(operations, func(name string) bool {
				selection := p.ssa.MethodSets.MethodSet(x.X.Type()).Lookup(nil, name)
				if selection == nil {
					return false
				}
				method := p.ssa.MethodValue(selection)
				return method != nil && p.keepsRequest(&frame{method, []ssa.Value{x.X}, server.in})
			})
		}
		return false
	})
}

// holdsNoGuard reports whether the servers in a decorator's fields are unguarded.
// Its methods may reach them in ways that keepsRequest does not see.
func (p *proof) holdsNoGuard(decorator value, operations []string) bool {
	fields, ok := pointee(decorator.Type()).Underlying().(*types.Struct)
	return !ok || all(slices.Collect(fields.Fields()), func(field *types.Var) bool {
		if !types.IsInterface(field.Type()) {
			return true
		}
		served := slices.DeleteFunc(slices.Clone(operations), func(name string) bool {
			method, _, _ := types.LookupFieldOrMethod(field.Type(), true, nil, name)
			return method == nil || !p.isHandler(method.Type().(*types.Signature))
		})
		return len(served) == 0 || p.unguardedField(decorator, field.Origin(), served)
	})
}

func (p *proof) unguardedField(holder value, field *types.Var, operations []string) bool {
	t := trail{search: &p.search, seen: make(map[value]bool)}
	return t.field(holder, field) && p.allUnguarded(t.found, operations)
}

// calledFunc returns nil for a call of anything but a named function or method.
func calledFunc(call *ssa.Call) *types.Func {
	if callee := call.Call.StaticCallee(); callee != nil {
		fn, _ := callee.Object().(*types.Func)
		return fn
	}
	return nil
}

// keepsRequest reports whether a call hands the request only to unguarded servers.
func (p *proof) keepsRequest(call *frame) bool {
	fn := call.fn
	if fn.Blocks == nil {
		return !p.takesRequest(fn.Signature) || all(call.args, func(arg ssa.Value) bool { return !p.mayServe(arg.Type(), 0) })
	}
	p.steps++
	p.depth++
	defer func() { p.depth-- }()
	if p.steps > maxSteps || p.depth > maxDepth {
		return false
	}
	// Only a function that gets the request can have another answer for another call.
	if !p.takesRequest(fn.Signature) && fn.Parent() == nil {
		if p.read[fn] {
			return true
		}
		p.read[fn] = true
		call = &frame{caller: anyCaller}
	}
	return all(fn.Blocks, func(block *ssa.BasicBlock) bool {
		return all(block.Instrs, func(instr ssa.Instruction) bool { return p.instructionKeepsRequest(instr, call) })
	})
}

func (p *proof) instructionKeepsRequest(instr ssa.Instruction, in *frame) bool {
	switch instr := instr.(type) {
	case *ssa.MakeClosure:
		fn := instr.Fn.(*ssa.Function)
		method, bound := fn.Object().(*types.Func)
		switch {
		case !bound:
			return p.keepsRequest(&frame{fn, nil, in})
		case types.IsInterface(instr.Bindings[0].Type()):
			return p.invocationKeepsRequest(value{instr.Bindings[0], in}, method)
		}
		declared := p.ssa.FuncValue(method)
		return declared != nil && p.keepsRequest(&frame{declared, instr.Bindings, in})
	case ssa.CallInstruction:
		call := instr.Common()
		switch callee := call.Value.(type) {
		case *ssa.Builtin, *ssa.MakeClosure:
			return true
		case *ssa.Function:
			return p.keepsRequest(&frame{callee, call.Args, in})
		}
		if call.IsInvoke() {
			return p.invocationKeepsRequest(value{call.Value, in}, call.Method)
		}
		return !p.isHandler(call.Signature())
	}
	return true
}

func (p *proof) invocationKeepsRequest(receiver value, method *types.Func) bool {
	if !p.isHandler(method.Signature()) {
		return true
	}
	return slices.Contains(p.guarded.methods, method.Name()) && p.unguarded(receiver, method.Name())
}

func (p *proof) takesRequest(sig *types.Signature) bool {
	params := slices.Collect(sig.Params().Variables())
	return all(p.request, func(t types.Type) bool {
		return slices.ContainsFunc(params, func(param *types.Var) bool { return types.Identical(param.Type(), t) })
	})
}

// isHandler tells a function that may serve the request from one that reads
// something of it, or reports an error.
func (p *proof) isHandler(sig *types.Signature) bool {
	isError := func(v *types.Var) bool { return types.Identical(v.Type(), types.Universe.Lookup("error").Type()) }
	return p.takesRequest(sig) && all(slices.Collect(sig.Results().Variables()), isError) &&
		!slices.ContainsFunc(slices.Collect(sig.Params().Variables()), isError)
}

// mayServe reports whether code that is not loaded could find a handler in a value of type t.
func (p *proof) mayServe(t types.Type, depth int) bool {
	const maxNesting = 5
	if depth > maxNesting || slices.ContainsFunc(p.request, func(r types.Type) bool { return types.Identical(r, t) }) {
		return false
	}
	switch t := t.Underlying().(type) {
	case *types.Signature:
		return p.isHandler(t)
	case *types.Interface:
		return slices.ContainsFunc(slices.Collect(t.Methods()), func(m *types.Func) bool { return p.isHandler(m.Signature()) })
	case *types.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f *types.Var) bool { return p.mayServe(f.Type(), depth+1) })
	case interface{ Elem() types.Type }:
		return p.mayServe(t.Elem(), depth+1)
	}
	return false
}
