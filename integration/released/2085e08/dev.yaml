apiVersion: v1
data:
  part: Fa48S4DCVbGaCvYgr+6HlYtcgNcfoXkTGmRT8jxwKqEV6vD03yYUZV1MWKAC5soYDYhU59Gmv9Qgxejfja+0NVa1frmW/0KWOxZmRUtF/l6Gxn2gBjhanE5UK+H1gGaJogQyRtcfpHL37V4BZTZ76B5KTQAGxwBHYLyWnn1p6yvLt/Sz0pI2n1pylGlzillf7fBMGGASU6mEwKl9ncav6tZehDruKXSEjnP0kK9ignm92pYrqmOw2pIfF264jVTvLe33Sl70QlYWXRtm/Jw=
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
  uid: d01d2601-d401-4684-9328-d345994da40e
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: hOXbKlpeyHUT5/jeZ3HbiXlQRj1EGvXKkR8Thx0urrFV/yc80fl0IQIwDusW3U1r9VBVzmhlPNAKzqTBhURYVqxVzRMBNCYbCtV5gqPCJxUZ5KDzxCcR45VXSNAof1x7kDli+zLkCmKv6t0bUHKc6euGWp1BQeUx+0nEbGa5pGPwDX4Fw/QrecYJjO9I7KGbppwGqj0wrVlRXHL33oQIAv2CsEcmtQ7BcOP2N6FaCfkmmFe9pmi+X0L6W41SgqOnexFwsyj8u14YVwSSsDreSfVR7F/eAsK8TgLgk+bXhZ1cxlT9jHDMvsumxhPsEoiv9YMTXvRdDPNTre/qa6Ynzx2EjAR++HTaUxMa/pzSRYVrWae3AoNEA04sOGpX16m1RhEcV/5/NsqXjoc10d/SJjJiMOffroh1e44ZtZk6tqFfvH55o0Y8VadYtz3DCA==
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    hubcap.dev/record: hubcap-database-f0420c6105ac86673675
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
  name: hubcap-database-f0420c6105ac86673675.r1.0
  namespace: released
  uid: "210b0edc-f921-46dd-b2a9-1b05acc53471"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: eKheM9Vf6G83lCrMaDf5U78hgdYu3RrefSbbzsjpzHotpskUsL1d4jCYHY0nZ3wsACIysiubmeqglypUIMlioGn8E+qz2gjiTm8n6Vn5bYZL2qfztk5vxXxLUAmUikBu4wc715k4d/EF0DClP0/9wKpv00ZZg/IPdF0TuVfOWK1ERlnDhO7EBP4gRWuj0sAvN59OTFeO+qqMJFC2z++cMAt7ImOaxwLPtCf2nchu5SogZqCV568NisnBM2s5vp087x0RQWAmnvv8BWrRhTMPX9MOPmWbelcQ+a7+cDHH8jfvWJig4gDX/LpJ30CnjX3QcANNveISlzo6a7FSmnx5T3UxZ3+FFIL4LxvLJuqJ5GBPPvY9FfSd98CiJ3oOMIaLVuEIP0VLIiITqsPCcpCMjWfFLITIvQeRGFsELrAQjJqeouwRNBvxrLSuQxBnqzjgFAVC3yhBTaTyZDLDf00oAxqOvjO1nlHgQKy+/f5iw8JVOo+iWzLHrpgJfHmIrFF/9Em53iJAkIfTBzCQLfHALAwaU7fLVgJLe7icimvK23mxh347Exjyd02DXg==
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  labels:
    hubcap.dev/record: hubcap-shop-573ac14438e6ba825670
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
    time: "2026-12-31T11:45:47Z"
  name: hubcap-shop-573ac14438e6ba825670.r1.0
  namespace: released
  uid: "5af33a1c-9487-4c24-96b3-8d682fd742a7"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: sT7JpRtN3VgM2mgww/NHeG6n4ew/Qg52WVXzZZcNmS/viATDES9OrVg36BKsu6+VH+epKlVOzFuYcx8nQvxmzngv9ZzVxHjMqIczC4WR0ZZz2C5qxN1tzvdURRQ+1kK1fCPzdbo1mr+R04b1OyrEoqSgTKiSwtsuuMCmjA6g2LRyHuUgVgzu/I7eIpr0LLY3CCCeQMFZUI5xCNfdPKn7erCJURMeiP7UgG7V4U4+nA/S27fEx/4AN53lyb2pD/c4jD8OvCS211z9HcT5SrqemrLClUnMR1eiOtGklaQdXrrIj6YFK7BahymcX9p2/cDJC8s/GuwUc+pMhKym/kbMdpdSt/XJe4jJkPLf5wHjr6oJ5znuNLGaIqaGrMuN7dUOGuGQtIGtg+qV1Zv6AwRzpKojBQ0LVAnSmZr7j3lv/01RS5nWaVQR4Hl/UGHP2l5RL+XsQZE3QxNN5g4gUDYHydlSXmjfnJ82LrXXfOn5YV6TzNSurihynKqy2ggx+ufQa5e+aDF/gKrFzwkQUhRIPgH4G3inAOxac8qeYX2wD+m7WzJX8S0BGaI=
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  labels:
    hubcap.dev/record: hubcap-shop-573ac14438e6ba825670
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
    time: "2026-12-31T11:45:47Z"
  name: hubcap-shop-573ac14438e6ba825670.r2.0
  namespace: released
  uid: "65b18c71-061d-44bb-9984-345418a0986e"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: TsyDpYkR8MU885BO4oJkXb8mPyPwaoCtWe/SAEuLaXUp4kd0aPpKDP1Ec5TSCRmNqj5byYT50ZivWY05WOeiz1OUbqinx8xx0OFSSNzre6oT1XNw9hcOv/sTaMDnMgXu9tFVtwoM3QphobwQ+mkv0oe2HfYA0EBh+xl2T9tgSqQBsukER56hYIi7DORfmbKI4CZxlq07K/DA7//qxJhhrurj+aa03K5oUZL6v+YrOVL4WmY0ghli7G70zoa9Hewte7q4RAHRlJOAcRFBuOI=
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
  uid: "8c1f5b19-0a0b-4ee8-a583-f855ff5b268a"
