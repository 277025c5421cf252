// Package swagger2 tests that public Swagger 2.0 documents give code that compiles for every router.
package swagger2
