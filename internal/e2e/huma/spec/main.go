// Spec writes huma's document of the service to openapi.json.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"

	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/idemgen/idemgen/internal/e2e/huma/charges"
)

func main() {
	api := humago.New(http.NewServeMux(), charges.Config())
	charges.Register(api, nil)
	document, err := json.MarshalIndent(api.OpenAPI(), "", "  ")
	if err == nil {
		err = os.WriteFile("openapi.json", append(document, '\n'), 0o644)
	}
	if err != nil {
		log.Fatal(err)
	}
}
