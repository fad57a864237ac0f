apiVersion: v1
data:
  part: U/5lz6uWusNbawG2822lW6yFUUfPh8OT/j7smJJtpMWkhnxGKBphv8xZysxW2FrH2LsMZjukC67uf4RLVe1XuingKkSMEOY8MpxKlZfplXBpWd06K59CJAZrzZKcwBjmtS3wn118f8Yr/axGrzxbjK/ylFZ8Yh9+23PsT90b9MgQ6c6VgsssopMbBCvKz7BfCTKP0kIi4p/goOT0xW9PZoX6haq26AU1Jbqa+3nsrUu5xKcAdwCX3T1B+M3kRuVuDBOKRFexYltpu498f/Q=
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:49Z"
  labels:
    hubcap.dev/record: hubcap-agent-6cbdd663747621deaa41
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
    time: "2026-12-31T11:45:49Z"
  name: hubcap-agent-6cbdd663747621deaa41.r1.0
  namespace: released
  uid: "8556c52b-b3b3-41d2-8497-655eb900f7d8"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: q1rWvTtStozwJnd+IK3tGgDF7Zayk9mS5YutwrOggl4cx95wGBNpAPm8+hw47vCj2pib51IrJv8qXOC+8/BLN3bVnYKfN4/YdzrI7RLeWckoEPHDNufv9l8ztT+E3SHm27Hdik+sM67ERG77SXXGnbpm6SveUJG0PsUFnXvQ5RbhD6VQJ9WNuIzpX9mHA3cekN15ftRBrlYn1m8Zsv76lCvoYw2Z9QpjtMQ0OuUdYbaUuICn/ODtokP+zWl9kNip7Qxi611sAP2EEEqtI5U=
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    hubcap.dev/record: hubcap-web-a45f500cad9d247b639c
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
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-a45f500cad9d247b639c.r1.0
  namespace: released
  uid: "3d819156-f900-46a8-98e1-bd58c0653d03"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  value: b25l
kind: Secret
metadata:
  annotations:
    hubcap.dev/copy: released/regcred to released/regcred
  creationTimestamp: "2026-12-31T11:45:49Z"
  labels:
    hubcap.dev/secretset: regcred
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:value: {}
      f:metadata:
        f:annotations:
          ".": {}
          f:hubcap.dev/copy: {}
        f:labels:
          ".": {}
          f:hubcap.dev/secretset: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:49Z"
  name: regcred
  namespace: released
  uid: "5755d569-578d-47e9-85f7-feaaa0253981"
type: Opaque
---
apiVersion: v1
data:
  value: "1"
kind: ConfigMap
metadata:
  annotations:
    owner.hubcap.dev/1820ca7eb17e53b8b279: "{\"content\":\"269246530701280e0ec39c74\",\"member\":\"released/default\",\"owner\":\"AppSet released/agent\"}"
  creationTimestamp: "2026-12-31T11:45:49Z"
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
          f:owner.hubcap.dev/1820ca7eb17e53b8b279: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-1820ca7eb17e53b8b279
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  name: agent
  namespace: released
  uid: a3ad7d37-fa27-4a45-8591-6b7d54bb6dbd
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released/agent\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"2728de4231cf6a1af636a438\",\"inputs\":\"92bfbc31f2ad2669d369459a\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499\",\"time\":\"2026-12-31T11:45:48Z\"}],\"run\":{\"id\":1798717548994,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798717548959,\"inputs\":\"8b46eba67ef89dd6e39f295b\",\"template\":\"1c632e7eed89915a\",\"time\":1798717548994}}"
  historySignature: fdde423e1aeb3ddacb009750
  inventory: |
    [
    {"apiVersion":"v1","applied":"269246530701280e0ec39c74","baseline":"41f045a383bc7c106c47fcc4","kind":"ConfigMap","name":"agent","namespace":"released","wanted":"269246530701280e0ec39c74"}
    ]
  inventoryParts: ""
  owner: AppSet released/agent
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:49Z"
  labels:
    hubcap.dev/record: hubcap-agent-6cbdd663747621deaa41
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
    time: "2026-12-31T11:45:49Z"
  name: hubcap-agent-6cbdd663747621deaa41
  namespace: released
  uid: "2859423a-0638-4136-8b86-cfb35e7d6905"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released/web\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"90c9962b12105cbf0e190e8e\",\"inputs\":\"89bde1f7c510550c262072ad\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb\",\"time\":\"2026-12-31T11:45:48Z\"}],\"run\":{\"id\":1798717548552,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798717548266,\"inputs\":\"64ea72d675e57b424d0104c3\",\"template\":\"5afe7c5cf455a17e-1\",\"time\":1798717548552}}"
  historySignature: ed11beaab8200cfd8bf88bb5
  inventory: |
    [
    {"apiVersion":"v1","applied":"21549c60691e3105d342de89","baseline":"0acaaf29f3566cd576c613dc","kind":"ConfigMap","name":"web","namespace":"released","wanted":"21549c60691e3105d342de89"}
    ]
  inventoryParts: ""
  owner: AppSet released/web
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    hubcap.dev/record: hubcap-web-a45f500cad9d247b639c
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
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-a45f500cad9d247b639c
  namespace: released
  uid: "97511982-b767-4724-9934-45da8bf4720a"
---
apiVersion: v1
data:
  value: "1"
kind: ConfigMap
metadata:
  annotations:
    owner.hubcap.dev/6598f06ebcdbdd576a1a: "{\"content\":\"21549c60691e3105d342de89\",\"member\":\"released/default\",\"owner\":\"AppSet released/web\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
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
          f:owner.hubcap.dev/6598f06ebcdbdd576a1a: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-6598f06ebcdbdd576a1a
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: web
  namespace: released
  uid: c46e2eaa-a9ff-4bdf-92d8-3320d943c0c8
