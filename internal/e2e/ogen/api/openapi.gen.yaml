openapi: 3.0.3
info: {title: Shop, version: "1"}
security: [{bearer: []}]
paths:
  /orders:
    post:
      operationId: createOrder
      x-idempotent: required
      parameters:
        - name: Idempotency-Key
          in: header
          required: true
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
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
        "400":
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "402": {description: The card was declined.}
        "409":
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This Idempotency-Key was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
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
      parameters:
        - name: id
          in: path
          required: true
          schema:
            type: string
        - name: Idempotency-Key
          in: header
          required: false
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      x-idemgen-parameters:
        was: " *id"
        sum: "037598c24fe2"
      responses:
        "204": {description: It is cancelled.}
        "400":
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "409":
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This Idempotency-Key was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        default: *error
  /labels:
    post:
      operationId: printLabel
      x-idempotent: true
      parameters:
        - name: Idempotency-Key
          in: header
          required: false
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      requestBody:
        required: true
        content: &bytes
          application/octet-stream:
            schema: {type: string, format: binary}
      responses:
        "200": {description: The label., content: *bytes}
        "400":
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "409":
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This Idempotency-Key was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        default: *error
  /photos:
    post:
      operationId: addPhoto
      x-idempotent: true
      parameters:
        - name: Idempotency-Key
          in: header
          required: false
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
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
        "400":
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "409":
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This Idempotency-Key was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        default: *error
  /reports:
    post:
      operationId: createReport
      x-idempotent: true
      parameters:
        - name: Idempotency-Key
          in: header
          required: false
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      responses:
        "200":
          description: The report.
          content:
            application/json:
              x-ogen-raw-response: true
              schema: {type: object}
        "400":
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "409":
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This Idempotency-Key was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        default: *error
  /returns:
    post:
      operationId: createReturn
      x-idempotent:
        key: [{header: X-Shop}, {header: X-Return}]
      parameters:
        - {name: X-Shop, in: header, schema: {type: string}}
        - name: X-Return
          in: header
          required: false
          description: A part of the unique key that makes this request safe to retry. The key is the combination of X-Shop and X-Return, and takes every part. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      responses:
        "204": {description: It is taken back.}
        "400":
          description: The request is invalid. For example, its X-Shop header or X-Return header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "409":
          description: A request with this combination of X-Shop and X-Return is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
        "422":
          description: This combination of X-Shop and X-Return was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
            application/json:
              schema:
                $ref: "#/components/schemas/Error"
          x-idemgen: true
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
    IdempotencyProblem:
      type: object
      description: Why a request was not run, as RFC 9457 problem details.
      required:
        - title
        - status
        - detail
        - reason
      properties:
        title:
          type: string
        status:
          type: integer
        detail:
          type: string
        reason:
          type: string
          description: A fixed name for the cause, such as key_missing, key_reused or request_in_flight.
      x-idemgen: true
