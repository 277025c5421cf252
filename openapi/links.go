package openapi

import (
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// links returns the strings inside n that refer to a local file or to a part of
// one, and so depend on where their own file is.
func (s *fileSet) links(n *tree.Node) []*tree.Node { return s.findLinks(n, false) }

// findLinks is links, and can include those under an $id, which some tools take for local too.
func (s *fileSet) findLinks(n *tree.Node, underID bool) []*tree.Node {
	var links []*tree.Node
	seen := map[*tree.Node]bool{}
	var walk func(parent, name string, n *tree.Node, inExample bool)
	walk = func(parent, name string, n *tree.Node, inExample bool) {
		if n.Is(tree.String) && !seen[n] && isLink(parent, name, n.Value) && (!inExample || s.namesFile(n)) {
			links, seen[n] = append(links, n), true
		}
		if !underID && n.Get("$id").Is(tree.String) {
			return // references in here are relative to the $id
		}
		for _, item := range n.Items {
			walk(name, "", item.Resolve(), inExample || name == "examples" && parent != "properties")
		}
		for _, p := range n.Entries() {
			isExample := p.Name == "example" && name != "properties" || p.Name == "value" && parent == "examples" || name == "examples" && isSwaggerExample(p)
			walk(name, p.Name, p.Value, inExample || isExample)
		}
	}
	walk("", "", n, false)
	return links
}

// isSwaggerExample reports whether an entry of examples is the data for a media type,
// and not an object of OpenAPI 3 that describes an example.
func isSwaggerExample(p tree.Pair) bool {
	return strings.Contains(p.Name, "/") && p.Value.Get("$ref") == nil && p.Value.Get("externalValue") == nil
}

// isLink reports whether a string is a local reference, given its key and the key above that.
func isLink(parent, name, value string) bool {
	switch {
	case name == "$ref", name == rewrite.RefNote, name == "operationRef", name == "externalValue":
	case parent == defaultsKey && name == "errorSchema":
	case parent == "mapping", parent == "discriminator" && name == "defaultMapping":
		// A discriminator also maps to bare schema names.
		if file, _, hasFragment := strings.Cut(value, "#"); !hasFragment && !isDocumentName(file) {
			return false
		}
	default:
		return false
	}
	return value != "" && !isRemote(value) && !strings.HasPrefix(value, "/")
}

// isDocumentName reports whether a path's extension is YAML's or JSON's.
func isDocumentName(path string) bool {
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path)))
}

// namesFile tells a reference in an example, which bundlers resolve, from example data that looks like one.
func (s *fileSet) namesFile(link *tree.Node) bool {
	if strings.HasPrefix(link.Value, "#") {
		return false
	}
	path, _ := splitRef(link.File.Path, link.Value)
	f, err := s.open(path)
	if err == nil {
		f.Close()
	}
	return err == nil
}

// relink returns how the file at from refers to a fragment of the file at path.
// It keeps ref, the way that was written, if that still serves.
func relink(ref, from, path, fragment string) string {
	if now, _ := splitRef(from, ref); ref != "" && source.Absolute(now) == source.Absolute(path) {
		return ref
	}
	if source.Absolute(from) == source.Absolute(path) && fragment != "" {
		return fragment
	}
	relative, err := filepath.Rel(filepath.Dir(source.Absolute(from)), source.Absolute(path))
	if err != nil {
		relative = source.Absolute(path) // on another drive
	}
	segments := strings.Split(filepath.ToSlash(relative), "/")
	for i, segment := range segments {
		segments[i] = strings.ReplaceAll(url.PathEscape(segment), ":", "%3A")
	}
	link := strings.Join(segments, "/")
	// Without ./ some first characters would mean something else in unquoted YAML.
	if segments[0] != ".." && (strings.HasPrefix(ref, "./") || strings.ContainsAny(link[:1], "%&@-") || !isDocumentName(link)) {
		link = "./" + link
	}
	return link + fragment
}

// carry returns the value at p as it must be written in another file.
func (s *fileSet) carry(p place, to *tree.File) *tree.Node {
	if p.file == to {
		return p.node
	}
	return p.node.Substitute(s.moved(p.node, p.file.Path, to.Path, func(path string) string { return path }))
}

// moved returns new values for those links inside n that need one when they
// resolve from to instead of from, and each file that they refer to is at locate(file).
func (s *fileSet) moved(n *tree.Node, from, to string, locate func(path string) string) map[*tree.Node]*tree.Node {
	values := map[*tree.Node]*tree.Node{}
	for _, link := range s.links(n) {
		if strings.HasPrefix(link.Value, "#") && locate(from) == to {
			continue
		}
		path, fragment := splitRef(from, link.Value)
		if value := relink(link.Value, to, locate(path), fragment); value != link.Value {
			values[link] = tree.NewString(value)
		}
	}
	return values
}

// self returns the $self of a document, which is the base of its references, or "".
func self(f *tree.File) string {
	if f.Root.Get("openapi") == nil {
		return ""
	}
	return f.Root.Get("$self").Text()
}

// baseOf returns the path that a file's references resolve from if it lies at
// path. It is "" if they resolve alike wherever it lies.
func baseOf(f *tree.File, path string) string {
	switch self := self(f); {
	case isRemote(self), strings.HasPrefix(self, "/"):
		return ""
	case strings.Contains(self, "/"):
		folder, _ := splitRef(path, self[:strings.LastIndex(self, "/")])
		return filepath.Join(folder, filepath.Base(path))
	}
	return path
}
