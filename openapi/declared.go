package openapi

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// readDeclared settles what a guarded route lacks, given what its author has declared.
func (r *reading) readDeclared(rt *route) {
	for _, p := range rt.item {
		r.refuseRepeats(p.node, rt.keys[0], "parameters")
	}
	for _, p := range rt.op {
		r.refuseRepeats(p.node, "parameters", "responses")
	}
	r.readDeclaredKey(rt)
	r.readResponses(rt)
}

func (r *reading) readDeclaredKey(rt *route) {
	policy := *rt.policy // other routes may have the same annotation
	rt.policy = &policy
	key, demands := policy.key(r.settings), r.readBody(rt)
	var declarations []declaration
	for i, part := range key {
		if part.in == inBody {
			if demands[i] != nil {
				declarations = append(declarations, declaration{part, demands[i], true})
			}
		} else if n := r.parameterOf(rt, part.declaredBy); n != nil {
			declarations = append(declarations, declaration{part, n, n.Get("required").IsTrue()})
		} else if part.in == inHeader || r.parameterOf(rt, isWholeQuery) == nil {
			rt.undeclared = append(rt.undeclared, part)
		}
	}
	// A request has a key only with every part. So one optional part makes the key optional, and it takes all to require it.
	if i := slices.IndexFunc(declarations, func(d declaration) bool { return !d.required }); i >= 0 {
		r.requireAs(rt, declarations[i])
	} else if len(declarations) == len(key) {
		r.requireAs(rt, declarations[0])
	}
	if rt.undeclared != nil {
		rt.parameters.want = want{key: key.words(), parts: rt.undeclared.spelling(), required: policy.Required, ttl: policy.TTL}
	}
}

// checkUnguardedHeader warns if a route without an annotation declares a header that would
// hold its key. A fault in its parameters is none of idemgen's business.
func (r *reading) checkUnguardedHeader(rt *route) {
	quiet := reading{files: r.files}
	for _, part := range r.defaults.policy.key(r.settings) {
		if part.in == inHeader && quiet.parameterOf(rt, part.declaredBy) != nil {
			rt.unguardedHeader = part.name
			r.warnf(rt.methodKey(), "%s declares the header %s, but is not guarded, so a retry runs again; write %s: true, or %[3]s: false if the handler sees to that itself", rt, part.name, annotationKey)
			return
		}
	}
}

// A declaration is where an author has said whether a part of the key is required.
type declaration struct {
	part     keyPlace
	at       *tree.Node
	required bool
}

// requireAs makes a route's policy agree with a declaration, unless its annotation says the opposite.
func (r *reading) requireAs(rt *route, d declaration) {
	if rt.required != nil && rt.policy.Required != d.required {
		words := map[bool]string{true: "required", false: "not required"}
		r.failf(rt.required, "the annotation says that the key is %s, but the %s at %s is %s; make the two agree, or leave it to the %s",
			words[rt.policy.Required], d.part, positionOf(d.at.File, d.at.Start), words[d.required], d.part.kind())
	}
	rt.policy.Required = d.required
}

// isWholeQuery reports whether a parameter is one that no query parameter may stand beside.
func isWholeQuery(parameter *tree.Node) bool { return parameter.Get("in").Text() == "querystring" }

// parameterOf returns the first such parameter of a route, or nil.
func (r *reading) parameterOf(rt *route, is func(*tree.Node) bool) *tree.Node {
	for _, p := range r.parametersOf(rt) {
		if is(p.node) {
			return p.node
		}
	}
	return nil
}

// parametersOf returns the parameters of a route's operation, and then those of its path item.
func (r *reading) parametersOf(rt *route) []place {
	return append(r.parametersIn(rt.parameters.value, rt.parameters.fault), r.parametersIn(r.files.follow(rt.item.child("parameters")))...)
}

// parametersIn returns the parameters in the list at the end of a chain.
func (r *reading) parametersIn(c chain, fault *tree.Error) (parameters []place) {
	list := c.last()
	if r.fail(fault); fault != nil || list.node.IsNull() {
		return nil
	}
	if !list.node.Is(tree.List) {
		r.failf(list.node, "parameters is %s; write a list, with a dash before each parameter", describe(list.node))
	}
	for i := range list.node.Items {
		parameter, err := r.files.follow(list.child(strconv.Itoa(i)))
		r.fail(err)
		parameters = append(parameters, parameter.last())
	}
	return parameters
}

