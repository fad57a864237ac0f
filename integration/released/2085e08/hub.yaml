apiVersion: v1
data:
  value: "$DEV_KUBECONFIG"
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  labels:
    env: dev
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:value: {}
      f:metadata:
        f:labels:
          f:env: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  name: dev
  namespace: released
  uid: "20686880-a2e0-40a0-a2d0-8ba0b1dd389d"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/12Q4YqDMBCE32V/W2i0VusT3DuU+5HEtYaLbsgmQim++20E4bh/k8k3w7AfmB0nim8YPmAprwkGVQGuKTpkGJ4fWPNiMB425WRpQRjgC7VP8xsqYLQRJQVzNlaHi35J+BJxc+xovUy1ulrTj3dbWLdaSavu0Xeqa2/9434Vl3IsNgiR3PIf2L8reBGNYu8VBGKXpLjs1SFE2lB+nsLolHAJskQqJ+386QfNfOpz1gEx6R8Y1ux9BRtGN7mCTdoz7gVdaBN9HMajjmfHjF5UihlFkx/5KItosRyvEJw5oE1/2xjLC6abGnvb1qq5q7pRjepNaxuljDJ1Z1QL+y9tXMBSkQEAAA==
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: agent
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:49Z"
  name: hubcap-agent-ledger-8d8864b3ef
  namespace: released
  uid: "35163c08-3cea-48a9-bb83-add102db2fff"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/1WPQQuDMAyF/0vOMtjV68677rJ6CBo1rMbSRtmQ/vfFbmMIhb7H915INggsCeotVxCp5UCmYV4pRu7IwL2pIJF59FD36BNVoDQFj1qiKVC7/z1pO1p8AxbPUlhAHffZgCGcXpMNgM2Z4RvFxLM4qB2sZweVgw4VzRtf0S9UkJFs6MHSFX+ZpefhiqE0JlL8twSnTwkHErVitpebbHeVgd8bV4yMomWrjnpcvO5S6am/wCFcVD7oN8E6vvszAQAA
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: agent
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:immutable: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-agent-revision-f210cb8d6c
  namespace: released
  uid: "01dcf2cb-23fe-4b2a-b97b-5f16f4e3d262"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/8WQsU7DMBCG3+XE6KFpoIXMycAECqILqpDru5CCG0d2HIQivzt3UZuFha2bff79/Z89QW+1oQDF2wTaGBe7AYouWqvA2BgG8lBMEMiPsoKbstq9v1T1rqpBQTziZfb6WEJS0Dg39P4okIXH8EbbQAp09/PdkicoBh953+nTXA2ePownhP151p+d9ox0h08yi1QgDs50CXI70ggpqf/ZP9dP5R/9eXg1/9475AfwTU8nN3KRHBpLWoCMUNCSxcWhdRY5spK8IRGVSIih5xa65JI0yQ5wk99pzO7zDPMNZQ/NqkE83OabddZst+uM/2FwX9RJbUq//H53jRACAAA=
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:49Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: SecretSet_regcred
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:49Z"
  name: hubcap-regcred-copies-2953c218cf
  namespace: released
  uid: "6e718f8d-dc05-48e1-a185-e793199b18e7"
