package openapi

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

const (
	problemType = "application/problem+json"
	jsonType    = "application/json"
)

var problemMembers = []string{"title", "status", "detail", "reason"}

// A refusal is a response of the guard's.
type refusal struct {
	text       string   // {name} is the key's name, and {place} that with its kind
	reasons    []string // the values of its Idempotency-Error
	retryAfter bool
}

// refusals has one for each of [rewrite.Statuses].
var refusals = map[string]refusal{
	"400": {
		text:    "The request is invalid. For example, its {place} is malformed, or is required and missing.",
		reasons: []string{"key_missing", "key_invalid", "request_unreadable"},
	},
	"401": {text: "The caller is unknown, so its {name} cannot be checked.", reasons: []string{"subject_missing"}},
	"409": {
		text:    "A request with this {name} is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.",
		reasons: []string{"request_in_flight", "response_unavailable"}, retryAfter: true,
	},
	"413": {text: "The request body is too large.", reasons: []string{"request_too_large"}},
	"422": {text: "This {name} was already used for a different request.", reasons: []string{"key_reused"}},
	"429": {
		text:    "The caller has too much stored to use a new {name} now, so retry after Retry-After.",
		reasons: []string{"quota_exceeded"}, retryAfter: true,
	},
	"500": {
		text:    "The server failed. With Retry-After, an earlier request with this {name} failed and this one was not run.",
		reasons: []string{"handler_failed"}, retryAfter: true,
	},
	"503": {
		text:    "This {name} cannot be checked now, so retry after Retry-After.",
		reasons: []string{"store_unavailable"}, retryAfter: true,
	},
}

// A drafter decides what each file of the published document is to mean.
type drafter struct {
	*reading
	files      *fileSet // a fork, since drafting may read more files
	drafts     map[*tree.File]*rewrite.Draft
	schemaName string // of the shared problem schema, once a response needs it
}

// draft returns a draft of each file that changes, all of which are among own.
func (r *reading) draft(files *fileSet, own map[*tree.File]bool) map[*tree.File]*rewrite.Draft {
	d := &drafter{reading: r, files: files, drafts: map[*tree.File]*rewrite.Draft{}}
	shares := sharesOf(r.routes)
	settled := settle(shares)
	for _, s := range settled.detached {
		p := s.firstRef
		d.of(p.file).Replace(p.keys, files.flatten(p, p.file))
	}
	for _, s := range settled.additions {
		if s.slot == &s.route.parameters {
			for _, part := range s.route.undeclared {
				d.addKey(s.target(), part, s.want)
			}
		} else {
			d.addResponses(s.target(), s.route)
		}
	}
	if r.full {
		d.addReplayHeaders(shares, settled, own)
	}
	return d.drafts
}

func (d *drafter) of(f *tree.File) *rewrite.Draft {
	if d.drafts[f] == nil {
		d.drafts[f] = rewrite.NewDraft(f)
	}
	return d.drafts[f]
}

// open returns the collection at p in its file's draft. One that is new goes
// before the first of these keys, where its author would have put it.
func (d *drafter) open(p place, kind tree.Kind, before ...string) *tree.Node {
	if last := len(p.keys) - 1; last >= 0 {
		if parent := d.of(p.file).Open(p.keys[:last], tree.Map); parent.Is(tree.Map) && parent.Get(p.keys[last]) == nil {
			parent.Insert(p.keys[last], &tree.Node{Kind: kind}, func(name string) bool { return slices.Contains(before, name) })
		}
	}
	return d.of(p.file).Open(p.keys, kind)
}

func (d *drafter) addKey(p place, part keyPlace, lacked want) {
	description := "A unique key that makes this request safe to retry. "
	if lacked.key.several {
		description = "A part of the unique key that makes this request safe to retry. The key is the " + lacked.key.name + ", and takes every part. "
	}
	description += fmt.Sprintf("For %s after it completes, a retry with the same key gets the first response again, with the header %s set to true. "+
		"A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).",
		formatTTL(lacked.ttl), d.settings.ReplayHeader)
	schema := schemaOf("string").Set("minLength", tree.NewInt(1)).Set("maxLength", tree.NewInt(255))
	if part.in == inHeader {
		schema.Set("pattern", tree.NewString("^[!-~]([ -~]*[!-~])?$"))
	}
	list := d.open(p, tree.List, "requestBody", "responses")
	list.Items = append(list.Items, marked(d.dialect.typed(tree.NewMap().
		Set("name", tree.NewString(part.name)).
		Set("in", tree.NewString(part.in)).
		Set("required", tree.NewBool(lacked.required)).
		Set("description", tree.NewString(description)), schema)))
}

