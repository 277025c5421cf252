package openapi

import (
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/tree"
)

type swagger2 struct{}

func (swagger2) terms() terms {
	return terms{version: "swagger", schemas: []string{"definitions"}, body: "parameter in body or formData", media: "the operation's produces"}
}

// mediaTypes returns a route's consumes or produces, and whether that is its own or the document's.
func (swagger2) mediaTypes(r *reading, rt *route, key string) (types []string, own bool) {
	list := rt.op.child(key).node
	if own = !list.IsNull(); !own {
		list = r.root.Root.Get(key)
	}
	for _, item := range list.Elements() {
		types = append(types, essence(item.Value))
	}
	return types, own
}

func isForm(mediaType string) bool {
	return mediaType == formType || strings.HasPrefix(mediaType, "multipart/")
}

func (s swagger2) requestBody(r *reading, rt *route) (read func() requestBody, declared bool) {
	types, own := s.mediaTypes(r, rt, "consumes")
	parameters := r.parametersOf(rt)
	fields := slices.DeleteFunc(slices.Clone(parameters), func(p place) bool { return p.node.Get("in").Text() != "formData" })
	at := slices.IndexFunc(parameters, func(p place) bool { return p.node.Get("in").Text() == inBody })
	return func() (body requestBody) {
		var schema place
		if at < 0 {
			schema, types = formOf(fields, types)
		} else {
			schema = parameters[at].child("schema")
			if !own {
				types = slices.DeleteFunc(types, isForm) // those are for the operations with formData
			}
			if len(types) == 0 {
				types = []string{jsonType}
			}
		}
		for _, mediaType := range types {
			body.add(r.files, mediaType, schema)
		}
		return body
	}, at >= 0 || len(fields) > 0
}

// formOf returns the schema that formData parameters amount to, of which the first of
// a name counts, and the media types that they may be sent as.
func formOf(fields []place, consumes []string) (schema place, types []string) {
	types = slices.DeleteFunc(consumes, func(mediaType string) bool { return !isForm(mediaType) })
	properties, required, implied := tree.NewMap(), tree.NewList(), formType
	for _, field := range fields {
		name := field.node.Get("name")
		if name == nil || properties.Get(name.Value) != nil {
			continue
		}
		properties.Set(name.Value, field.node)
		if field.node.Get("required").IsTrue() {
			required.Items = append(required.Items, name)
		}
		if field.node.Get("type").Text() == "file" {
			implied = "multipart/form-data"
		}
	}
	if len(types) == 0 {
		types = []string{implied}
	}
	return place{file: fields[0].file, node: tree.NewMap().Set("properties", properties).Set("required", required)}, types
}

func (s swagger2) content(r *reading, rt *route, response place) place {
	content := tree.NewMap()
	if schema := response.node.Get("schema"); !schema.IsNull() {
		types, _ := s.mediaTypes(r, rt, "produces")
		if len(types) == 0 {
			types = []string{jsonType}
		}
		for _, mediaType := range types {
			content.Set(mediaType, tree.NewMap().Set("schema", schema))
		}
	}
	return place{file: response.file, node: content}
}

func (swagger2) typed(holder, schema *tree.Node) *tree.Node {
	for _, entry := range schema.Entries() {
		holder.Put(entry)
	}
	return holder
}

// withBody names the media type in the description, since produces holds for all of an
// operation's responses. Swagger has no anyOf, so a choice is a schema that admits anything.
func (swagger2) withBody(d *drafter, response *tree.Node, covering place, to *tree.File) *tree.Node {
	schema := d.guardSchema(to)
	if entries := covering.node.Entries(); len(entries) > 0 {
		if theirs := covering.child(entries[0].Name, "schema"); !d.isErrorSchema(d.files, theirs) {
			schema = tree.NewMap().Set("x-anyOf", tree.NewList(schema, d.files.carry(theirs, to)))
		}
	}
	description := response.Get("description").Text() + " An error about the key is sent as " + d.mediaType() + "."
	return response.Set("description", tree.NewString(description)).Set("schema", schema)
}
