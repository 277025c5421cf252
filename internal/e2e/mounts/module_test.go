// Package mounts tests that idemgen -check reads the program, on modules with
// planted mistakes. A line that must be reported ends in "// want TEXT", where
// TEXT is part of the message. Any other finding is a false alarm.
package mounts

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
)

var idemgen = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "tool", "-n", "idemgen").Output()
	return strings.TrimSpace(string(out)), err
})

// A module is a user's, named shop, with the requirements of this one.
type module struct {
	*testing.T
	dir   string
	env   []string
	flags []string // of the line that generates package api
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newModule(t *testing.T) *module {
	if testing.Short() {
		t.Skip("compiles a program")
	}
	m := &module{T: t, dir: t.TempDir()}
	goMod := strings.Replace(string(must(os.ReadFile("../go.mod"))), "github.com/idemgen/idemgen/internal/e2e", "shop", 1)
	goMod = strings.Replace(goMod, "=> ../..", "=> "+must(filepath.Abs("../../..")), 1)
	m.write("go.mod", goMod)
	m.write("go.sum", string(must(os.ReadFile("../go.sum"))))
	m.write("openapi.yaml", string(must(os.ReadFile("testdata/openapi.yaml"))))
	return m
}

func (m *module) write(name, content string) {
	path := filepath.Join(m.dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		m.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		m.Fatal(err)
	}
}

func (m *module) files() map[string]string {
	files := make(map[string]string)
	err := fs.WalkDir(os.DirFS(m.dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = string(must(os.ReadFile(filepath.Join(m.dir, name))))
		}
		return err
	})
	if err != nil {
		m.Fatal(err)
	}
	return files
}

func (m *module) run(program string, args ...string) (status int, output string) {
	cmd := exec.CommandContext(m.Context(), program, args...)
	cmd.Dir = m.dir
	cmd.Env = append(cmd.Environ(), m.env...)
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		m.Fatal(err)
	}
	return cmd.ProcessState.ExitCode(), string(out)
}

func (m *module) generate(flags ...string) {
	m.Helper()
	m.flags = append(flags, "openapi.yaml")
	if status, out := m.run(must(idemgen()), m.flags...); status != 0 {
		m.Fatal(out)
	}
}

// generateServer generates oapi-codegen's plain and strict server of this kind.
func (m *module) generateServer(kind string) {
	m.write("oapi.yaml", "package: api\noutput: api/api.gen.go\ngenerate: {models: true, strict-server: true, "+kind+": true}\n")
	m.generate("-oapi-config", "oapi.yaml")
}

// copyAPI makes a second generated package, as of another document.
func (m *module) copyAPI(dir string) {
	if err := os.CopyFS(filepath.Join(m.dir, dir), os.DirFS(filepath.Join(m.dir, "api"))); err != nil {
		m.Fatal(err)
	}
}

// check runs -check, which must leave every file as it is.
func (m *module) check(flags ...string) (status int, output string) {
	m.Helper()
	before := m.files()
	status, output = m.run(must(idemgen()), append(append(flags, "-check"), m.flags...)...)
	if !maps.Equal(before, m.files()) {
		m.Error("-check has written a file")
	}
	return status, output
}

var findingLine = regexp.MustCompile(`^(\S+:\d+):\d+: (.*)`)

// checkWants holds the findings to the module's want comments.
func (m *module) checkWants() {
	m.Helper()
	wants := make(map[string]string)
	for name, content := range m.files() {
		for i, line := range strings.Split(content, "\n") {
			if _, want, ok := strings.Cut(line, "// want "); ok && !strings.HasPrefix(name, "vendor/") {
				wants[fmt.Sprintf("%s:%d", name, i+1)] = want
			}
		}
	}
	status, output := m.check()
	if want := min(len(wants), 1); status != want {
		m.Errorf("got status %d, want %d", status, want)
	}
	for line := range strings.Lines(output) {
		match := findingLine.FindStringSubmatch(line)
		if match == nil {
			if !strings.HasPrefix(line, "idemgen: the program does not enforce") {
				m.Errorf("unexpected: %s", line)
			}
			continue
		}
		at := filepath.ToSlash(match[1])
		if want, ok := wants[at]; !ok {
			m.Errorf("false alarm: %s", line)
		} else if !strings.Contains(match[2], want) {
			m.Errorf("want %q in: %s", want, line)
		}
		delete(wants, at)
	}
	for at := range wants {
		m.Errorf("%s: the mistake is missed", at)
	}
}
