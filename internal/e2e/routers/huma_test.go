//go:build !oldfasthttp

package routers

import (
	"bufio"
	"net"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humaecho"
	"github.com/danielgtaylor/huma/v2/adapters/humafiber"
	"github.com/danielgtaylor/huma/v2/adapters/humagin"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v2"
	"github.com/gofiber/fiber/v2/middleware/adaptor"
	"github.com/gofiber/fiber/v2/middleware/compress"
	"github.com/labstack/echo/v5"

	routes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/huma"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// huma runs over net/http, fasthttp, gin and echo. The handlers go through Unwrap, since
// scripts need more than huma.Context has.
func init() {
	routers = append(routers,
		byHand(router{name: "humafiber", family: fast, build: buildHumaFiber}),
		byHand(router{name: "humago", build: func(s *service) app {
			mux := http.NewServeMux()
			s.mountHuma(humago.New(mux, huma.Config{}), func(ctx huma.Context) {
				r, w := humago.Unwrap(ctx)
				s.plainHTTP(w, r)
			})
			return s.wrapHTTP(mux)
		}}),
		byHand(router{name: "humagin", family: framework, build: func(s *service) app {
			engine := gin.New()
			s.mountHuma(humagin.New(engine, huma.Config{}), func(ctx huma.Context) {
				c := humagin.Unwrap(ctx)
				failIf(writeGin(c, s.handleHTTP(c, c.Request)))
			})
			return s.wrapHTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				engine.ServeHTTP(hijackable{w}, r)
			}))
		}}),
		byHand(router{name: "humaecho", build: func(s *service) app {
			e := echo.New()
			e.Logger = s.config.Logger
			s.mountHuma(humaecho.New(e, huma.Config{}), func(ctx huma.Context) {
				c := humaecho.Unwrap(ctx)
				s.plainHTTP(c.Response(), c.Request())
			})
			return s.wrapHTTP(e)
		}}))
}

// hijackable has the methods that gin does not look for behind Unwrap.
type hijackable struct{ http.ResponseWriter }

func (w hijackable) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w hijackable) Flush()                      { w.ResponseWriter.(http.Flusher).Flush() }

func (w hijackable) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// failIf ends a handler as a returned error would, for which huma.Context has no place.
func failIf(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

func buildHumaFiber(s *service) app {
	g := fiber2Glue(s)
	application := fiber.New(fiber.Config{StreamRequestBody: s.streams, DisableHeaderNormalizing: s.keepsCase})
	if s.gzips {
		application.Use(compress.New())
	}
	application.Use(g.around)
	s.mountHuma(humafiber.NewV2(application, huma.Config{}), func(ctx huma.Context) { failIf(g.plain(humafiber.UnwrapV2(ctx))) })
	application.Handler() // builds the routes
	return app{fast: application.Server(), adapted: adaptor.FiberApp(application)}
}

func (s *service) mountHuma(api huma.API, handler humaHandler) {
	newRoutes := func(guard *idempotency.Guard, subject func(huma.Context) string) humaRoutes {
		return humaRoutes{routes.NewIdempotentRoutes(guard, subject)}
	}
	subject := func(ctx huma.Context) string { return userOf(ctx.Context()) }
	mountByHand(s, newRoutes, subject, handler, func(method, path string, handler humaHandler) {
		api.Adapter().Handle(&huma.Operation{Method: method, Path: strings.Replace(path, ":id", "{id}", 1)}, handler)
	})
	s.misuses = s.misuses[:2] // no method takes its handler before a request
}

type humaHandler = func(huma.Context)

// humaRoutes gives huma's middleware the shape of other routers'.
type humaRoutes struct{ r *routes.IdempotentRoutes }

func chain(middleware func(huma.Context, humaHandler), next humaHandler) humaHandler {
	return huma.Middlewares{middleware}.Handler(next)
}

func (h humaRoutes) CreateOrder(next humaHandler) humaHandler { return chain(h.r.CreateOrder, next) }
func (h humaRoutes) CreatePayment(next humaHandler) humaHandler {
	return chain(h.r.CreatePayment, next)
}
func (h humaRoutes) PutQuote(next humaHandler) humaHandler     { return chain(h.r.PutQuote, next) }
func (h humaRoutes) CreateUpload(next humaHandler) humaHandler { return chain(h.r.CreateUpload, next) }
func (h humaRoutes) CreateCancellation(next humaHandler) humaHandler {
	return chain(h.r.CreateCancellation, next)
}
func (h humaRoutes) CreateRefund(next humaHandler) humaHandler { return chain(h.r.CreateRefund, next) }
func (h humaRoutes) CreateImport(next humaHandler) humaHandler { return chain(h.r.CreateImport, next) }
