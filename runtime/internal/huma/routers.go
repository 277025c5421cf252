package huma

import (
	"net/http"
	"reflect"
)

// A router is what an adapter over net/http unwraps to.
type router struct {
	request *http.Request
	writer  http.ResponseWriter
	shared  sharedContext // nil if the adapter holds the two itself
}

// A sharedContext is a router's own, in which the adapter looks up the request and the
// writer at each use. The guard puts the handler's there.
type sharedContext interface {
	request() *http.Request
	setRequest(*http.Request)
	writer() http.ResponseWriter
	setWriter(http.ResponseWriter) // one that writer has returned

	// enter installs the handler's request and writer, until leave is called.
	enter(http.ResponseWriter, *http.Request) (leave func())

	// bypassed reports whether the handler's response has gone around the writer that enter installed.
	bypassed() bool
}

func findRouter(unwrapped []reflect.Value) (r router, ok bool) {
	switch len(unwrapped) {
	case 0:
		return r, false
	case 1:
		if r.shared, ok = findGin(unwrapped[0]); !ok {
			r.shared, ok = findEcho(unwrapped[0])
		}
		if ok {
			r.request, r.writer = r.shared.request(), r.shared.writer()
		}
		return r, ok
	}
	request := unwrapped[0]
	if request.Kind() == reflect.Struct { // bunrouter's embeds it
		request = request.FieldByName("Request")
	}
	ok = as(request, &r.request) && as(unwrapped[1], &r.writer)
	return r, ok
}

// as reports whether value is a T, and puts it in target if so.
func as[T any](value reflect.Value, target *T) (ok bool) {
	if value.IsValid() && value.CanInterface() {
		*target, ok = value.Interface().(T)
	}
	return ok
}

// address returns a pointer to a field of the struct that pointer leads to, or the zero Value.
func address(pointer reflect.Value, name string) reflect.Value {
	if pointer.Kind() == reflect.Pointer && pointer.Elem().Kind() == reflect.Struct {
		if field := pointer.Elem().FieldByName(name); field.IsValid() {
			return field.Addr()
		}
	}
	return reflect.Value{}
}

// An echoContext is that of echo 4 or 5, whose responses differ in type.
type echoContext struct {
	requests interface {
		Request() *http.Request
		SetRequest(*http.Request)
	}
	response, setResponse, echo reflect.Value // methods
}

func findEcho(context reflect.Value) (sharedContext, bool) {
	c := &echoContext{response: context.MethodByName("Response"), setResponse: context.MethodByName("SetResponse"), echo: context.MethodByName("Echo")}
	ok := as(context, &c.requests) && c.response.IsValid() && c.setResponse.IsValid() && c.echo.IsValid()
	return c, ok
}

func (c *echoContext) request() *http.Request     { return c.requests.Request() }
func (c *echoContext) setRequest(r *http.Request) { c.requests.SetRequest(r) }

func (*echoContext) bypassed() bool { return false } // echo never puts its own writer back

func (c *echoContext) writer() http.ResponseWriter {
	return c.response.Call(nil)[0].Interface().(http.ResponseWriter)
}

func (c *echoContext) setWriter(w http.ResponseWriter) {
	c.setResponse.Call([]reflect.Value{reflect.ValueOf(w)})
}

// enter gives the handler a Response of its own, so that the status, size and hooks of
// the request's follow what is really sent.
func (c *echoContext) enter(w http.ResponseWriter, r *http.Request) (leave func()) {
	request, writer := c.request(), c.writer()
	fresh := c.echo.Call(nil)[0].MethodByName("NewContext").Call([]reflect.Value{reflect.ValueOf(r), reflect.ValueOf(w)})[0]
	c.setResponse.Call(fresh.MethodByName("Response").Call(nil))
	c.setRequest(r)
	return func() {
		c.setRequest(request)
		c.setWriter(writer)
	}
}
