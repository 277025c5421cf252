openapi: 3.0.3
info: {title: Payments, version: "1"}
paths:
  /accounts/{account}/charges:
    post:
      operationId: createCharge
      x-idempotent: required
      parameters:
        - {name: account, in: path, required: true, schema: {type: string}}
      responses:
        '201':
          description: The charge was made.
