package idemtest_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/idemgen/idemgen/runtime/idemtest"
)

const deployedVariable = "IDEMTEST_BE_THE_SERVICE"

// serveDeployed prints its URL, and serves until its input ends. Its handler cannot resume,
// and is also mounted without the guard.
func serveDeployed(t *testing.T) {
	s, mux := newShop(t), http.NewServeMux()
	handler := s.serve(variableInStep, true)
	mux.Handle("/orders", s.guard.Middleware(orders, anonymous)(handler))
	mux.Handle("/v1/orders", created)
	server := httptest.NewServer(mux)
	defer server.Close()
	fmt.Println(server.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
}

// deploy runs the calling test as a service in another process.
func deploy(t *testing.T) *url.URL {
	command := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	command.Env, command.Stderr = append(os.Environ(), deployedVariable+"=1"), os.Stderr
	input, err := command.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	output, err := command.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		input.Close()
		if err := command.Wait(); err != nil {
			t.Errorf("the service: %v", err)
		}
	})
	line, _ := bufio.NewReader(output).ReadString('\n')
	serviceURL, err := url.Parse(strings.TrimSpace(line))
	if err != nil || serviceURL.Host == "" {
		t.Fatalf("the service printed %q", line)
	}
	return serviceURL
}

func TestADeployedServiceIsVerifiedButNotRehearsed(t *testing.T) {
	if os.Getenv(deployedVariable) != "" {
		serveDeployed(t)
		return
	}
	serviceURL, policies, request := deploy(t), []policy{orders}, post("/orders", "", "")

	deployed := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(serviceURL) }}
	idemtest.Verify(t, deployed, policies, request)

	expectFailure(t, deployed, policies, []*http.Request{post("/v1/orders", "", "")}, "not wrapped")
}
