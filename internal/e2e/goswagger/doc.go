// Package goswagger is a server that go-swagger generates. Only restapi/configure_payments.go is written by hand.
package goswagger

//go:generate go run github.com/go-swagger/go-swagger/cmd/swagger@v0.36.8 generate server --quiet --exclude-main --name payments --principal string
//go:generate go tool idemgen -router nethttp -o restapi/idempotency.gen.go -spec-out restapi/swagger.gen.yaml swagger.yaml
