apiVersion: v1
data:
  part: OD1biE9WggrC7s3Fd+hwt4kcP9ZRxqT6fvvLGeqUSDUzNPTOe8tzEt55CWnS7krJZnO0M0PgdUSJSpG6Bguz5N6xlSXS/+AtUPBTDmA1M2DyHK7vrSvJVANkeiUyra5B5UonEP0I7EytTqNlapu+DnHH2DP7gFgEnoUaa/qV62NlovjPkGljyDcPWPE5v9TzxrscWtACOBkcJ7QY01DPdMnVOy+ltB2bVXXYAMdyc/Z1qbOJMcYMxW8JeKjmkylnRDfalNJNyV/YPo2D56FIzrIdOLrUz8bU2F7EPCnju3D/fBJA2TvRwkZ6Rh0mnkPrdoVHMHpNAJztBHSip+CDVkLkp8idiHOI00tk4PA4R4Gx3w6svBNUgn9ueuc4k8NGREOlftF6RakvR/k=
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:39Z"
  labels:
    hubcap.dev/record: hubcap-chart-1b5589dea8e4d5526274
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:part: {}
      f:metadata:
        f:labels:
          f:hubcap.dev/record: {}
      f:type: {}
    manager: hubcap
    operation: Apply
    time: "2027-01-01T01:39:39Z"
  name: hubcap-chart-1b5589dea8e4d5526274.r1.0
  namespace: released-charts
  uid: af30f503-8113-4aa7-9f81-3113ed443b69
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: qDkZaHMvznSxLU5nP5HkQ3QwB8yUa1U+wnBcQvBXBOVxF6jTw5g+SdVZ/OCPAmmi+aM2bAoLka5oZvXtuE/2iQy9UPdYwS9gggNHi/9bn+TGslJfq2XZcOcZrrab9EvyAGe/dv7T8dpSUq+UQGn4v8l5lQzYIli1Y+ctMuRaxYs4A71xgnEl9XizmuqQq1tmp7CQF5h5MIAOc+Q+syQb1Q5F+Qi3YJe2wKKmTsMTa3N2w5KQHm6hdj4UiCqRe7J6q7cB2WioQEwWOCokln5UYscmOAYKuB1h+dtDQ+/IimU0g0TrVELgWy6VO8ezvMwBwC5Iwy2psiI=
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:41Z"
  labels:
    hubcap.dev/record: hubcap-overlay-9d6a9ca1415144afd3bf
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:part: {}
      f:metadata:
        f:labels:
          f:hubcap.dev/record: {}
      f:type: {}
    manager: hubcap
    operation: Apply
    time: "2027-01-01T01:39:41Z"
  name: hubcap-overlay-9d6a9ca1415144afd3bf.r1.0
  namespace: released-charts
  uid: "22b7ae71-717c-4b7a-a94e-4f8af2c6f284"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  password: MVNpSFBZTnF2RU16
kind: Secret
metadata:
  annotations:
    owner.hubcap.dev/b8242ac5dae5ffda3abb: "{\"content\":\"a10052a0e36c15e18785df61\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/chart\"}"
  creationTimestamp: "2027-01-01T01:39:39Z"
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:password: {}
      f:metadata:
        f:annotations:
          f:owner.hubcap.dev/b8242ac5dae5ffda3abb: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-b8242ac5dae5ffda3abb
    operation: Apply
    time: "2027-01-01T01:39:39Z"
  name: shop
  namespace: released-charts
  uid: "7aa51141-39ce-4130-9525-e484c4c7c2ec"
