package mounts

import (
	"cmp"
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/ssa"
	"golang.org/x/tools/go/ssa/ssautil"
)

// A program is the loaded packages, with an index of the user's code in them.
type program struct {
	ssa       *ssa.Program
	generated *types.Package
	guarded   guarded
	module    *module
	files     map[*token.File]*file // the user's: all but the generators' in the generated package
	unbuilt   []string

	instructions []ssa.Instruction
	uses         []use
	indexed      map[*ssa.Function]bool
	callers      map[*ssa.Function][]ssa.CallInstruction
	closures     map[*ssa.Function]*ssa.MakeClosure
	asValue      map[*ssa.Function]bool // those with callers that callers does not list
	invoked      map[string]bool        // the names of methods that are not called statically
	globals      map[*ssa.Global][]ssa.Instruction
	fields       map[*types.Var][]*ssa.FieldAddr
	overwritten  map[*types.Var]bool // with the whole of a struct that is no local variable
	converted    map[*types.Var]bool // from a field of another type
}

type file struct {
	*ast.File
	pkg *packages.Package
}

// A use is a call of a named function or method, or its use as a value.
type use struct {
	ssa.Instruction
	of   *types.Func
	args []ssa.Value // those that are known, from the receiver on
}

func newProgram(loaded []*packages.Package, generated string, g guarded) *program {
	prog, members := ssautil.Packages(loaded, ssa.InstantiateGenerics)
	prog.Build()
	p := &program{
		ssa:         prog,
		guarded:     g,
		files:       make(map[*token.File]*file),
		indexed:     make(map[*ssa.Function]bool),
		callers:     make(map[*ssa.Function][]ssa.CallInstruction),
		closures:    make(map[*ssa.Function]*ssa.MakeClosure),
		asValue:     make(map[*ssa.Function]bool),
		invoked:     make(map[string]bool),
		globals:     make(map[*ssa.Global][]ssa.Instruction),
		fields:      make(map[*types.Var][]*ssa.FieldAddr),
		overwritten: make(map[*types.Var]bool),
		converted:   make(map[*types.Var]bool),
	}
	var functions []*ssa.Function
	for i, pkg := range loaded {
		if pkg.PkgPath == generated {
			p.generated = pkg.Types
		}
		functions = append(functions, members[i].Func("init"))
		for _, syntax := range pkg.Syntax {
			if pkg.PkgPath == generated && fromGenerator(syntax) {
				continue
			}
			p.files[prog.Fset.File(syntax.FileStart)] = &file{syntax, pkg}
			for _, decl := range syntax.Decls {
				if decl, ok := decl.(*ast.FuncDecl); ok {
					if fn, ok := pkg.TypesInfo.Defs[decl.Name].(*types.Func); ok {
						functions = append(functions, prog.FuncValue(fn))
					}
				}
			}
		}
	}
	for _, fn := range functions {
		p.index(fn)
	}
	slices.SortStableFunc(p.uses, func(a, b use) int {
		x, y := prog.Fset.Position(a.Pos()), prog.Fset.Position(b.Pos())
		return cmp.Or(cmp.Compare(x.Filename, y.Filename), cmp.Compare(x.Offset, y.Offset))
	})
	return p
}

// fromGenerator is false for a user's file that has passed through cgo.
func fromGenerator(f *ast.File) bool {
	return ast.IsGenerated(f) && !strings.Contains(f.Comments[0].Text(), "cmd/cgo")
}

// fileAt returns nil outside the user's code.
func (p *program) fileAt(pos token.Pos) *file { return p.files[p.ssa.Fset.File(pos)] }

func (p *program) index(fn *ssa.Function) {
	if fn == nil || p.indexed[fn] {
		return
	}
	p.indexed[fn] = true
	for _, block := range fn.Blocks {
		for _, instr := range block.Instrs {
			p.instructions = append(p.instructions, instr)
			p.indexOperands(instr)
			switch instr := instr.(type) {
			case ssa.CallInstruction:
				if callee := instr.Common().StaticCallee(); callee != nil {
					p.callers[callee] = append(p.callers[callee], instr)
				} else if method := instr.Common().Method; method != nil {
					p.invoked[method.Name()] = true
				}
			case *ssa.MakeClosure:
				closure := instr.Fn.(*ssa.Function)
				p.closures[closure] = instr
			case *ssa.FieldAddr:
				field := fieldOf(instr.X.Type(), instr.Field)
				p.fields[field] = append(p.fields[field], instr)
			case *ssa.Store:
				if _, local := instr.Addr.(*ssa.Alloc); !local && !isPointer(instr.Val.Type()) {
					markFields(p.overwritten, instr.Val.Type())
				}
			case *ssa.ChangeType:
				markFields(p.converted, instr.Type())
				markFields(p.converted, instr.X.Type())
			}
		}
	}
}

