apiVersion: v1
data:
  part: uCvnm464nyauDsat+6tLEDg2JjtVuZ1tCno3kPVuy8SOaePh4EX+bGjlha7A6IMOP7TQ9BkLrjQc6wnJ8XVrIZ257zn4ZTXdge33lDdNXehkFqj6iFXtYDFcSzcpZWtAM8AZkss9nDIlq8+eCJehGEu5cs3a1LuIwqH00TM3uRClFnZPZtVnpKp7ZtJu1LHrE1QngRn+3SfVtfvArI9LXVgRNt+bK25zf4hM5AMoDvUn4CZrzhwn4ihxZl2YzbWsG0ZE3x+cnU+4+Vj3jDCiorBlT2Q6zNOJcpM/vwidTHqL2nj/M+u49tBX//MpJURmFElk+RYOq2DK2db5tZrubdOr21BpsjKEpU0Z6SXW2kSsOIa5qBCLCoEXyYfT+kcN+fOU5YW5lgPcAg==
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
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
    time: "2027-01-01T01:39:38Z"
  name: hubcap-chart-1b5589dea8e4d5526274.r1.0
  namespace: released-charts
  uid: ed7b2597-7abf-4451-9270-900be36b9ee3
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: U7jQxJTa5AE36+WRJ3SzUsIEwk9tkKE1AnMh/sMqCxqG3ShhXSwn0QZkxZoqH2z1A2TZnUUVkzf11w/NSbCPlYCnwG0celEgHVu6aD1tPuc+z76kw6W/oTdT6uGQ/ybTiB+YxYzOZRraNzGqp2tP/9CZf7g6YW2mOJBocZThWFytkf3kTXCOs5vNP2HQrh/LYbdd4V9UySmlf57l6juTCuESF+Qd5+PnNWYFvWn04oA4xQ+RzfQxV3gJGx6yajaa7nZiRilZgSeaszV4k94pbr8lljgCJmb8UuDGN252doqr/q/itHjiYy0PAvcWSgfrBbuMpJbDSlY=
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:40Z"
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
    time: "2027-01-01T01:39:40Z"
  name: hubcap-overlay-9d6a9ca1415144afd3bf.r1.0
  namespace: released-charts
  uid: e9486910-260f-4328-8a8f-c85c5032b2e4
type: hubcap.dev/revision
---
apiVersion: v1
data:
  password: eW1zQzlWdGRxYWV0
kind: Secret
metadata:
  annotations:
    owner.hubcap.dev/b8242ac5dae5ffda3abb: "{\"content\":\"6d7621c48e0cf3d8c7e1522a\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/chart\"}"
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
  uid: bd24687b-f0d8-4698-8b19-806e73b97697
type: Opaque
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"Secret released-charts/shop\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"8f70b8996a4bf15627c4ccc6\",\"inputs\":\"1f2d6c1880b43bf7435277f0\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)\",\"time\":\"2027-01-01T01:39:38Z\"}],\"run\":{\"id\":1798767578769,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798767578412,\"inputs\":\"06b1ae8bec9b4a51ceb0e913\",\"template\":\"b1c53e34dfddcb9d-1\",\"time\":1798767578769}}"
  historySignature: "062d4bb645fd0f25f29f10a5"
  inventory: |
    [
    {"apiVersion":"v1","kind":"ConfigMap","name":"migrate","namespace":"released-charts","wanted":"2fd17a61e07dcb8324bfd747"},
    {"apiVersion":"v1","applied":"6d7621c48e0cf3d8c7e1522a","baseline":"87bbd03e9b112372ca3d43b3","kind":"Secret","name":"shop","namespace":"released-charts","wanted":"6d7621c48e0cf3d8c7e1522a"}
    ]
  inventoryParts: ""
  owner: AppSet released-charts/chart
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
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
  uid: "7c03c8e5-345e-4dde-9122-70941f81a94f"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released-charts/my-seed\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"097ce513760cd64af40a574b\",\"inputs\":\"7dee255efd8803909352c9c1\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3\",\"time\":\"2027-01-01T01:39:40Z\"}],\"run\":{\"id\":1798767580723,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798767580298,\"inputs\":\"070080594cf55cd216545b71\",\"template\":\"1b2c9e60c8480765-1\",\"time\":1798767580722}}"
  historySignature: "552fa749fe81f404bd6da0da"
  inventory: |
    [
    {"apiVersion":"v1","applied":"66a2777ef9270b4deef51e92","baseline":"681d03c6574747ddd7f5384c","kind":"ConfigMap","name":"my-seed","namespace":"released-charts","wanted":"66a2777ef9270b4deef51e92"}
    ]
  inventoryParts: ""
  owner: AppSet released-charts/overlay
kind: ConfigMap
metadata:
  creationTimestamp: "2027-01-01T01:39:40Z"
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
    time: "2027-01-01T01:39:40Z"
  name: hubcap-overlay-9d6a9ca1415144afd3bf
  namespace: released-charts
  uid: "52a1bb55-8abc-457d-9551-b74891b0d844"
---
apiVersion: v1
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: "pre-install,pre-upgrade"
    owner.hubcap.dev/b8242ac5dae5ffda3abb: "{\"content\":\"2fd17a61e07dcb8324bfd747\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/chart\",\"run\":\"pre-install-1798767578769\"}"
  creationTimestamp: "2027-01-01T01:39:38Z"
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
    time: "2027-01-01T01:39:38Z"
  name: migrate
  namespace: released-charts
  uid: fd1042b6-e935-47e2-9b0d-df41987dac94
---
apiVersion: v1
data:
  value: "1"
kind: ConfigMap
metadata:
  annotations:
    helm.sh/hook: pre-upgrade
    owner.hubcap.dev/af247a6a7996a62f3ffa: "{\"content\":\"66a2777ef9270b4deef51e92\",\"member\":\"released-charts/default\",\"owner\":\"AppSet released-charts/overlay\"}"
  creationTimestamp: "2027-01-01T01:39:40Z"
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
    time: "2027-01-01T01:39:40Z"
  name: my-seed
  namespace: released-charts
  uid: "8274e941-fbab-49a6-803f-a4e6d45cf854"
