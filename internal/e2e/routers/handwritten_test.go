package routers

import (
	"context"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	ginroutes "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/gin"
	idempotency "github.com/idemgen/idemgen/runtime"
)

// byHand returns r with handwritten routes. They have no strict form, and the long
// property tests would only repeat what they show of r's generated server.
func byHand(r router) router {
	r.name, r.handwritten, r.lacks = r.name+"-routes", true, regexp.MustCompile(`/strict$|^TestAnySequence`)
	return r
}

func isHandwritten(s *service) bool { return s.handwritten }

// idempotentRoutes is the generated type of that name, on any router.
type idempotentRoutes[Handler any] interface {
	CreateOrder(Handler) Handler
	CreatePayment(Handler) Handler
	PutQuote(Handler) Handler
	CreateUpload(Handler) Handler
	CreateCancellation(Handler) Handler
	CreateRefund(Handler) Handler
	CreateImport(Handler) Handler
}

// mountByHand registers handler for each operation, and notes how else the
// constructor and its methods could be called.
func mountByHand[Routes idempotentRoutes[Handler], Handler, Request any](
	s *service, newRoutes func(*idempotency.Guard, func(Request) string) Routes, subject func(Request) string,
	handler Handler, mount func(method, path string, handler Handler),
) {
	inner, outer := newRoutes(s.guard, subject), newRoutes(s.guard, ann)
	s.misuses = []misuse{
		{"the guard is nil", func() { newRoutes(nil, subject) }},
		{"subject is nil", func() { newRoutes(s.guard, nil) }},
		{"next is nil", func() { inner.CreateOrder(*new(Handler)) }},
	}
	route := func(method, path string, wrap func(Routes, Handler) Handler) {
		switch {
		case s.unguarded:
			mount(method, path, handler)
		case s.wrappedTwice:
			mount(method, path, wrap(outer, wrap(inner, handler)))
		default:
			mount(method, path, wrap(inner, handler))
		}
	}
	route(http.MethodPost, "/orders", Routes.CreateOrder)
	route(http.MethodPost, "/payments", Routes.CreatePayment)
	route(http.MethodPut, "/quotes/:id", Routes.PutQuote)
	route(http.MethodPost, "/uploads", Routes.CreateUpload)
	route(http.MethodPost, "/cancellations", Routes.CreateCancellation)
	route(http.MethodPost, "/refunds", Routes.CreateRefund)
	route(http.MethodPost, "/imports", Routes.CreateImport)
	mount(http.MethodPost, "/notes", handler)

	// One middleware on several routes, as on a group.
	route(http.MethodPost, "/v2/uploads", Routes.CreateUpload)
	route(http.MethodDelete, "/uploads", Routes.CreateUpload)
	route(http.MethodGet, "/payments", Routes.CreatePayment)
}

func TestReplayNeverAnswersAnotherRouteOfOneMiddleware(t *testing.T) {
	t.Parallel()
	where(t, isHandwritten, func(s *service) {
		s.ranOnce(request{route: uploads}, 201) // whose body is not compared
		s.refused(s.send(request{route: "POST /v2/uploads"}), "key_reused")
		s.refused(s.send(request{route: "DELETE /uploads"}), "key_reused")
		s.ran(1)
	})
}

func TestSafeMethodPassesTheMiddlewareOfAGroup(t *testing.T) {
	t.Parallel()
	where(t, isHandwritten, func(s *service) {
		for _, header := range []http.Header{withKey("key-1"), withKey("key-1"), withKey()} {
			s.fresh(s.send(request{route: "GET /payments", empty: true, header: header}), 201)
		}
		s.ran(3)
		s.observed()
	})
}

func TestSafeMethodTakesStepsBehindTheMiddlewareOfAGroup(t *testing.T) {
	t.Parallel()
	where(t, isHandwritten, func(s *service) {
		s.handler = func(ctx context.Context, _ string) script.Reply {
			if _, err := idempotency.Step(ctx, "look", func(context.Context) (int, error) { return 1, nil }); err != nil {
				s.Error(err)
			}
			return script.Reply{Status: 204}
		}
		for _, s.ownContext = range []bool{false, true} {
			s.fresh(s.send(request{route: "GET /payments", empty: true}), 204)
		}
	})
}

