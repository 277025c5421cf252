package generator

import (
	"go/ast"
	"slices"
	"strings"
)

// A router is one shape of handlers: of oapi-codegen's server methods, or of those
// that are written by hand. The exported fields and methods are for templates.
type router struct {
	name     string // for Options.Router; "" if it has no handwritten routes
	template string // its file of package templates
	path     string // the import path of the package of Request

	Version int    // the router's major version
	Params  params // what every handler starts with; the last is the request
	Result  string // what a handler returns
	Handler string // the type of a handwritten handler
}

// routers lists those of oapi-codegen, with netHTTP last.
var routers = []router{
	{"gin", "gin.tmpl", "github.com/gin-gonic/gin", 1, params{{"c", "*gin.Context"}}, "", "gin.HandlerFunc"},
	{"echo4", "echo.tmpl", "github.com/labstack/echo/v4", 4, params{{"c", "echo.Context"}}, "error", "echo.HandlerFunc"},
	{"echo5", "echo.tmpl", "github.com/labstack/echo/v5", 5, params{{"c", "*echo.Context"}}, "error", "echo.HandlerFunc"},
	{"fiber2", "fiber.tmpl", "github.com/gofiber/fiber/v2", 2, params{{"c", "*fiber.Ctx"}}, "error", "fiber.Handler"},
	{"fiber3", "fiber.tmpl", "github.com/gofiber/fiber/v3", 3, params{{"c", "fiber.Ctx"}}, "error", "fiber.Handler"},
	{"", "iris.tmpl", "github.com/kataras/iris/v12", 12, params{{"c", "iris.Context"}}, "", ""},
	netHTTP,
}

var (
	// netHTTP stands for std-http, chi and gorilla.
	netHTTP = router{"nethttp", "nethttp.tmpl", "net/http", 1, params{{"w", "http.ResponseWriter"}, {"r", "*http.Request"}}, "", "http.Handler"}

	// huma has handwritten routes only.
	huma = router{"huma", "huma.tmpl", "github.com/danielgtaylor/huma/v2", 2, params{{"ctx", "huma.Context"}}, "", "func(huma.Context)"}
)

// namedRouters returns the routers that have handwritten routes, the default first.
func namedRouters() []router {
	others := slices.DeleteFunc(slices.Clone(routers), func(r router) bool { return r.name == "" || r.name == netHTTP.name })
	return slices.Concat([]router{netHTTP}, others, []router{huma})
}

// Routers returns the names that [Options.Router] takes, the default first.
func Routers() []string {
	var names []string
	for _, r := range namedRouters() {
		names = append(names, r.name)
	}
	return names
}

// routerNamed returns nil if no router has the name.
func routerNamed(name string) *router {
	for _, r := range namedRouters() {
		if r.name == name {
			return &r
		}
	}
	return nil
}

// Request returns the type that subject takes.
func (r router) Request() string { return r.Params[len(r.Params)-1].typ }

// serves reports whether a method with this signature is one of the router's.
func (r router) serves(sig signature) bool {
	if len(sig.params) < len(r.Params) || strings.Join(sig.results, ", ") != r.Result {
		return false
	}
	return slices.EqualFunc(sig.params[:len(r.Params)], r.Params, func(a, b param) bool { return a.typ == b.typ })
}

// findRouter tells the router from the imports of the file that declares
// ServerInterface and from its methods, of which there may be none.
func (p *goPackage) findRouter(file *goFile, methods []*ast.Field) (router, error) {
	for _, r := range routers {
		imported := slices.ContainsFunc(file.imports(), func(i goImport) bool { return i.path == r.path })
		if imported && (len(methods) == 0 || r.serves(p.signature(methods[0]))) {
			return r, nil
		}
	}
	return router{}, p.errorAt(p.decls["ServerInterface"].name,
		"the methods of ServerInterface are not those of std-http, chi, gorilla, gin, echo, fiber or iris; generate it with oapi-codegen v2.3.0 or later and its own interface template")
}
