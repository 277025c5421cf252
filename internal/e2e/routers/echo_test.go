package routers

import (
	"io"
	"net/http"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	middleware5 "github.com/labstack/echo/v5/middleware"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/echo4"
	api5 "github.com/idemgen/idemgen/internal/e2e/routers/servers/echo5"
	routes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/echo4"
	routes5 "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/echo5"
)

func init() {
	routers = append(routers,
		router{name: "echo4", family: framework, build: buildEcho4, setUp: setUpEcho},
		router{name: "echo5", family: framework, build: buildEcho5},
		byHand(router{name: "echo4", family: framework, build: buildEcho4, setUp: setUpEchoByHand}),
		byHand(router{name: "echo5", family: framework, build: buildEcho5}))
}

// echoContext is what the contexts of both versions have.
type echoContext[Response http.ResponseWriter] interface {
	Request() *http.Request
	SetRequest(*http.Request)
	Response() Response
	FormValue(string) string
	JSON(int, any) error
	NoContent(int) error
}

// echoGlue is a service in the terms of either version.
type echoGlue[C echoContext[Response], Response http.ResponseWriter] struct{ *service }

func (g echoGlue[C, _]) user(c C) string { return requestUser(c.Request()) }

func (g echoGlue[C, _]) admit(c C) bool {
	ctx, ok := g.admitHTTP(c.Request().Context(), c.Response(), c.Request())
	c.SetRequest(c.Request().WithContext(ctx))
	return ok
}

func (g echoGlue[C, _]) plain(c C) error {
	return g.write(c, g.handleHTTP(c.Request().Context(), c.Request()))
}

func (g echoGlue[C, _]) write(c C, reply script.Reply) error {
	if reply.Typed() && reply.JSON != nil {
		return c.JSON(reply.Status, reply.JSON)
	}
	return writeHTTP(c.Response(), reply)
}

func (g echoGlue[C, _]) around(c C, next func(C) error) (err error) {
	defer g.recoverWith(func() { err = errBroken })
	if g.readsForm {
		c.FormValue("item")
	}
	if g.strict || g.admit(c) {
		return next(c)
	}
	return nil
}

// logCommitted logs nothing of a response that echo takes for unsent.
func (g echoGlue[_, _]) logCommitted(committed bool, status int, size int64) {
	if !committed {
		status = 0
	}
	g.log(status, int(size))
}

func buildEcho4(s *service) app {
	g, e := echoGlue[echo.Context, *echo.Response]{s}, echo.New()
	e.Logger.SetOutput(io.Discard)
	if s.gzips {
		e.Use(middleware.Gzip())
	}
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if err := g.around(c, next); err != nil {
				c.Error(err)
			}
			g.logCommitted(c.Response().Committed, c.Response().Status, c.Response().Size)
			return nil
		}
	})
	if s.handwritten {
		mountByHand(s, routes.NewIdempotentRoutes, g.user, echo.HandlerFunc(g.plain),
			func(method, path string, h echo.HandlerFunc) { e.Add(method, path, h) })
		return app{handler: e}
	}
	api.RegisterHandlers(e, constructors(api.WithIdempotency, api.NewIdempotentStrictHandler, api.NewStrictHandler, api.Decorated).
		server(s, api.Plain(g.plain), g.user, api.Strict{Handle: s.handle, Render: writeHTTP}, strictMiddleware(s, g.admit, g.write)))
	return app{handler: e}
}

func buildEcho5(s *service) app {
	g, e := echoGlue[*echo5.Context, http.ResponseWriter]{s}, echo5.New()
	e.Logger = s.config.Logger
	if s.gzips {
		e.Use(middleware5.Gzip())
	}
	e.Use(func(next echo5.HandlerFunc) echo5.HandlerFunc {
		return func(c *echo5.Context) error {
			if err := g.around(c, next); err != nil {
				e.HTTPErrorHandler(c, err)
			}
			r, err := echo5.UnwrapResponse(c.Response())
			g.logCommitted(r.Committed, r.Status, r.Size)
			return err
		}
	})
	if s.handwritten {
		mountByHand(s, routes5.NewIdempotentRoutes, g.user, echo5.HandlerFunc(g.plain),
			func(method, path string, h echo5.HandlerFunc) { e.Add(method, path, h) })
		return app{handler: e}
	}
	api5.RegisterHandlers(e, constructors(api5.WithIdempotency, api5.NewIdempotentStrictHandler, api5.NewStrictHandler, api5.Decorated).
		server(s, api5.Plain(g.plain), g.user, api5.Strict{Handle: s.handle, Render: writeHTTP}, strictMiddleware(s, g.admit, g.write)))
	return app{handler: e}
}

