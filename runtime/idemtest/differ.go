package idemtest

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/idemgen/idemgen/runtime/internal/body"
)

// MayDiffer returns a copy of r for which [Verify] lets a resumed response differ from
// the first in the given places, as one with the current time does. A place is
//
//   - a JSON pointer into the body, in which * stands for any member or element,
//   - "body", for all of it,
//   - "status", or
//   - "Location".
func MayDiffer(r *http.Request, places ...string) *http.Request {
	earlier, _ := r.Context().Value(placesKey{}).([]string)
	return r.WithContext(context.WithValue(r.Context(), placesKey{}, slices.Concat(earlier, places)))
}

type placesKey struct{}

// differences are the places that were given to MayDiffer.
type differences struct {
	status, location, body bool
	pointers               []body.Pointer
}

func differencesOf(r *http.Request) (d differences, err error) {
	places, _ := r.Context().Value(placesKey{}).([]string)
	for _, place := range places {
		switch strings.ToLower(place) {
		case "status":
			d.status = true
		case "location":
			d.location = true
		case "body":
			d.body = true
		default:
			p, err := body.ParsePointer(place)
			if err != nil || !strings.HasPrefix(place, "/") {
				return d, fmt.Errorf(`MayDiffer got %q; give it a JSON pointer such as "/createdAt", or "body", "status" or "Location"`, place)
			}
			d.pointers = append(d.pointers, p)
		}
	}
	return d, nil
}

// A response is what a resume must repeat.
type response struct {
	status   int
	location string
	body     []byte
}

// newResponse takes out what only carries a's body: gzip, and a multipart's random boundary.
func newResponse(a answer) response {
	r := response{status: a.status, location: a.header.Get("Location"), body: a.body}
	if zipped, err := gzip.NewReader(bytes.NewReader(r.body)); err == nil {
		if plain, err := io.ReadAll(zipped); err == nil {
			r.body = plain
		}
	}
	if _, parameters, _ := mime.ParseMediaType(a.header.Get("Content-Type")); parameters["boundary"] != "" {
		r.body = bytes.ReplaceAll(r.body, []byte("--"+parameters["boundary"]), []byte("--boundary"))
	}
	return r
}

func (r response) String() string {
	text := strconv.Itoa(r.status)
	if r.location != "" {
		text += ", Location " + r.location
	}
	switch body := bytes.TrimSpace(r.body); {
	case len(body) == 0:
		return text + ", no body"
	case utf8.Valid(body) && !bytes.ContainsFunc(body, func(c rune) bool { return c < ' ' }):
		return fmt.Sprintf("%s, %.1000s", text, body)
	}
	return fmt.Sprintf("%s, %.1000q", text, r.body)
}

// between names the other places in which a and b differ.
func (d differences) between(a, b response) (places []string) {
	if !d.status && a.status != b.status {
		places = append(places, "the status")
	}
	if !d.location && a.location != b.location {
		places = append(places, "Location")
	}
	if d.body || bytes.Equal(a.body, b.body) {
		return places
	}
	x, y := jsonValues(a.body), jsonValues(b.body)
	if x == nil || len(x) != len(y) {
		return append(places, "the body")
	}
	for i := range x {
		switch at, differs := d.inJSON(nil, x[i], y[i]); {
		case differs && len(at) == 0:
			return append(places, "the body")
		case differs:
			return append(places, "the body at "+pointerText(at))
		}
	}
	return places
}

// jsonValues returns the values of a JSON text or a stream of them, or nil for anything else.
func jsonValues(data []byte) (values []any) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	for {
		var value any
		if err := decoder.Decode(&value); err == io.EOF {
			return values
		} else if err != nil {
			return nil
		}
		values = append(values, value)
	}
}

// absent stands for a member or an element that only the other value has.
type absent struct{}

// inJSON returns the first place in which a and b, which stand at path, differ and may not.
func (d differences) inJSON(path []string, a, b any) (at []string, differs bool) {
	if slices.ContainsFunc(d.pointers, func(p body.Pointer) bool {
		return slices.EqualFunc(p, path, func(want, name string) bool { return want == "*" || want == name })
	}) {
		return nil, false
	}
	x, y := childrenOf(a), childrenOf(b)
	if x == nil || reflect.TypeOf(a) != reflect.TypeOf(b) {
		return path, !reflect.DeepEqual(a, b)
	}
	both := maps.Clone(x)
	maps.Copy(both, y)
	for _, name := range slices.Sorted(maps.Keys(both)) {
		if at, differs := d.inJSON(append(path, name), child(x, name), child(y, name)); differs {
			return at, true
		}
	}
	return nil, false
}

// childrenOf returns the members of an object or the elements of an array, or else nil.
func childrenOf(value any) map[string]any {
	elements, isArray := value.([]any)
	if !isArray {
		members, _ := value.(map[string]any)
		return members
	}
	children := map[string]any{}
	for i, element := range elements {
		children[strconv.Itoa(i)] = element
	}
	return children
}

func child(children map[string]any, name string) any {
	if value, ok := children[name]; ok {
		return value
	}
	return absent{}
}

var pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")

func pointerText(path []string) (text string) {
	for _, name := range path {
		text += "/" + pointerEscapes.Replace(name)
	}
	return text
}
