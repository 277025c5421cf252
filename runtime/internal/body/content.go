package body

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"slices"
	"unicode/utf8"

	"github.com/idemgen/idemgen/runtime/internal/wire"
)

var (
	// ErrCompressed reports a body that cannot be searched for a key.
	ErrCompressed = errors.New("the body is compressed")

	// ErrConsumed reports a body that earlier middleware has read.
	ErrConsumed = errors.New("less of the body is left than the client sent")
)

// A Content has one of its fields set, unless the guard has no need of the body. The
// last two are what is left of a body that earlier middleware parsed.
type Content struct {
	Spool *Spool
	Form  url.Values
	Parts *multipart.Form
}

// Key returns the key at pointer. encoded is whether the request has a Content-Encoding.
func (c *Content) Key(pointer Pointer, contentType string, encoded bool) (string, error) {
	return c.find(pointer, contentType, encoded, false)
}

// Part is [Content.Key] for one of a key's several parts, which may also be a boolean.
func (c *Content) Part(pointer Pointer, contentType string, encoded bool) (string, error) {
	return c.find(pointer, contentType, encoded, true)
}

func (c *Content) find(pointer Pointer, contentType string, encoded, booleans bool) (string, error) {
	values, media := c.Form, wire.MediaType(contentType)
	switch {
	case c.Parts != nil:
		values = c.Parts.Value
	case c.Spool != nil:
		body, small := c.Spool.Small()
		switch {
		case encoded && !isText(body): // a decompressor may leave the header
			return "", ErrCompressed
		case media == wire.MultipartType:
			values = multipartField(c.Spool, contentType, pointer.Field())
		}
		if len(values) > 0 {
			break
		}
		if small {
			return keyInBytes(body, pointer, media == wire.FormType, booleans)
		}
		return keyInStream(c.Spool.Open, pointer, media == wire.FormType, booleans)
	}
	return KeyInValues(values, pointer.Field())
}

// isText reports whether body starts as JSON and forms do, and as no compressed
// data does.
func isText(body []byte) bool {
	const sample = 512
	start := body[:min(len(body), sample)]
	for i := 0; i < utf8.UTFMax && len(body) > sample && !utf8.Valid(start); i++ {
		start = start[:len(start)-1] // the sample may end inside a character
	}
	return utf8.Valid(start) && !slices.ContainsFunc(start, func(b byte) bool { return b < ' ' && b != '\t' && b != '\n' && b != '\r' })
}

// multipartField returns enough of the values of one field to judge it as a key.
func multipartField(body *Spool, contentType, name string) url.Values {
	_, params, _ := mime.ParseMediaType(contentType)
	values, parts := url.Values{}, multipart.NewReader(body.Open(), params["boundary"])
	for part, err := parts.NextPart(); err == nil && len(values[name]) < 2; part, err = parts.NextPart() {
		if part.FormName() == name && part.FileName() == "" {
			value, _ := io.ReadAll(io.LimitReader(part, 256*utf8.UTFMax))
			values.Add(name, string(value))
		}
	}
	return values
}
