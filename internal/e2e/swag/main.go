// This is a gin service with handwritten routes, whose document swag makes from comments.
package main

//go:generate go run github.com/swaggo/swag/cmd/swag@v1.16.6 init --quiet --outputTypes json
//go:generate go tool idemgen -router gin docs/swagger.json

import (
	_ "embed"
	"log"
	"net/http"

	"github.com/gin-gonic/gin"

	idempotency "github.com/idemgen/idemgen/runtime"
)

//go:embed docs/swagger.gen.json
var published []byte

func newRouter(guard *idempotency.Guard, p *payments) *gin.Engine {
	guarded := NewIdempotentRoutes(guard, func(c *gin.Context) string { return c.GetString(gin.AuthUserKey) })

	router := gin.New()
	router.GET("/swagger.json", func(c *gin.Context) { c.Data(http.StatusOK, "application/json", published) })
	v1 := router.Group("/v1", gin.BasicAuth(gin.Accounts{"ann": "secret", "bob": "secret"}))
	v1.POST("/charges", guarded.CreateCharge(p.createCharge))
	v1.POST("/charges/:id/refunds", guarded.PostChargesIdRefunds(p.refund))
	return router
}

// @title		Payments
// @version	1
// @BasePath	/v1
func main() {
	guard, err := idempotency.New(idempotency.Config{Prefix: "payments", Store: idempotency.NewMemoryStore(64 << 20)})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Close()
	log.Print(newRouter(guard, new(payments)).Run("localhost:8080"))
}
