package huma

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"reflect"

	"github.com/idemgen/idemgen/runtime/internal/attempt"
)

// A ginContext is a *gin.Context.
type ginContext struct {
	requestField **http.Request
	writerField  reflect.Value
	values       interface{ Set(key, value any) }
	inner        *ginWriter // set by enter
}

// ginResponse is what the guard uses of a gin.ResponseWriter.
type ginResponse interface {
	http.ResponseWriter
	Status() int
	Written() bool
	Pusher() http.Pusher
}

func findGin(context reflect.Value) (sharedContext, bool) {
	c, writer := &ginContext{}, address(context, "Writer")
	if !writer.IsValid() || !as(address(context, "Request"), &c.requestField) || !as(context, &c.values) {
		return nil, false
	}
	c.writerField = writer.Elem()
	var outer ginResponse
	return c, as(c.writerField, &outer) && reflect.TypeFor[*ginWriter]().AssignableTo(c.writerField.Type())
}

func (c *ginContext) request() *http.Request          { return *c.requestField }
func (c *ginContext) setRequest(r *http.Request)      { *c.requestField = r }
func (c *ginContext) setWriter(w http.ResponseWriter) { c.writerField.Set(reflect.ValueOf(w)) }

func (c *ginContext) writer() http.ResponseWriter {
	return c.writerField.Interface().(http.ResponseWriter)
}

func (c *ginContext) enter(w http.ResponseWriter, r *http.Request) (leave func()) {
	request, outer := c.request(), c.writer().(ginResponse)
	inner := &ginWriter{ResponseWriter: w, outer: outer, ctx: r.Context(), size: -1}
	c.inner = inner
	c.values.Set(attempt.ContextKey, r.Context().Value(attempt.ContextKey))
	c.setRequest(r)
	c.setWriter(inner)
	return func() {
		c.setRequest(request)
		c.setWriter(outer)
		if inner.status != 0 { // no body may have followed it
			inner.WriteHeaderNow()
		}
	}
}

// bypassed finds a response after Engine.HandleContext, which puts gin's own writer back.
func (c *ginContext) bypassed() bool {
	return !c.inner.Written() && c.inner.outer.Written()
}

// A ginWriter is the guard's writer as a gin.ResponseWriter. Like gin's own, it holds
// the status back until the body starts.
type ginWriter struct {
	http.ResponseWriter
	outer  ginResponse
	ctx    context.Context // the handler's
	status int             // 0 until the handler sets one
	size   int             // -1 until the status is written
}

func (w *ginWriter) Size() int                         { return w.size }
func (w *ginWriter) Written() bool                     { return w.size >= 0 }
func (w *ginWriter) Pusher() http.Pusher               { return w.outer.Pusher() }
func (w *ginWriter) Unwrap() http.ResponseWriter       { return w.ResponseWriter }
func (w *ginWriter) WriteString(s string) (int, error) { return w.Write([]byte(s)) }

func (w *ginWriter) Status() int {
	if w.status == 0 {
		return w.outer.Status()
	}
	return w.status
}

func (w *ginWriter) WriteHeader(status int) {
	if status > 0 && !w.Written() {
		w.status = status
	}
}

func (w *ginWriter) WriteHeaderNow() {
	if !w.Written() {
		w.size = 0
		w.ResponseWriter.WriteHeader(w.Status())
	}
}

func (w *ginWriter) Write(p []byte) (int, error) {
	w.WriteHeaderNow()
	n, err := w.ResponseWriter.Write(p)
	w.size += n
	return n, err
}

func (w *ginWriter) Flush() {
	w.WriteHeaderNow()
	_ = http.NewResponseController(w.ResponseWriter).Flush() // gin's Flush reports no error
}

func (w *ginWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.size = max(w.size, 0)
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// CloseNotify follows the handler's context, which outlives the client: a stream that
// stopped with the client would be replayed cut short.
func (w *ginWriter) CloseNotify() <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(w.ctx, func() { closed <- true })
	return closed
}
