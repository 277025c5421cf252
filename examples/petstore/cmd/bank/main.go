// Bank runs the petstore's bank by itself, so that it outlives a petstore and
// can serve several.
package main

import (
	"flag"
	"log"
	"net"
	"net/http"

	"github.com/idemgen/idemgen/examples/petstore/bank"
)

func main() {
	addr := flag.String("addr", "127.0.0.1:8081", "listen on this `address`")
	flag.Parse()
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		log.Fatal(err)
	}
	log.Print("listening on http://", listener.Addr())
	log.Fatal(http.Serve(listener, bank.NewServer()))
}
