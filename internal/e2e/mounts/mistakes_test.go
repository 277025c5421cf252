package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

func TestServerIsFollowedAsFarAsIsCertain(t *testing.T) {
	t.Parallel()
	m := newModule(t)
	m.generate("-generate", "code", "-router", "nethttp", "-o", "routes/idempotency.gen.go")
	m.generateServer("std-http-server")
	m.copyAPI("v2")
	for _, file := range must(txtar.ParseFile("testdata/servers.txtar")).Files {
		m.write(file.Name, string(file.Data))
	}
	m.checkWants()
}

func TestUnguardedMountIsFoundOnEveryRouter(t *testing.T) {
	t.Parallel()
	const program = `package main

import (
	"shop/api"
	router "IMPORT"
)

type shop struct{}

func (shop) List(PARAMS) BODY
func (shop) Order(PARAMS) BODY
func (shop) Refund(PARAMS) BODY

type logged struct{ api.ServerInterface }

func mount(s api.StrictServerInterface) {
	api.MOUNTshop{}) // want write api.ADVICEapi.WithIdempotency(server, guard, subject))
	api.MOUNTapi.WithIdempotency(shop{}, nil, nil))
	api.MOUNTapi.NewStrictHandler(s, nil)) // want write api.ADVICEapi.NewIdempotentStrictHandler(
	api.MOUNTapi.NewIdempotentStrictHandler(s, nil, nil, nil))
	api.MOUNTlogged{shop{}}) // want mounts
	api.MOUNTlogged{api.WithIdempotency(shop{}, nil, nil)})
	bare := api.ServerInterfaceWrapper{Handler: shop{}} // want api.ServerInterfaceWrapper{Handler:
	guarded := api.ServerInterfaceWrapper{Handler: api.WithIdempotency(shop{}, nil, nil)}
	route(bare.Order, guarded.Order)
}

func route(...any) {}
func main()        {}
`
	const netHTTP, fails = "router.ResponseWriter, *router.Request", "error { return nil }"
	for _, r := range []struct{ kind, path, params, body string }{
		{"chi-server", "net/http", netHTTP, "{}"},
		{"gorilla-server", "net/http", netHTTP, "{}"},
		{"gin-server", "github.com/gin-gonic/gin", "*router.Context", "{}"},
		{"echo-server", "github.com/labstack/echo/v4", "router.Context", fails},
		{"echo5-server", "github.com/labstack/echo/v5", "*router.Context", fails},
		{"fiber-server", "github.com/gofiber/fiber/v2", "*router.Ctx", fails},
		{"fiber-v3-server", "github.com/gofiber/fiber/v3", "router.Ctx", fails},
		{"iris-server", "github.com/kataras/iris/v12", "router.Context", "{}"},
	} {
		t.Run(r.kind, func(t *testing.T) {
			t.Parallel()
			mount, advice := "RegisterHandlers(nil, ", "RegisterHandlers(router, "
			if r.params == netHTTP {
				mount, advice = "Handler(", "Handler("
			}
			m := newModule(t)
			m.generateServer(r.kind)
			m.write("main.go", strings.NewReplacer("IMPORT", r.path, "PARAMS", r.params, "BODY", r.body, "MOUNT", mount, "ADVICE", advice).Replace(program))
			m.checkWants()
		})
	}
}

