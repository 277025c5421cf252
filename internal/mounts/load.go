package mounts

import (
	"bytes"
	"errors"
	"fmt"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/tools/go/packages"
)

const (
	runtimePath = "github.com/idemgen/idemgen/runtime"
	genPath     = runtimePath + "/gen"
)

var errNoModule = errors.New("the folder is in no module")

// A module is the user's Go files without their tests, whatever their build constraints.
type module struct {
	root, path string
	folders    map[string]*folder         // by import path
	imported   map[string]map[string]bool // the answers of importers
}

type folder struct {
	files   []string
	imports map[string]bool
}

// load reads the packages that can reach the generated package in dir. Only those
// are parsed and type-checked; the types of all others come from the build cache.
func load(dir string, g guarded) (*program, error) {
	m, err := findModule(dir)
	if err != nil {
		return nil, err
	}
	flags, err := readOnlyFlags(m.root)
	if err != nil {
		return nil, err
	}
	m.scan(m.root)
	generated := m.importPath(dir)
	if m.folders[generated] == nil { // as under testdata, which ./... leaves out
		m.scan(dir)
	}
	paths := m.relevant(generated)
	loaded, err := packages.Load(&packages.Config{
		Mode:       packages.LoadSyntax,
		Dir:        m.root,
		BuildFlags: flags,
	}, paths...)
	if err != nil {
		text := err.Error()
		if _, stderr, ok := strings.Cut(text, "stderr: "); ok {
			text = stderr
		}
		return nil, fmt.Errorf("the go command fails: %s", text)
	}
	// Build constraints can exclude a whole package.
	loaded = slices.DeleteFunc(loaded, func(pkg *packages.Package) bool { return len(pkg.GoFiles) == 0 && len(pkg.IgnoredFiles) > 0 })
	for _, pkg := range loaded {
		if pkg.IllTyped || len(pkg.Errors) > 0 {
			return nil, fmt.Errorf("package %s does not compile; go build says why", pkg.ID)
		}
	}
	if !slices.ContainsFunc(loaded, func(pkg *packages.Package) bool { return pkg.PkgPath == generated }) {
		return nil, fmt.Errorf("this build leaves out package %s; set its tags in GOFLAGS", generated)
	}
	p := newProgram(loaded, generated, g)
	p.module, p.unbuilt = m, m.unbuilt(paths, loaded)
	return p, nil
}

func findModule(dir string) (*module, error) {
	for {
		if text, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil {
			return &module{root: dir, path: modfile.ModulePath(text), folders: make(map[string]*folder), imported: make(map[string]map[string]bool)}, nil
		}
		parent := filepath.Dir(dir)
		if parent == dir {
			return nil, errNoModule
		}
		dir = parent
	}
}

// readOnlyFlags returns the flags that keep the go command from editing go.mod and
// go.sum. Its default does not edit them, and chooses the vendor folder if there is one.
func readOnlyFlags(dir string) ([]string, error) {
	cmd := exec.Command("go", "env", "GOFLAGS")
	cmd.Dir = dir
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("the go command fails: %s", bytes.TrimSpace(exit.Stderr))
	} else if err != nil {
		return nil, errors.New("the go command cannot be run; put it on the PATH")
	}
	if bytes.Contains(out, []byte("-mod=mod")) {
		return []string{"-mod=readonly"}, nil
	}
	return nil, nil
}

func (m *module) importPath(dir string) string {
	relative, _ := filepath.Rel(m.root, dir) // dir is inside the root
	return path.Join(m.path, filepath.ToSlash(relative))
}

// scan adds the imports of the files that ./... covers in top. It passes over
// what it cannot read, which is for the go command to report.
func (m *module) scan(top string) {
	top += string(filepath.Separator) // so that a link is followed
	_ = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == top {
			return nil //nolint:nilerr // the go command reports it
		}
		base := entry.Name()
		hidden := base[0] == '.' || base[0] == '_'
		if entry.IsDir() {
			if _, err := os.Stat(filepath.Join(name, "go.mod")); err == nil || hidden || base == "testdata" || base == "vendor" || base == "node_modules" {
				return filepath.SkipDir
			}
		} else if !hidden && strings.HasSuffix(base, ".go") && !strings.HasSuffix(base, "_test.go") {
			m.add(name)
		}
		return nil
	})
}

func (m *module) add(name string) {
	file, _ := parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly|parser.SkipObjectResolution)
	if file == nil {
		return
	}
	importPath := m.importPath(filepath.Dir(name))
	f := m.folders[importPath]
	if f == nil {
		f = &folder{imports: make(map[string]bool)}
		m.folders[importPath] = f
	}
	f.files = append(f.files, name)
	for _, i := range file.Imports {
		if imported, err := strconv.Unquote(i.Path.Value); err == nil {
			f.imports[imported] = true
		}
	}
}

// importers returns a package and all that import it, directly or not. The set is shared.
func (m *module) importers(importPath string) map[string]bool {
	if found := m.imported[importPath]; found != nil {
		return found
	}
	found := map[string]bool{importPath: true}
	m.imported[importPath] = found
	for queue := []string{importPath}; len(queue) > 0; queue = queue[1:] {
		for name, f := range m.folders {
			if f.imports[queue[0]] && !found[name] {
				found[name] = true
				queue = append(queue, name)
			}
		}
	}
	return found
}

// linked reports whether some package is built with both a and b.
func (m *module) linked(a, b string) bool {
	others := m.importers(b)
	for name := range m.importers(a) {
		if others[name] {
			return true
		}
	}
	return false
}

// relevant returns the packages that can hold the generated package's values, and
// those linked with them that may guard a handler by hand.
func (m *module) relevant(generated string) []string {
	found := maps.Clone(m.importers(generated))
	for name, f := range m.folders {
		if !found[name] && f.imports[runtimePath] && !strings.HasPrefix(name, runtimePath) &&
			(f.imports[genPath] || mentions(f.files, ".Middleware")) && m.linked(name, generated) {
			found[name] = true
		}
	}
	return slices.Sorted(maps.Keys(found))
}

// unbuilt returns the files of these packages that build constraints exclude.
func (m *module) unbuilt(paths []string, loaded []*packages.Package) []string {
	built := make(map[string]bool)
	for _, pkg := range loaded {
		for _, name := range pkg.GoFiles {
			built[path.Join(pkg.PkgPath, filepath.Base(name))] = true
		}
	}
	var files []string
	for importPath, f := range m.folders {
		for _, name := range f.files {
			if !built[path.Join(importPath, filepath.Base(name))] && slices.Contains(paths, importPath) {
				files = append(files, name)
			}
		}
	}
	return files
}

func mentions(files []string, text string) bool {
	return slices.ContainsFunc(files, func(name string) bool {
		content, _ := os.ReadFile(name)
		return bytes.Contains(content, []byte(text))
	})
}
