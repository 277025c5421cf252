package routers

import (
	"context"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5/middleware"

	"github.com/idemgen/idemgen/internal/e2e/routers/script"
	chi "github.com/idemgen/idemgen/internal/e2e/routers/servers/chi"
	gorilla "github.com/idemgen/idemgen/internal/e2e/routers/servers/gorilla"
	handwritten "github.com/idemgen/idemgen/internal/e2e/routers/servers/routes/nethttp"
	api "github.com/idemgen/idemgen/internal/e2e/routers/servers/stdhttp"
)

func init() {
	routers = append(routers,
		router{name: "std-http", setUp: setUpNetHTTP, build: func(s *service) app {
			return s.wrapHTTP(api.Handler(constructors(api.WithIdempotency, api.NewIdempotentStrictHandler, api.NewStrictHandler, api.Decorated).
				server(s, api.Plain(s.plainHTTP), requestUser, api.Strict{Handle: s.handle, Render: writeHTTP}, s.strictHTTP)))
		}},
		router{name: "chi", build: func(s *service) app {
			return s.wrapHTTP(chi.Handler(constructors(chi.WithIdempotency, chi.NewIdempotentStrictHandler, chi.NewStrictHandler, chi.Decorated).
				server(s, chi.Plain(s.plainHTTP), requestUser, chi.Strict{Handle: s.handle, Render: writeHTTP}, s.strictHTTP)))
		}},
		router{name: "gorilla", build: func(s *service) app {
			return s.wrapHTTP(gorilla.Handler(constructors(gorilla.WithIdempotency, gorilla.NewIdempotentStrictHandler, gorilla.NewStrictHandler, gorilla.Decorated).
				server(s, gorilla.Plain(s.plainHTTP), requestUser, gorilla.Strict{Handle: s.handle, Render: writeHTTP}, s.strictHTTP)))
		}},
		byHand(router{name: "nethttp", build: func(s *service) app {
			mux := http.NewServeMux()
			mountByHand(s, handwritten.NewIdempotentRoutes, requestUser, http.Handler(http.HandlerFunc(s.plainHTTP)), func(method, path string, h http.Handler) {
				mux.Handle(method+" "+strings.Replace(path, ":id", "{id}", 1), h)
			})
			return s.wrapHTTP(mux)
		}}),
	)
}

func requestUser(r *http.Request) string { return userOf(r.Context()) }

func (s *service) plainHTTP(w http.ResponseWriter, r *http.Request) {
	_ = writeHTTP(w, s.handleHTTP(r.Context(), r)) // such a handler has nowhere to put an error
}

func (s *service) admitHTTP(ctx context.Context, w http.ResponseWriter, r *http.Request) (context.Context, bool) {
	user, ok := s.authenticate(r.Header.Get("Authorization"))
	if !ok {
		w.WriteHeader(http.StatusForbidden)
	}
	return withUser(ctx, user), ok
}

func (s *service) strictHTTP(next api.StrictHandlerFunc, _ string) api.StrictHandlerFunc {
	return func(ctx context.Context, w http.ResponseWriter, r *http.Request, request any) (any, error) {
		ctx, ok := s.admitHTTP(ctx, w, r)
		if !ok {
			return nil, nil
		}
		return s.passStrict(strictCall{
			next:  func() (any, error) { return next(ctx, w, r, request) },
			write: func(reply script.Reply) error { return writeHTTP(w, reply) },
		})
	}
}

func (s *service) wrapHTTP(next http.Handler) app {
	if s.gzips {
		next = middleware.Compress(1)(next)
	}
	return app{handler: http.HandlerFunc(func(plain http.ResponseWriter, r *http.Request) {
		w := &counting{ResponseWriter: plain}
		defer func() { s.log(w.status, w.size) }()
		defer s.recoverWith(func() { w.WriteHeader(http.StatusInternalServerError) })
		if s.readsForm {
			r.FormValue("item")
		}
		if s.strict {
			next.ServeHTTP(w, r)
		} else if ctx, ok := s.admitHTTP(r.Context(), w, r); ok {
			next.ServeHTTP(w, r.WithContext(ctx))
		}
	})}
}

// counting is the writer of logging middleware.
type counting struct {
	http.ResponseWriter
	status, size int
}

func (w *counting) Unwrap() http.ResponseWriter { return w.ResponseWriter }
func (w *counting) Flush()                      { w.ResponseWriter.(http.Flusher).Flush() }

func (w *counting) WriteHeader(status int) {
	if w.status < http.StatusOK {
		w.status = status
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *counting) Write(p []byte) (int, error) {
	w.size += len(p)
	return w.ResponseWriter.Write(p)
}

// setUpNetHTTP is the manual's.
func setUpNetHTTP(s *service) app {
	guard, authenticate := s.guard, s.authenticate
	if s.strict {
		server := api.Strict{Handle: s.handle}
		auth := func(next api.StrictHandlerFunc, _ string) api.StrictHandlerFunc {
			return func(ctx context.Context, w http.ResponseWriter, r *http.Request, request any) (any, error) {
				user, ok := authenticate(r.Header.Get("Authorization"))
				if !ok {
					w.WriteHeader(http.StatusUnauthorized)
					return nil, nil
				}
				return next(withUser(ctx, user), w, r, request)
			}
		}
		handler := api.Handler(api.NewIdempotentStrictHandler(server, []api.StrictMiddlewareFunc{auth}, guard, userOf))
		return app{handler: handler}
	}
	server := api.Plain(s.plainHTTP)
	routes := api.Handler(api.WithIdempotency(server, guard, func(r *http.Request) string {
		return userOf(r.Context())
	}))
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, ok := authenticate(r.Header.Get("Authorization"))
		if !ok {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		routes.ServeHTTP(w, r.WithContext(withUser(r.Context(), user)))
	})
	return app{handler: handler}
}
