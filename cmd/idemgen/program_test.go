package main

import (
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idemgen/idemgen/internal/mounts"
)

// BenchmarkCheck gives the time of -check over that of go vet and of a -check that
// does not read the program, with a warm build cache. The petstore's target is 1.5.
func BenchmarkCheck(b *testing.B) {
	b.Run("petstore", func(b *testing.B) { benchmarkCheck(b, "../../examples/petstore") })
	for _, size := range []struct{ packages, importers int }{{300, 3}, {300, 300}} {
		b.Run(fmt.Sprintf("%d packages, %d import the server", size.packages, size.importers), func(b *testing.B) {
			dir := newModule(b)
			readTree(b, "../../examples/petstore/api").write(b, filepath.Join(dir, "api"))
			module := strings.Fields(string(readFile(b, filepath.Join(dir, "go.mod"))))[1]
			for i := range size.packages {
				code := "package p\n"
				if i < size.importers {
					code += "import \"" + module + "/api\"\nfunc Mount(s api.ServerInterface) { api.Handler(s) }\n"
				}
				for f := range 50 {
					code += fmt.Sprintf("func F%d(n int) (sum int) {\nfor i := range n {\nsum += i\n}\nreturn sum\n}\n", f)
				}
				writeFile(b, filepath.Join(dir, fmt.Sprint("p", i), "p.go"), []byte(code))
			}
			benchmarkCheck(b, dir)
		})
	}
}

func benchmarkCheck(b *testing.B, dir string) {
	b.Chdir(filepath.Join(dir, "api"))
	check := func(readsProgram bool) {
		c, err := parseCommand([]string{"-check", "-oapi-config", "oapi.yaml", "openapi.yaml"})
		if err != nil {
			b.Fatal(err)
		}
		if !readsProgram {
			c.readProgram = func(string, []byte) (mounts.Report, error) { return mounts.Report{}, nil }
		}
		var notices strings.Builder
		if err := c.run(io.Discard, &notices); err != nil || notices.Len() > 0 {
			b.Fatal(err, &notices)
		}
	}
	var with, without time.Duration
	round := func() {
		start := time.Now()
		check(true)
		with += time.Since(start)
		start = time.Now()
		mustRun(b, "..", "go", "vet", "./...")
		check(false)
		without += time.Since(start)
	}
	round() // warms the cache
	with, without = 0, 0
	for b.Loop() {
		round()
	}
	b.ReportMetric(with.Seconds()/float64(b.N), "s/check")
	b.ReportMetric(float64(with)/float64(without), "ratio")
}