func TestOgenServerWithoutGuardIsFoundIfItServes(t *testing.T) {
	t.Parallel()
	const server = "../routers/servers/ogen/"
	m := newModule(t)
	for _, name := range must(filepath.Glob(server + "oas_*.go")) {
		m.write("api/"+filepath.Base(name), string(must(os.ReadFile(name))))
	}
	m.write("openapi.yaml", string(must(os.ReadFile(server+"openapi.gen.yaml"))))
	m.generate("-generate", "code", "-o", "api/idempotency.gen.go")
	m.write("main.go", `package main

import (
	"net/http"

	"shop/api"
)

func bare(h api.Handler) (*api.Server, error) {
	return api.NewServer(h) // want write api.NewIdempotentServer(h, guard, subject, opts...)
}

func mount(h api.Handler) {
	s, _ := bare(h)
	http.Handle("/v1/", s)
	t, _ := api.NewServer(h) // want without the guard
	http.HandleFunc("/v2/", t.ServeHTTP)
	guarded, _ := api.NewIdempotentServer(h, nil, nil)
	http.Handle("/", guarded)
	finder, _ := api.NewServer(h)
	finder.FindRoute("POST", "/orders")
}

func optional(h api.Handler, on bool) (http.Handler, error) {
	if on {
		return api.NewIdempotentServer(h, nil, nil)
	}
	return api.NewServer(h)
}

func replaced(h api.Handler, on bool) (handler http.Handler) {
	handler, _ = api.NewServer(h)
	if on {
		handler, _ = api.NewIdempotentServer(h, nil, nil)
	}
	return handler
}

func replacedInField(h api.Handler, on bool) {
	bare, _ := api.NewServer(h)
	server := &http.Server{Handler: bare}
	if on {
		server.Handler, _ = api.NewIdempotentServer(h, nil, nil)
	}
}

func twoListeners(h api.Handler) []*http.Server {
	bare, _ := api.NewServer(h) // want without the guard
	guarded, _ := api.NewIdempotentServer(h, nil, nil)
	return []*http.Server{{Handler: bare}, {Handler: guarded}}
}

func neverReplaced(h api.Handler, on bool) (handler http.Handler) {
	handler, _ = api.NewServer(h) // want without the guard
	if on {
		handler = http.StripPrefix("/v1", handler)
	}
	return handler
}

func optionalInHelpers(h api.Handler, on bool) http.Handler {
	if on {
		return withGuard(h)
	}
	return withoutGuard(h)
}

func withGuard(h api.Handler) http.Handler    { s, _ := api.NewIdempotentServer(h, nil, nil); return s }
func withoutGuard(h api.Handler) http.Handler { s, _ := api.NewServer(h); return s }

func Server(h api.Handler) (*api.Server, error) { return api.NewServer(h) }

func main() {}
`)
	m.write("fake.go", `package main

import (
	"net/http"
	"testing"
)

func fake(testing.TB) http.Handler { s, _ := Server(nil); return s }
`)
	m.checkWants()
}

func TestRouteWithoutItsMiddlewareIsFound(t *testing.T) {
	t.Parallel()
	const (
		made   = "routes := api.NewIdempotentRoutes(nil, nil)"
		missed = made + " // want write routes.Refund(handler)\n"
		order  = "\nuse(routes.Order)\n"
	)
	type files = map[string]string
	for _, c := range []struct {
		name, router, body string
		files              files
	}{
		{"called", "nethttp", missed + "routes.Order(nil)", nil},
		{"all called", "nethttp", made + "\nroutes.Order(nil)\nroutes.Refund(nil)", nil},
		{"gin", "gin", missed + order, nil},
		{"echo4", "echo4", missed + order, nil},
		{"echo5", "echo5", missed + order, nil},
		{"fiber2", "fiber2", missed + order, nil},
		{"fiber3", "fiber3", missed + order, nil},
		{"huma", "huma", made + " // want put routes.Refund last" + order, nil},
		{"huma by operation", "huma", made + order + "use(routes.ByOperation)", nil},
		{"value and expression", "nethttp", made + order + "use((*api.IdempotentRoutes).Refund)", nil},
		{"none used", "nethttp", made + "\n_ = routes", nil},
		{"accepted", "nethttp", made + " //idemgen:unguarded another service has the refunds" + order, nil},
		{"escapes", "nethttp", made + order + "use(routes)", nil},
		{"embedded", "nethttp", made + order + "use(struct{ *api.IdempotentRoutes }{routes}.Refund)", nil},
		{"other package", "nethttp", made + order, files{"refunds/r.go": "package refunds\nimport \"shop/api\"\nfunc Mount(r *api.IdempotentRoutes) { r.Refund(nil) }"}},
		{"exported", "nethttp", made + order, files{"lib/lib.go": "package lib\nimport \"shop/api\"\nvar Routes *api.IdempotentRoutes"}},
		{"other build", "nethttp", made + order, files{"paid.go": "//go:build paid\n\npackage main\nimport \"shop/api\"\nvar _ = (*api.IdempotentRoutes).Refund"}},
		{"only a test", "nethttp", missed + order, files{"main_test.go": "package main\nimport \"shop/api\"\nvar _ = (*api.IdempotentRoutes).Refund"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m := newModule(t)
			m.generate("-router", c.router, "-o", "api/idempotency.gen.go")
			m.write("main.go", "package main\nimport \"shop/api\"\nfunc use(any) {}\nfunc main() {\n"+c.body+"\n}\n")
			for name, content := range c.files {
				m.write(name, content)
			}
			m.checkWants()
		})
	}
}
