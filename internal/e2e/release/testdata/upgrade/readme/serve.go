package main

import (
	"fmt"
	"net"
	"net/http"
)

// serve takes the place of the README's fixed port.
func serve(handler http.Handler) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr(), "is listening")
	return http.Serve(listener, handler)
}
