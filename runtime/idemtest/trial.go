package idemtest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A trial sends variants of one request to one operation.
type trial struct {
	handler http.Handler
	policy  idempotency.Policy // with its ReplayHeader filled in
	request *http.Request
	body    []byte
	address string // of the first connection: the Host of every variant, if the request has none

	parts []idempotency.KeyPart // of the key, which may have only one
	fresh []idempotency.KeyPart // those that get the fresh value

	mayDiffer differences // between the first response and that of a resume
}

// newTrial reads r's body and puts it back, so that r can be used again.
func newTrial(handler http.Handler, policy idempotency.Policy, r *http.Request) (t *trial, err error) {
	t = &trial{handler: handler, policy: policy, request: r}
	if r.Body != nil && r.Body != http.NoBody {
		defer r.Body.Close()
		if t.body, err = io.ReadAll(r.Body); err != nil {
			return nil, fmt.Errorf("the request's body cannot be read (%w); give it one in memory, such as a strings.Reader", err)
		}
		r.Body = io.NopCloser(bytes.NewReader(t.body))
	}
	if t.mayDiffer, err = differencesOf(r); err != nil {
		return nil, err
	}
	t.parts = partsOf(policy)
	t.fresh = t.freshParts()
	return t, nil
}

// An answer is what matters of a response.
type answer struct {
	status   int
	reason   string // of the guard's refusal
	replayed bool
	header   http.Header
	body     []byte
}

func (a answer) String() string {
	switch body := bytes.TrimSpace(a.body); {
	case a.replayed:
		return fmt.Sprintf("a replayed %d", a.status)
	case a.reason != "":
		return fmt.Sprintf("%d %s", a.status, a.reason)
	case a.status >= 400 && len(body) > 0:
		return fmt.Sprintf("%d %.200q", a.status, body)
	}
	return strconv.Itoa(a.status)
}

// send sends the request with key, less the parts in without, and with
// parameter added to its query. It returns when the handler has.
//
// The connection is real, since a recorder has no deadlines and cannot be hijacked,
// and a request that no server has read lacks what fiber's adaptor needs. It is also
// new, so that the transport has no reason to send a request twice.
func (t *trial) send(key, parameter string, without ...idempotency.KeyPart) (answer, error) {
	r, err := t.variant(key, without)
	if err != nil {
		return answer{}, err
	}
	r.URL.RawQuery = appendPair(r.URL.RawQuery, parameter)

	server := httptest.NewServer(http.HandlerFunc(t.serve))
	defer server.Close()
	t.address = cmp.Or(t.address, server.Listener.Addr().String())
	r.Host, r.RequestURI = cmp.Or(r.Host, r.URL.Host, t.address), ""
	r.URL.Scheme, r.URL.Host = "http", server.Listener.Addr().String()
	if user := r.URL.User; user != nil && r.Header.Get("Authorization") == "" {
		password, _ := user.Password()
		r.SetBasicAuth(user.Username(), password)
	}
	transport := &http.Transport{DisableCompression: true}
	defer transport.CloseIdleConnections()
	response, err := transport.RoundTrip(r)
	if err != nil {
		return answer{}, fmt.Errorf("the request got no answer (%w); if the log shows a panic, mend that, and otherwise the request", err)
	}
	defer response.Body.Close()
	a := answer{
		status:   response.StatusCode,
		header:   response.Header,
		reason:   response.Header.Get(wire.ErrorHeader),
		replayed: response.Header.Get(t.policy.ReplayHeader) == "true",
	}
	if a.body, err = io.ReadAll(response.Body); err != nil {
		return answer{}, fmt.Errorf("the answer broke off (%w); use a request that the handler answers in full", err)
	}
	return a, nil
}

// serve gives the handler back what the connection could not carry.
func (t *trial) serve(w http.ResponseWriter, r *http.Request) {
	r = r.WithContext(wire.WithValuesOf(r.Context(), context.WithoutCancel(t.request.Context())))
	r.RemoteAddr, r.TLS = cmp.Or(t.request.RemoteAddr, r.RemoteAddr), t.request.TLS
	t.handler.ServeHTTP(w, r)
}
