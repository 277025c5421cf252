package client

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

type contextKey struct{}

// A givenKey is the key of a [WithKey] context.
type givenKey struct {
	text string
	call atomic.Pointer[string] // the method and path that it was first sent to
}

// WithKey is package idempotency's.
func WithKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, contextKey{}, &givenKey{text: key})
}

// keyOf returns the key that WithKey has given to req, or nil.
func keyOf(req *http.Request) *givenKey {
	if given, ok := req.Context().Value(contextKey{}).(*givenKey); ok && given.text != "" {
		return given
	}
	return nil
}

// takeKey returns the key for a request that has none of its own. A given key
// belongs to the first call that takes it, and to that call's repeats.
func takeKey(req *http.Request) (string, error) {
	given := keyOf(req)
	if given == nil {
		return randomKey(), nil
	}
	call := req.Method + " " + req.URL.EscapedPath()
	given.call.CompareAndSwap(nil, &call)
	if first := *given.call.Load(); first != call {
		return "", fmt.Errorf("it is the key of %s, so call WithKey again with a key for %s", first, call)
	}
	return given.text, nil
}

// refuse returns the error of a call that the key of its context cannot make safe.
func refuse(req *http.Request, why error) error {
	closeBody(req)
	return fmt.Errorf("idempotency: the key given to WithKey is invalid, and nothing was sent; %w", why)
}

// closeBody does for a request that is not sent what every Doer does.
func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}

// nilUUID is what oapi-codegen sends for a required parameter of format uuid that
// the caller has not filled in. Taken for a key, it would be that of every call.
const nilUUID = "00000000-0000-0000-0000-000000000000"

// keyed returns a copy of original that has a key, unless that belongs in the body or has
// several parts.
func keyed(original *http.Request, policy *Policy) (*http.Request, error) {
	req := original.Clone(original.Context())
	if err := setKey(req, policy); err != nil {
		return nil, refuse(req, err)
	}
	if req.Body == nil || req.Body == http.NoBody {
		return req, nil
	}
	if req.GetBody != nil {
		// A request editor that replaces Body seldom remembers GetBody, and a
		// retry would then send what the editor was given.
		if data, end := readAhead(&req.Body, req.ContentLength); end == io.EOF { //nolint:errorlint // readAhead's own value
			req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }
		}
	}
	if req.ContentLength <= 0 {
		dropEmptyBody(req)
	}
	return req, nil
}

func setKey(req *http.Request, policy *Policy) error {
	switch {
	case policy.Header != "":
		if own := req.Header.Get(policy.Header); own != "" && own != nilUUID {
			return nil
		}
		key, err := takeKey(req)
		if err != nil {
			return err
		}
		if _, ok := wire.ParseKey(key); !ok {
			return errors.New("use " + wire.KeyRule + " or a leading quote")
		}
		if req.Header == nil {
			req.Header = make(http.Header)
		}
		req.Header.Set(policy.Header, key)
	case policy.Query != "":
		if own := req.URL.Query().Get(policy.Query); own != "" && own != nilUUID {
			return nil
		}
		key, err := takeKey(req)
		if err != nil {
			return err
		}
		if !body.ValidKey(key) {
			return errors.New("use a text of 1 to 255 characters")
		}
		// The other parameters keep their order and spelling, which may be signed.
		pairs := slices.DeleteFunc(strings.Split(req.URL.RawQuery, "&"), func(pair string) bool {
			values, _ := url.ParseQuery(pair)
			return pair == "" || values.Has(policy.Query)
		})
		req.URL.RawQuery = strings.Join(append(pairs, url.Values{policy.Query: {key}}.Encode()), "&")
	}
	return nil
}

// dropEmptyBody has a body of unknown length go with its length if it is empty.
// Sent in chunks, it would look to the server like one that middleware drained.
func dropEmptyBody(req *http.Request) {
	body := &peekedBody{ReadCloser: req.Body, peeked: make(chan struct{})}
	go body.peek()
	req.Body = body
	select {
	case <-body.peeked:
		if body.empty {
			_ = body.Close() // nothing is left to read
			req.Body, req.GetBody, req.ContentLength = http.NoBody, nil, 0
		}
	case <-time.After(maxPeek):
	case <-req.Context().Done():
	}
}

// maxPeek is how long a request waits for its body to start or end. A stream may
// do neither before the server has answered.
const maxPeek = 200 * time.Millisecond

// A peekedBody is a body whose first byte is read on another goroutine.
type peekedBody struct {
	io.ReadCloser
	peeked chan struct{} // closed when the fields below are set
	whole  io.Reader
	empty  bool
}

func (b *peekedBody) peek() {
	defer close(b.peeked)
	var first [1]byte
	if _, err := io.ReadFull(b.ReadCloser, first[:]); err != nil {
		b.whole, b.empty = endedReader{err}, err == io.EOF
	} else {
		b.whole = io.MultiReader(bytes.NewReader(first[:]), b.ReadCloser)
	}
}

func (b *peekedBody) Read(p []byte) (int, error) {
	<-b.peeked
	return b.whole.Read(p)
}

// hasBodyKey reports whether the server will find a key in the body of req.
func hasBodyKey(req *http.Request, pointer body.Pointer) bool {
	return bodyKey(req, pointer, body.KeyInStream) != ""
}

// searchable reports whether the client can see all that the server will in the body of
// req, which it cannot in one that is compressed, multipart or only to be read once.
func searchable(req *http.Request) bool {
	return (req.GetBody != nil || req.Body == nil || req.Body == http.NoBody) &&
		req.Header.Get("Content-Encoding") == "" && wire.MediaType(req.Header.Get(wire.ContentType)) != wire.MultipartType
}

// bodyKey returns what find, a search of package body, finds in the body of req, or "".
func bodyKey(req *http.Request, pointer body.Pointer, find func(func() io.Reader, body.Pointer, bool) (string, error)) string {
	if req.GetBody == nil {
		return ""
	}
	var opened []io.Closer
	key, err := find(func() io.Reader {
		body, err := req.GetBody()
		if err != nil {
			return endedReader{err}
		}
		opened = append(opened, body)
		return body
	}, pointer, wire.MediaType(req.Header.Get(wire.ContentType)) == wire.FormType)
	for _, body := range opened {
		_ = body.Close() // it was only read
	}
	if err != nil {
		return ""
	}
	return key
}

// randomKey returns a version 4 UUID, which also fits a parameter that the
// document declares with that format.
func randomKey() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // never fails
	b[6] = b[6]&0x0f | 0x40
	b[8] = b[8]&0x3f | 0x80
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
