package openapi

import (
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// A dialect is all that OpenAPI 3 and Swagger 2.0 write differently, of what idemgen reads and adds.
type dialect interface {
	terms() terms

	// requestBody reports whether a guarded route declares a body. If it does, read looks
	// into that, and warns of what hides a part of it.
	requestBody(r *reading, rt *route) (read func() requestBody, declared bool)
	// content returns the body of a route's response, as OpenAPI 3 writes a content.
	content(r *reading, rt *route, response place) place

	// typed gives a parameter or a header its schema, and returns it.
	typed(holder, schema *tree.Node) *tree.Node
	// withBody gives a response that is added to a file its body, and returns it. The
	// body admits the guard's errors, and the content that covered the response's status.
	withBody(d *drafter, response *tree.Node, covering place, to *tree.File) *tree.Node

	// load returns a document as kin-openapi validates it.
	load(path string, parsed func(path string) *tree.File) (*openapi3.T, error)
}

// terms are a dialect's names for the parts of a document.
type terms struct {
	version string   // the root's key that names the dialect
	schemas []string // the keys that lead to the shared schemas
	body    string   // what declares a request's body, in a sentence
	media   string   // what lists a response's media types, in a sentence
}

// schemaRef returns the $ref of a shared schema, in the root file.
func (t terms) schemaRef(name string) string { return "#/" + strings.Join(t.schemas, "/") + "/" + name }

// dialectOf returns the dialect of a file that is the root of a document, and nil for any other.
func dialectOf(f *tree.File) dialect {
	for _, d := range []dialect{openAPI3{}, swagger2{}} {
		if f.Root.Get(d.terms().version) != nil {
			return d
		}
	}
	return nil
}

var version3 = regexp.MustCompile(`^3(\.|$)`)

func checkVersion(f *tree.File) *tree.Error {
	switch version, swagger := f.Root.Get("openapi"), f.Root.Get("swagger"); {
	case f.Root == nil:
		return f.Errorf(0, "the document is empty; give the path of an OpenAPI document")
	case version == nil && swagger == nil:
		return f.Root.Errorf("this is not an OpenAPI document, since it has no openapi or swagger field; give the path of the API's root document")
	case version == nil && !slices.Contains([]string{"2.0", "2"}, swagger.Value):
		return swagger.Errorf(`the swagger version is %s; write swagger: "2.0", or openapi: 3.1.0 in an OpenAPI 3 document`, describe(swagger))
	case version == nil:
	case strings.HasPrefix(version.Value, "2"):
		return version.Errorf(`the openapi version is %s; a document of version 2 says swagger: "2.0"`, describe(version))
	case !version3.MatchString(version.Value):
		return version.Errorf("the openapi version is %s; idemgen reads 3.0 to 3.2, written like 3.1.0", describe(version))
	}
	return nil
}

type openAPI3 struct{}

func (openAPI3) terms() terms {
	return terms{version: "openapi", schemas: []string{"components", "schemas"}, body: "requestBody", media: "the response's content"}
}

func (openAPI3) requestBody(r *reading, rt *route) (read func() requestBody, declared bool) {
	at := rt.op.child("requestBody")
	return func() (body requestBody) {
		c, err := r.files.follow(at)
		r.unchecked(err)
		content := c.last().child("content")
		for _, entry := range content.node.Entries() {
			media, err := r.files.follow(content.child(entry.Name))
			r.unchecked(err)
			body.add(r.files, entry.Name, media.last().child("schema"))
		}
		return body
	}, !at.node.IsNull()
}

func (openAPI3) content(_ *reading, _ *route, response place) place { return response.child("content") }

func (openAPI3) typed(holder, schema *tree.Node) *tree.Node { return holder.Set("schema", schema) }

func (openAPI3) withBody(d *drafter, response *tree.Node, covering place, to *tree.File) *tree.Node {
	return response.Set("content", d.content(covering, to))
}
