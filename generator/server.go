package generator

import (
	"go/ast"
	"reflect"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/openapi"
)

// server is the package's ServerInterface, as templates take it.
type server struct {
	router
	Methods []method // the guarded ones
	Strict  *strict  // nil without StrictServerInterface
}

// Receiver returns the type whose method "serve" is.
func (*server) Receiver() string { return "idempotentServer" }

// Prefix returns what the names of the types that "serve" declares start with.
func (*server) Prefix() string { return "idempotent" }

// Handwritten tells "serve" that a request has its operation's method.
func (*server) Handwritten() bool { return false }

type strict struct {
	Options string // the type of NewStrictHandlerWithOptions's options, or ""
}

type method struct {
	guarded
	Params params // they start with the router's

	StrictRequest, StrictResponse string
}

// hasServer tells oapi-codegen's ServerInterface from a user's own.
func (p *goPackage) hasServer() bool {
	methods, ok := p.methods("ServerInterface")
	return ok && (p.has("ServerInterfaceWrapper") || slices.ContainsFunc(methods, func(m *ast.Field) bool { return commentRoutes(m.Doc) != nil }))
}

// addServer adds the package's server. Every guarded operation must have a
// method there, or be excused.
func (d *fileData) addServer(doc *openapi.Document, pkg *goPackage, excused excuses) error {
	file := pkg.decls["ServerInterface"].file
	fields, _ := pkg.methods("ServerInterface")
	r, err := pkg.findRouter(file, fields)
	if err != nil {
		return err
	}
	d.Server = &server{router: r}
	d.require(file)
	if _, ok := pkg.methods("StrictServerInterface"); ok {
		d.Server.Strict = &strict{Options: pkg.strictOptions()}
		d.require(pkg.decls["StrictServerInterface"].file)
	}

	byRoute, err := pkg.identify(fields, doc)
	if err != nil {
		return err
	}
	var errs []error
	for _, op := range doc.Operations {
		field, own := byRoute[route(op.Method, op.Path)]
		_, shared := byRoute[route(op.Method, op.AliasOf)]
		switch {
		case own && op.Policy != nil:
			errs = append(errs, d.addMethod(pkg, field, newGuarded(field.Names[0].Name, op, doc)))
		case !own && shared:
			errs = append(errs, checkAlias(op, doc))
		case !own:
			errs = append(errs, pkg.checkAbsent(op, excused))
		}
	}
	return diagnostic.Join(errs...)
}

// checkAbsent checks an operation that no method's comment names. Nothing
// excuses one that the server may be serving all the same.
func (p *goPackage) checkAbsent(op openapi.Operation, excused excuses) error {
	if op.Policy == nil {
		return nil
	}
	wanted := route(op.Method, op.Path)
	methods, _ := p.methods("ServerInterface")
	for _, m := range methods {
		for _, served := range commentRoutes(m.Doc) {
			if shapeOf(served) == shapeOf(wanted) {
				return diagnostic.Error(op.Position, "%s is guarded, but %s serves it as %s; run oapi-codegen again (-oapi-config does), with no overlay that renames the path", wanted, m.Names[0], served)
			}
		}
	}
	if excused.filtered(op) && p.decls["ServerInterface"].file.fresh {
		return nil
	}
	if i := slices.IndexFunc(methods, func(m *ast.Field) bool { return commentRoutes(m.Doc) == nil }); i >= 0 {
		return p.errorAt(methods[i], "%s has no `// (METHOD /path)` comment, by which idemgen finds the method of a guarded operation; keep that line above each method of ServerInterface in your template", methods[i].Names[0])
	}
	if excused.partial || excused.filtered(op) {
		return nil
	}
	return diagnostic.Error(op.Position, "%s is guarded, but ServerInterface in %s has no method for it; run oapi-codegen again (-oapi-config does), or pass -partial if another package serves it",
		wanted, p.position(p.decls["ServerInterface"].file).File)
}