type: Opaque
---
apiVersion: v1
data:
  key: "12QdYvpSfqPfQMa0PAT/wVB/CLfvfV+Frivrwex80NI="
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:key: {}
      f:immutable: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:47Z"
  name: hubcap-sealing-key
  namespace: released
  uid: "70f38217-0532-4b02-b6bb-a8613505cd2c"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/4WRTW6EMAyF7+I1IxEKBDhBl92PugiJZ4gakig/VKMRd68zFWpVVe3Ofv5sPT3fYdExuXCD6Q7SZZtgaipAm4LGCNP5DjavMwaYWAUuJ+lWhAmeUZi03KCCiDIgbcGSZyn86R3nU8BNR+3sidVPA3a9YrKQ2kraZXwcOONdOzR9T6rLochARNLrD6Dbqy8HzXcHL2iVttf/HLTz2M5q5Ap/c8DH+m8HfBj31wquzimS9wq8izrR4ZKX8D64DWlyJkakhKv/zO8itDl0L2J81CCFFZQ0aYe9BxydeIPJZmMq2DDoiy54Chn3Qq5uEyY+/mNQhOPsgoaqC42QGmcUIXXhJZYnFiTm6FEmPLi9ZFU6qFvOcVYD61HJuuEdxxp7JsYn1YpWMtg/ANGlAoYZAgAA
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: web
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-ledger-9acc06a6f7
  namespace: released
  uid: a4f2cf3f-2dd4-45f4-9ef4-6ee421cfdf84
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/4VSy27bMBD8FXVR5AHIgmXHbW0gpwC99dJDe6hyWJLLighFESKtNFD0711SSN0WeQACyOXMLGdWnMAbF+AwgVpvJX7Sqt6JvdqiRDhAexQS/eqexGpEe6Sw2qxrFIJQ1VCCog+EerPdb6/24mr3cfOsRCgUa72j/Q7mEgaSxlO6sB9pGIwivv3HbQmBuEYLB402UAmROm8xZmrwJNOqKcqW6RMYZ43LmMfY5gDoffXQcQOYGi7MNxqC6V0DhwbGuoGyAYURuWY8e8vQ+2kqFqfVWMxzwyYbuDNOZfSmd9r8/II+6zuKeOrhsFtacFiWzfzNHKQltLG9aUnehez15IW9jWlwGo0lxVUgq6vUscoWqhBxiOG7ie3FuUB1fsnk5IWpf5xAGiKqBz5796a+ODsrLl6lBdvfM+/xsTixtHEmtKSK6+viP+0lpIzLwD4PfZcTBpIDxa+k039IY0lBM4VnUk4gn7y/QLll1lPF8MhYDfloMOji8j5J49HGtI30K61/axZy3s3/7H8Drk0dFOECAAA=
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: web
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:immutable: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-revision-1038e56d1c
  namespace: released
  uid: "6e3ebc91-cbc1-43e6-bcd4-5fba5ee17182"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/4VSTWvcMBD9K+5Q8gFesx/ZtruQU6C3XnpoD3UOI2lUi8iysLROg+P/3pFMsknIBxik0Xtv9N5YI3jjAuxHUMuNxG9arbZipzYoEfbQHIREv7glsRjQHigs1ssVCkGoVlCCoi+Eer3ZbS524mL7df2qRCgUS72l3RamEnqSxlO6sBuo740ivv3PdQmBuEYLe402UAmRWm8xZmrwJNOqKcqG6SMYZ43LmMfY5ADofXXXcgMYay7ML+qD6VwN+xqGVQ1lDQojcs149pahz+NYzE6roZimmk3WcGOcyuhV57T5+wN91rcU8djDYTu34LAsm/ibOEhDaGNz1ZC8Cdnr0Qt7G9LgNBpLiqtAVlepY5UtVCFiH8NvE5uzU4Hq9JzJyQtTH51AGiKqOz779KG+ODkpzt6lBdvdMu/+vjiytHEmNKSKy8vihfYcUsZ5YN/7rs0JA8me4k/S6T+ksaSgmcIzKUeQD97foFwz66FieGBsDfmoN+ji/D5J48HGtI30L61PNTM576Zn+/9Tv3E94QIAAA==
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: web
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:format: {}
        f:json.gz: {}
      f:immutable: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-revision-4b94bd97de
  namespace: released
  uid: "1d4d9624-0d1c-466c-97a5-89cb0c3306b5"
type: Opaque
---
apiVersion: v1
data:
  values.yml: cGFzc3dvcmQ6IG9uZQ==
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: web
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:values.yml: {}
      f:immutable: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
      f:type: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-values-bdab0f5e95
  namespace: released
  uid: ffa1b181-6b8c-4eed-b449-ed3804137363
type: Opaque
---
apiVersion: v1
data:
  value: "$PROD_KUBECONFIG"
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  labels:
    env: prod
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:value: {}
      f:metadata:
        f:labels:
          f:env: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  name: prod
  namespace: released
  uid: "2270755d-0ca7-4770-b60e-c4af348c3e1c"
type: Opaque
---
apiVersion: v1
data:
  value: b25l
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:49Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:stringData:
        f:value: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  name: regcred
  namespace: released
  uid: "67b8bf88-68f0-447c-9cf9-8893fef4be00"
type: Opaque
---
apiVersion: v1
data:
  values.yml: cGFzc3dvcmQ6IG9uZQ==
kind: Secret
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:stringData:
        f:values.yml: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: values
  namespace: released
  uid: "30931a1b-9a51-4044-8a67-41aa8b1761b0"
