package generator

import (
	"go/ast"
	"go/build"
	"go/types"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/idemgen/idemgen/internal/source"
)

// A goImport is one line of an import declaration.
type goImport struct {
	alias string // "" if it has none
	path  string
}

// ownImports are the imports that templates may ask for, by name.
var ownImports = []goImport{
	{"idempotency", "github.com/idemgen/idemgen/runtime"}, // the package is not named as its folder
	// Many users have a gen of their own, perhaps in a test file, which is not read.
	{"idemgen", "github.com/idemgen/idemgen/runtime/gen"},
	{"iriscontext", "github.com/kataras/iris/v12/context"},
	{"ht", "github.com/ogen-go/ogen/http"}, {path: "github.com/ogen-go/ogen/middleware"}, {path: "go.opentelemetry.io/otel/trace"},
	{path: "bufio"}, {path: "bytes"}, {path: "context"}, {path: "errors"}, {path: "io"},
	{path: "net"}, {path: "net/http"}, {path: "slices"}, {path: "strings"}, {path: "time"},
}

// An importList is the imports of the Go file, each once.
type importList []goImport

func (list *importList) add(i goImport) {
	if !slices.ContainsFunc(*list, func(other goImport) bool { return other.path == i.path && other.name() == i.name() }) {
		*list = append(*list, i)
	}
}

// addAs adds an import under a name that no other has or may get, and returns that.
func (list *importList) addAs(i goImport) string {
	name := i.name()
	taken := func(other goImport) bool { return other.name() == i.name() && other.path != i.path }
	for n := 2; slices.ContainsFunc(*list, taken) || slices.ContainsFunc(ownImports, taken); n++ {
		i.alias = name + strconv.Itoa(n)
	}
	list.add(i)
	return i.name()
}

// addOwn is the templates' function "import". It takes the name of one of
// ownImports, or else an import path.
func (list *importList) addOwn(names ...string) string {
	for _, name := range names {
		at := slices.IndexFunc(ownImports, func(i goImport) bool { return i.name() == name })
		if at < 0 {
			list.add(goImport{path: name})
		} else {
			list.add(ownImports[at])
		}
	}
	return ""
}

// name returns the identifier that the import declares.
func (i goImport) name() string {
	if i.alias != "" {
		return i.alias
	}
	return packageName(i.path)
}

func (i goImport) String() string {
	return strings.TrimSpace(i.alias + " " + strconv.Quote(i.path))
}

var (
	majorVersion = regexp.MustCompile(`/v[0-9]+$`)
	identifier   = regexp.MustCompile(`^[\pL\pN_]*`)
)

// packageName returns the name that goimports expects of a package. Where the
// real one differs, goimports has written it as an alias.
func packageName(importPath string) string {
	base := path.Base(majorVersion.ReplaceAllString(importPath, ""))
	return identifier.FindString(strings.TrimPrefix(base, "go-"))
}

func (f *goFile) imports() []goImport {
	imports := make([]goImport, len(f.Imports))
	for i, spec := range f.Imports {
		imports[i].path, _ = strconv.Unquote(spec.Path.Value) // the parser has checked it
		if spec.Name != nil {
			imports[i].alias = spec.Name.Name
		}
	}
	return imports
}

// importFor adds to list the imports of file that the types in a method's
// signature need. Where an import's name is taken, it changes in the method too.
func (p *goPackage) importFor(list *importList, file *goFile, method *ast.Field) (err error) {
	imports := file.imports()
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.Field: // its names are not types
			ast.Inspect(node.Type, visit)
			return false
		case *ast.SelectorExpr:
			name := types.ExprString(node.X)
			if i := slices.IndexFunc(imports, func(i goImport) bool { return i.name() == name }); i >= 0 {
				node.X = &ast.Ident{NamePos: node.X.Pos(), Name: list.addAs(imports[i])}
			} else {
				err = p.errorAt(node, "no import of this file is named %s; give the import that name, with `name` in x-go-type-import or `alias` in additional-imports", name)
			}
			return false
		case *ast.Ident:
			if !node.IsExported() || p.has(node.Name) {
				break
			}
			found, dotErr := p.dotImport(imports, node)
			for _, dot := range found {
				list.add(dot)
			}
			if dotErr != nil {
				err = dotErr
			}
		}
		return true
	}
	ast.Inspect(method, visit)
	return err
}

// dotImport returns the one of a file's dot imports that declares name. Only
// if there are several must their packages be read.
func (p *goPackage) dotImport(imports []goImport, name *ast.Ident) ([]goImport, error) {
	dots := slices.DeleteFunc(slices.Clone(imports), func(i goImport) bool { return i.alias != "." })
	if len(dots) < 2 {
		return dots, nil
	}
	for _, dot := range dots {
		if other := p.importedPackage(dot.path); other != nil && other.has(name.Name) {
			return []goImport{dot}, nil
		}
	}
	return nil, p.errorAt(name, "none of this file's dot imports declares %s; generate the package of the types first", name.Name)
}

// importedPackage reads a package that p imports, and returns nil if there is none.
func (p *goPackage) importedPackage(importPath string) *goPackage {
	other, ok := p.imported[importPath]
	if !ok {
		context := build.Default
		context.Dir = existingFolder(source.Absolute(p.dir))
		if found, err := context.Import(importPath, context.Dir, build.FindOnly); err == nil {
			other, _ = readPackage(found.Dir, "", nil) // what it could read is enough
		}
		p.imported[importPath] = other
	}
	return other
}

// existingFolder returns dir, or the nearest of its parents that exists.
func existingFolder(dir string) string {
	if _, err := os.Stat(dir); err != nil && filepath.Dir(dir) != dir {
		return existingFolder(filepath.Dir(dir))
	}
	return dir
}