func (d *drafter) addResponses(p place, rt *route) {
	lacked := rt.responses.want
	for i, status := range rewrite.Statuses {
		if !lacked.statuses[i] {
			continue
		}
		responses := d.open(p, tree.Map)
		response := d.dialect.withBody(d, d.response(refusals[status], lacked.key), rt.covering[status[0]], p.file)
		// Digits sort before the X of a range, and that before "default".
		responses.Insert(status, marked(response), func(name string) bool { return name > status })
	}
}

// response returns a refusal without its content.
func (d *drafter) response(r refusal, key keyWords) *tree.Node {
	text := strings.NewReplacer("{name}", key.name, "{place}", key.place).Replace(r.text)
	response, headers := tree.NewMap().Set("description", tree.NewString(text)), tree.NewMap()
	if r.retryAfter {
		headers.Set("Retry-After", d.describedHeader("Seconds to wait before a retry.", schemaOf("integer")))
	}
	if d.full {
		headers.Set(rewrite.ErrorHeader, d.describedHeader("Why the request was not run, if that has to do with its key.", schemaOf("string").Set("enum", stringList(r.reasons))))
	}
	if len(headers.Entries()) > 0 {
		response.Set("headers", headers)
	}
	return response
}

func (d *drafter) describedHeader(description string, schema *tree.Node) *tree.Node {
	return d.dialect.typed(tree.NewMap().Set("description", tree.NewString(description)), schema)
}

// content returns the content of a response that is added to a file: what the
// guard sends, and what the handler could send under a range or a default.
func (d *drafter) content(covering place, to *tree.File) *tree.Node {
	ours := tree.NewMap().Set("schema", d.guardSchema(to))
	content := tree.NewMap().Set(d.mediaType(), ours)
	hidden := "" // the entry that applied to the guard's media type
	for _, entry := range covering.node.Entries() {
		if strings.EqualFold(entry.Name, d.mediaType()) {
			hidden = entry.Name
		} else {
			entry.Value = d.files.carry(covering.child(entry.Name), to)
			content.Put(entry)
		}
	}
	if hidden = cmp.Or(hidden, mediaEntry(covering, guardRanges...)); hidden == "" {
		return content
	}
	media, _ := d.files.follow(covering.child(hidden))
	theirs := tree.NewMap() // no schema admits anything
	if schema := media.last().child("schema"); d.isErrorSchema(d.files, schema) {
		return content
	} else if !schema.node.IsNull() {
		theirs = d.files.carry(schema, to)
	}
	ours.Set("schema", tree.NewMap().Set("anyOf", tree.NewList(ours.Get("schema"), theirs)))
	return content
}

// guardSchema returns the schema of the guard's errors, as it is written in a file.
func (d *drafter) guardSchema(in *tree.File) *tree.Node {
	ref := d.settings.ErrorSchema
	if ref == "" {
		if !d.shareProblemSchema() {
			return problemSchema()
		}
		ref = d.dialect.terms().schemaRef(d.schemaName)
	}
	if in != d.root && !isRemote(ref) {
		path, fragment := splitRef(d.root.Path, ref)
		ref = relink("", in.Path, path, fragment)
	}
	return tree.NewMap().Set("$ref", tree.NewString(ref))
}

// shareProblemSchema adds the problem schema to the document's shared schemas, once.
// It reports false if they are behind a $ref or malformed, and so take no addition.
func (d *drafter) shareProblemSchema() bool {
	if d.schemaName = cmp.Or(d.schemaName, d.files.keep); d.schemaName != "" {
		return true
	}
	schemas := rootOf(d.root)
	for _, key := range d.dialect.terms().schemas {
		schemas = schemas.child(key)
		if n := schemas.node; !n.IsNull() && (!n.Is(tree.Map) || n.Get("$ref") != nil) {
			return false
		}
	}
	d.schemaName = rewrite.SchemaName
	for i := 2; schemas.node.Get(d.schemaName) != nil; i++ {
		d.schemaName = rewrite.SchemaName + strconv.Itoa(i)
	}
	d.open(schemas, tree.Map).Set(d.schemaName, marked(problemSchema()))
	return true
}

func problemSchema() *tree.Node {
	return schemaOf("object").
		Set("description", tree.NewString("Why a request was not run, as RFC 9457 problem details.")).
		Set("required", stringList(problemMembers)).
		Set("properties", tree.NewMap().
			Set("title", schemaOf("string")).
			Set("status", schemaOf("integer")).
			Set("detail", schemaOf("string")).
			Set("reason", schemaOf("string").
				Set("description", tree.NewString("A fixed name for the cause, such as key_missing, key_reused or request_in_flight."))))
}

func stringList(texts []string) *tree.Node {
	list := tree.NewList()
	for _, text := range texts {
		list.Items = append(list.Items, tree.NewString(text))
	}
	return list
}

func schemaOf(typeName string) *tree.Node { return tree.NewMap().Set("type", tree.NewString(typeName)) }

func marked(n *tree.Node) *tree.Node { return n.Set(rewrite.Mark, tree.NewBool(true)) }
