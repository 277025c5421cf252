package routers

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/gin"
	routes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/gin"
)

func init() {
	gin.SetMode(gin.ReleaseMode)
	routers = append(routers,
		router{name: "gin", family: framework, build: buildGin, setUp: setUpGin},
		byHand(router{name: "gin", family: framework, build: buildGin, setUp: setUpGinByHand}))
}

func buildGin(s *service) app {
	admit := func(c *gin.Context) bool {
		user, ok := s.authenticate(c.GetHeader("Authorization"))
		if c.Set("user", user); !ok {
			c.AbortWithStatus(http.StatusForbidden)
		}
		return ok
	}
	engine := gin.New()
	engine.ContextWithFallback = !s.ownContext
	engine.Use(func(c *gin.Context) {
		defer func() { s.log(c.Writer.Status(), c.Writer.Size()) }()
		defer s.recoverWith(func() { c.AbortWithStatus(http.StatusInternalServerError) })
		if s.gzips && c.GetHeader("Accept-Encoding") == "gzip" {
			w := ginGzip{c.Writer, gzip.NewWriter(c.Writer)}
			defer w.gzip.Close()
			c.Header("Content-Encoding", "gzip")
			c.Writer = w
		}
		if s.readsForm {
			c.PostForm("item")
		}
		if s.strict || admit(c) {
			c.Next()
		}
		if len(c.Errors) > 0 && !c.Writer.Written() {
			c.String(http.StatusInternalServerError, c.Errors.Last().Error())
		}
	})
	if s.handwritten {
		mountByHand(s, routes.NewIdempotentRoutes, func(c *gin.Context) string { return userOf(c) }, gin.HandlerFunc(s.plainGin),
			func(method, path string, h gin.HandlerFunc) { engine.Handle(method, path, h) })
		return app{handler: engine}
	}
	api.RegisterHandlers(engine, constructors(api.WithIdempotency, api.NewIdempotentStrictHandler, api.NewStrictHandler, api.Decorated).server(s,
		api.Plain(s.plainGin), func(c *gin.Context) string { return userOf(c) },
		api.Strict{Handle: s.handle, Render: writeHTTP}, strictMiddleware(s, admit, writeGin)))
	return app{handler: engine}
}

func (s *service) plainGin(c *gin.Context) {
	switch reply := s.handleHTTP(c, c.Request); {
	case reply.Typed() && reply.JSON != nil:
		c.JSON(reply.Status, reply.JSON)
	case reply.Stream:
		c.Header("Content-Type", "text/event-stream")
		event := make([]byte, 100)
		c.Stream(func(w io.Writer) bool {
			n, err := reply.Body.Read(event)
			_, _ = w.Write(event[:n]) // Stream itself watches the client
			return err == nil
		})
	default:
		if err := writeGin(c, reply); err != nil {
			_ = c.Error(err)
		}
	}
}

func writeGin(c *gin.Context, reply script.Reply) error { return writeHTTP(c.Writer, reply) }

type ginGzip struct {
	gin.ResponseWriter
	gzip *gzip.Writer
}

func (w ginGzip) Write(p []byte) (int, error)       { return w.gzip.Write(p) }
func (w ginGzip) WriteString(s string) (int, error) { return io.WriteString(w.gzip, s) }

func (w ginGzip) Flush() {
	w.gzip.Flush()
	w.ResponseWriter.Flush()
}

// setUpGin is the manual's.
func setUpGin(s *service) app {
	server, guard, authenticate := api.Plain(s.plainGin), s.guard, s.authenticate
	engine := gin.New()
	engine.Use(func(c *gin.Context) {
		user, ok := authenticate(c.GetHeader("Authorization"))
		if !ok {
			c.AbortWithStatus(http.StatusUnauthorized)
			return
		}
		c.Set("user", user)
	})
	api.RegisterHandlers(engine, api.WithIdempotency(server, guard, func(c *gin.Context) string {
		return c.GetString("user")
	}))
	return app{handler: engine}
}

// setUpGinByHand is the manual's.
func setUpGinByHand(s *service) app {
	engine, guard, createOrder := gin.New(), s.guard, s.plainGin
	authenticate := func(c *gin.Context) {
		user, ok := s.authenticate(c.GetHeader("Authorization"))
		if c.Set("user", user); !ok {
			c.AbortWithStatus(http.StatusUnauthorized)
		}
	}
	guarded := routes.NewIdempotentRoutes(guard, func(c *gin.Context) string {
		return c.GetString("user")
	})
	engine.POST("/orders", authenticate, guarded.CreateOrder(createOrder))
	return app{handler: engine}
}

