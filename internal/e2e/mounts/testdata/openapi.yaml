openapi: 3.0.3
info: {title: Shop, version: "1"}
paths:
  /orders:
    get:
      operationId: list
      responses: {"204": {description: none}}
    post:
      operationId: order
      x-idempotent: true
      responses: {"204": {description: done}}
  /refunds:
    post:
      operationId: refund
      x-idempotent: true
      responses: {"204": {description: done}}
