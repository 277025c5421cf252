// Package routers tests generated code on every router that oapi-codegen
// supports, plain and strict, and around handwritten routes, over a socket.
//
// The behaviours are written once, against a service whose handler follows a
// script. Each router has one file that sets the service up in its own terms,
// and holds the tests of what only that router can do. The whole suite runs on
// the memory store, and again on Redis.
package routers
