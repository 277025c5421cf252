// Package mounts reads a user's module, and finds where it serves a document's
// guarded operations without the guard.
//
// It reports only what is certain. A value that it cannot follow, or that is
// guarded on one branch, counts as guarded.
package mounts

import (
	"errors"
	"go/ast"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/tools/go/ast/astutil"

	"github.com/idemgen/idemgen/internal/diagnostic"
	"github.com/idemgen/idemgen/internal/source"
	"github.com/idemgen/idemgen/openapi"
)

const directive = "//idemgen:unguarded"

// A Report is the outcome of [Check].
type Report struct {
	// Unguarded has the findings that no directive accepts, as an [openapi.Errors].
	Unguarded error

	// Unread says why the program could not be read, if there is one.
	Unread string
}

// Check reads the module around the Go file at path, whose content is code, in
// the build configuration of the environment. It leaves out tests. The error is
// for directives that lack a reason.
func Check(path string, code []byte) (Report, error) {
	guarded := readGuarded(code)
	if guarded.none() {
		return Report{}, nil
	}
	p, err := load(filepath.Dir(source.Absolute(path)), guarded)
	if errors.Is(err, errNoModule) {
		return Report{}, nil
	} else if err != nil {
		return Report{Unread: source.Printable(source.OneLine(err.Error()))}, nil
	}
	accepted, err := p.directives()
	var errs []error
	for _, f := range slices.Concat(p.unguardedServers(), p.unguardedOgenServers(), p.unusedRoutes()) {
		if !p.inTestHelper(f.at[0]) && !p.accepts(accepted, f) {
			start, _ := p.extent(f.at[0])
			errs = append(errs, diagnostic.Error(start, "%s, or accept it with %s REASON on this line", f.message, directive))
		}
	}
	return Report{Unguarded: diagnostic.Join(errs...)}, err
}

type finding struct {
	at      []token.Pos // it is shown at the first, and a directive at any accepts it
	message string
}

type line struct {
	file   string
	number int
}

// directives returns the lines that have a directive with a reason.
func (p *program) directives() (map[line]bool, error) {
	lines := make(map[line]bool)
	var errs []error
	for _, file := range p.files {
		for _, group := range file.Comments {
			for _, c := range group.List {
				words := strings.Fields(c.Text)
				if words[0] != directive {
					continue
				}
				at := p.position(c.Pos())
				if len(words) == 1 {
					errs = append(errs, diagnostic.Error(at, "%s has no reason; write after it why this may run without the guard", directive))
				} else {
					lines[line{at.File, at.Line}] = true
				}
			}
		}
	}
	return lines, diagnostic.Join(errs...)
}

// accepts reports whether the first or last line of one of f's places has a directive.
func (p *program) accepts(directives map[line]bool, f finding) bool {
	return slices.ContainsFunc(f.at, func(pos token.Pos) bool {
		start, end := p.extent(pos)
		return directives[line{start.File, start.Line}] || directives[line{end.File, end.Line}]
	})
}

// extent returns the ends of the call, literal or selector that SSA places at pos.
func (p *program) extent(pos token.Pos) (start, end openapi.Position) {
	if file := p.fileAt(pos); file != nil {
		path, _ := astutil.PathEnclosingInterval(file.File, pos, pos+1)
		for _, node := range path {
			switch node.(type) {
			case *ast.CallExpr, *ast.CompositeLit, *ast.SelectorExpr, ast.Stmt:
				return p.position(node.Pos()), p.position(node.End())
			}
		}
	}
	return p.position(pos), p.position(pos)
}

// position names the file as from the working directory.
func (p *program) position(pos token.Pos) openapi.Position {
	at := p.ssa.Fset.Position(pos)
	if wd, err := os.Getwd(); err == nil {
		if relative, err := filepath.Rel(wd, at.Filename); err == nil {
			at.Filename = relative
		}
	}
	return diagnostic.Position(at.Filename, at.Line, at.Column)
}

// inTestHelper reports whether pos is in a file that serves tests, whatever its name.
func (p *program) inTestHelper(pos token.Pos) bool {
	file := p.fileAt(pos)
	return file != nil && slices.ContainsFunc(file.Imports, func(i *ast.ImportSpec) bool {
		return i.Path.Value == `"testing"` || i.Path.Value == `"net/http/httptest"` && file.pkg.Name != "main"
	})
}