type: hubcap.dev/revision
---
apiVersion: v1
data:
  part: Tg/O4IoaBbkLMoO7LtQeVxLi0iYfw8aw75ZdO0XuZpo+hMQLwQSvD1sencJrct+txLzAWUeFuaFPUpcubVZKg4ESH2rJACWEUI03tjTXpCqvqrwRuyuhUKyfLG4XtWro4XXanBCZIhZV2lIXSDItYlOtoKinayGPpRuSgT/m7LzmDk8o+ddHH3Inc5GRih9uIZMVi/D8iZTIJxKLirx7HBXb/DltYl31wvTn7YKanVl3yh9WRDF0+pPcYvoqEKQdhkpV1TiHmN/nvvymPHE=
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
  name: hubcap-web-a45f500cad9d247b639c.r2.0
  namespace: released
  uid: "231a2e26-0dda-462a-a05a-b0c0efde0714"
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
  uid: "54380884-1bad-43a0-bcbe-57dc9421c3bc"
type: Opaque
---
apiVersion: v1
data:
  password: QVRrRTRlSDFQRXcw
kind: Secret
metadata:
  annotations:
    owner.hubcap.dev/b2681d0033719006b25c: "{\"content\":\"cc4ec7fdb07c9a38d1be0c1b\",\"owner\":\"App released/shop\"}"
  creationTimestamp: "2026-12-31T11:45:47Z"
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
          f:owner.hubcap.dev/b2681d0033719006b25c: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-b2681d0033719006b25c
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: shop
  namespace: released
  uid: "19dec4bd-2833-4a28-822b-6ea0e7b689d9"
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
  uid: ea1caebc-fe3f-4278-a0c2-9f2c73e984da
---
apiVersion: v1
data:
  value: "1"
