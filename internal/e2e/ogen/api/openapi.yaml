openapi: 3.0.3
info: {title: Shop, version: "1"}
security: [{bearer: []}]
paths:
  /orders:
    post:
      operationId: createOrder
      x-idempotent: required
      requestBody:
        required: true
        content: &order
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
      responses:
        "201":
          description: The order.
          headers:
            Location: {required: true, schema: {type: string}}
          content: *order
        "402": {description: The card was declined.}
        "429": {description: Too many orders.}
        default: &error {$ref: "#/components/responses/Error"}
  /orders/{id}:
    x-ogen-operation-group: Support
    get:
      operationId: getOrder
      parameters: &id
        - {name: id, in: path, required: true, schema: {type: string}}
      responses:
        "200": {description: The order., content: *order}
        default: *error
    delete:
      operationId: cancelOrder
      x-idempotent: true
      parameters: *id
      responses:
        "204": {description: It is cancelled.}
        default: *error
  /labels:
    post:
      operationId: printLabel
      x-idempotent: true
      requestBody:
        required: true
        content: &bytes
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200": {description: The label., content: *bytes}
        default: *error
  /photos:
    post:
      operationId: addPhoto
      x-idempotent: true
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema:
              type: object
              required: [photo]
              properties:
                photo: {type: string, format: binary}
      responses:
        "201":
          description: The photo's size.
          content:
            application/json:
              schema: {type: integer}
        default: *error
  /reports:
    post:
      operationId: createReport
      x-idempotent: true
      responses:
        "200":
          description: The report.
          content:
            application/json:
              x-ogen-raw-response: true
              schema: {type: object}
        default: *error
  /returns:
    post:
      operationId: createReturn
      x-idempotent:
        key: [{header: X-Shop}, {header: X-Return}]
      parameters:
        - {name: X-Shop, in: header, schema: {type: string}}
      responses:
        "204": {description: It is taken back.}
        default: *error
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
  responses:
    Error:
      description: What went wrong.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
  schemas:
    Order:
      type: object
      required: [item]
      properties:
        item: {type: string, minLength: 1}
        number: {type: integer}
    Error:
      type: object
      required: [message]
      properties:
        message: {type: string}
