package mounts

import (
	"fmt"
	"go/token"
	"go/types"
	"slices"

	"golang.org/x/tools/go/ssa"
)

const (
	routesType        = "IdempotentRoutes"
	routesConstructor = "NewIdempotentRoutes"
	byOperation       = "ByOperation" // huma's middleware for all operations
)

// unusedRoutes returns the middleware that the module never uses, if it makes the
// routes and uses other middleware of theirs.
func (p *program) unusedRoutes() []finding {
	var made []token.Pos
	used := make(map[string]*types.Func)
	for _, u := range p.uses {
		switch {
		case p.isFunc(u.of, routesConstructor) && p.fileAt(u.Pos()) != nil && !p.inTestHelper(u.Pos()):
			made = append(made, u.Pos())
		case p.isMethod(u.of, routesType):
			used[u.of.Name()] = u.of
		}
	}
	servesAll := used[byOperation] != nil && !slices.Contains(p.guarded.routes, byOperation)
	some := slices.IndexFunc(p.guarded.routes, func(name string) bool { return used[name] != nil })
	if len(made) == 0 || some < 0 || servesAll || p.routesEscape() || p.linkedWith(made[0], p.guardsByHand()) {
		return nil
	}
	advice := "write routes.%s(handler) where its route is registered"
	if used[p.guarded.routes[some]].Signature().Results().Len() == 0 {
		advice = "put routes.%s last in its huma.Operation's Middlewares"
	}
	var found []finding
	for _, name := range p.guarded.routes {
		if used[name] == nil && !mentions(p.unbuilt, "."+name) {
			found = append(found, finding{made, fmt.Sprintf("the middleware %s of these routes is never used, so a retry of its operation runs again; "+advice, name, name)})
		}
	}
	return found
}

// routesEscape reports whether code that is not read may get the routes: through
// an interface, as an argument, or from what the module exports.
func (p *program) routesEscape() bool {
	for _, instr := range p.instructions {
		switch x := instr.(type) {
		case *ssa.MakeInterface:
			// A struct that embeds the routes has their methods.
			if p.isType(x.X.Type(), routesType) || p.promotesRoutes(x.X.Type(), x.Type()) {
				return true
			}
		case ssa.CallInstruction:
			callee := x.Common().StaticCallee()
			if callee != nil && callee.Blocks == nil && slices.ContainsFunc(x.Common().Args, func(arg ssa.Value) bool { return p.isType(arg.Type(), routesType) }) {
				return true
			}
		}
	}
	for _, file := range p.files {
		for _, name := range file.pkg.Types.Scope().Names() {
			if obj := file.pkg.Types.Scope().Lookup(name); isPublic(obj) && !p.isGenerated(obj) && p.yieldsRoutes(obj.Type(), make(map[types.Type]bool)) {
				return true
			}
		}
	}
	return false
}

// promotesRoutes reports whether an interface that holds a t shows middleware that t embeds.
func (p *program) promotesRoutes(t, iface types.Type) bool {
	return slices.ContainsFunc(append([]string{byOperation}, p.guarded.routes...), func(name string) bool {
		if !hasMethod(iface, name) {
			return false
		}
		method, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
		return p.isGenerated(method)
	})
}

// yieldsRoutes reports whether another module can get the routes from a value of type t.
func (p *program) yieldsRoutes(t types.Type, seen map[types.Type]bool) bool {
	if p.isType(t, routesType) {
		return true
	}
	if seen[t] {
		return false
	}
	seen[t] = true
	yields := func(obj types.Object) bool { return p.yieldsRoutes(obj.Type(), seen) }
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		return p.isLoaded(t.Obj().Pkg()) && (p.yieldsRoutes(t.Underlying(), seen) ||
			slices.ContainsFunc(slices.Collect(t.Methods()), func(m *types.Func) bool { return m.Exported() && yields(m) }))
	case *types.Struct:
		return slices.ContainsFunc(slices.Collect(t.Fields()), func(f *types.Var) bool { return (f.Exported() || f.Embedded()) && yields(f) })
	case *types.Signature:
		return slices.ContainsFunc(slices.Collect(t.Results().Variables()), func(v *types.Var) bool { return yields(v) }) ||
			slices.ContainsFunc(slices.Collect(t.Params().Variables()), func(v *types.Var) bool { return p.isRoutesCallback(v.Type()) })
	case interface{ Elem() types.Type }:
		return p.yieldsRoutes(t.Elem(), seen)
	}
	return false
}

func (p *program) isRoutesCallback(t types.Type) bool {
	sig, ok := t.Underlying().(*types.Signature)
	return ok && slices.ContainsFunc(slices.Collect(sig.Params().Variables()), func(v *types.Var) bool { return p.isType(v.Type(), routesType) })
}
