openapi: 3.0.3
info: {title: Payments, version: "1"}
paths:
  /charges:
    post:
      operationId: createCharge
      x-idempotent: {required: true, ttl: 48h}
      responses:
        "201": {description: The card was charged.}