func ginService(t *testing.T, handler api.Plain, middleware ...gin.HandlerFunc) *service {
	return custom(t, func(s *service) app {
		engine := gin.New()
		engine.Use(middleware...)
		counted := api.Plain(func(c *gin.Context) { s.runs.Add(1); handler(c) })
		api.RegisterHandlers(engine, api.WithIdempotency(counted, s.guard, anonymous))
		return app{handler: engine}
	})
}

func TestGinAnswers(t *testing.T) {
	for name, test := range map[string]struct {
		handler api.Plain
		status  int
		outcome string
	}{
		"WriteString":     {func(c *gin.Context) { c.Status(201); _, _ = c.Writer.WriteString("made") }, 201, "stored"},
		"a later status":  {func(c *gin.Context) { c.Status(500); c.Header("Location", "/1"); c.String(201, "made") }, 201, "stored"},
		"Redirect":        {func(c *gin.Context) { c.Redirect(303, "/1") }, 303, "stored"},
		"File":            {func(c *gin.Context) { c.File("doc.go") }, 200, "stored"},
		"AbortWithStatus": {func(c *gin.Context) { c.AbortWithStatus(404) }, 404, "stored"},
		"Error":           {func(c *gin.Context) { _ = c.Error(errBroken) }, 200, "released"},
		"AbortWithError":  {func(c *gin.Context) { _ = c.AbortWithError(404, errBroken) }, 404, "released"},
		"a rendered 404":  {func(c *gin.Context) { c.String(404, c.Error(errBroken).Error()) }, 404, "released"},
		"a broken 201":    {func(c *gin.Context) { c.JSON(201, unmarshalable) }, 201, "spent"},
		"a success and an error": {func(c *gin.Context) {
			c.DataFromReader(200, -1, "text/plain", io.MultiReader(strings.NewReader("half"), broken()), nil)
		}, 200, "spent"},
	} {
		t.Run(name, func(t *testing.T) {
			s := ginService(t, test.handler)
			s.settles(request{}, s.fresh(s.send(request{}), test.status), test.outcome)
		})
	}
}

func TestGinErrorOfEarlierMiddlewareIsNotTheHandlers(t *testing.T) {
	s := ginService(t, func(c *gin.Context) { c.String(201, "made") }, func(c *gin.Context) { _ = c.Error(errBroken) })
	s.ranOnce(request{}, 201)
}

func TestGinStatusStaysOpenUntilItIsWritten(t *testing.T) {
	rewrite := func(c *gin.Context) {
		if c.Next(); !c.Writer.Written() {
			c.Status(http.StatusTeapot)
		}
	}
	s := ginService(t, func(c *gin.Context) { c.Status(404) }, rewrite)
	s.ranOnce(request{}, http.StatusTeapot)
	s = ginService(t, func(c *gin.Context) { c.AbortWithStatus(404) }, rewrite)
	s.fresh(s.send(request{}), 404)
}

func TestGinBodyCachedByMiddlewareIsFingerprinted(t *testing.T) {
	bind := func(c *gin.Context) (item api.Item) {
		_ = c.ShouldBindBodyWithJSON(&item) // the answer shows a failure
		return item
	}
	s := ginService(t, func(c *gin.Context) { c.JSON(201, bind(c)) }, func(c *gin.Context) { bind(c) })
	s.created(s.ranOnce(request{}, 201), "tea")
	s.refused(s.send(request{body: `{"item":"gin"}`}), "key_reused")
}

func TestGinStrictOptionsStillRenderErrors(t *testing.T) {
	s := custom(t, func(s *service) app {
		engine := gin.New()
		api.RegisterHandlers(engine, api.NewIdempotentStrictHandlerWithOptions(api.Strict{Handle: s.handle}, nil, s.guard, anonymous,
			api.StrictGinServerOptions{ResponseErrorHandlerFunc: func(c *gin.Context, _ error) { c.Status(http.StatusTeapot) }}))
		return app{handler: engine}
	})
	s.replies(script.Reply{Status: 201, JSON: unmarshalable})
	s.settles(request{}, s.fresh(s.send(request{}), http.StatusTeapot), "spent")
}