type: Opaque
---
apiVersion: v1
data:
  value: "size: small"
immutable: true
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: web
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        ".": {}
        f:value: {}
      f:immutable: {}
      f:metadata:
        f:labels:
          ".": {}
          f:clusterctl.cluster.x-k8s.io/move: {}
          f:hubcap.dev/state-of: {}
    manager: hubcap
    operation: Update
    time: "2026-12-31T11:45:48Z"
  name: hubcap-web-values-201abbead1
  namespace: released
  uid: "3102067a-711e-45a9-8a0b-1ce13b933364"
---
apiVersion: v1
data:
  value: "size: small"
kind: ConfigMap
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  managedFields:
  - apiVersion: v1
    fieldsType: FieldsV1
    fieldsV1:
      f:data:
        f:value: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: values
  namespace: released
  uid: "8e445285-4167-4b42-9503-9513a7707c25"
---
apiVersion: hubcap.dev/v1alpha1
kind: AppSet
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 2
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:clusters: {}
        f:removal:
          f:after: {}
          f:limit: {}
        f:template:
          f:spec:
            f:fetch: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:failed: {}
        f:friendlyDescription: {}
        f:history: {}
        f:observedGeneration: {}
        f:paused: {}
        f:pending: {}
        f:pendingApproval: {}
        f:ready: {}
        f:targets: {}
        f:unreachable: {}
        f:updated: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:49Z"
  name: agent
  namespace: released
  uid: "933ed691-2da1-40a0-a318-68423b29a8a2"
spec:
  clusters:
  - secretSelector:
      matchLabels:
        env: dev
  removal:
    after: "0s"
    limit: 0
  template:
    spec:
      fetch:
      - inline:
          paths:
            app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"agent\"}}"
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: "1 of 1 targets are ready; 1 targets would be uninstalled from 1 clusters, but removal.limit allows 0 in ten minutes: prod/released. Correct the selection, or approve: hubcap approve appset/agent -n released --token t9bcdd06a329"
    observedGeneration: 2
    reason: RemovalHeld
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: "1 of 1 targets are ready; 1 targets would be uninstalled from 1 clusters, but removal.limit allows 0 in ten minutes: prod/released. Correct the selection, or approve: hubcap approve appset/agent -n released --token t9bcdd06a329"
    observedGeneration: 2
    reason: RemovalHeld
    status: "True"
    type: Reconciling
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: "1 targets would be uninstalled from 1 clusters, but removal.limit allows 0 in ten minutes: prod/released. Correct the selection, or approve: hubcap approve appset/agent -n released --token t9bcdd06a329"
    observedGeneration: 2
    reason: RemovalHeld
    status: "True"
    type: RemovalHeld
  failed: 0
  friendlyDescription: "Reconciling: 1 of 1 targets are ready; 1 targets would be uninstalled from 1 clusters, but removal.limit allows 0 in ten minutes: pro [41 bytes left out] rove: hubcap approve appset/agent -n released --token t9bcdd06a329"
  history:
  - number: 1
    outcome: Healthy
    source: ""
    time: "2026-12-31T11:45:48Z"
  observedGeneration: 2
  paused: 0
  pending: 0
  pendingApproval: t9bcdd06a329
  ready: 1
  targets: 1
  unreachable: 0
  updated: 1
---
apiVersion: hubcap.dev/v1alpha1
kind: AppSet
metadata:
  annotations:
    hubcap.dev/approve: t6358cc0b560
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 2
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:clusters: {}
        f:rollout:
          f:stages: {}
        f:template:
          f:spec:
            f:fetch: {}
            f:healthChecks: {}
            f:valuesFrom: {}
        f:values:
          f:v: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          ".": {}
          f:hubcap.dev/approve: {}
    manager: editor
    operation: Update
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:failed: {}
        f:friendlyDescription: {}
        f:history: {}
        f:observedGeneration: {}
        f:paused: {}
        f:pending: {}
        f:pendingApproval: {}
        f:ready: {}
        f:rollout:
          ".": {}
          f:phase: {}
          f:revision: {}
          f:stage: {}
        f:stages: {}
        f:targets: {}
        f:unreachable: {}
        f:updated: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:48Z"
  name: web
  namespace: released
  uid: f7946043-72a1-442c-a3d8-7232a66927c9
