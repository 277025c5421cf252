package openapi

import (
	"io/fs"
	"slices"
	"strings"

	"github.com/idemgen/idemgen/openapi/internal/rewrite"
	"github.com/idemgen/idemgen/openapi/internal/tree"
)

// A Document is an OpenAPI document whose annotations are resolved. Its methods
// may be called at the same time, and changing its fields has no effect on them.
type Document struct {
	Path       string      // the root file, as given to Load
	Title      string      // info.title, or ""
	Swagger    bool        // it is Swagger 2.0, and not OpenAPI 3
	Routes     []string    // every operation under paths, safe ones too, as "GET /pets"
	Operations []Operation // every unsafe operation, in the document's order
	Settings   Settings
	Warnings   []Diagnostic // ordered by position

	reading *reading
}

// Load reads the document at path and the local files that its operations refer
// to. It reads them as they would be without idemgen's earlier additions.
//
// Files are opened with open, by their path joined to the folder of path; a nil
// open reads from disk. The error is of type [Errors].
func Load(path string, open func(name string) (fs.File, error)) (*Document, error) {
	files := newFileSet(open)
	r := read(files, path)
	if name := r.borrowedSchema(); name != "" {
		files = newFileSet(open)
		files.keep = name
		r = read(files, path)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	d := &Document{Path: path, Title: r.root.Root.Get("info").Get("title").Text(), Routes: r.served, Settings: r.settings, Warnings: errorsOf(r.warnings...), reading: r}
	_, d.Swagger = r.dialect.(swagger2)
	for _, route := range r.routes {
		if route.listed {
			d.Operations = append(d.Operations, route.operation())
		}
	}
	return d, nil
}

// Covers reports whether an operation of this method and path would be guarded
// if it had no annotation of its own. The document need not have the operation.
func (d *Document) Covers(method, path string) bool {
	return inheritedBy(strings.ToLower(method), d.reading.above[path].or(d.reading.atRoot)).policy != nil
}

// A reading is what one pass over a document has found.
type reading struct {
	report
	files   *fileSet
	root    *tree.File
	dialect dialect

	defaults    annotation
	full        bool // publish is full
	settings    Settings
	errorSchema *tree.Node // what Settings.ErrorSchema leads to, if that is local

	paths       chain
	routes      []*route
	served      []string // the routes under paths, as "GET /pets"
	atRoot      annotation
	above       map[string]annotation     // by path, the nearest that its operations may inherit
	annotations map[*tree.Node]annotation // those in a place where they count, by key
	misplaced   []*tree.Node              // the keys of those under webhooks and callbacks
	ignored     map[*tree.Node]string     // the keys of those on a safe method, and that method
	callbacks   map[placeID]bool          // those that are walked already
	mismatch    bool                      // a declared response has been warned of
}

func read(files *fileSet, path string) *reading {
	r := &reading{files: files, above: map[string]annotation{}, annotations: map[*tree.Node]annotation{}, ignored: map[*tree.Node]string{}, callbacks: map[placeID]bool{}}
	switch loaded := files.load(path); {
	case loaded.unread != nil:
		r.fail(unreadable(path, loaded.unread))
	case loaded.fault != nil:
		r.fail(loaded.fault)
	default:
		if r.fail(checkVersion(loaded.file)); r.errors == nil {
			r.root, r.dialect = loaded.file, dialectOf(loaded.file)
			r.readRoot()
		}
	}
	return r
}

// holdsSchema tells a response, a request body or a parameter from a schema.
func holdsSchema(n *tree.Node) bool {
	return (n.Get("schema").Is(tree.Map) || n.Get("content").Is(tree.Map)) && n.Get("type") == nil && n.Get("properties") == nil
}

func (r *reading) readRoot() {
	root := rootOf(r.root)
	r.refuseRepeats(root.node, "paths", defaultsKey)
	defaults := root.node.Entry(defaultsKey)
	r.readDefaults(defaults)
	if ref := defaults.Value.Get("errorSchema"); r.settings.ErrorSchema != "" && !isRemote(ref.Value) {
		hops := maxHops
		target, err := r.files.target(ref, &hops)
		if r.fail(err); err == nil {
			r.errorSchema = r.files.object(target)
		}
		if holdsSchema(r.errorSchema) {
			r.failf(ref, "errorSchema leads to a response or its like, not to a schema; point it at the schema of that one's body, such as %q", r.dialect.terms().schemaRef("Error"))
		}
	}

	r.atRoot = r.nearestAnnotation(chain{root})
	r.readPaths(root.child("paths"))
	r.readCallback(root.child("webhooks"))
	r.readCallbacks(root.child("components", "callbacks"))

	r.checkPlacement()
	r.checkCopies()
	if !slices.ContainsFunc(r.routes, (*route).isGuarded) {
		cause := "none has an annotation"
		if len(r.annotations)+len(r.ignored) > 0 {
			cause = "no annotation turns the guard on for a POST, PUT, PATCH or DELETE"
		}
		r.warnf(root.node.Entry(r.dialect.terms().version).Key, "no operation is guarded, since %s; add %s: true to one", cause, annotationKey)
	}
}

// borrowedSchema returns the name of the schema that idemgen added earlier, if
// the author's own text has come to refer to it.
func (r *reading) borrowedSchema() string {
	if r.root == nil {
		return ""
	}
	name := addedSchema(r.root.Stored())
	if name == "" {
		return ""
	}
	for _, f := range r.files.order {
		if f.Root != nil && strings.Contains(f.Text, name) && slices.ContainsFunc(r.files.links(f.Root), func(link *tree.Node) bool {
			return strings.Contains(link.Value+"/", r.dialect.terms().schemaRef(name)+"/")
		}) {
			return name
		}
	}
	return ""
}

// addedSchema returns the name of the problem schema that idemgen has added to a file, or "".
func addedSchema(f *tree.File) string {
	dialect := dialectOf(f)
	if dialect == nil {
		return ""
	}
	for _, p := range rootOf(f).child(dialect.terms().schemas...).node.Entries() {
		if strings.HasPrefix(p.Name, rewrite.SchemaName) && p.Value.Get(rewrite.Mark).IsTrue() {
			return p.Name
		}
	}
	return ""
}
