package testserver

import (
	"testing"

	"github.com/redis/go-redis/v9"
)

// admin returns a client for setting up the server at addr.
func admin(t testing.TB, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: patience})
	t.Cleanup(func() { client.Close() })
	return client
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