spec:
  clusters:
  - secretSelector:
      matchExpressions:
      - key: env
        operator: Exists
  rollout:
    stages:
    - name: canary
      when: "cluster.labels.env == 'dev'"
    - approval: true
      name: prod
  template:
    spec:
      fetch:
      - inline:
          paths:
            app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"${{ values.v }}\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"web\"}}"
      healthChecks:
      - apiVersion: v1
        failed: "self.data.value.startsWith('bad')"
        kind: ConfigMap
        ready: "!self.data.value.startsWith('bad') && (!self.data.value.startsWith('slow') || self.data.finished == self.data.value)"
      valuesFrom:
      - secretRef:
          name: values
      - configMapRef:
          name: values
  values:
    v: "2"
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: "1 of 2 targets are ready; revision 2 waits for approval of stage prod: hubcap approve appset/web -n released --token t0c24936ec69"
    observedGeneration: 2
    reason: AwaitingApproval
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: "1 of 2 targets are ready; revision 2 waits for approval of stage prod: hubcap approve appset/web -n released --token t0c24936ec69"
    observedGeneration: 2
    reason: AwaitingApproval
    status: "True"
    type: Reconciling
  failed: 0
  friendlyDescription: "Reconciling: 1 of 2 targets are ready; revision 2 waits for approval of stage prod: hubcap approve appset/web -n released --token t0c24936ec69"
  history:
  - number: 1
    outcome: Healthy
    source: ""
    time: "2026-12-31T11:45:48Z"
  - number: 2
    outcome: Pending
    source: ""
    time: "2026-12-31T11:45:48Z"
  observedGeneration: 2
  paused: 0
  pending: 1
  pendingApproval: t0c24936ec69
  ready: 1
  rollout:
    phase: AwaitingApproval
    revision: 2
    stage: prod
  stages:
  - failed: 0
    name: canary
    pending: 0
    ready: 1
    targets: 1
    unreachable: 0
  - failed: 0
    name: prod
    pending: 1
    ready: 0
    targets: 1
    unreachable: 0
  targets: 2
  unreachable: 0
  updated: 1
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"agent\",\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released\",\"secret\":{\"name\":\"dev\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"agent\",\"digest\":\"660efe191ca41393\",\"generation\":1798717548959,\"template\":\"1c632e7eed89915a\",\"variant\":\"default\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: agent
    hubcap.dev/cluster: dev
    hubcap.dev/namespace: released
    hubcap.dev/variant: default
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/member: {}
        f:labels:
          f:hubcap.dev/appset: {}
          f:hubcap.dev/cluster: {}
          f:hubcap.dev/namespace: {}
          f:hubcap.dev/variant: {}
        f:ownerReferences:
          "k:{\"uid\":\"933ed691-2da1-40a0-a318-68423b29a8a2\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
    manager: hubcap-appset
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedDigest: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:49Z"
  name: agent-dev-77768fd375
  namespace: released
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: agent
    uid: "933ed691-2da1-40a0-a318-68423b29a8a2"
  uid: dcd2b679-6314-4559-aaf9-1842fa075aa3
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - inline:
      paths:
        app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"agent\"}}"
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:49Z"
    stdout: |-
      create  ConfigMap released/agent
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:49Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:49Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499
    time: "2026-12-31T11:45:48Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/agent
      1 resources
    updatedAt: "2026-12-31T11:45:49Z"
  observedDigest: "660efe191ca41393"
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:49Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"agent\",\"cluster\":{\"server\":\"$PROD_SERVER\",\"uid\":\"$PROD_UID\"},\"namespace\":\"released\",\"secret\":{\"name\":\"prod\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"agent\",\"digest\":\"02d03653ac23411b\",\"generation\":1798717548959,\"template\":\"1c632e7eed89915a\",\"variant\":\"default\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: agent
    hubcap.dev/cluster: prod
    hubcap.dev/namespace: released
    hubcap.dev/variant: default
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/member: {}
        f:labels:
          f:hubcap.dev/appset: {}
          f:hubcap.dev/cluster: {}
          f:hubcap.dev/namespace: {}
          f:hubcap.dev/variant: {}
        f:ownerReferences:
          "k:{\"uid\":\"933ed691-2da1-40a0-a318-68423b29a8a2\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
    manager: hubcap-appset
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedDigest: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:49Z"
  name: agent-prod-5f34bbfc7a
  namespace: released
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: agent
    uid: "933ed691-2da1-40a0-a318-68423b29a8a2"
  uid: cbcbf0cf-0e24-4b3d-a1ed-09d2b549d317
