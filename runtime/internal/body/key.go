// Package body makes a request's body readable more than once, and finds an
// idempotency key in it or in a query.
//
// The search never disagrees with the handler. Wherever encoding/json, net/url or
// fasthttp would show the handler a key, it gives the same one or
// [ErrInvalidKey]. No key is "" and no error. Time is linear in the input, and a
// body of any size and shape takes constant memory.
package body

import (
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	maxChars = 255
	maxBytes = maxChars * utf8.UTFMax
)

// ErrInvalidKey says that the key's place holds something that is no key, or that
// two decoders could disagree on.
var ErrInvalidKey = errors.New("the key is not one text of up to 255 characters")

// ValidKey reports whether key is UTF-8 text of 1 to 255 characters.
func ValidKey(key string) bool {
	return key != "" && len(key) <= maxBytes && utf8.ValidString(key) && utf8.RuneCountInString(key) <= maxChars
}

// A Pointer is the unescaped segments of a JSON Pointer. Each is the name of an
// object's member, or the [Index] of an array's element.
type Pointer []string

var unescapeSegment = strings.NewReplacer("~1", "/", "~0", "~")

// ParsePointer parses a JSON Pointer (RFC 6901). The empty one, which names the
// whole body, is an error.
func ParsePointer(text string) (Pointer, error) {
	switch {
	case !strings.HasPrefix(text, "/"):
		return nil, fmt.Errorf("%q is not a JSON Pointer to a part of the body: it must start with a slash", text)
	case !utf8.ValidString(text):
		return nil, fmt.Errorf("%q is not a JSON Pointer: it must be UTF-8", text)
	case strings.Count(text, "~") != strings.Count(text, "~0")+strings.Count(text, "~1"):
		return nil, fmt.Errorf("%q is not a JSON Pointer: in a name, write ~0 for ~ and ~1 for /", text)
	}
	p := Pointer(strings.Split(text[1:], "/"))
	for i, segment := range p {
		p[i] = unescapeSegment.Replace(segment)
	}
	return p, nil
}

// Field returns the name of the form's field that a binder puts at p, such as a[b] for /a/b.
func (p Pointer) Field() string {
	if len(p) == 1 {
		return p[0]
	}
	return p[0] + "[" + strings.Join(p[1:], "][") + "]"
}

// Index returns the array index that a pointer's segment names, or -1.
func Index(segment string) int {
	if !natural(segment) {
		return -1
	}
	index, err := strconv.Atoi(segment)
	if err != nil {
		return -1
	}
	return index
}

// natural reports whether text is digits without a leading zero.
func natural(text string) bool {
	for i := range len(text) {
		if text[i] < '0' || text[i] > '9' {
			return false
		}
	}
	return len(text) == 1 || len(text) > 1 && text[0] != '0'
}

// KeyInQuery returns the key in the parameter name of a query, as it was sent.
func KeyInQuery(rawQuery, name string) (key string, err error) {
	s := source{rest: []byte(rawQuery)}
	return s.formKey(name, true)
}

// KeyInValues returns the key in the field name of a form that is already parsed.
func KeyInValues(values url.Values, name string) (key string, err error) {
	switch found := values[name]; len(found) {
	case 0:
		return "", nil
	case 1:
		return checked(found[0])
	}
	return "", ErrInvalidKey
}

// KeyInBytes returns the key at p in a JSON body, and allocates nothing else.
//
// If the body is typed as a URL-encoded form, the pointer also names
// a [Pointer.Field]. The handler may read such a body either way, so two different keys are
// [ErrInvalidKey].
//
// JSON is read only as closely as it takes to find the key, which may so be found
// in a body that encoding/json refuses. A more lenient decoder may accept that
// body, and if none does, the handler can say what is wrong with it.
func KeyInBytes(body []byte, p Pointer, form bool) (key string, err error) {
	return keyInBytes(body, p, form, false)
}

func keyInBytes(body []byte, p Pointer, form, booleans bool) (key string, err error) {
	s := source{rest: body, booleans: booleans}
	if key, err = s.jsonKey(p); err != nil || !form {
		return key, err
	}
	s = source{rest: body}
	return s.agreeingFormKey(p.Field(), key)
}

// KeyInStream is [KeyInBytes] for a body that is not in memory. Each call of open reads
// from its start. The body is read to its end, whatever it holds, and an error in
// reading it is returned as it is, before any other result.
func KeyInStream(open func() io.Reader, p Pointer, form bool) (key string, err error) {
	return keyInStream(open, p, form, false)
}

// PartInStream is [KeyInStream] for one of a key's several parts, which may also be a boolean.
func PartInStream(open func() io.Reader, p Pointer, form bool) (part string, err error) {
	return keyInStream(open, p, form, true)
}

func keyInStream(open func() io.Reader, p Pointer, form, booleans bool) (key string, err error) {
	s := source{reader: open(), window: make([]byte, windowSize), booleans: booleans}
	if key, err = s.jsonKey(p); err == nil && s.err == nil && form {
		s = source{reader: open(), window: s.window}
		key, err = s.agreeingFormKey(p.Field(), key)
	}
	if s.drain(); s.err != nil {
		return "", s.err
	}
	return key, err
}

// agreeingFormKey returns the one key of a form in which JSON's reading found other.
func (s *source) agreeingFormKey(name, other string) (key string, err error) {
	switch key, err = s.formKey(name, false); {
	case err != nil:
		return "", err
	case key == "":
		return other, nil
	case other != "" && other != key:
		return "", ErrInvalidKey
	}
	return key, nil
}

// checked returns the key that a place holds as text.
func checked(text string) (key string, err error) {
	if text != "" && !ValidKey(text) {
		return "", ErrInvalidKey
	}
	return text, nil
}
