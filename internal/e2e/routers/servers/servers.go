// Package servers holds one document, and for each router its generated server and
// its middleware for handwritten routes.
package servers

//go:generate go tool idemgen -generate code -oapi-config stdhttp/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config chi/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config gorilla/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config gin/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config echo4/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config echo5/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config fiber2/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config fiber3/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config iris/oapi.yaml openapi.yaml
//go:generate go tool idemgen -generate code -oapi-config errorschema/oapi.yaml errorschema/openapi.yaml
//go:generate go run ./scripted
//go:generate go tool idemgen -generate code -o ogen/idempotency.gen.go ogen/openapi.gen.yaml
//go:generate go tool idemgen -generate code -o ogenraw/idempotency.gen.go ogenraw/openapi.gen.yaml
//go:generate go tool idemgen -generate code -router nethttp -package routes -o routes/nethttp/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router gin -package routes -o routes/gin/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router echo4 -package routes -o routes/echo4/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router echo5 -package routes -o routes/echo5/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router fiber2 -package routes -o routes/fiber2/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router fiber3 -package routes -o routes/fiber3/idempotency.gen.go openapi.yaml
//go:generate go tool idemgen -generate code -router huma -package routes -o routes/huma/idempotency.gen.go openapi.yaml