func (r *reading) readResponses(rt *route) {
	responses := rt.responses.value
	if r.fail(rt.responses.fault); rt.responses.fault != nil {
		return
	}
	if n := responses.last().node; !n.IsNull() && !n.Is(tree.Map) {
		r.failf(n, "responses is %s; write a mapping from each status code to its response", describe(n))
		return
	}
	want := &rt.responses.want
	for i, status := range rewrite.Statuses {
		switch {
		case !r.full && !rewrite.IsMinimal(status):
		case responses.find(status) < 0:
			want.statuses[i], want.key = true, rt.policy.key(r.settings).words()
		default:
			r.readResponse(rt, status)
		}
	}
	rt.covering = map[byte]place{'4': r.readCovering(rt, "4XX", "4xx", "default")}
	if r.full {
		rt.covering['5'] = r.readCovering(rt, "5XX", "5xx", "default")
		for status, response := range rt.eachResponse(r.files) {
			want.replayHeader = want.replayHeader || r.lacksReplayHeader(status, response)
		}
	}
}

// readCovering reads those of these responses that are declared, and returns the content of the first.
func (r *reading) readCovering(rt *route, statuses ...string) (covering place) {
	for _, status := range statuses {
		if rt.responses.value.find(status) < 0 {
			continue
		}
		if content := r.readResponse(rt, status); covering.file == nil {
			covering = content
		}
	}
	return covering
}

// readResponse returns the content of a declared response, which is absent if
// it is unknown, and warns if it is the first that the guard's errors do not fit.
func (r *reading) readResponse(rt *route, status string) place {
	response, err := r.files.follow(rt.responses.value.child(status))
	if err != nil && err.Cause == tree.Limit {
		r.fail(err)
	}
	content := r.dialect.content(r, rt, response.last())
	if r.mismatch || len(content.node.Entries()) == 0 || r.fitsGuard(content) {
		return content
	}
	r.mismatch = true
	sends, advice := problemType, "set errorSchema in "+defaultsKey+" to have it send the API's own errors"
	if r.settings.ErrorSchema != "" {
		sends, advice = "errorSchema as "+jsonType, "declare that in the response too, or correct errorSchema"
		if r.guardEntry(content) == "" {
			advice = "add " + jsonType + " to " + r.dialect.terms().media
		}
	}
	key := rt.responses.value[rt.responses.value.find(status)].node.Entry(status).Key
	r.warnf(key, "the %s response of %s differs in shape from what the guard sends, which is %s, and others may too; %s", status, rt, sends, advice)
	return content
}

// fitsGuard reports whether a response's content admits the guard's errors, as far as can be told.
func (r *reading) fitsGuard(content place) bool {
	name := r.guardEntry(content)
	if name == "" {
		return false
	}
	media, _ := r.files.follow(content.child(name))
	schema := media.last().child("schema")
	if r.settings.ErrorSchema != "" {
		return schema.node == nil || r.admitsErrorSchema(schema)
	}
	return !slices.ContainsFunc(r.files.object(schema).Get("required").Elements(), func(name *tree.Node) bool {
		return !slices.Contains(problemMembers, name.Value)
	})
}

// guardEntry returns the key of a content that applies to the guard's errors, or "".
func (r *reading) guardEntry(content place) string {
	return cmp.Or(mediaEntry(content, r.mediaType()), mediaEntry(content, guardRanges...))
}

// guardRanges hold the media type of the guard's errors, the narrower first.
var guardRanges = []string{"application/*", "*/*"}

// mediaEntry returns the key under which a content has the first of these media types that it has, or "".
func mediaEntry(content place, mediaTypes ...string) string {
	for _, mediaType := range mediaTypes {
		for _, entry := range content.node.Entries() {
			if essence(entry.Name) == mediaType {
				return entry.Name
			}
		}
	}
	return ""
}

// essence returns a media type in lower case and without parameters.
func essence(mediaType string) string {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// admitsErrorSchema reports whether a schema is the errorSchema, or a choice that includes it.
func (r *reading) admitsErrorSchema(schema place) bool {
	c, _ := r.files.follow(schema)
	choices := []place{schema}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		list := c.last().child(keyword)
		for i := range list.node.Elements() {
			choices = append(choices, list.child(strconv.Itoa(i)))
		}
	}
	return slices.ContainsFunc(choices, func(p place) bool { return r.isErrorSchema(r.files, p) })
}

func (r *reading) isErrorSchema(files *fileSet, schema place) bool {
	n := files.object(schema)
	return n != nil && (n == r.errorSchema || isRemote(r.settings.ErrorSchema) && n.Get("$ref").Text() == r.settings.ErrorSchema)
}

// mediaType returns the type of the guard's errors.
func (r *reading) mediaType() string {
	if r.settings.ErrorSchema != "" {
		return jsonType
	}
	return problemType
}
