// Package templates holds the text of the Go file that idemgen writes.
//
// file.tmpl is the frame. server.tmpl and strict.tmpl wrap an oapi-codegen
// server of any kind, and routes.tmpl wraps handwritten handlers. They leave to
// one file per router (nethttp.tmpl and so on) only the translation of its
// requests and responses. ogen.tmpl wraps ogen's server. The templates and the
// data they take belong to package generator, and change with it.
package templates

import "embed"

// FS holds the templates, each as NAME.tmpl at its root.
//
//go:embed *.tmpl
var FS embed.FS
