package generator

import (
	"go/token"
	"strings"

	"github.com/oapi-codegen/oapi-codegen/v2/pkg/codegen"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/openapi"
)

// routes is the middleware for handwritten handlers, as templates take it.
type routes struct {
	router
	Methods []guarded
}

// Receiver returns the type whose method "serve" is.
func (*routes) Receiver() string { return "IdempotentRoutes" }

// Prefix differs from a server's, which may be another document's in the same package.
func (*routes) Prefix() string { return "idempotentRoute" }

// Strict tells "serve" that no handwritten handler is strict.
func (*routes) Strict() bool { return false }

// Handwritten tells "serve" that a request may have any method.
func (*routes) Handwritten() bool { return true }

// addRoutes adds one middleware for each guarded operation that is not
// excused. It is named for the operationId or, if there is none or the name
// would be shared, for the method and path. No name depends on the operations'
// order, so moving one cannot hand its name to another.
func (d *fileData) addRoutes(doc *openapi.Document, r router, excused func(openapi.Operation) bool) error {
	d.Routes = &routes{router: r}
	var ops []openapi.Operation
	uses := make(map[string]int)
	if r.name == huma.name { // its IdempotentRoutes has these of its own
		uses["ByOperation"], uses["AdapterContext"] = 1, 1
	}
	for _, op := range doc.Operations {
		if op.Policy != nil && !excused(op) {
			ops = append(ops, op)
			if op.AliasOf == "" {
				uses[goName(op.ID)]++
			}
		}
	}
	var errs []error
	taken := make(map[string]string)
	for _, op := range ops {
		name := goName(op.ID)
		if name == "" || uses[name] > 1 || op.AliasOf != "" {
			name = goName(strings.ToLower(op.Method) + strings.ReplaceAll(op.Path, "/", "-"))
		}
		if other, ok := taken[name]; ok {
			errs = append(errs, diagnostic.Error(op.Position, "the middleware of %s and of %s would both be named %s; give them different operationIds", other, route(op.Method, op.Path), name))
		}
		taken[name] = route(op.Method, op.Path)
		d.Routes.Methods = append(d.Routes.Methods, newGuarded(name, op, doc))
	}
	return diagnostic.Join(errs...)
}

// goName returns the exported name that oapi-codegen makes of text, or "" if
// text has no letter or digit that it keeps.
func goName(text string) string {
	name := codegen.ToCamelCase(text)
	if name != "" && !token.IsExported(name) {
		name = "N" + name
	}
	return name
}
