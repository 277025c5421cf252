package mounts

import (
	"go/ast"
	"go/parser"
	"go/token"
)

// guarded is what a Go file of idemgen's guards.
type guarded struct {
	methods []string // of oapi-codegen's ServerInterface
	routes  []string // the middleware of IdempotentRoutes
	ogen    bool     // an operation of ogen's server
}

func (g guarded) none() bool { return len(g.methods) == 0 && len(g.routes) == 0 && !g.ogen }

// readGuarded reads the declarations that package templates writes. Another Go
// file in the same package is another document's, so the package cannot tell.
func readGuarded(code []byte) guarded {
	var g guarded
	file, err := parser.ParseFile(token.NewFileSet(), "", code, parser.SkipObjectResolution)
	if err != nil {
		return g
	}
	for _, decl := range file.Decls {
		fn, ok := decl.(*ast.FuncDecl)
		if !ok || fn.Recv == nil || !fn.Name.IsExported() {
			continue
		}
		pointer, ok := fn.Recv.List[0].Type.(*ast.StarExpr)
		if !ok {
			continue
		}
		switch receiver, _ := pointer.X.(*ast.Ident); receiver.String() {
		case "idempotentServer":
			g.methods = append(g.methods, fn.Name.Name)
		case routesType:
			if fn.Name.Name != byOperation || !takesHumaContext(fn) {
				g.routes = append(g.routes, fn.Name.Name)
			}
		case "IdempotentServer": // it has ServeHTTP only if it guards something
			g.ogen = true
		}
	}
	return g
}

// takesHumaContext tells huma's middleware, which takes a context and the next
// handler, from that of the other routers, which takes only the handler.
func takesHumaContext(fn *ast.FuncDecl) bool { return fn.Type.Params.NumFields() == 2 }
