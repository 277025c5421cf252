package openapi

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// The parts of a request, as key, ignore and a parameter's in name them.
const (
	inHeader = "header"
	inQuery  = "query"
	inBody   = "body"
)

// A keyPlace is where a request carries its key, or one part of it.
type keyPlace struct{ in, name string }

func (p KeyPart) place() keyPlace {
	switch {
	case p.Query != "":
		return keyPlace{inQuery, p.Query}
	case p.Body != "":
		return keyPlace{inBody, p.Body}
	}
	return keyPlace{inHeader, p.Header}
}

func (k keyPlace) part() KeyPart {
	only := func(in string) string { return map[string]string{k.in: k.name}[in] }
	return KeyPart{Header: only(inHeader), Query: only(inQuery), Body: only(inBody)}
}

// keyPlaces are the places of a key's parts. Most keys have one.
type keyPlaces []keyPlace

func (p Policy) key(s Settings) (key keyPlaces) {
	for _, part := range p.KeyParts {
		key = append(key, part.place())
	}
	if key == nil {
		key = keyPlaces{KeyPart{Header: cmp.Or(p.KeyHeader, s.Header), Query: p.KeyQuery, Body: p.KeyBody}.place()}
	}
	return key
}

func (k keyPlaces) join(separator string, each func(keyPlace) string) string {
	texts := make([]string, len(k))
	for i, part := range k {
		texts[i] = each(part)
	}
	return strings.Join(texts, separator)
}

// spelling returns the key as an annotation writes it.
func (k keyPlaces) spelling() string {
	text := k.join(", ", func(part keyPlace) string { return "{" + part.in + ": " + part.name + "}" })
	if len(k) > 1 {
		return "[" + text + "]"
	}
	return text
}

// keyWords are how the published document speaks of a key.
type keyWords struct {
	name    string // "Idempotency-Key"
	place   string // "Idempotency-Key header"
	several bool   // it has several parts
}

func (k keyPlaces) words() keyWords {
	words := keyWords{name: k.join(" and ", keyPlace.word), place: k.join(" or ", keyPlace.String), several: len(k) > 1}
	if words.several {
		words.name = "combination of " + words.name
	}
	return words
}

// word returns the key's name in a sentence.
func (k keyPlace) word() string {
	if k.in == inBody {
		return pointerEscapes.Replace(k.name[1:])
	}
	return k.name
}

// kind returns what the key is of a request.
func (k keyPlace) kind() string {
	return map[string]string{inHeader: "header", inQuery: "query parameter", inBody: "property"}[k.in]
}

func (k keyPlace) String() string { return k.word() + " " + k.kind() }

// declaredBy reports whether a parameter is this one.
func (k keyPlace) declaredBy(parameter *tree.Node) bool {
	return k.holds(keyPlace{parameter.Get("in").Text(), parameter.Get("name").Text()})
}

// holds reports whether a place is other, or has it inside.
func (k keyPlace) holds(other keyPlace) bool {
	switch {
	case k.in != other.in:
		return false
	case k.in == inHeader:
		return strings.EqualFold(k.name, other.name)
	case k.in == inBody:
		return strings.HasPrefix(other.name+"/", k.name+"/")
	}
	return k.name == other.name
}

func (r *report) readKey(field tree.Pair, a *annotation) {
	items := field.Value.Elements()
	if len(items) == 0 {
		items = []*tree.Node{field.Value}
	}
	var parts []KeyPart
	a.written.key = nil
	for _, item := range items {
		if len(item.Entries()) == 0 {
			at := item
			if item == field.Value {
				at = field.Key
			}
			r.failf(at, "key does not say which part of a request holds the key; write {header: NAME}, {query: NAME} or {body: /POINTER}, or a list of those")
			continue
		}
		place, name := r.readKeyPart(item)
		if place.name == "" {
			continue
		}
		if i := slices.IndexFunc(parts, func(p KeyPart) bool { return p.place().holds(place) || place.holds(p.place()) }); i >= 0 {
			r.failf(name, "the part %s of key overlaps with %s; keep one of the two", quote(place.name), quote(parts[i].place().name))
			continue
		}
		parts, a.written.key = append(parts, place.part()), append(a.written.key, name)
	}
	var only KeyPart
	if len(parts) == 1 {
		only, parts = parts[0], nil
	}
	a.policy.KeyHeader, a.policy.KeyQuery, a.policy.KeyBody, a.policy.KeyParts = only.Header, only.Query, only.Body, parts
}

