package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCheckFitsTheUsersSetUp(t *testing.T) {
	t.Parallel()
	const (
		mistake = "package main\n\nimport \"shop/api\"\n\nfunc main() { api.Handler(api.NewStrictHandler(nil, nil)) }"
		found   = "main.go:5:15: api.Handler mounts the server without the guard"
		unread  = "notice: -check has not read the program, since "
	)
	goCommand := func(m *module, args ...string) string {
		status, out := m.run("go", args...)
		if status != 0 {
			m.Fatal(out)
		}
		return out
	}
	for _, c := range []struct {
		name   string
		setUp  func(*module)
		flags  []string
		status int
		output string
	}{
		{name: "directive without a reason", status: 2, output: "main.go:5:61: //idemgen:unguarded has no reason",
			setUp: func(m *module) { m.write("main.go", mistake+" //idemgen:unguarded") }},
		{name: "does not compile", output: unread + "package shop does not compile",
			setUp: func(m *module) { m.write("other.go", "package main\nvar _ = undefined") }},
		{name: "an unrelated package does not compile", status: 1, output: found,
			setUp: func(m *module) { m.write("other/other.go", "package other\nvar _ = undefined") }},
		{name: "only the document", flags: []string{"-generate", "spec"}, setUp: func(*module) {}},
		{name: "guards nothing", output: "no operation is guarded", setUp: func(m *module) {
			m.write("openapi.yaml", strings.ReplaceAll(m.files()["openapi.yaml"], "x-idempotent: true", "x-idempotent: false"))
			m.generateServer("std-http-server")
		}},
		{name: "no module", setUp: func(m *module) {
			if err := os.Remove(filepath.Join(m.dir, "go.mod")); err != nil {
				m.Fatal(err)
			}
			m.generateServer("std-http-server")
		}},
		{name: "no go command", output: unread + "the go command cannot be run", setUp: func(m *module) {
			m.generate("-o", "api/idempotency.gen.go")
			m.env = []string{"PATH="}
		}},
		{name: "go.sum is not to be mended", output: unread, setUp: func(m *module) {
			m.generate("-o", "api/idempotency.gen.go")
			m.write("go.sum", "")
			m.write("other.go", "package main\nimport _ \"github.com/google/uuid\"")
			m.env = []string{"GOFLAGS=-mod=mod"}
		}},
		{name: "build tags", status: 1, output: "main.go:7:15: api.Handler", setUp: func(m *module) {
			m.write("main.go", "//go:build paid\n\n"+mistake)
			m.env = []string{"GOFLAGS=-tags=paid"}
		}},
		{name: "workspace", status: 1, output: found, setUp: func(m *module) {
			m.env = []string{"GOFLAGS="}
			goCommand(m, "work", "init", ".")
			goCommand(m, "list", "-deps", ".")
		}},
		{name: "vendor", status: 1, output: found, setUp: func(m *module) {
			m.env = []string{"GOFLAGS="}
			goMod, _, _ := strings.Cut(m.files()["go.mod"], "\ntool")
			m.write("go.mod", goMod+"\nreplace github.com/idemgen/idemgen => "+must(filepath.Abs("../../.."))+"\n")
			goCommand(m, "mod", "vendor")
		}},
		{name: "cgo", status: 1, output: "main.go:7:15: api.Handler", setUp: func(m *module) {
			if strings.TrimSpace(goCommand(m, "env", "CGO_ENABLED")) != "1" {
				m.Skip("cgo is off")
			}
			m.write("main.go", strings.Replace(mistake, "import", "import \"C\"\n\nimport", 1))
		}},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m := newModule(t)
			m.generateServer("std-http-server")
			m.write("main.go", mistake)
			c.setUp(m)
			status, output := m.check(c.flags...)
			if status != c.status || !strings.Contains(output, c.output) || c.output == "" && output != "" {
				t.Errorf("got status %d and\n%s\nwant %d and %q", status, output, c.status, c.output)
			}
		})
	}
}