// ginChain serves /orders with the guard around first, and then the rest of a chain.
func ginChain(t *testing.T, outer, first gin.HandlerFunc, rest ...gin.HandlerFunc) *service {
	return custom(t, func(s *service) app {
		engine, guarded := gin.New(), ginroutes.NewIdempotentRoutes(s.guard, anonymous)
		counted := func(c *gin.Context) { s.runs.Add(1); first(c) }
		engine.Group("", outer, guarded.CreateOrder(counted)).POST("/orders", rest...)
		return app{handler: engine}
	})
}

func ginNothing(*gin.Context) {}

func TestGinChainAfterTheWrapperRunsInsideTheGuard(t *testing.T) {
	for name, first := range map[string]gin.HandlerFunc{"returns": ginNothing, "calls Next": (*gin.Context).Next} {
		t.Run(name, func(t *testing.T) {
			var runs atomic.Int64
			s := ginChain(t, ginNothing, first, func(c *gin.Context) {
				_, keyed := idempotency.ID(c.Copy())
				c.JSON(201, gin.H{"keyed": keyed, "run": runs.Add(1)})
			})
			if got := s.ranOnce(request{}, 201); got.body != `{"keyed":true,"run":1}` {
				t.Errorf("got %v", got)
			}
			s.refused(s.send(rum), "key_reused")
			s.fresh(s.send(request{header: withKey()}), 201)
			if runs.Load() != 2 {
				t.Errorf("the last handler ran %d times for one key and one request without", runs.Load())
			}
		})
	}
}

func TestGinChainEndsWhereTheWrappedHandlerStopsIt(t *testing.T) {
	last := func(*gin.Context) { t.Error("the chain went on") }
	ginChain(t, ginNothing, func(c *gin.Context) { c.AbortWithStatus(402) }, last).ranOnce(request{}, 402)

	recoverWithoutAbort := func(c *gin.Context) {
		defer func() { c.String(500, "%v", recover()) }()
		c.Next()
	}
	s := ginChain(t, recoverWithoutAbort, func(*gin.Context) { panic(errBroken) }, last)
	s.fresh(s.send(request{}), 500)
}

func TestGinRequestThatRanIsNotTakenForAborted(t *testing.T) {
	aborted := make(chan bool, 1)
	s := ginChain(t, func(c *gin.Context) { c.Next(); aborted <- c.IsAborted() }, func(c *gin.Context) { c.Status(201) }, ginNothing)
	if s.fresh(s.send(request{}), 201); await(t, aborted, "the middleware") {
		t.Error("middleware sees an aborted request")
	}
}

func TestGinCopyOfTheContextTakesSteps(t *testing.T) {
	var steps atomic.Int64
	s := ginChain(t, ginNothing, ginNothing, func(c *gin.Context) {
		done := make(chan error)
		go func(c *gin.Context) {
			_, err := idempotency.Step(c, "pay", func(context.Context) (int64, error) { return steps.Add(1), nil })
			done <- err
		}(c.Copy())
		c.String(503, "%v", <-done)
	})
	for range 2 {
		if got := s.fresh(s.send(request{}), 503); got.body != "<nil>" || steps.Load() != 1 {
			t.Errorf("got %v after %d runs of the step", got, steps.Load())
		}
	}
}

func TestGinResponseThatGoesAroundTheGuardIsNeverReplayed(t *testing.T) {
	s := custom(t, func(s *service) app {
		engine := gin.New()
		engine.POST("/v2/orders", s.plainGin)
		engine.POST("/orders", ginroutes.NewIdempotentRoutes(s.guard, anonymous).CreateOrder(func(c *gin.Context) {
			c.Request.URL.Path = "/v2/orders"
			engine.HandleContext(c) // which puts gin's own writer back
		}))
		return app{handler: engine}
	})
	s.settles(request{}, s.created(s.send(request{}), "tea"), "spent")
}
