package release

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/idemgen/idemgen/internal/testserver"
)

const (
	command        = modulePath + "/cmd/idemgen"
	supportCommand = modulePath + "/cmd/idemctl"
)

// The installs share a module cache that is theirs alone, so the versions that
// they make up never reach the machine's.
func TestInstall(t *testing.T) {
	if testing.Short() {
		t.Skip("builds idemgen from source")
	}
	t.Parallel()
	dependencies := serveDependencies(t)
	work := t.TempDir()
	env := []string{
		"GOMODCACHE=" + filepath.Join(work, "modules"), "GOFLAGS=-modcacherw", "GOWORK=off",
		"GOPROXY=" + dependencies, "GOSUMDB=off", // the machine's cache has checked them
		"GOENV=off", "GOTOOLCHAIN=local", "GOPRIVATE=", "GONOPROXY=", "GOVCS=", "GOCACHE=" + run(t, root, nil, "go", "env", "GOCACHE"),
		"GIT_CONFIG_GLOBAL=" + filepath.Join(work, "gitconfig"), "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
		"GIT_AUTHOR_DATE=2026-01-01T00:00:00Z", "GIT_COMMITTER_DATE=2026-01-01T00:00:00Z", // the same tree gets the same version
	}

	release := module.Version{Path: modulePath, Version: "v0.0.1-installtest"}
	proxy, checkout := filepath.Join(work, "proxy"), filepath.Join(work, "checkout")
	check(t, zip.Unzip(checkout, release, publish(t, proxy, release)))

	t.Run("from a module zip", func(t *testing.T) {
		s := newService(t, append(env, "GOPROXY="+fileURL(proxy)+","+dependencies))
		s.run("go", "get", "-tool", command+"@"+release.Version)
		s.work(regexp.QuoteMeta(release.Version))
	})
	t.Run("from a git URL", func(t *testing.T) {
		git := func(args ...string) string { return run(t, checkout, env, "git", args...) }
		git("init", "--initial-branch=main")
		git("add", "--all", "--force")
		git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--message=Release")

		s := newService(t, append(env, "GOPRIVATE="+modulePath))
		s.run("git", "config", "--global", "url."+fileURL(checkout)+".insteadOf", "https://"+modulePath)
		s.run("go", "get", "-tool", command+"@main")
		s.work(`v0\.0\.0-\d{14}-` + git("rev-parse", "HEAD")[:12])
	})
	t.Run("from a checkout", func(t *testing.T) {
		s := newService(t, env)
		s.run("go", "mod", "edit", "-replace", modulePath+"="+checkout, "-tool", command)
		s.run("go", "mod", "tidy")
		s.work(regexp.QuoteMeta("(devel) from " + checkout))
	})
}

// serveDependencies fills the machine's module cache through its own GOPROXY, and
// returns the URL of a proxy that serves that cache. Like many a company's, it
// forbids what it does not have, which ends any go command that asks it for idemgen.
func serveDependencies(t *testing.T) string {
	t.Helper()
	scratch := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		check(t, err)
		writeFile(t, filepath.Join(scratch, name), string(content))
	}
	// Unlike download, tidy also fetches what the tests of dependencies import.
	run(t, root, nil, "go", "mod", "tidy", "-modfile", filepath.Join(scratch, "go.mod"))

	cache := os.DirFS(filepath.Join(run(t, root, nil, "go", "env", "GOMODCACHE"), "cache", "download"))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := fs.Stat(cache, r.URL.Path[1:]); err != nil || strings.Contains(r.URL.Path, modulePath) {
			http.Error(w, "this module is not allowed", http.StatusForbidden)
			return
		}
		http.ServeFileFS(w, r, cache, r.URL.Path)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func fileURL(path string) string {
	return (&url.URL{Scheme: "file", Path: filepath.ToSlash(path)}).String()
}

// publish lays the working tree out in folder as a module proxy serves it, and
// returns the path of its zip.
func publish(t *testing.T, folder string, release module.Version) string {
	t.Helper()
	var files []zip.File
	checked, err := zip.CheckDir(root)
	check(t, err)
	for _, path := range checked.Valid {
		name, err := filepath.Rel(root, path)
		check(t, err)
		if name[0] != '.' { // such as the tools in .bin
			files = append(files, projectFile(filepath.ToSlash(name)))
		}
	}
	var archive bytes.Buffer
	check(t, zip.Create(&archive, release, files))
	goMod, err := os.ReadFile(filepath.Join(root, "go.mod"))
	check(t, err)

	stem := filepath.Join(folder, release.Path, "@v", release.Version)
	writeFile(t, filepath.Join(filepath.Dir(stem), "list"), release.Version+"\n")
	writeFile(t, stem+".info", fmt.Sprintf(`{"Version":%q}`, release.Version))
	writeFile(t, stem+".mod", string(goMod))
	writeFile(t, stem+".zip", archive.String())
	return stem + ".zip"
}

type projectFile string

