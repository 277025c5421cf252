// Idemgen makes the operations that an OpenAPI document marks x-idempotent safe
// to retry. From the annotations it writes the Go code that enforces them and
// the published document that promises them, so the two cannot disagree.
//
// Usage:
//
//	idemgen [flags] DOCUMENT
//
// It is usually run by go generate, in the package of an oapi-codegen server:
//
//	//go:generate go tool idemgen -oapi-config oapi.yaml openapi.yaml
//
// That writes oapi-codegen's output; idempotency.gen.go beside it, whose
// WithIdempotency and NewIdempotentStrictHandler wrap the server; and
// openapi.gen.yaml, which is the document with the Idempotency-Key header and
// the guard's responses added.
//
// The flags are:
//
//	-o FILE
//		The Go file. The default is idempotency.gen.go, beside oapi-codegen's
//		output or else in the working directory.
//	-package NAME
//		Its package. The default is the oapi config's, else that of the Go
//		files beside it, else the folder's name.
//	-oapi-config FILE
//		Also run oapi-codegen, with its usual config file.
//	-spec-out PATH
//		The published document. The default is STEM.gen.EXT beside the input,
//		or the folder STEM.gen if annotated operations live in other files.
//	-w
//		Rewrite the input in place instead.
//	-generate LIST
//		The outputs to write: code, spec or, by default, code,spec. The code
//		includes oapi-codegen's.
//	-router NAME
//		Write middleware for handwritten handlers on this router: nethttp, gin,
//		echo4, echo5, fiber2, fiber3 or huma.
//	-partial
//		Allow annotated operations that this package's server does not have.
//	-exhaustive
//		Require an annotation on every POST and PATCH, and wherever the key's header is declared.
//	-check
//		Write nothing; print a unified diff of each stale or missing output,
//		and each place where the module mounts the server without the guard.
//	-list
//		Write nothing; print every unsafe operation and its policy.
//	-version
//		Print the module's version, which for a git URL names the commit, or
//		"(devel) from" and the folder that a replace points at.
//
// The exit status is 0 if the work is done or the outputs are up to date, 1 if
// -check finds one stale or a mount unguarded, and 2 for any error. After an
// error nothing has been written. A fault of a file as a whole is reported at 1:1,
// and so are oapi-codegen's own. Columns count characters of the file on disk.
//
// A file that would not change is not touched, and one that does keeps its
// permissions and symbolic links. A document that was saved during the run is not
// overwritten. A document's line ends, byte-order mark and encoding do not change
// the Go code, and a Go file that git checked out with CRLF counts as up to date.
package main

import "os"

func main() {
	os.Exit(run(os.Args[1:], os.Stdout, os.Stderr))
}