spec:
  cluster:
    kubeconfigSecretRef:
      name: prod
  fetch:
  - inline:
      paths:
        app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"agent\"}}"
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:49Z"
    stdout: |-
      create  ConfigMap released/agent
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:49Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:49Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499
    time: "2026-12-31T11:45:48Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/agent
      1 resources
    updatedAt: "2026-12-31T11:45:49Z"
  observedDigest: "02d03653ac23411b"
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:e9ec64327026fea9cebe7a72cb10a9a3a0e074d649f610c8d2a04c8eac935499
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:49Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released\",\"outside\":[{\"apiVersion\":\"rbac.authorization.k8s.io/v1\",\"group\":\"rbac.authorization.k8s.io\",\"kind\":\"ClusterRole\",\"name\":\"released\"}],\"secret\":{\"name\":\"dev\"}}]"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:wait: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:48Z"
  name: database
  namespace: released
  uid: "1ba60956-468c-4971-9172-4b59585bea50"
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - inline:
      paths:
        app.yml: |
          {apiVersion: v1, kind: ConfigMap, metadata: {name: database}, data: {value: '1'}}
          ---
          {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: released}}
          ---
          apiVersion: v1
          kind: PersistentVolumeClaim
          metadata: {name: database}
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  wait: false
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    stdout: |-
      create  ClusterRole released
      create  ConfigMap released/database
      create  PersistentVolumeClaim released/database
      Op: 3 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:48Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:60a8c586ffde7ed940b9f2ca4981d6003437ad2371af41ebd42e88124a75b028
    time: "2026-12-31T11:45:48Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/database
      ok       PersistentVolumeClaim released/database
      ok       ClusterRole released
      3 resources
    updatedAt: "2026-12-31T11:45:48Z"
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:60a8c586ffde7ed940b9f2ca4981d6003437ad2371af41ebd42e88124a75b028
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released\",\"secret\":{\"name\":\"dev\"}}]"
  creationTimestamp: "2026-12-31T11:45:47Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 2
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:template: {}
        f:values:
          f:version: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:48Z"
  name: shop
  namespace: released
  uid: d6cf1973-78c9-4a69-925c-ea2cc0d62098
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - inline:
      paths:
        Chart.yaml: "{apiVersion: v2, name: shop, version: 1.0.0}"
        templates/all.yaml: |
          {apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {value: "{{ .Values.version }}"}}
          ---
          {apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {password: "{{ randAlphaNum 12 }}"}}
          ---
          apiVersion: v1
          kind: Pod
          metadata: {name: migrate, annotations: {helm.sh/hook: "pre-install,pre-upgrade"}}
          spec: {restartPolicy: Never, automountServiceAccountToken: false, containers: [{name: migrate, image: migrate}]}
          ---
          apiVersion: v1
          kind: ConfigMap
          metadata: {name: backup, annotations: {helm.sh/hook: pre-delete, helm.sh/hook-delete-policy: hook-succeeded}}
  template:
  - helmTemplate: {}
  values:
    version: 2
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 2 is deployed
    observedGeneration: 2
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 2 is deployed
    observedGeneration: 2
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:47Z"
    stdout: |-
      update  ConfigMap released/shop
      update  Secret released/shop
      Op: 0 create, 2 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:48Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:47Z"
    updatedAt: "2026-12-31T11:45:47Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:f6b360d99871331c4b0e163050155de7df08855a5225717c7ff63e7f36523e81
    time: "2026-12-31T11:45:47Z"
  - number: 2
    outcome: Healthy
    source: inline sha256:f6b360d99871331c4b0e163050155de7df08855a5225717c7ff63e7f36523e81
    time: "2026-12-31T11:45:47Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/shop
      ok       Secret released/shop
      2 resources
    updatedAt: "2026-12-31T11:45:48Z"
  observedGeneration: 2
  revision: 2
  sources:
  - inline sha256:f6b360d99871331c4b0e163050155de7df08855a5225717c7ff63e7f36523e81
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:47Z"
    updatedAt: "2026-12-31T11:45:47Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"web\",\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released\",\"secret\":{\"name\":\"dev\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"web\",\"digest\":\"761b4866535592d1\",\"generation\":1798717548790,\"revision\":2,\"stage\":\"canary\",\"template\":\"8be2c1cad3c86aa2-2\",\"variant\":\"default\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 2
  labels:
    hubcap.dev/appset: web
    hubcap.dev/cluster: dev
    hubcap.dev/namespace: released
    hubcap.dev/variant: default
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/member: {}
        f:labels:
          f:hubcap.dev/appset: {}
          f:hubcap.dev/cluster: {}
          f:hubcap.dev/namespace: {}
          f:hubcap.dev/variant: {}
        f:ownerReferences:
          "k:{\"uid\":\"f7946043-72a1-442c-a3d8-7232a66927c9\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:healthChecks: {}
        f:values:
          f:v: {}
        f:valuesFrom: {}
    manager: hubcap-appset
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedDigest: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:48Z"
  name: web-dev-cc7eb6a669
  namespace: released
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: web
    uid: f7946043-72a1-442c-a3d8-7232a66927c9
  uid: "3248b0ec-b51c-4c7e-86bb-39253f241804"
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - inline:
      paths:
        app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"${{ values.v }}\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"web\"}}"
  healthChecks:
  - apiVersion: v1
    failed: "self.data.value.startsWith('bad')"
    kind: ConfigMap
    ready: "!self.data.value.startsWith('bad') && (!self.data.value.startsWith('slow') || self.data.finished == self.data.value)"
  values:
    v: "2"
  valuesFrom:
  - secretRef:
      name: hubcap-web-values-bdab0f5e95
  - configMapRef:
      name: hubcap-web-values-201abbead1
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 2 is deployed
    observedGeneration: 2
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 2 is deployed
    observedGeneration: 2
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    stdout: |-
      update  ConfigMap released/web
      Op: 0 create, 1 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:48Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb
    time: "2026-12-31T11:45:48Z"
  - number: 2
    outcome: Healthy
    source: inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb
    time: "2026-12-31T11:45:48Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/web
      1 resources
    updatedAt: "2026-12-31T11:45:48Z"
  observedDigest: "761b4866535592d1"
  observedGeneration: 2
  revision: 2
  sources:
  - inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"web\",\"cluster\":{\"server\":\"$PROD_SERVER\",\"uid\":\"$PROD_UID\"},\"namespace\":\"released\",\"secret\":{\"name\":\"prod\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"web\",\"digest\":\"effcaf4bb835f45f\",\"generation\":1798717548266,\"revision\":1,\"stage\":\"prod\",\"template\":\"5afe7c5cf455a17e-1\",\"variant\":\"default\"}"
  creationTimestamp: "2026-12-31T11:45:48Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: web
    hubcap.dev/cluster: prod
    hubcap.dev/namespace: released
    hubcap.dev/variant: default
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/deployed-to: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations:
          f:hubcap.dev/member: {}
        f:labels:
          f:hubcap.dev/appset: {}
          f:hubcap.dev/cluster: {}
          f:hubcap.dev/namespace: {}
          f:hubcap.dev/variant: {}
        f:ownerReferences:
          "k:{\"uid\":\"f7946043-72a1-442c-a3d8-7232a66927c9\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:healthChecks: {}
        f:values:
          f:v: {}
        f:valuesFrom: {}
    manager: hubcap-appset
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:conditions: {}
        f:deploy:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:stdout: {}
          f:updatedAt: {}
        f:fetch:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
        f:friendlyDescription: {}
        f:history: {}
        f:inspect:
          ".": {}
          f:exitCode: {}
          f:stdout: {}
          f:updatedAt: {}
        f:observedDigest: {}
        f:observedGeneration: {}
        f:revision: {}
        f:sources: {}
        f:template:
          ".": {}
          f:exitCode: {}
          f:startedAt: {}
          f:updatedAt: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:48Z"
  name: web-prod-81a0074c8b
  namespace: released
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: web
    uid: f7946043-72a1-442c-a3d8-7232a66927c9
  uid: a4e08b36-3b68-486a-b637-ef951984f908