func (f projectFile) Path() string                 { return string(f) }
func (f projectFile) Lstat() (os.FileInfo, error)  { return os.Lstat(filepath.Join(root, string(f))) }
func (f projectFile) Open() (io.ReadCloser, error) { return os.Open(filepath.Join(root, string(f))) }

// A service is a user's module, outside the checkout.
type service struct {
	t   *testing.T
	dir string
	env []string
}

func newService(t *testing.T, env []string) *service {
	t.Helper()
	s := &service{t, t.TempDir(), env}
	s.run("go", "mod", "init", "example.com/payments")
	return s
}

func (s *service) run(name string, args ...string) string {
	s.t.Helper()
	return run(s.t, s.dir, s.env, name, args...)
}

// reuseCompiledDependencies points the service at the machine's copy of each dependency, for
// the version that idemgen requires. The build cache knows a package by its folder, and
// go tool ignores -trimpath, so it would compile them all again from the test's module cache.
func (s *service) reuseCompiledDependencies() {
	const format = "{{with .Module}}{{if not .Main}}{{.Path}}@{{.Version}}\t{{.Dir}}\t{{.GoMod}}{{end}}{{end}}"
	modules := strings.Split(run(s.t, root, nil, "go", "list", "-deps", "-f", format, "./..."), "\n")
	slices.Sort(modules)
	edit := []string{"mod", "edit"}
	goMods := make(map[string]string) // a replacement needs one, which an old module lacks
	for _, line := range slices.Compact(modules) {
		if fields := strings.Split(line, "\t"); len(fields) == 3 {
			edit = append(edit, "-replace", fields[0]+"="+fields[1])
			goMods[filepath.Join(fields[1], "go.mod")] = fields[2]
		}
	}
	content, err := json.Marshal(struct{ Replace map[string]string }{goMods})
	check(s.t, err)
	overlay := filepath.Join(s.t.TempDir(), "overlay.json")
	writeFile(s.t, overlay, string(content))
	s.env = append(s.env, "GOFLAGS=-modcacherw -overlay="+overlay)
	s.run("go", edit...)
}

// work checks the version of the installed idemgen, and then generates, builds
// and calls a service with it. It installs idemctl beside it.
func (s *service) work(version string) {
	t := s.t
	s.run("go", "list", "-deps", command) // fails if the install has left a module or its sum out
	s.reuseCompiledDependencies()
	if got := s.run("go", "tool", "idemgen", "-version"); !regexp.MustCompile(`^idemgen ` + version + `$`).MatchString(got) {
		t.Errorf("-version prints %q, want idemgen %s", got, version)
	}
	check(t, os.CopyFS(s.dir, os.DirFS("testdata/service")))
	s.run("go", "generate", "./...")
	s.run("go", "mod", "edit", "-tool", supportCommand)
	s.run("go", "mod", "tidy")
	if got := s.run("go", "tool", "idemctl", "-version"); !regexp.MustCompile(`^idemctl ` + version + `$`).MatchString(got) {
		t.Errorf("-version prints %q, want idemctl %s", got, version)
	}
	s.run("go", "build", "-ldflags=-w", "-o", "payments", ".")
	s.run("go", "-C", "api", "tool", "idemgen", "-check", "-oapi-config", "oapi.yaml", "openapi.yaml")

	published, err := os.ReadFile(filepath.Join(s.dir, "api", "openapi.gen.yaml"))
	if err != nil || !bytes.Contains(published, []byte("Idempotency-Key")) {
		t.Errorf("the published document lacks the header (%v):\n%s", err, published)
	}
	linked := s.run("go", "version", "-m", "payments")
	for _, unwanted := range []string{"kin-openapi", "oapi-codegen/v2", "x/tools", "go-redis", "pgx"} {
		if strings.Contains(linked, unwanted) {
			t.Errorf("the service links %s:\n%s", unwanted, linked)
		}
	}

	process := testserver.StartProcess(t, exec.Command(filepath.Join(s.dir, "payments")), "is listening")
	charges := "http://ann@" + strings.Fields(process.Output())[0] + "/accounts/a1/charges"
	for _, call := range []struct{ key, want string }{
		{"k1", "201 charge 1 to a1, replayed []"},
		{"k1", "201 charge 1 to a1, replayed [true]"},
		{"k2", "201 charge 2 to a1, replayed []"},
	} {
		if got := post(t, charges, call.key); got != call.want {
			t.Errorf("got %q, want %q", got, call.want)
		}
	}
}

// post returns the status and body of the answer, and whether it is a replay.
func post(t *testing.T, url, key string) string {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, nil)
	check(t, err)
	r.Header.Set("Idempotency-Key", key)
	resp, err := http.DefaultClient.Do(r)
	check(t, err)
	body, err := io.ReadAll(resp.Body)
	check(t, err)
	check(t, resp.Body.Close())
	return fmt.Sprintf("%d %s, replayed %v", resp.StatusCode, body, resp.Header["Idempotent-Replayed"])
}