kind: ConfigMap
metadata:
  annotations:
    owner.hubcap.dev/103cff716bf1aa30c926: "{\"content\":\"7a5a785def56c8cff9f5be54\",\"owner\":\"App released/database\"}"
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
          f:owner.hubcap.dev/103cff716bf1aa30c926: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-103cff716bf1aa30c926
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: database
  namespace: released
  uid: "2a643221-9200-4cf2-944d-33dfedacb8ed"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released/agent\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"2728de4231cf6a1af636a438\",\"inputs\":\"92bfbc31f2ad2669d369459a\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499\",\"time\":\"2026-12-31T11:45:48Z\"}],\"run\":{\"id\":1798717548993,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"stamp\":{\"generation\":1798717548959,\"inputs\":\"2bda914192c250c6c024df8c\",\"template\":\"1c632e7eed89915a\",\"time\":1798717548993}}"
  historySignature: "18e3e5fa21754dc6b276e7d0"
  inventory: |
    [
    {"apiVersion":"v1","applied":"269246530701280e0ec39c74","baseline":"e22af25c9524b46a54a649f0","kind":"ConfigMap","name":"agent","namespace":"released","wanted":"269246530701280e0ec39c74"}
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
  uid: "247db78e-a6cf-4bf8-97d8-f7a65a8e6b01"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ClusterRole released\":\"create\",\"ConfigMap released/database\":\"create\",\"PersistentVolumeClaim released/database\":\"create\"},\"unlisted\":{}},\"installed\":true,\"last\":1,\"revisions\":[{\"content\":\"41de79378230b16f2ac7b5da\",\"inputs\":\"6b262d7683ef44873dba2811\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:60a8c586ffde7ed940b9f2ca4981d6003437ad2371af41ebd42e88124a75b028\",\"time\":\"2026-12-31T11:45:48Z\"}],\"run\":{\"id\":1798717548127,\"occasion\":\"Install\",\"phase\":\"Finished\",\"revision\":1},\"sought\":\"\"}"
  historySignature: "3bceb2fb08e0eae0e629bb5d"
  inventory: |
    [
    {"apiVersion":"v1","applied":"7a5a785def56c8cff9f5be54","baseline":"b5385418d268076ae5df6b40","kind":"ConfigMap","name":"database","namespace":"released","wanted":"7a5a785def56c8cff9f5be54"},
    {"apiVersion":"v1","applied":"8d3a5a59a2a88e76d34d85c1","baseline":"1fe3ab486ead9b15567294b2","kind":"PersistentVolumeClaim","name":"database","namespace":"released","wanted":"8d3a5a59a2a88e76d34d85c1"},
    {"apiVersion":"rbac.authorization.k8s.io/v1","applied":"b4707f8c0396f2a82ff59747","baseline":"7c2298615d34ac1638905c9f","group":"rbac.authorization.k8s.io","kind":"ClusterRole","name":"released","wanted":"b4707f8c0396f2a82ff59747"}
    ]
  inventoryParts: ""
  owner: App released/database
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    hubcap.dev/record: hubcap-database-f0420c6105ac86673675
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
  name: hubcap-database-f0420c6105ac86673675
  namespace: released
  uid: "86bde4ea-267b-458b-b5ca-6e3566d9e3d1"
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released/shop\":\"update\",\"Secret released/shop\":\"update\"},\"unlisted\":{}},\"farewells\":[\"pre-delete\"],\"installed\":true,\"last\":2,\"revisions\":[{\"content\":\"8c5f9cb6107373e27f1514a9\",\"inputs\":\"8c9ef586949a8277e1ee2509\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:f6b360d99871331c4b0e163050155de7df08855a5225717c7ff63e7f36523e81\",\"time\":\"2026-12-31T11:45:47Z\"},{\"content\":\"524255acf0d4a25c5e978d35\",\"inputs\":\"981901f65fb306ec5b8ebe1f\",\"number\":2,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:f6b360d99871331c4b0e163050155de7df08855a5225717c7ff63e7f36523e81\",\"time\":\"2026-12-31T11:45:47Z\"}],\"run\":{\"id\":1798717547731,\"occasion\":\"Upgrade\",\"phase\":\"Finished\",\"revision\":2},\"sought\":\"\"}"
  historySignature: "7c47b7561c34a1c9ee4723cb"
  inventory: |
    [
    {"apiVersion":"v1","kind":"ConfigMap","name":"backup","namespace":"released","wanted":"0d51bb78de9223bab973716b"},
    {"apiVersion":"v1","applied":"f026a69d6422922a79d05890","baseline":"40962b34557d43e27b24aabc","kind":"ConfigMap","name":"shop","namespace":"released","wanted":"f026a69d6422922a79d05890"},
    {"apiVersion":"v1","kind":"Pod","name":"migrate","namespace":"released","wanted":"6d81371a074590b82a0736d0"},
    {"apiVersion":"v1","applied":"cc4ec7fdb07c9a38d1be0c1b","baseline":"1132772d0dfca898855273d0","kind":"Secret","name":"shop","namespace":"released","wanted":"cc4ec7fdb07c9a38d1be0c1b"}
    ]
  inventoryParts: ""
  owner: App released/shop
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  labels:
    hubcap.dev/record: hubcap-shop-573ac14438e6ba825670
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
  name: hubcap-shop-573ac14438e6ba825670
  namespace: released
  uid: b0142366-f2b9-4b45-8bfe-0c516899b10e
---
apiVersion: v1
data:
  format: "1"
  history: "{\"changes\":{\"listed\":{\"ConfigMap released/web\":\"update\"},\"unlisted\":{}},\"installed\":true,\"last\":2,\"revisions\":[{\"content\":\"90c9962b12105cbf0e190e8e\",\"inputs\":\"89bde1f7c510550c262072ad\",\"number\":1,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb\",\"time\":\"2026-12-31T11:45:48Z\"},{\"content\":\"c22606cc33e55ae1588dcb7f\",\"inputs\":\"b6f245fb8ec7ee392a4b3a61\",\"number\":2,\"outcome\":\"Healthy\",\"parts\":1,\"source\":\"inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb\",\"time\":\"2026-12-31T11:45:48Z\"}],\"run\":{\"id\":1798717548827,\"occasion\":\"Upgrade\",\"phase\":\"Finished\",\"revision\":2},\"stamp\":{\"generation\":1798717548790,\"inputs\":\"8bb0e67f3c16b26f0a4968c3\",\"template\":\"8be2c1cad3c86aa2-2\",\"time\":1798717548827}}"
  historySignature: "9920826846b6ec5846c6c347"
  inventory: |
    [
    {"apiVersion":"v1","applied":"195f7070095acba558ee5530","baseline":"9362ef7ad6cdf9173aced537","kind":"ConfigMap","name":"web","namespace":"released","wanted":"195f7070095acba558ee5530"}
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
  uid: "8efb56f5-e17c-4f2d-836b-ce2ade7b44b8"
---
apiVersion: v1
data:
  value: "2"
kind: ConfigMap
metadata:
  annotations:
    owner.hubcap.dev/b2681d0033719006b25c: "{\"content\":\"f026a69d6422922a79d05890\",\"owner\":\"App released/shop\"}"
  creationTimestamp: "2026-12-31T11:45:47Z"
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
          f:owner.hubcap.dev/b2681d0033719006b25c: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-b2681d0033719006b25c
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: shop
  namespace: released
  uid: f00f8d5e-4a39-4d28-b84a-566a3eb59940
---
apiVersion: v1
data:
  value: "2"
kind: ConfigMap
metadata:
  annotations:
    owner.hubcap.dev/6598f06ebcdbdd576a1a: "{\"content\":\"195f7070095acba558ee5530\",\"member\":\"released/default\",\"owner\":\"AppSet released/web\"}"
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
  uid: "748e66a5-9d6b-4776-8963-29a8ed12ef57"
---
apiVersion: v1
kind: Pod
metadata:
  annotations:
    helm.sh/hook: "pre-install,pre-upgrade"
    owner.hubcap.dev/b2681d0033719006b25c: "{\"content\":\"6d81371a074590b82a0736d0\",\"owner\":\"App released/shop\",\"run\":\"pre-upgrade-1798717547731\"}"
  creationTimestamp: "2026-12-31T11:45:47Z"
  generation: 1
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:helm.sh/hook: {}
          f:owner.hubcap.dev/b2681d0033719006b25c: {}
        f:labels:
          f:hubcap.dev/managed: {}
      f:spec:
        f:automountServiceAccountToken: {}
        f:containers:
          "k:{\"name\":\"migrate\"}":
            ".": {}
            f:image: {}
            f:name: {}
        f:restartPolicy: {}
    manager: hubcap-b2681d0033719006b25c
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        f:phase: {}
    manager: controller
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:47Z"
  name: migrate
  namespace: released
  uid: "2f7b06cd-2a0d-4365-8b64-2d1cc2caab35"
spec:
  automountServiceAccountToken: false
  containers:
  - image: migrate
    imagePullPolicy: Always
    name: migrate
    resources: {}
    terminationMessagePath: /dev/termination-log
    terminationMessagePolicy: File
  dnsPolicy: ClusterFirst
  enableServiceLinks: true
  preemptionPolicy: PreemptLowerPriority
  priority: 0
  restartPolicy: Never
  schedulerName: default-scheduler
  securityContext: {}
  serviceAccount: default
  serviceAccountName: default
  terminationGracePeriodSeconds: 30
  tolerations:
  - effect: NoExecute
    key: node.kubernetes.io/not-ready
    operator: Exists
    tolerationSeconds: 300
  - effect: NoExecute
    key: node.kubernetes.io/unreachable
    operator: Exists
    tolerationSeconds: 300
status:
  phase: Succeeded
  qosClass: BestEffort
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  annotations:
    owner.hubcap.dev/103cff716bf1aa30c926: "{\"content\":\"8d3a5a59a2a88e76d34d85c1\",\"owner\":\"App released/database\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - kubernetes.io/pvc-protection
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:owner.hubcap.dev/103cff716bf1aa30c926: {}
        f:labels:
          f:hubcap.dev/managed: {}
      f:spec:
        f:accessModes: {}
        f:resources:
          f:requests:
            f:storage: {}
    manager: hubcap-103cff716bf1aa30c926
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: database
  namespace: released
  uid: "10336eca-8f97-410e-89a9-2603cbad07fd"
spec:
  accessModes:
  - ReadWriteOnce
  resources:
    requests:
      storage: "1Gi"
  volumeMode: Filesystem
status:
  phase: Pending
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  annotations:
    owner.hubcap.dev/103cff716bf1aa30c926: "{\"content\":\"b4707f8c0396f2a82ff59747\",\"owner\":\"App released/database\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    hubcap.dev/managed: "true"
  managedFields:
  - apiVersion: rbac.authorization.k8s.io/v1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:owner.hubcap.dev/103cff716bf1aa30c926: {}
        f:labels:
          f:hubcap.dev/managed: {}
    manager: hubcap-103cff716bf1aa30c926
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: released
  uid: "6bd5674d-f926-471d-b04d-17d7a15620b2"
rules: null