// checkAlias checks a path whose requests reach the method of another.
func checkAlias(alias openapi.Operation, doc *openapi.Document) error {
	for _, op := range doc.Operations {
		if op.Method == alias.Method && op.Path == alias.AliasOf && !reflect.DeepEqual(op.Policy, alias.Policy) {
			return diagnostic.Error(alias.Position, "%s is a $ref to %s, so one Go method serves both, but their policies differ; annotate %[2]s alone, or give %[1]s an operation of its own", alias.Path, op.Path)
		}
	}
	return nil
}

func (d *fileData) addMethod(pkg *goPackage, field *ast.Field, op guarded) error {
	if !d.Server.serves(pkg.signature(field)) {
		return pkg.errorAt(field, "%s does not start with (%s), as the server's first method does; generate the file again", op.Name, d.Server.Params)
	}
	sig, err := d.adopt(pkg, "ServerInterface", field)
	m := method{guarded: op, Params: sig.forward(d.Server.router)}
	if d.Server.Strict != nil {
		fields, _ := pkg.methods("StrictServerInterface")
		i := slices.IndexFunc(fields, func(f *ast.Field) bool { return f.Names[0].Name == op.Name })
		var strictErr error
		if i >= 0 {
			sig, strictErr = d.adopt(pkg, "StrictServerInterface", fields[i])
		}
		if i < 0 || len(sig.params) != 2 || len(sig.results) != 2 {
			return pkg.errorAt(pkg.decls["StrictServerInterface"].name, "StrictServerInterface has no method %s(ctx, request) to match that of ServerInterface; generate both from one document", op.Name)
		}
		m.StrictRequest, m.StrictResponse = sig.params[1].typ, sig.results[0]
		err = diagnostic.Join(err, strictErr)
	}
	d.Server.Methods = append(d.Server.Methods, m)
	return err
}

// adopt returns the signature of a method of an interface as the Go file writes
// it, and adds the imports that it needs.
func (d *fileData) adopt(pkg *goPackage, iface string, method *ast.Field) (signature, error) {
	err := pkg.importFor(&d.imports, pkg.decls[iface].file, method)
	return pkg.signature(method), err
}

func (p *goPackage) strictOptions() string {
	if fn, ok := p.decls["NewStrictHandlerWithOptions"].typ.(*ast.FuncType); ok {
		if params := p.params(fn.Params); len(params) == 3 {
			return params[2].typ
		}
	}
	return ""
}

// identify returns a server's methods by the route that each one's comment
// names. Where a comment can be read in two ways, the route that is known to be
// another method's is not the one.
func (p *goPackage) identify(methods []*ast.Field, doc *openapi.Document) (map[string]*ast.Field, error) {
	guardedAt := make(map[string]openapi.Position)
	for _, op := range doc.Operations {
		if op.Policy != nil {
			guardedAt[route(op.Method, op.Path)] = op.Position
		}
	}
	var errs []error
	byRoute := make(map[string]*ast.Field)
	candidates := func(m *ast.Field) []string {
		routes := commentRoutes(m.Doc)
		if len(routes) > 1 {
			routes = slices.DeleteFunc(routes, func(route string) bool { return byRoute[route] != nil })
		}
		return routes
	}
	for left := -1; left != len(methods); {
		left = len(methods)
		methods = slices.DeleteFunc(methods, func(m *ast.Field) bool {
			routes := candidates(m)
			if len(routes) != 1 {
				return false
			}
			if _, ok := guardedAt[routes[0]]; ok && byRoute[routes[0]] != nil {
				errs = append(errs, p.errorAt(m, "the comments of %s and %s both name %s; generate the file again", byRoute[routes[0]].Names[0], m.Names[0], routes[0]))
			}
			byRoute[routes[0]] = m
			return true
		})
	}
	for _, m := range methods {
		routes := candidates(m)
		for _, route := range routes {
			if at, ok := guardedAt[route]; ok {
				errs = append(errs, diagnostic.Error(at, "oapi-codegen's comment on %s names %s, so it may or may not be this operation's method; reword the line of its summary or x-deprecated-reason that looks like a route", m.Names[0], strings.Join(routes, " and ")))
			}
		}
	}
	return byRoute, diagnostic.Join(errs...)
}
