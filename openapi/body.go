package openapi

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

const formType = "application/x-www-form-urlencoded"

// readBody checks a guarded route's pointers against its request body. It returns,
// for each part of the key, the entry of a schema's required that demands it, or nil.
func (r *reading) readBody(rt *route) (demands []*tree.Node) {
	policy, key := rt.policy, rt.policy.key(r.settings)
	read, declared := r.dialect.requestBody(r, rt)
	demands = make([]*tree.Node, len(key))
	inside := slices.IndexFunc(key, func(part keyPlace) bool { return part.in == inBody })
	if policy.NoBody = !declared; policy.NoBody {
		if inside >= 0 {
			r.warnf(rt.written.key[inside], "the key of %s is in its body, but it has no %s; declare one, or give it a key in a header or the query", rt, r.dialect.terms().body)
		}
		return demands
	}
	if inside < 0 && policy.IgnoreBody == nil {
		return demands
	}
	body := read()
	for _, pointer := range rt.written.ignoreBody {
		for _, schema := range body.schemas() {
			r.checkPointer(rt, "ignore", pointer, schema)
		}
	}
	for i, part := range key {
		if part.in == inBody {
			demands[i] = r.checkKeyPointer(rt, rt.written.key[i], body)
		}
	}
	return demands
}

// checkKeyPointer refuses a key that a body of some type cannot hold. It returns
// the entry of a schema's required that demands the key, if every schema does.
func (r *reading) checkKeyPointer(rt *route, pointer *tree.Node, body requestBody) (demand *tree.Node) {
	for _, mediaType := range body.multipart {
		r.failf(pointer, "key.body cannot be read from the %s body of %s; give that operation a key in a header or the query", mediaType, rt)
	}
	if body.forms != nil && strings.Count(pointer.Value, "/") > 1 {
		report := r.warnf
		if body.json == nil {
			report = r.failf
		}
		report(pointer, "%s takes a form, whose fields only a pointer of one segment can name; move the key to the top of the body", rt)
	}
	demanded := true
	for _, schema := range body.schemas() {
		found := r.checkPointer(rt, "key", pointer, schema)
		switch several := len(rt.policy.KeyParts) > 0; {
		case !found.declared, found.scalar, several && found.boolean:
		case several:
			r.failf(pointer, "key.body %s is not a string, an integer or a boolean in the request body of %s; point at the part itself", quote(pointer.Value), rt)
		default:
			r.failf(pointer, "key.body %s is neither a string nor an integer in the request body of %s; point at the key itself", quote(pointer.Value), rt)
		}
		demand, demanded = cmp.Or(demand, found.first), demanded && found.required()
	}
	if !demanded {
		return nil
	}
	return demand
}

// unchecked deals with a $ref that hides a part of a request body.
func (r *reading) unchecked(err *tree.Error) {
	switch {
	case err == nil, err.Cause == tree.Remote:
	case err.Cause == tree.Limit:
		r.fail(err)
	default:
		r.warnings = append(r.warnings, err)
	}
}

// A requestBody is the schemas of an operation's body, by the kind of their media type.
type requestBody struct {
	json, forms, others []place
	multipart           []string // media types
}

// schemas returns those that pointers lead into: of JSON and forms, or else all.
func (b requestBody) schemas() []place {
	if b.json == nil && b.forms == nil {
		return b.others
	}
	return slices.Concat(b.json, b.forms)
}

func (b *requestBody) add(files *fileSet, mediaType string, schema place) {
	mediaType = essence(mediaType)
	isJSON := strings.HasSuffix(mediaType, "json")
	// Such a string stands for the body's text, and says nothing of what that holds.
	if n := files.object(schema); n.Get("type") != nil && mayBe(n, "string") && !mayBe(n, "object", "array") && (!isJSON || n.Get("format").Text() == "binary") {
		schema = place{}
	}
	switch {
	case strings.HasPrefix(mediaType, "multipart/"):
		b.multipart = append(b.multipart, mediaType)
	case mediaType == formType:
		b.forms = append(b.forms, schema)
	case isJSON:
		b.json = append(b.json, schema)
	default:
		b.others = append(b.others, schema)
	}
}

// checkPointer refuses a pointer that a schema rules out, or does not declare although it has properties.
func (r *reading) checkPointer(rt *route, field string, pointer *tree.Node, schema place) lookup {
	s := search{reading: r, tokens: strings.Split(pointer.Value, "/")[1:], done: map[searched]lookup{}}
	found := s.in(schema, 0)
	if found.declared || !found.closed {
		return found
	}
	advice := "correct the pointer, or declare it"
	if name, _ := nearest(pointerEscapes.Replace(s.tokens[found.depth]), found.names...); name != "" {
		escaped := strings.NewReplacer("~", "~0", "/", "~1").Replace(name)
		advice = "the nearest property is /" + strings.Join(append(s.tokens[:found.depth:found.depth], escaped), "/")
	}
	r.failf(pointer, "%s.body %s is not declared in the request body of %s; %s", field, quote(pointer.Value), rt, advice)
	return found
}