spec:
  cluster:
    kubeconfigSecretRef:
      name: prod
  fetch:
  - inline:
      paths:
        app.yml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"${{ values.v }}\"},\"kind\":\"ConfigMap\",\"metadata\":{\"name\":\"web\"}}"
  healthChecks:
  - apiVersion: v1
    failed: "self.data.value.startsWith('bad')"
    kind: ConfigMap
    ready: "!self.data.value.startsWith('bad') && (!self.data.value.startsWith('slow') || self.data.finished == self.data.value)"
  values:
    v: "1"
  valuesFrom:
  - secretRef:
      name: hubcap-web-values-bdab0f5e95
  - configMapRef:
      name: hubcap-web-values-201abbead1
status:
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:48Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    stdout: |-
      create  ConfigMap released/web
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2026-12-31T11:45:48Z"
  fetch:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb
    time: "2026-12-31T11:45:48Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released/web
      1 resources
    updatedAt: "2026-12-31T11:45:48Z"
  observedDigest: effcaf4bb835f45f
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:7c4474728da2094d193a5cb096b65ea05fd9947da6bd18f8aacaabdb6336dfeb
  template:
    exitCode: 0
    startedAt: "2026-12-31T11:45:48Z"
    updatedAt: "2026-12-31T11:45:48Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: SecretSet
