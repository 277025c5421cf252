package idemtest

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	idempotency "github.com/idemgen/idemgen/runtime"
	"github.com/idemgen/idemgen/runtime/internal/body"
	"github.com/idemgen/idemgen/runtime/internal/wire"
)

func newUUID() string {
	var b [16]byte
	rand.Read(b[:])
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80 // version 4
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}

// partsOf returns the places of the policy's key.
func partsOf(p idempotency.Policy) []idempotency.KeyPart {
	switch {
	case len(p.KeyParts) > 0:
		return p.KeyParts
	case p.KeyQuery != "":
		return []idempotency.KeyPart{{Query: p.KeyQuery}}
	case p.KeyBody != "":
		return []idempotency.KeyPart{{Body: p.KeyBody}}
	}
	return []idempotency.KeyPart{{Header: cmp.Or(p.Header, "Idempotency-Key")}}
}

// freshParts returns the parts that the request leaves out, or else the first that is no
// boolean. The others may have to be one of a few words.
func (t *trial) freshParts() (fresh []idempotency.KeyPart) {
	for _, part := range t.parts {
		if t.valueOf(part) == "" {
			fresh = append(fresh, part)
		}
	}
	if fresh != nil {
		return fresh
	}
	i := max(0, slices.IndexFunc(t.parts, func(part idempotency.KeyPart) bool {
		value := t.valueOf(part)
		return value != "true" && value != "false"
	}))
	return t.parts[i : i+1]
}

// valueOf returns what the request has in the place of part.
func (t *trial) valueOf(part idempotency.KeyPart) (value string) {
	if part.Query != "" {
		return t.request.URL.Query().Get(part.Query)
	}
	if p, err := body.ParsePointer(part.Body); err == nil {
		form := wire.MediaType(t.request.Header.Get(wire.ContentType)) == wire.FormType
		value, _ = body.PartInStream(func() io.Reader { return bytes.NewReader(t.body) }, p, form)
		return value
	}
	for name, values := range t.request.Header {
		if strings.EqualFold(name, part.Header) && len(values) > 0 {
			return values[0]
		}
	}
	return ""
}

// place names where the policy has the key.
func (t *trial) place() string {
	var places []string
	for _, part := range t.parts {
		places = append(places, placeOf(part))
	}
	return strings.Join(places, " and ")
}

func placeOf(part idempotency.KeyPart) string {
	switch {
	case part.Query != "":
		return "the query parameter " + part.Query
	case part.Body != "":
		return part.Body + " in the body"
	}
	return "the " + part.Header + " header"
}

// variant returns a copy of the request that has key, and lacks the parts in without.
func (t *trial) variant(key string, without []idempotency.KeyPart) (r *http.Request, err error) {
	r, body := t.request.Clone(t.request.Context()), t.body
	if r.Header == nil {
		r.Header = http.Header{}
	}
	for _, part := range t.parts {
		value := key
		switch {
		case slices.Contains(without, part):
			value = ""
		case !slices.Contains(t.fresh, part):
			continue
		case len(t.parts) > 1:
			value = textLike(t.valueOf(part), key)
		}
		switch {
		case part.Query != "":
			r.URL.RawQuery = setField(r.URL.RawQuery, part.Query, value)
		case part.Body != "":
			if body, err = setInBody(r.Header, body, part.Body, value); err != nil {
				return nil, fmt.Errorf("the key cannot be put at %s (%w); give the request an uncompressed body that has a place for it, "+
					"in JSON or with the Content-Type of a URL-encoded form", placeOf(part), err)
			}
		default:
			maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.EqualFold(name, part.Header) })
			if value != "" {
				r.Header.Set(part.Header, value)
			}
		}
	}
	r.Body, r.GetBody, r.ContentLength, r.TransferEncoding = http.NoBody, nil, int64(len(body)), nil
	if len(body) > 0 {
		r.Body = io.NopCloser(bytes.NewReader(body))
	}
	return r, nil
}

// setField sets a field of a query or form, or removes it if value is empty. The
// other fields stay as they are written.
func setField(form, name, value string) string {
	form = strings.Join(slices.DeleteFunc(strings.Split(form, "&"), func(pair string) bool {
		escaped, _, _ := strings.Cut(pair, "=")
		field, _ := url.QueryUnescape(escaped)
		return field == name
	}), "&")
	if value == "" {
		return form
	}
	return appendPair(form, url.Values{name: {value}}.Encode())
}

func appendPair(form, pair string) string {
	if form == "" || pair == "" {
		return form + pair
	}
	return form + "&" + pair
}

func setInBody(header http.Header, data []byte, pointer, key string) ([]byte, error) {
	p, err := body.ParsePointer(pointer)
	if err != nil {
		return nil, err
	}
	media, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	if media == "application/x-www-form-urlencoded" && len(p) == 1 && !json.Valid(data) {
		return []byte(setField(string(data), p[0], key)), nil
	}
	if len(data) == 0 && media == "" {
		header.Set("Content-Type", "application/json")
	}
	return setInJSON(data, p, key)
}

// setInJSON returns value with key at p, and with any objects that lead there. For
// an empty key, it removes the member, or makes the element null.
func setInJSON(value json.RawMessage, p body.Pointer, key string) (_ json.RawMessage, err error) {
	value = bytes.TrimSpace(value)
	if len(p) == 0 {
		return keyLike(value, key)
	}
	if bytes.HasPrefix(value, []byte("[")) {
		var elements []json.RawMessage
		if err := json.Unmarshal(value, &elements); err != nil {
			return nil, err
		}
		i := body.Index(p[0])
		if i < 0 || i >= len(elements) {
			return nil, errors.New("an array has no element " + p[0])
		}
		if elements[i], err = setInJSON(elements[i], p[1:], key); err != nil {
			return nil, err
		}
		return json.Marshal(elements)
	}
	members := map[string]json.RawMessage{}
	if len(value) > 0 && string(value) != "null" {
		if json.Unmarshal(value, &members) != nil {
			return nil, fmt.Errorf("%.40q is not a JSON object", value)
		}
	}
	if members[p[0]], err = setInJSON(members[p[0]], p[1:], key); err != nil {
		return nil, err
	}
	if members[p[0]] == nil {
		delete(members, p[0])
	}
	return json.Marshal(members)
}

// keyLike returns key as JSON of the same type as old, or nil if it is empty.
func keyLike(old json.RawMessage, key string) (json.RawMessage, error) {
	if key == "" {
		return nil, nil
	}
	if number := textLike(string(old), key); number != key {
		return json.RawMessage(number), nil
	}
	return json.Marshal(key)
}

// textLike returns key. Where the request had an integer, the handler would refuse a
// UUID, so that becomes one that fits an int32.
func textLike(old, key string) string {
	if _, err := strconv.ParseInt(old, 10, 64); err == nil && body.ValidKey(key) {
		return strconv.FormatUint(uint64(crc32.ChecksumIEEE([]byte(key))>>1), 10)
	}
	return key
}
