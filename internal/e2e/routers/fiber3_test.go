//go:build !oldfasthttp

package routers

import (
	"context"

	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/adaptor"
	"github.com/gofiber/fiber/v3/middleware/compress"

	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/fiber3"
	routes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/fiber3"
)

func init() {
	routers = append(routers,
		router{name: "fiber3", family: fast, build: buildFiber3},
		byHand(router{name: "fiber3", family: fast, build: buildFiber3}))
}

func buildFiber3(s *service) app {
	g := fiberGlue[fiber.Ctx]{
		s, fiber.Ctx.RequestCtx, func(c fiber.Ctx) context.Context { return c },
		fiber.Ctx.Context, fiber.Ctx.SetContext, func(c fiber.Ctx, name string) error { return c.SendFile(name) },
	}
	application := fiber.New(fiber.Config{StreamRequestBody: s.streams, DisableHeaderNormalizing: s.keepsCase})
	if s.gzips {
		application.Use(compress.New())
	}
	application.Use(g.around)
	if s.handwritten {
		mountByHand(s, routes.NewIdempotentRoutes, g.user, g.plain,
			func(method, path string, h fiber.Handler) { application.Add([]string{method}, path, h) })
	} else {
		api.RegisterHandlers(application, constructors(api.WithIdempotency, api.NewIdempotentStrictHandler, api.NewStrictHandler, api.Decorated).
			server(s, api.Plain(g.plain), g.user, api.Strict{Handle: s.handle, Render: g.write}, strictMiddleware(s, g.admit, g.write)))
	}
	application.Handler() // builds the routes
	return app{fast: application.Server(), adapted: adaptor.FiberApp(application)}
}
