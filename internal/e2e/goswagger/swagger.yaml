swagger: "2.0"
info: {title: Payments, version: "1"}
basePath: /v1
consumes: [application/json]
produces: [application/json]
securityDefinitions:
  basic: {type: basic}
security:
  - basic: []
paths:
  /charges:
    post:
      operationId: createCharge
      x-idempotent: {required: true}
      parameters:
        - {name: amount, in: body, required: true, schema: {type: integer}}
      responses:
        201:
          description: The charge's number.
          schema: {type: integer}
