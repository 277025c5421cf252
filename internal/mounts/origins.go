package mounts

import (
	"go/token"
	"go/types"

	"golang.org/x/tools/go/ssa"
)

// maxSteps and maxDepth end a search in recursive or tangled code, as uncertain.
const (
	maxSteps = 200_000
	maxDepth = 200
)

// A frame is one call, which gives a function's parameters their values. Beyond
// the outermost frame is nil, where the caller is still to be chosen, or anyCaller.
type frame struct {
	fn     *ssa.Function
	args   []ssa.Value // values in caller; the last ones may be missing
	caller *frame
}

// anyCaller gives a parameter the arguments of all its function's calls.
var anyCaller = new(frame)

// A value is an SSA value during a call.
type value struct {
	ssa.Value
	in *frame
}

// A search follows values back to where they were made.
type search struct {
	*program
	steps, depth int
	needsCaller  *ssa.Function // the answer may be certain for one call of this
}

// origins returns all that v can be, apart from nil: what is left after looking
// through variables, fields, parameters and the user's functions. ok is false if
// there may be more.
func (s *search) origins(v value) (found []value, ok bool) {
	t := trail{search: s, seen: make(map[value]bool)}
	ok = t.follow(v)
	return t.found, ok
}

// A trail is the state of one call of origins. Its methods report whether they
// have found all that there is.
type trail struct {
	*search
	seen  map[value]bool
	found []value
}

func (t *trail) follow(v value) bool {
	if t.seen[v] {
		return true
	}
	t.seen[v] = true
	t.steps++
	t.depth++
	defer func() { t.depth-- }()
	if t.steps > maxSteps || t.depth > maxDepth {
		return false
	}
	switch x := v.Value.(type) {
	case *ssa.Const:
		if x.IsNil() {
			return true
		}
	case *ssa.Phi:
		return all(x.Edges, func(edge ssa.Value) bool { return t.follow(value{edge, v.in}) })
	case *ssa.ChangeInterface:
		return t.follow(value{x.X, v.in})
	case *ssa.ChangeType:
		return t.follow(value{x.X, v.in})
	case *ssa.TypeAssert:
		if types.IsInterface(x.AssertedType) {
			return t.follow(value{x.X, v.in})
		}
	case *ssa.Parameter:
		return t.parameter(x, v.in)
	case *ssa.FreeVar:
		closure := t.closures[x.Parent()]
		for i, free := range x.Parent().FreeVars {
			if free == x && closure != nil {
				return t.follow(value{closure.Bindings[i], v.in})
			}
		}
		return false
	case *ssa.Call:
		return t.result(x, 0, v.in)
	case *ssa.Extract:
		if call, ok := x.Tuple.(*ssa.Call); ok {
			return t.result(call, x.Index, v.in)
		}
	case *ssa.Field:
		return t.field(value{x.X, v.in}, fieldOf(x.X.Type(), x.Field))
	case *ssa.UnOp:
		// A struct is left as it is, for field to look into.
		if _, isStruct := x.Type().Underlying().(*types.Struct); x.Op == token.MUL && !isStruct {
			return t.load(value{x.X, v.in})
		}
	}
	t.found = append(t.found, v)
	return true
}

func (t *trail) parameter(param *ssa.Parameter, in *frame) bool {
	fn, index := param.Parent(), 0
	for fn.Params[index] != param {
		index++
	}
	for ; in != nil && in != anyCaller; in = in.caller {
		if in.fn == fn {
			return index < len(in.args) && t.follow(value{in.args[index], in.caller})
		}
	}
	if in == nil {
		t.needsCaller = fn
		return false
	}
	if t.asValue[fn] || fn.Signature.Recv() != nil && t.invoked[fn.Name()] {
		return false
	}
	return len(t.callers[fn]) > 0 && all(t.callers[fn], func(call ssa.CallInstruction) bool {
		return t.follow(value{call.Common().Args[index], anyCaller})
	})
}