// A lookup is what a schema says of a pointer. The zero value says nothing, as a free-form object does.
type lookup struct {
	declared bool // it leads to a property, or into a part that may hold anything
	scalar   bool // what it leads to may be a key
	boolean  bool // it may be a boolean, as a part of a key may

	closed bool     // the schema says what it may hold
	depth  int      // the last token that found no property
	names  []string // the properties that there were instead

	first *tree.Node // the entry of required that names the first token
	rest  bool       // what is below that token is required too
}

func (l lookup) required() bool { return l.first != nil && l.rest }

// and returns what two schemas say that both apply.
func (l lookup) and(m lookup) lookup {
	if m.closed && (!l.closed || m.depth > l.depth) {
		l.depth, l.names = m.depth, m.names
	} else if m.closed && m.depth == l.depth {
		l.names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(l.names, m.names))))
	}
	l.declared, l.scalar, l.closed = l.declared || m.declared, l.scalar || m.scalar, l.closed || m.closed
	l.boolean, l.first, l.rest = l.boolean || m.boolean, cmp.Or(l.first, m.first), l.rest || m.rest
	return l
}

// or returns what two schemas say of which one applies.
func (l lookup) or(m lookup) lookup {
	either := l.and(m)
	either.closed, either.rest = l.closed && m.closed, l.rest && m.rest
	if l.first == nil || m.first == nil {
		either.first = nil
	}
	return either
}

// A search follows one pointer through schemas, which may refer to each other in cycles.
type search struct {
	*reading
	tokens []string // as written
	done   map[searched]lookup
}

type searched struct {
	schema *tree.Node
	depth  int
}

// in looks up the tokens from depth on.
func (s search) in(schema place, depth int) lookup {
	id := searched{schema.node, depth}
	if found, ok := s.done[id]; ok {
		return found
	}
	s.done[id] = lookup{}
	var found lookup
	c, err := s.files.follow(schema)
	if s.unchecked(err); err != nil {
		found = lookup{declared: true, scalar: true}
	}
	for _, p := range c {
		found = found.and(s.own(p, depth))
		for _, keyword := range []string{"allOf", "oneOf", "anyOf"} {
			var group lookup
			for i := range p.node.Get(keyword).Elements() {
				if branch := s.in(p.child(keyword, strconv.Itoa(i)), depth); i == 0 || keyword == "allOf" {
					group = group.and(branch)
				} else {
					group = group.or(branch)
				}
			}
			found = found.and(group)
		}
	}
	s.done[id] = found
	return found
}

// own is what a schema says by itself, without those that it combines.
func (s search) own(schema place, depth int) (found lookup) {
	token, n := pointerEscapes.Replace(s.tokens[depth]), schema.node
	for _, name := range n.Get("required").Elements() {
		if name.Value == token {
			found.first, found.rest = name, depth == len(s.tokens)-1
		}
	}
	properties := n.Get("properties").Entries()
	_, notIndex := strconv.ParseUint(token, 10, 31)
	var member place
	switch {
	case n.Get("properties").Get(token) != nil:
		member = schema.child("properties", token)
	case notIndex == nil && schema.child("prefixItems", token).node != nil:
		member = schema.child("prefixItems", token)
	case notIndex == nil && (n.Get("items") != nil || n.Get("type") != nil && mayBe(n, "array")):
		member = schema.child("items")
	case len(properties) == 0 && n.Get("additionalProperties").Is(tree.Map):
		member = schema.child("additionalProperties")
	default:
		found.closed, found.depth = len(properties) > 0 || !mayBe(n, "object"), depth
		for _, p := range properties {
			found.names = append(found.names, p.Name)
		}
		return found
	}
	if depth == len(s.tokens)-1 {
		found.declared, found.scalar = true, mayBe(s.files.object(member), "string", "integer", "number")
		found.boolean = mayBe(s.files.object(member), "boolean")
		return found
	}
	below := s.in(member, depth+1)
	if !below.declared && !below.closed {
		below.declared, below.scalar = true, true
	}
	below.first, below.rest = found.first, below.required()
	return below
}

// mayBe reports whether a schema's type, if it has one, is among these.
func mayBe(schema *tree.Node, types ...string) bool {
	typ := schema.Get("type")
	return typ == nil || slices.ContainsFunc(append(typ.Elements(), typ), func(n *tree.Node) bool { return slices.Contains(types, n.Value) })
}