// readKeyPart returns the place that a mapping names, without a name if that is wrong, and where the name stands.
func (r *report) readKeyPart(mapping *tree.Node) (key keyPlace, name *tree.Node) {
	fields := []string{inHeader, inQuery, inBody}
	r.refuseRepeats(mapping, fields...)
	for _, field := range mapping.Entries() {
		switch {
		case !slices.Contains(fields, field.Name):
			r.unknownField(field, "key", fields)
			continue
		case key.in != "":
			r.failf(field.Key, "key has both %s and %s; keep exactly one, or write a list with a mapping for each part", key.in, field.Name)
			continue
		case field.Name == inHeader:
			r.readOwnHeader(field, &key.name)
		case r.isMember("key", field.Name, field.Value):
			key.name = field.Value.Value
		}
		key.in, name = field.Name, field.Value
	}
	return key, name
}

func (r *report) readIgnore(field tree.Pair, a *annotation) {
	parts := []string{inQuery, inBody}
	if !field.Value.Is(tree.Map) {
		r.failf(field.Key, "ignore is %s; write a mapping, such as {query: [signature], body: [/sent_at]}", describe(field.Value))
	}
	r.refuseRepeats(field.Value, parts...)
	a.policy.IgnoreQuery, a.policy.IgnoreBody = nil, nil
	a.written.ignore, a.written.ignoreBody = field.Key, nil
	for _, part := range field.Value.Entries() {
		if !slices.Contains(parts, part.Name) {
			r.unknownField(part, "ignore", parts)
			continue
		}
		if !part.Value.Is(tree.List) {
			r.failf(part.Value, "ignore.%s is %s; write a list, between [ and ]", part.Name, describe(part.Value))
		}
		seen := map[string]bool{}
		for _, item := range part.Value.Elements() {
			switch {
			case !r.isMember("ignore", part.Name, item), seen[item.Value]:
			case part.Name == inQuery:
				a.policy.IgnoreQuery = append(a.policy.IgnoreQuery, item.Value)
			default:
				a.policy.IgnoreBody = append(a.policy.IgnoreBody, item.Value)
				a.written.ignoreBody = append(a.written.ignoreBody, item)
			}
			seen[item.Value] = true
		}
	}
}

// jsonPointer is RFC 6901's syntax, without the empty pointer to the whole body.
var jsonPointer = regexp.MustCompile(`^/([^~]|~[01])*$`)

// isMember checks the name of a query parameter, or a pointer into a body.
func (r *report) isMember(field, in string, n *tree.Node) bool {
	switch {
	case in == inQuery && n.Is(tree.String) && n.Value != "", in == inBody && jsonPointer.MatchString(n.Value):
		return true
	case in == inQuery:
		r.failf(n, "%s.query needs the name of a parameter, not %s; write one such as requestId, in quotes if it looks like a number", field, describe(n))
	case strings.HasPrefix(n.Value, "/"):
		r.failf(n, "%s.body needs a JSON Pointer, not %s; write a ~ in a name as ~0, and a slash as ~1", field, describe(n))
	default:
		like := strings.ReplaceAll(strings.TrimLeft(n.Value, "#$./"), ".", "/")
		r.failf(n, "%s.body needs a JSON Pointer, not %s; write one with a slash before each name, such as /%.60s", field, describe(n), cmp.Or(like, "request_id"))
	}
	return false
}

// checkIgnore refuses an ignore that other fields contradict. The error is at
// the annotation's own field, if the ignore is that of the defaults.
func (r *report) checkIgnore(a annotation, defaults written) {
	p := a.policy
	fail := func(other *tree.Node, inherited bool, fault, advice string) {
		if a.written.ignore == defaults.ignore && !inherited {
			r.failf(other, "the ignore of %s %s; write an ignore of its own here, or ignore: {}", defaultsKey, fault)
		} else {
			r.failf(a.written.ignore, "ignore %s; %s", fault, advice)
		}
	}
	if p.Fingerprint == "bytes" && len(p.IgnoreQuery)+len(p.IgnoreBody) > 0 {
		fail(a.written.fingerprint, a.written.fingerprint == defaults.fingerprint, "cannot apply under fingerprint: bytes, where every byte counts", "remove it, or use fingerprint: content")
	}
	for i, part := range p.key(Settings{}) {
		ignored := map[string][]string{inQuery: p.IgnoreQuery, inBody: p.IgnoreBody}[part.in]
		if slices.ContainsFunc(ignored, func(name string) bool { return keyPlace{part.in, name}.holds(part) }) {
			at := a.written.key[i]
			fail(at, slices.Contains(defaults.key, at), "covers the key, "+quote(part.name), "name only what changes between attempts")
		}
	}
}