metadata:
  creationTimestamp: "2026-12-31T11:45:49Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:metadata:
        f:annotations: {}
        f:finalizers:
          "v:\"hubcap.dev/uninstall\"": {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:clusters: {}
        f:namespaces:
          f:names: {}
        f:removal:
          f:after: {}
        f:source:
          f:secretRef:
            f:name: {}
    manager: sandbox
    operation: Apply
    time: "2026-12-31T11:45:49Z"
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:status:
        ".": {}
        f:clusters: {}
        f:conditions: {}
        f:conflicting: {}
        f:failed: {}
        f:friendlyDescription: {}
        f:ignored: {}
        f:observedGeneration: {}
        f:pending: {}
        f:synced: {}
        f:wanted: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2026-12-31T11:45:49Z"
  name: regcred
  namespace: released
  uid: "5f21eb9f-b567-4491-90fb-a9846a140cab"
spec:
  clusters:
  - secretRef:
      name: dev
  - secretRef:
      name: prod
  namespaces:
    names:
    - released
  removal:
    after: "0s"
  source:
    secretRef:
      name: regcred
status:
  clusters: 2
  conditions:
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: "2 of 2 copies are synced"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-31T11:45:49Z"
    message: "2 of 2 copies are synced"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  conflicting: 0
  failed: 0
  friendlyDescription: Reconcile succeeded
  ignored: 0
  observedGeneration: 1
  pending: 0
  synced: 2
  wanted: 2
---
apiVersion: hubcap.dev/v1alpha1
kind: ClusterConnection
metadata:
  creationTimestamp: "2026-12-31T11:45:47Z"
  generation: 1
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:secretRef:
          f:key: {}
          f:name: {}
      f:status:
        f:clusterUID: {}
        f:defaultNamespace: {}
        f:maxConcurrentRequests: {}
        f:protocol: {}
        f:reachable: {}
        f:server: {}
        f:serverVersion: {}
        f:since: {}
        f:state: {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:47Z"
  name: dev
  namespace: released
  uid: "169cf2ec-efe5-4a94-a9bc-e1a337e3b6fc"
spec:
  secretRef:
    key: value
    name: dev
status:
  clusterUID: "$DEV_UID"
  defaultNamespace: released
  maxConcurrentRequests: 32
  protocol: HTTP/2.0
  reachable: true
  server: "$DEV_SERVER"
  serverVersion: v1.34.3
  since: "2026-12-31T11:45:47Z"
  state: Ready
---
apiVersion: hubcap.dev/v1alpha1
kind: ClusterConnection
metadata:
  creationTimestamp: "2026-12-31T11:45:48Z"
  generation: 1
  managedFields:
  - apiVersion: hubcap.dev/v1alpha1
    fieldsType: FieldsV1
    fieldsV1:
      f:spec:
        f:secretRef:
          f:key: {}
          f:name: {}
      f:status:
        f:clusterUID: {}
        f:defaultNamespace: {}
        f:maxConcurrentRequests: {}
        f:protocol: {}
        f:reachable: {}
        f:server: {}
        f:serverVersion: {}
        f:since: {}
        f:state: {}
    manager: hubcap
    operation: Apply
    time: "2026-12-31T11:45:48Z"
  name: prod
  namespace: released
  uid: fd0cad17-5f68-4107-8b54-8c74641ba6dc
spec:
  secretRef:
    key: value
    name: prod
status:
  clusterUID: "$PROD_UID"
  defaultNamespace: released
  maxConcurrentRequests: 32
  protocol: HTTP/2.0
  reachable: true
  server: "$PROD_SERVER"
  serverVersion: v1.34.3
  since: "2026-12-31T11:45:48Z"
  state: Ready
