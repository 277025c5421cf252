package mounts

import (
	"go/token"
	"slices"

	"golang.org/x/tools/go/ssa"
)

// guardsByHand returns the packages that make a guard's middleware which may end
// up in front of a server or route.
func (p *program) guardsByHand() []string {
	var paths []string
	for _, u := range p.uses {
		pos := u.Pos()
		if !pos.IsValid() {
			pos = u.Parent().Pos()
		}
		file := p.fileAt(pos)
		if file == nil {
			continue
		}
		switch u.of.FullName() {
		case "(*" + runtimePath + ".Guard).Middleware":
			if call, ok := u.Instruction.(*ssa.Call); !ok || !p.wrapsOnlyFunctions(call) {
				paths = append(paths, file.pkg.PkgPath)
			}
		case genPath + ".NewOperation":
			// Another document's server wraps no router, but it may have taken over one of these routes.
			if u.Parent().Name() == routesConstructor || !fromGenerator(file.File) || len(p.guarded.routes) > 0 {
				paths = append(paths, file.pkg.PkgPath)
			}
		default:
			if u.of.Name() == routesConstructor && (p.guarded.ogen || len(p.guarded.methods) > 0) {
				paths = append(paths, file.pkg.PkgPath)
			}
		}
	}
	return paths
}

// wrapsOnlyFunctions reports whether middleware is only put around functions that
// answer a request themselves, as for a route that is in no document. Beside
// handwritten routes, such a function may be any operation's handler.
func (p *program) wrapsOnlyFunctions(middleware *ssa.Call) bool {
	return len(p.guarded.routes) == 0 && all(*middleware.Referrers(), func(user ssa.Instruction) bool {
		call, ok := user.(*ssa.Call)
		if !ok || call.Call.Value != middleware || len(call.Call.Args) != 1 {
			return false
		}
		handler, ok := call.Call.Args[0].(*ssa.MakeInterface)
		if !ok {
			return false
		}
		pr := p.newProof()
		functions, ok := pr.origins(value{handler.X, anyCaller})
		return ok && all(functions, func(f value) bool {
			fn, ok := f.Value.(*ssa.Function)
			if !ok || !p.indexed[fn] {
				return false
			}
			pr.request = nil
			for param := range fn.Signature.Params().Variables() {
				pr.request = append(pr.request, param.Type())
			}
			return pr.keepsRequest(&frame{fn, nil, f.in}) && !p.routesOperation(fn)
		})
	})
}

// routesOperation reports whether fn uses a method that has a guarded operation's name.
func (p *program) routesOperation(fn *ssa.Function) bool {
	return slices.ContainsFunc(p.uses, func(u use) bool { return u.Parent() == fn && slices.Contains(p.guarded.methods, u.of.Name()) })
}

// linkedWith reports whether the code at pos is built with one of these packages.
func (p *program) linkedWith(pos token.Pos, paths []string) bool {
	file := p.fileAt(pos)
	return file == nil || slices.ContainsFunc(paths, func(path string) bool { return p.module.linked(file.pkg.PkgPath, path) })
}
