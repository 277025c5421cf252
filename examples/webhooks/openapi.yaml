openapi: 3.0.3
info: {title: Webhook receiver, version: "1"}
x-idempotent-defaults: {replay: success, fingerprint: none}
paths:
  /webhooks/standard:
    post:
      operationId: receiveStandard
      x-idempotent: {required: true, key: {header: webhook-id}, ttl: 4d}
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
  /webhooks/github:
    post:
      operationId: receiveGitHub
      x-idempotent: {required: true, key: [{header: X-GitHub-Delivery}, {header: X-GitHub-Hook-ID}], ttl: 4d}
      parameters:
        - {name: X-GitHub-Event, in: header, required: true, schema: {type: string}}
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object}
      responses:
        "204": {description: The event was handled.}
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