// setUpEcho is the manual's.
func setUpEcho(s *service) app {
	server, guard, authenticate := api.Plain(echoGlue[echo.Context, *echo.Response]{s}.plain), s.guard, s.authenticate
	e := echo.New()
	e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			user, ok := authenticate(c.Request().Header.Get("Authorization"))
			if !ok {
				return echo.ErrUnauthorized
			}
			c.Set("user", user)
			return next(c)
		}
	})
	api.RegisterHandlers(e, api.WithIdempotency(server, guard, func(c echo.Context) string {
		user, _ := c.Get("user").(string)
		return user
	}))
	return app{handler: e}
}

// setUpEchoByHand is the manual's.
func setUpEchoByHand(s *service) app {
	e, guard, createOrder := echo.New(), s.guard, echoGlue[echo.Context, *echo.Response]{s}.plain
	authenticate := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			user, ok := s.authenticate(c.Request().Header.Get("Authorization"))
			if c.Set("user", user); !ok {
				return echo.ErrUnauthorized
			}
			return next(c)
		}
	}
	guarded := routes.NewIdempotentRoutes(guard, func(c echo.Context) string {
		user, _ := c.Get("user").(string)
		return user
	})
	e.POST("/orders", createOrder, authenticate, guarded.CreateOrder)
	return app{handler: e}
}

// An echoResponse is the Response of either version.
type echoResponse interface {
	http.ResponseWriter
	Before(func())
	Unwrap() http.ResponseWriter
}

// onEcho runs test on both versions. Middleware calls before, and the handler
// calls handler, with the Response that each finds in the context.
func onEcho(t *testing.T, before func(echoResponse), handler func(echoResponse) error, test func(*service)) {
	t.Run("echo4", func(t *testing.T) {
		test(custom(t, func(s *service) app {
			e := echo.New()
			e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
				return func(c echo.Context) error { before(c.Response()); return next(c) }
			})
			plain := api.Plain(func(c echo.Context) error { s.runs.Add(1); return handler(c.Response()) })
			api.RegisterHandlers(e, api.WithIdempotency(plain, s.guard, anonymous))
			return app{handler: e}
		}))
	})
	t.Run("echo5", func(t *testing.T) {
		unwrap := func(c *echo5.Context) echoResponse {
			r, _ := echo5.UnwrapResponse(c.Response()) // nil fails the test
			return r
		}
		test(custom(t, func(s *service) app {
			e := echo5.New()
			e.Use(func(next echo5.HandlerFunc) echo5.HandlerFunc {
				return func(c *echo5.Context) error { before(unwrap(c)); return next(c) }
			})
			plain := api5.Plain(func(c *echo5.Context) error { s.runs.Add(1); return handler(unwrap(c)) })
			api5.RegisterHandlers(e, api5.WithIdempotency(plain, s.guard, anonymous))
			return app{handler: e}
		}))
	})
}

func TestEchoHandlerCannotWritePastTheGuard(t *testing.T) {
	onEcho(t, func(echoResponse) {}, func(r echoResponse) error {
		r.Unwrap().WriteHeader(http.StatusCreated)
		_, err := io.WriteString(r.Unwrap(), "made")
		return err
	}, func(s *service) {
		if first := s.ranOnce(request{}, 201); first.body != "made" {
			s.Errorf("got %v", first)
		}
	})
}

func TestEchoHooksOfMiddlewareRunAfreshAndTheHandlersAreStored(t *testing.T) {
	var serial atomic.Int64
	stamp := func(r echoResponse, name string) {
		r.Before(func() { r.Header().Add(name, strconv.FormatInt(serial.Add(1), 10)) })
	}
	onEcho(t, func(r echoResponse) { stamp(r, "Outer") }, func(r echoResponse) error {
		stamp(r, "Inner")
		r.WriteHeader(http.StatusCreated)
		return nil
	}, func(s *service) {
		first := s.fresh(s.send(request{}), 201)
		replay := s.replayed(s.send(request{}), first)
		if was, is := first.header, replay.header; was.Get("Inner") == "" || is.Get("Inner") != was.Get("Inner") ||
			len(is["Outer"]) != 1 || is.Get("Outer") == was.Get("Outer") {
			s.Errorf("got %v after %v", replay, first)
		}
	})
}

func TestEchoHTTPErrorIsReleased(t *testing.T) {
	s := custom(t, func(s *service) app {
		e := echo.New()
		plain := api.Plain(func(echo.Context) error { s.runs.Add(1); return echo.ErrNotFound })
		api.RegisterHandlers(e, api.WithIdempotency(plain, s.guard, anonymous))
		return app{handler: e}
	})
	s.settles(request{}, s.fresh(s.send(request{}), 404), "released")
}
