package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/idemgen/idemgen/generator"
	"github.com/idemgen/idemgen/internal/mounts"
)

const usage = `Usage: idemgen [flags] DOCUMENT

idemgen reads the x-idempotent annotations of an OpenAPI document. It writes
the Go code that enforces them, and the published document that promises them.

	//go:generate go tool idemgen -oapi-config oapi.yaml openapi.yaml

Flags:
`

const exitStatuses = `
Exit status: 0 done or up to date, 1 stale or unguarded (-check only), 2 any error.
`

// A command is a valid command line.
type command struct {
	document   string
	options    generator.Options
	specOut    string
	inPlace    bool
	code, spec bool // the outputs to write
	check      bool
	list       bool
	exhaustive bool
	version    bool

	readProgram func(goFile string, code []byte) (mounts.Report, error)
}

func (c *command) flags(generate *string) *flag.FlagSet {
	set := flag.NewFlagSet("idemgen", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.StringVar(&c.options.Output, "o", "", "write the Go code to `FILE` (default idempotency.gen.go, beside oapi-codegen's output or else here)")
	set.StringVar(&c.options.Package, "package", "", "the Go file's package `NAME` (default the oapi config's, the neighbouring files', or the folder's)")
	set.StringVar(&c.options.OapiConfig, "oapi-config", "", "also run oapi-codegen, with this config `FILE`")
	set.StringVar(&c.options.Router, "router", "", "write middleware for handwritten handlers on the router of this `NAME`:\n"+strings.Join(generator.Routers(), ", "))
	set.BoolVar(&c.options.Partial, "partial", false, "allow annotated operations that this package's server does not have")
	set.StringVar(&c.specOut, "spec-out", "", "write the published document to `PATH`, a folder if annotated operations live in other files\n(default STEM.gen.EXT or STEM.gen/, beside the document)")
	set.BoolVar(&c.inPlace, "w", false, "rewrite the document in place instead")
	set.StringVar(generate, "generate", "code,spec", "the `LIST` of outputs to write")
	set.BoolVar(&c.exhaustive, "exhaustive", false, "require an annotation on every POST and PATCH, and wherever the key's header is declared")
	set.BoolVar(&c.check, "check", false, "write nothing; print a diff of each stale or missing output,\nand each place where the module mounts the server without the guard")
	set.BoolVar(&c.list, "list", false, "write nothing; print every unsafe operation and its policy")
	set.BoolVar(&c.version, "version", false, "print the version")
	return set
}

func printUsage(w io.Writer) {
	set := new(command).flags(new(string))
	set.SetOutput(w)
	fmt.Fprint(w, usage)
	set.PrintDefaults()
	fmt.Fprint(w, exitStatuses)
}

// parseCommand returns flag.ErrHelp if help was asked for.
func parseCommand(args []string) (*command, error) {
	var (
		c        = command{readProgram: mounts.Check}
		generate string
		errs     []error
	)
	fail := func(format string, args ...any) { errs = append(errs, fmt.Errorf("idemgen: "+format, args...)) }

	set := c.flags(&generate)
	if err := set.Parse(args); err != nil {
		return nil, flagError(err)
	}
	if c.version {
		return &c, nil
	}
	c.document = set.Arg(0)
	switch {
	case c.document == "":
		fail("no document is named; run idemgen [flags] openapi.yaml, or idemgen -h for the flags")
	case strings.HasPrefix(set.Arg(1), "-"):
		fail("%s comes after the document; put flags before it", set.Arg(1))
	case set.NArg() > 1:
		fail("%d documents are named (%s); run idemgen once for each, on its root file", set.NArg(), strings.Join(set.Args(), ", "))
	case strings.HasPrefix(c.document, "http://") || strings.HasPrefix(c.document, "https://"):
		fail("%s is a URL, and idemgen fetches none; download the document and name the file", c.document)
	}
	for name := range strings.SplitSeq(generate, ",") {
		switch name = strings.TrimSpace(name); name {
		case "code":
			c.code = true
		case "spec":
			c.spec = true
		default:
			fail("-generate has no output %q; use code, spec or code,spec (oapi-codegen's outputs are chosen in its config)", name)
		}
	}
	if out := c.options.Output; out != "" && filepath.Ext(out) != ".go" {
		fail("-o %s is not a Go file; give a name that ends in .go (the published document's path is -spec-out)", out)
	}
	if c.inPlace && c.specOut != "" {
		fail("-w and -spec-out both say where the published document goes; use one")
	}
	if c.check && c.list {
		fail("-check and -list are separate runs; use one")
	}
	return &c, errors.Join(errs...)
}

// flagError adds what to do to an error of package flag.
func flagError(err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	advice := "run idemgen -h for the flags"
	if strings.HasSuffix(err.Error(), ": -config") {
		advice = "oapi-codegen's config is given with -oapi-config"
	}
	return fmt.Errorf("idemgen: %w; %s", err, advice)
}
