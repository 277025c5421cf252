package main

import (
	"net/http"
	"sync/atomic"

	"github.com/gin-gonic/gin"
)

type payments struct{ entries atomic.Int64 }

type charge struct {
	ID     int64 `json:"id"`
	Amount int   `json:"amount" binding:"required"`
}

// @ID createCharge
// @Accept json
// @Produce json
// @Param charge body charge true "What to charge"
// @Success 201 {object} charge
// @Router /charges [post]
// @x-idempotent {"required": true}
func (p *payments) createCharge(c *gin.Context) {
	var made charge
	if err := c.ShouldBindJSON(&made); err != nil {
		c.JSON(http.StatusBadRequest, gin.H{"error": err.Error()})
		return
	}
	made.ID = p.entries.Add(1)
	c.JSON(http.StatusCreated, made)
}

// @Accept x-www-form-urlencoded
// @Produce plain
// @Param id path int true "The charge"
// @Param reference formData string true "The shop's own"
// @Success 200 {string} string
// @Router /charges/{id}/refunds [post]
// @x-idempotent {"key": {"body": "/reference"}}
func (p *payments) refund(c *gin.Context) {
	c.String(http.StatusOK, "refund %d of charge %s, for %s", p.entries.Add(1), c.Param("id"), c.PostForm("reference"))
}