func (p *program) indexOperands(instr ssa.Instruction) {
	call, _ := instr.(ssa.CallInstruction)
	closure, _ := instr.(*ssa.MakeClosure)
	if call != nil && call.Common().IsInvoke() {
		p.uses = append(p.uses, use{instr, call.Common().Method, append([]ssa.Value{call.Common().Value}, call.Common().Args...)})
	}
	for _, operand := range instr.Operands(nil) {
		called := call != nil && operand == &call.Common().Value
		switch v := (*operand).(type) {
		case *ssa.Global:
			p.globals[v] = append(p.globals[v], instr)
		case *ssa.MakeClosure:
			if !called {
				p.asValue[v.Fn.(*ssa.Function)] = true
			}
		case *ssa.Function:
			if !called && closure == nil {
				p.asValue[v] = true
			}
			if named, ok := v.Object().(*types.Func); ok {
				u := use{Instruction: instr, of: named}
				if called {
					u.args = call.Common().Args
				} else if closure != nil {
					u.args = closure.Bindings
				}
				p.uses = append(p.uses, u)
				if isWrapper(v) {
					p.invoked[named.Name()] = true
					continue
				}
			}
			if p.fileAt(v.Pos()) != nil {
				p.index(v)
			}
		}
	}
}

// isWrapper reports whether SSA has made fn for a method value or expression, or a promoted method.
func isWrapper(fn *ssa.Function) bool {
	return fn.Synthetic != "" && fn.Syntax() == nil && fn.Blocks != nil
}

// isGenerated reports whether a generator has declared obj in the generated package.
func (p *program) isGenerated(obj types.Object) bool {
	return obj != nil && obj.Pkg() == p.generated && p.fileAt(obj.Pos()) == nil
}

// isFunc reports whether fn is the generated function whose name starts with prefix.
func (p *program) isFunc(fn *types.Func, prefix string) bool {
	return p.isGenerated(fn) && fn.Signature().Recv() == nil && strings.HasPrefix(fn.Name(), prefix)
}

// isMethod reports whether fn is a method of the generated type of this name.
func (p *program) isMethod(fn *types.Func, typeName string) bool {
	receiver := fn.Signature().Recv()
	return receiver != nil && p.isType(receiver.Type(), typeName)
}

// isType reports whether t is the generated type of this name, or a pointer to it.
func (p *program) isType(t types.Type, name string) bool {
	named, ok := types.Unalias(pointee(t)).(*types.Named)
	return ok && named.Obj().Pkg() == p.generated && named.Obj().Name() == name
}

// qualified returns a name of the generated package as the code at pos writes it.
func (p *program) qualified(name string, pos token.Pos) string {
	qualifier := p.generated.Name()
	if f := p.fileAt(pos); f != nil {
		for _, i := range f.Imports {
			if i.Name != nil && strings.Trim(i.Path.Value, "\"`") == p.generated.Path() {
				qualifier = i.Name.Name
			}
		}
		if f.pkg.Types == p.generated || qualifier == "." {
			return name
		}
	}
	return qualifier + "." + name
}

// isPublic reports whether other modules can name obj.
func isPublic(obj types.Object) bool {
	return obj != nil && obj.Exported() && obj.Pkg().Name() != "main" && !strings.Contains(obj.Pkg().Path()+"/", "/internal/")
}

func isPointer(t types.Type) bool {
	_, ok := t.Underlying().(*types.Pointer)
	return ok
}

// pointee returns t itself if it is no pointer.
func pointee(t types.Type) types.Type {
	if pointer, ok := t.Underlying().(*types.Pointer); ok {
		return pointer.Elem()
	}
	return t
}

// fieldOf returns a field of a struct or of a pointer to one, and nil for a type parameter.
func fieldOf(t types.Type, index int) *types.Var {
	if s, ok := pointee(t).Underlying().(*types.Struct); ok {
		return s.Field(index).Origin()
	}
	return nil
}

func markFields(set map[*types.Var]bool, t types.Type) {
	if s, ok := pointee(t).Underlying().(*types.Struct); ok {
		for field := range s.Fields() {
			set[field.Origin()] = true
		}
	}
}

func hasMethod(t types.Type, name string) bool {
	obj, _, _ := types.LookupFieldOrMethod(t, true, nil, name)
	_, ok := obj.(*types.Func)
	return ok
}
