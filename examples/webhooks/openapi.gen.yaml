openapi: 3.0.3
info: {title: Webhook receiver, version: "1"}
x-idempotent-defaults: {replay: success, fingerprint: none}
paths:
  /webhooks/standard:
    post:
      operationId: receiveStandard
      x-idempotent: {required: true, key: {header: webhook-id}, ttl: 4d}
      parameters:
        - name: webhook-id
          in: header
          required: true
          description: A unique key that makes this request safe to retry. For 4d after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [type]
              properties:
                type: {type: string}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its webhook-id header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this webhook-id is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This webhook-id was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
  /webhooks/github:
    post:
      operationId: receiveGitHub
      x-idempotent: {required: true, key: [{header: X-GitHub-Delivery}, {header: X-GitHub-Hook-ID}], ttl: 4d}
      parameters:
        - {name: X-GitHub-Event, in: header, required: true, schema: {type: string}}
        - name: X-GitHub-Delivery
          in: header
          required: true
          description: A part of the unique key that makes this request safe to retry. The key is the combination of X-GitHub-Delivery and X-GitHub-Hook-ID, and takes every part. For 4d after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
        - name: X-GitHub-Hook-ID
          in: header
          required: true
          description: A part of the unique key that makes this request safe to retry. The key is the combination of X-GitHub-Delivery and X-GitHub-Hook-ID, and takes every part. For 4d after it completes, a retry with the same key gets the first response again, with the header Idempotent-Replayed set to true. A request with a key may also get 401 (the caller is unknown), 413 (the body is too large) or 503 (keys cannot be checked now).
          schema:
            type: string
            minLength: 1
            maxLength: 255
            pattern: "^[!-~]([ -~]*[!-~])?$"
          x-idemgen: true
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its X-GitHub-Delivery header or X-GitHub-Hook-ID header is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this combination of X-GitHub-Delivery and X-GitHub-Hook-ID is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This combination of X-GitHub-Delivery and X-GitHub-Hook-ID was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
  /webhooks/stripe:
    post:
      operationId: receiveStripe
      x-idempotent: {required: true, key: {body: /id}, ttl: 31d}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [id, type]
              properties:
                id: {type: string}
                type: {type: string}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its id property is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this id is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This id was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
  /webhooks/adyen:
    post:
      operationId: receiveAdyen
      x-idempotent:
        required: true
        ttl: 31d
        key:
          - {body: /notificationItems/0/NotificationRequestItem/pspReference}
          - {body: /notificationItems/0/NotificationRequestItem/eventCode}
          - {body: /notificationItems/0/NotificationRequestItem/success}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [notificationItems]
              properties:
                notificationItems:
                  type: array
                  items:
                    type: object
                    required: [NotificationRequestItem]
                    properties:
                      NotificationRequestItem:
                        type: object
                        required: [pspReference, eventCode, success]
                        properties:
                          pspReference: {type: string}
                          eventCode: {type: string}
                          success: {type: string}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its notificationItems/0/NotificationRequestItem/pspReference property or notificationItems/0/NotificationRequestItem/eventCode property or notificationItems/0/NotificationRequestItem/success property is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this combination of notificationItems/0/NotificationRequestItem/pspReference and notificationItems/0/NotificationRequestItem/eventCode and notificationItems/0/NotificationRequestItem/success is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This combination of notificationItems/0/NotificationRequestItem/pspReference and notificationItems/0/NotificationRequestItem/eventCode and notificationItems/0/NotificationRequestItem/success was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
  /webhooks/twilio:
    post:
      operationId: receiveTwilio
      x-idempotent: {required: true, key: [{body: /MessageSid}, {body: /MessageStatus}], ttl: 1d}
      requestBody:
        required: true
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [MessageSid, MessageStatus]
              properties:
                MessageSid: {type: string}
                MessageStatus: {type: string}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its MessageSid property or MessageStatus property is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this combination of MessageSid and MessageStatus is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This combination of MessageSid and MessageStatus was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
  /webhooks/sns:
    post:
      operationId: receiveSNS
      x-idempotent: {required: true, key: {body: /MessageId}, ttl: 1d}
      requestBody:
        required: true
        content:
          text/plain:
            schema: {type: string}
      responses:
        "204": {description: The event was handled.}
        "400":
          description: The request is invalid. For example, its MessageId property is malformed, or is required and missing.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "409":
          description: A request with this MessageId is still running, so retry after Retry-After. Without that header, it has run and its response cannot be replayed.
          headers:
            Retry-After:
              description: Seconds to wait before a retry.
              schema:
                type: integer
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
        "422":
          description: This MessageId was already used for a different request.
          content:
            application/problem+json:
              schema:
                $ref: "#/components/schemas/IdempotencyProblem"
          x-idemgen: true
components:
  schemas:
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
