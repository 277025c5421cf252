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
        - name: Idempotency-Key
          in: header
          required: true
          description: A unique key that makes this request safe to retry. For 24h after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          type: string
          minLength: 1
          maxLength: 255
          pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      responses:
        201:
          description: The charge's number.
          schema: {type: integer}
        400:
          description: The request is invalid. For example, its Idempotency-Key header is malformed, or is required and missing. An error about the key is sent as application/problem+json.
          schema:
            $ref: "#/definitions/IdempotencyProblem"
          x-idemgen: true
        409:
          description: A request with this Idempotency-Key is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed. An error about the key is sent as application/problem+json.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              type: integer
          schema:
            $ref: "#/definitions/IdempotencyProblem"
          x-idemgen: true
        422:
          description: This Idempotency-Key was already used for a different request. An error about the key is sent as application/problem+json.
          schema:
            $ref: "#/definitions/IdempotencyProblem"
          x-idemgen: true
definitions:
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
