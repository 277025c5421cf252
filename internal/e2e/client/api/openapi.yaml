openapi: 3.0.3
info: {title: Shop, version: "1"}

# Go's transport resends a request that has Idempotency-Key by itself. Under
# another name, every retry that the tests see is the generated client's.
x-idempotent-defaults:
  header: Request-Key
  replayHeader: Request-Replayed

paths:
  /orders:
    post:
      operationId: placeOrder
      x-idempotent: required
      requestBody: {$ref: '#/components/requestBodies/OrderBody'}
      responses:
        '201': {$ref: '#/components/responses/Order'}
  /orders/{id}:
    post:
      operationId: amendOrder
      x-idempotent: {required: true, replay: all}
      parameters:
        - {name: id, in: path, required: true, schema: {type: string}}
      requestBody: {$ref: '#/components/requestBodies/OrderBody'}
      responses:
        '201': {$ref: '#/components/responses/Order'}
  /orders/import:
    post:
      operationId: importOrder
      requestBody: {$ref: '#/components/requestBodies/OrderBody'}
      responses:
        '201': {$ref: '#/components/responses/Order'}
  /gifts:
    post:
      operationId: placeGift
      x-idempotent: true
      parameters:
        - {name: Request-Key, in: header, required: true, schema: {type: string, format: uuid}}
      requestBody: {$ref: '#/components/requestBodies/OrderBody'}
      responses:
        '201': {$ref: '#/components/responses/Order'}
  /payments:
    post:
      operationId: pay
      x-idempotent: {key: {body: /idempotency_key}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: '#/components/schemas/Payment'}
      responses:
        '201': {$ref: '#/components/responses/Order'}
  /reorders:
    post:
      operationId: reorder
      x-idempotent: {key: [{header: Basket}, {body: /item}]}
      parameters:
        - {name: Basket, in: header, schema: {type: integer}}
      requestBody: {$ref: '#/components/requestBodies/OrderBody'}
      responses:
        '201': {$ref: '#/components/responses/Order'}

components:
  requestBodies:
    OrderBody:
      required: true
      content:
        application/json:
          schema: {$ref: '#/components/schemas/NewOrder'}
  responses:
    Order:
      description: The order.
      content:
        application/json:
          schema: {$ref: '#/components/schemas/PlacedOrder'}
  schemas:
    NewOrder:
      type: object
      required: [item]
      properties:
        item: {type: string}
    Payment:
      type: object
      required: [idempotency_key, item]
      properties:
        idempotency_key: {type: string}
        item: {type: string}
    PlacedOrder:
      type: object
      required: [number, item]
      properties:
        number: {type: integer}
        item: {type: string}
