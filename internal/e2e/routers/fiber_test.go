package routers

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"testing"

	"github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v2/middleware/adaptor"
	"github.com/gofiber/fiber/v2/middleware/compress"
	"github.com/valyala/fasthttp"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/fiber2"
	routes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/fiber2"
)

func init() {
	routers = append(routers,
		router{name: "fiber2", family: fast, build: buildFiber2, setUp: setUpFiber},
		byHand(router{name: "fiber2", family: fast, build: buildFiber2, setUp: setUpFiberByHand}))
}

// fiberContext is what the contexts of both versions have.
type fiberContext interface {
	Next() error
	Get(string, ...string) string
	Set(name, value string)
	FormValue(string, ...string) string
	BodyRaw() []byte
	JSON(any, ...string) error
	SendStream(io.Reader, ...int) error
}

// fiberGlue is a service in the terms of either version.
type fiberGlue[C fiberContext] struct {
	*service
	fasthttp   func(C) *fasthttp.RequestCtx
	own        func(C) context.Context
	context    func(C) context.Context
	setContext func(C, context.Context)
	sendFile   func(C, string) error
}

func (g fiberGlue[C]) user(c C) string { return userOf(g.context(c)) }

func (g fiberGlue[C]) admit(c C) bool {
	user, ok := g.authenticate(c.Get("Authorization"))
	if g.setContext(c, withUser(g.context(c), user)); !ok {
		g.fasthttp(c).SetStatusCode(http.StatusForbidden)
	}
	return ok
}

func (g fiberGlue[C]) around(c C) error {
	fast := g.fasthttp(c)
	ctx, cancel := g.enter(g.context(c), c.Set)
	defer cancel()
	g.setContext(c, ctx)
	if g.readsForm {
		c.FormValue("item")
	}
	defer func() {
		if !fast.IsBodyStream() {
			g.log(fast.Response.StatusCode(), len(fast.Response.Body()))
		}
	}()
	fail := func() {
		fast.SetStatusCode(http.StatusInternalServerError)
		fast.SetBodyString("failed")
	}
	defer g.recoverWith(fail)
	if (g.strict || g.admit(c)) && c.Next() != nil {
		fail()
	}
	return nil
}

func (g fiberGlue[C]) plain(c C) error {
	ctx := g.context(c)
	if g.ownContext {
		ctx = g.own(c)
	}
	body := func() string {
		if stream := g.fasthttp(c).RequestBodyStream(); stream != nil {
			return script.Text(stream)
		}
		return string(c.BodyRaw())
	}
	return g.write(c, g.handle(ctx, readItem(c.Get("Content-Type"), func(name string) string { return c.FormValue(name) }, body)))
}

func (g fiberGlue[C]) write(c C, reply script.Reply) error {
	if reply.Then != nil {
		defer reply.Then()
	}
	fast := g.fasthttp(c)
	for name, values := range reply.Header {
		for _, value := range values {
			fast.Response.Header.Add(name, value)
		}
	}
	if reply.Status != 0 {
		fast.SetStatusCode(reply.Status)
	}
	switch {
	case reply.Hijack != nil:
		fast.HijackSetNoResponse(true)
		fast.Hijack(reply.Hijack)
	case reply.Send != nil:
		return reply.Send(fiberSender[C]{g, c})
	case reply.JSON != nil:
		return c.JSON(reply.JSON)
	case reply.Stream:
		fast.SetBodyStreamWriter(func(w *bufio.Writer) {
			_, _ = io.Copy(flushing{w, w.Flush}, reply.Body) // a stream writer has nowhere to put an error
		})
	case reply.Body != nil:
		fast.SetContentType("text/plain")
		_, err := io.Copy(fast, reply.Body)
		return err
	}
	return reply.Err
}

type fiberSender[C fiberContext] struct {
	glue fiberGlue[C]
	c    C
}

func (f fiberSender[C]) Response() *fasthttp.Response { return &f.glue.fasthttp(f.c).Response }
func (f fiberSender[C]) SendFile(name string) error   { return f.glue.sendFile(f.c, name) }
func (f fiberSender[C]) SendStream(r io.Reader, size ...int) error {
	return f.c.SendStream(r, size...)
}
func (f fiberSender[C]) RequestStream() io.Reader { return f.glue.fasthttp(f.c).RequestBodyStream() }

func fiber2Glue(s *service) fiberGlue[*fiber.Ctx] {
	return fiberGlue[*fiber.Ctx]{
		s, (*fiber.Ctx).Context, func(c *fiber.Ctx) context.Context { return c.Context() },
		(*fiber.Ctx).UserContext, (*fiber.Ctx).SetUserContext, func(c *fiber.Ctx, name string) error { return c.SendFile(name) },
	}
}

func buildFiber2(s *service) app {
	g, application := fiber2Glue(s), fiber.New(fiber.Config{StreamRequestBody: s.streams, DisableHeaderNormalizing: s.keepsCase})
	if s.gzips {
		application.Use(compress.New())
	}
	application.Use(g.around)
	if s.handwritten {
		mountByHand(s, routes.NewIdempotentRoutes, g.user, g.plain,
			func(method, path string, h fiber.Handler) { application.Add(method, path, h) })
	} else {
		api.RegisterHandlers(application, constructors(api.WithIdempotency, api.NewIdempotentStrictHandler, api.NewStrictHandler, api.Decorated).
			server(s, api.Plain(g.plain), g.user, api.Strict{Handle: s.handle, Render: g.write}, strictMiddleware(s, g.admit, g.write)))
	}
	application.Handler() // builds the routes
	return app{fast: application.Server(), adapted: adaptor.FiberApp(application)}
}

// setUpFiber is the manual's.
func setUpFiber(s *service) app {
	server, guard, authenticate := api.Plain(fiber2Glue(s).plain), s.guard, s.authenticate
	application := fiber.New()
	application.Use(func(c *fiber.Ctx) error {
		user, ok := authenticate(c.Get("Authorization"))
		if !ok {
			return fiber.ErrUnauthorized
		}
		c.Locals("user", user)
		return c.Next()
	})
	api.RegisterHandlers(application, api.WithIdempotency(server, guard, func(c *fiber.Ctx) string {
		user, _ := c.Locals("user").(string)
		return user
	}))
	application.Handler() // builds the routes
	return app{fast: application.Server()}
}

// setUpFiberByHand is the manual's.
func setUpFiberByHand(s *service) app {
	application, guard, createOrder := fiber.New(), s.guard, fiber2Glue(s).plain
	authenticate := func(c *fiber.Ctx) error {
		user, ok := s.authenticate(c.Get("Authorization"))
		if c.Locals("user", user); !ok {
			return fiber.ErrUnauthorized
		}
		return c.Next()
	}
	guarded := routes.NewIdempotentRoutes(guard, func(c *fiber.Ctx) string {
		user, _ := c.Locals("user").(string)
		return user
	})
	application.Post("/orders", authenticate, guarded.CreateOrder(createOrder))
	application.Handler() // builds the routes
	return app{fast: application.Server()}
}

func TestFiberChainAfterTheWrapperRunsInsideTheGuard(t *testing.T) {
	s := custom(t, func(s *service) app {
		application := fiber.New()
		guarded := routes.NewIdempotentRoutes(s.guard, anonymous)
		application.Group("/orders", guarded.CreateOrder((*fiber.Ctx).Next))
		application.Post("/orders", fiber2Glue(s).plain)
		application.Handler() // builds the routes
		return app{fast: application.Server()}
	})
	s.created(s.ranOnce(request{}, 201), "tea")
	s.refused(s.send(rum), "key_reused")
	s.ran(1)
}
