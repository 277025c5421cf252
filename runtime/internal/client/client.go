// Package client gives each call to a guarded operation one key,
// and sends the call until it has an answer that a retry would not improve.
package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

// A Doer is package idempotency's.
type Doer interface {
	Do(*http.Request) (*http.Response, error)
}

// A Policy is what a client knows of a guarded operation. One of the four places
// of its key is set.
type Policy struct {
	Operation    string
	TTL          time.Duration
	ReplayHeader string

	Header, Query string
	Body          body.Pointer
	Parts         []Part
}

// New returns a Doer that retries the guarded operations of server through next.
func New(schedule Schedule, next Doer, server string, guarded []Policy, unguarded []string) (Doer, error) {
	routes, err := newClientRoutes(server, guarded, unguarded)
	if err = errors.Join(schedule.validate(), err); err != nil {
		return nil, err
	}
	return &client{next: next, retry: schedule.withDefaults(), routes: routes}, nil
}

type client struct {
	next   Doer
	retry  Schedule // with defaults
	routes *clientRoutes
}

// Do returns what the last attempt gave.
func (c *client) Do(original *http.Request) (*http.Response, error) {
	policy, known := c.routes.policy(original)
	if !known && keyOf(original) != nil {
		return nil, refuse(original, fmt.Errorf("%s %s is no operation that the client knows, so it would go without the key; put a path prefix in the server's URL, or change the path in the HTTP client and not in a request editor", original.Method, original.URL.EscapedPath()))
	}
	if policy == nil {
		return c.next.Do(original)
	}
	req, err := keyed(original, policy)
	if err != nil {
		return nil, err
	}
	ctx, body := req.Context(), req.Body
	resendable := body == nil || body == http.NoBody || req.GetBody != nil
	if resendable && policy.Body != nil && !hasBodyKey(req, policy.Body) {
		if searchable(req) && keyOf(req) != nil {
			return nil, refuse(req, fmt.Errorf("%s takes its key in the body, so set the field %s", policy.Operation, strings.Join(policy.Body, ".")))
		}
		resendable = false
	}
	whole, err := hasParts(req, policy)
	if err != nil {
		return nil, err
	}
	resendable = resendable && whole
	unfinished := time.Now() // the key's ttl starts no earlier
	for n := 1; ; n++ {
		sent := time.Now()
		attempt := req.Clone(ctx) // next may change it, as a cookie jar does
		attempt.Body = body
		resp, err := c.next.Do(attempt)
		if !resendable || n == c.retry.MaxAttempts || !deservesRetry(resp, err, policy) {
			return resp, err
		}
		var asked time.Duration
		if err == nil {
			asked = retryAfter(resp.Header)
			if inFlight(resp) {
				unfinished = sent
			}
		}
		// A retry that arrives after the ttl would run again. The last tenth
		// is left for its way to the server.
		wait := asked + c.retry.backoff(n)
		if time.Since(unfinished)+wait > policy.TTL-policy.TTL/10 {
			return resp, err
		}
		switch deadline, ok := ctx.Deadline(); {
		case ctx.Err() != nil && err != nil:
			return nil, stopped(ctx.Err(), err)
		case ok && wait >= time.Until(deadline):
			if err != nil {
				return nil, stopped(context.DeadlineExceeded, err)
			}
			return resp, nil
		case !ok && asked > maxRetryAfter:
			return resp, nil
		}
		if err == nil {
			_ = resp.Body.Close() // deservesRetry has drained it
			err = errors.New(resp.Status)
		}
		if !wire.Sleep(ctx, wait) {
			return nil, stopped(ctx.Err(), err)
		}
		if req.GetBody != nil {
			var bodyErr error
			if body, bodyErr = req.GetBody(); bodyErr != nil {
				return nil, stopped(bodyErr, err)
			}
		}
	}
}

// stopped returns the error of a call whose retries were cut short.
func stopped(why, last error) error {
	if errors.Is(last, why) {
		return last
	}
	return fmt.Errorf("idempotency: retries stopped: %w; the last attempt gave: %w", why, last)
}

const maxReadAhead = 16 << 20

// readAhead reads *body, of the given length or -1, into memory, and replaces it
// with one that gives the same bytes and the same end. That end is io.EOF, the
// error that broke the body off, or nil if it is longer than maxReadAhead.
func readAhead(body *io.ReadCloser, length int64) (data []byte, end error) {
	if length > maxReadAhead {
		return nil, nil
	}
	source := *body
	data, end = io.ReadAll(io.LimitReader(source, maxReadAhead+1))
	if end == nil && len(data) > maxReadAhead {
		*body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(bytes.NewReader(data), source), source}
		return data, nil
	}
	_ = source.Close() // nothing is left to read
	end = cmp.Or(end, io.EOF)
	*body = io.NopCloser(io.MultiReader(bytes.NewReader(data), endedReader{end}))
	return data, end
}

type endedReader struct{ end error }

func (r endedReader) Read([]byte) (int, error) { return 0, r.end }