type: Opaque
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"Secret released-charts/shop\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"21ed0af5b80458f1cb3e1bc2\",\"inputs\":\"1f2d6c1880b43bf7435277f0\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)\",\"time\":\"2027-01-01T01:39:39Z\"}],\"run\":{\"id\":1798767579487,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798767578412,\"inputs\":\"410b2ee478d57dbc759937c2\",\"template\":\"b1c53e34dfddcb9d-1\",\"time\":1798767579486}}"
  historySignature: "05b90ae023567c391a875ed2"
  inventory: |
    [
    {"apiVersion":"v1","kind":"ConfigMap","name":"migrate","namespace":"released-charts","wanted":"2fd17a61e07dcb8324bfd747"},
    {"apiVersion":"v1","applied":"a10052a0e36c15e18785df61","baseline":"9460bc3ea978e7517d9aaec4","kind":"Secret","name":"shop","namespace":"released-charts","wanted":"a10052a0e36c15e18785df61"}
    ]
  inventoryParts: ""
  owner: AppSet released-charts/chart
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-01T01:39:39Z"
  labels:
    hubcap.dev/record: hubcap-chart-1b5589dea8e4d5526274
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:format: {}
        f:history: {}
        f:historySignature: {}
        f:inventory: {}
        f:inventoryParts: {}
        f:owner: {}
      f:metadata:
        f:labels:
          f:hubcap.dev/record: {}
    manager: hubcap
    operation: Apply
    time: "2027-01-01T01:39:39Z"
  name: hubcap-chart-1b5589dea8e4d5526274
  namespace: released-charts
  uid: "5e0a29bd-9c03-47de-977d-05b6b19566a9"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released-charts/my-seed\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"097ce513760cd64af40a574b\",\"inputs\":\"7dee255efd8803909352c9c1\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3\",\"time\":\"2027-01-01T01:39:41Z\"}],\"run\":{\"id\":1798767581190,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798767580298,\"inputs\":\"cca73524fe066e1ba5adb6a9\",\"template\":\"1b2c9e60c8480765-1\",\"time\":1798767581190}}"
  historySignature: feea75b16cacfb73288efaad
  inventory: |
    [
    {"apiVersion":"v1","applied":"66a2777ef9270b4deef51e92","baseline":"273c6039a105f4ece1f2647d","kind":"ConfigMap","name":"my-seed","namespace":"released-charts","wanted":"66a2777ef9270b4deef51e92"}
    ]
  inventoryParts: ""
  owner: AppSet released-charts/overlay
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-01T01:39:41Z"
  labels:
    hubcap.dev/record: hubcap-overlay-9d6a9ca1415144afd3bf
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:format: {}
        f:history: {}
        f:historySignature: {}
        f:inventory: {}
        f:inventoryParts: {}
        f:owner: {}
      f:metadata:
        f:labels:
          f:hubcap.dev/record: {}
    manager: hubcap
    operation: Apply
    time: "2027-01-01T01:39:41Z"
  name: hubcap-overlay-9d6a9ca1415144afd3bf
  namespace: released-charts
  uid: "2215bf2b-4d6f-43ff-8f63-616cde1bfe5f"
---
apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: "pre-install,pre-upgrade"
    owner.hubcap.dev/b8242ac5dae5ffda3abb: "{\"content\":\"2fd17a61e07dcb8324bfd747\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/chart\",\"run\":\"pre-install-1798767579487\"}"
  creationTimestamp: "2027-01-01T01:39:39Z"
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:helm.sh/hook: {}
          f:owner.hubcap.dev/b8242ac5dae5ffda3abb: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-b8242ac5dae5ffda3abb
    operation: Apply
    time: "2027-01-01T01:39:39Z"
  name: migrate
  namespace: released-charts
  uid: "319a984b-64e3-464a-924a-dcb8dbcd2e6d"
---
apiVersion: v1
data:
  value: "1"
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: pre-upgrade
    owner.hubcap.dev/af247a6a7996a62f3ffa: "{\"content\":\"66a2777ef9270b4deef51e92\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/overlay\"}"
  creationTimestamp: "2027-01-01T01:39:41Z"
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:value: {}
      f:metadata:
        f:annotations:
          f:helm.sh/hook: {}
          f:owner.hubcap.dev/af247a6a7996a62f3ffa: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-af247a6a7996a62f3ffa
    operation: Apply
    time: "2027-01-01T01:39:41Z"
  name: my-seed
  namespace: released-charts
  uid: de083693-a58f-4637-bb3e-61c467e61f3b