func (t *trail) result(call *ssa.Call, index int, in *frame) bool {
	if builtin, ok := call.Call.Value.(*ssa.Builtin); ok && builtin.Name() == "ssa:wrapnilchk" {
		return t.follow(value{call.Call.Args[0], in})
	}
	callee := call.Call.StaticCallee()
	if callee == nil || !t.indexed[callee] || callee.Blocks == nil {
		t.found = append(t.found, value{call, in})
		return true
	}
	inner := &frame{callee, call.Call.Args, in}
	return all(callee.Blocks, func(block *ssa.BasicBlock) bool {
		ret, ok := block.Instrs[len(block.Instrs)-1].(*ssa.Return)
		return !ok || t.follow(value{ret.Results[index], inner})
	})
}

// load follows all that is ever stored at an address, in whatever order.
func (t *trail) load(address value) bool {
	places, ok := t.origins(address)
	return ok && all(places, func(place value) bool {
		switch x := place.Value.(type) {
		case *ssa.Alloc:
			return t.stored(x, *x.Referrers(), place.in)
		case *ssa.Global:
			return !isPublic(x.Object()) && t.isLoaded(x.Pkg.Pkg) && t.stored(x, t.globals[x], anyCaller)
		case *ssa.FieldAddr:
			return t.field(value{x.X, place.in}, fieldOf(x.X.Type(), x.Field))
		}
		return false
	})
}

// stored follows what users store at address. It fails if one lets the address go elsewhere.
func (t *trail) stored(address ssa.Value, users []ssa.Instruction, in *frame) bool {
	return all(users, func(user ssa.Instruction) bool {
		switch user := user.(type) {
		case *ssa.UnOp:
			return true
		case *ssa.Store:
			return user.Addr == address && t.follow(value{user.Val, in})
		case *ssa.MakeClosure:
			for i, bound := range user.Bindings {
				free := user.Fn.(*ssa.Function).FreeVars[i]
				if bound == address && !t.stored(free, *free.Referrers(), in) {
					return false
				}
			}
			return true
		}
		return false
	})
}

// field follows a field of a struct, or of a pointer to one. If the struct's
// variables are known, what other variables are given directly does not count.
func (t *trail) field(holder value, field *types.Var) bool {
	if field == nil || t.converted[field] || len(t.fields[field]) == 0 || !t.isLoaded(field.Pkg()) {
		return false
	}
	variables, known := t.variables(holder, 0)
	known = known && !t.overwritten[field]
	if !known && isPublic(field) {
		return false
	}
	return all(t.fields[field], func(address *ssa.FieldAddr) bool {
		if _, direct := address.X.(*ssa.Alloc); !direct || !known {
			return t.stored(address, *address.Referrers(), anyCaller)
		}
		return all(variables, func(v value) bool { return v.Value != address.X || t.stored(address, *address.Referrers(), v.in) })
	})
}

func (p *program) isLoaded(pkg *types.Package) bool {
	member := p.ssa.Package(pkg)
	return member != nil && p.indexed[member.Func("init")]
}

// variables returns the allocations that a struct is in, or was copied from.
func (s *search) variables(holder value, copies int) (found []value, ok bool) {
	const maxCopies = 16
	places, ok := s.origins(holder)
	add := func(v value) bool {
		more, ok := s.variables(v, copies+1)
		found = append(found, more...)
		return ok
	}
	ok = ok && copies < maxCopies && all(places, func(place value) bool {
		switch x := place.Value.(type) {
		case *ssa.Const:
			return true
		case *ssa.UnOp:
			return x.Op == token.MUL && add(value{x.X, place.in})
		case *ssa.Alloc:
			found = append(found, place)
			return all(*x.Referrers(), func(user ssa.Instruction) bool {
				store, ok := user.(*ssa.Store)
				return !ok || store.Addr != x || add(value{store.Val, place.in})
			})
		}
		return false
	})
	return found, ok
}

func all[T any](list []T, holds func(T) bool) bool {
	for _, element := range list {
		if !holds(element) {
			return false
		}
	}
	return true
}
