package generator

import (
	"bytes"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"unicode"
	"unicode/utf8"

	"golang.org/x/tools/imports"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi"
	"github.com/idemgen/idemgen/templates"
)

// fileData is the Go file. Its exported fields are what file.tmpl takes.
type fileData struct {
	Server *server // nil without ServerInterface
	Client *client // nil without ClientInterface
	Routes *routes // nil with Server, and with Client unless a router is named

	OgenServer *ogenServer // nil without ogen's NewServer
	OgenClient *client     // nil without ogen's NewClient

	Policies *[]guarded // nil without IdempotentPolicies

	pkg     string
	title   string   // of the document, or ""
	build   []string // constraints, all of which must hold
	imports importList

	warnings []openapi.Diagnostic // of what the file leaves out
}

func (d *fileData) warn(at openapi.Position, format string, args ...any) {
	d.warnings = append(d.warnings, diagnostic.New(at, format, args...))
}

// require adds the build line of a file that the Go file depends on.
func (d *fileData) require(file *goFile) {
	if file.build == nil {
		return
	}
	if line := "(" + file.build.String() + ")"; !slices.Contains(d.build, line) {
		d.build = append(d.build, line)
	}
}

// render returns the formatted Go file, which is to join pkg.
func render(data *fileData, pkg *goPackage) ([]byte, error) {
	files := []string{"file.tmpl", "routes.tmpl", "client.tmpl", "ogen.tmpl", "ogenclient.tmpl"}
	if data.Server != nil {
		data.imports.add(goImport{path: data.Server.path})
		files = append(files, "server.tmpl", "strict.tmpl", data.Server.template)
	}
	if data.Routes != nil {
		data.imports.add(goImport{path: data.Routes.path})
		files = append(files, data.Routes.template)
	}
	t, err := template.New(files[0]).Funcs(template.FuncMap{
		"quote":   strconv.Quote,
		"comment": comment,
		"import":  data.imports.addOwn,
	}).ParseFS(templates.FS, files...)
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	if err := t.Execute(&body, data); err != nil {
		return nil, err
	}

	var src bytes.Buffer
	fmt.Fprintln(&src, "//", generatedLine)
	if data.title != "" {
		fmt.Fprintf(&src, "// %s%q\n", titleLabel, data.title)
	}
	src.WriteString("\n")
	if data.build != nil {
		fmt.Fprintf(&src, "//go:build %s\n\n", strings.Join(data.build, " && ")) // formatting drops needless parentheses
	}
	fmt.Fprintf(&src, "package %s\nimport (\n", data.pkg)
	for _, i := range data.imports {
		fmt.Fprintln(&src, i)
	}
	fmt.Fprintf(&src, ")\n%s", &body)
	parsed, err := parser.ParseFile(token.NewFileSet(), "", src.Bytes(), parser.SkipObjectResolution)
	if err != nil {
		return nil, fmt.Errorf("idemgen: the templates gave code that does not parse: %w", err)
	}
	if err := checkNames(parsed, data.imports, pkg); err != nil {
		return nil, err
	}
	// To add or drop an import, Process would run the go command, and choose by what the machine has.
	return imports.Process("", src.Bytes(), &imports.Options{FormatOnly: true, Comments: true, TabIndent: true, TabWidth: 8})
}

// checkNames reports every name that file, with its imports, would declare a
// second time in pkg.
func checkNames(file *ast.File, imported importList, pkg *goPackage) error {
	own := &goPackage{decls: make(map[string]declaration)}
	own.declare(&goFile{File: file})
	names := slices.Sorted(maps.Keys(own.decls))
	for _, i := range imported {
		names = append(names, i.name())
	}
	extension := "x-go-name"
	if pkg.fromOgen("NewServer") || pkg.fromOgen("NewClient") {
		extension = "x-ogen-name"
	}
	var errs []error
	for _, name := range names {
		decl, ok := pkg.decls[name]
		if !ok {
			continue
		}
		if decl.file.isIdemgens() {
			if own.has(routesEntry) && pkg.decls[routesEntry].file == decl.file {
				return pkg.errorAt(decl.file, "the package already has this file of idemgen's, which declares %s too; name it with -o or delete it, or, if it is another document's, give each document a package of its own", name)
			}
			return pkg.errorAt(decl.file, "the package already has this file of idemgen's, which declares %s too; name it with -o, delete it, or run idemgen on its document again if that is another", name)
		}
		errs = append(errs, pkg.errorAt(decl.name, "the package declares %s, a name that idemgen's Go file needs; rename it (a schema, with %s)", name, extension))
	}
	return diagnostic.Join(errs...)
}

// comment joins its arguments into a wrapped line comment. Any text stays text:
// what cannot be printed is escaped, and a line breaks only before a letter, so
// that none reads as a directive such as "+build".
func comment(parts ...string) string {
	const width = 80
	var out strings.Builder
	column := 0
	for word := range strings.SplitSeq(source.Printable(strings.Join(parts, "")), " ") {
		first, _ := utf8.DecodeRuneInString(word)
		length := 1 + utf8.RuneCountInString(word)
		if column > 0 && column+length > width && unicode.IsLetter(first) {
			out.WriteString("\n")
			column = 0
		}
		if column == 0 {
			out.WriteString("//")
			column = len("//")
		}
		out.WriteString(" " + word)
		column += length
	}
	return out.String()
}
