apiVersion: v1
data:
  value: "$DEV_KUBECONFIG"
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:37Z"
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
    time: "2027-01-01T01:39:37Z"
  name: dev
  namespace: released-charts
  uid: "43a520dd-2002-4fa2-abe9-48446f7c0734"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/12RwW7DIAyGX6XyaZPSCtIQINdd9g7VDg4xC1oSIiCVqirvPuiUy2727+/H6PcTRheTDw/onmD8tiToeAW0pOAoQnd7wrLNPYWX7Ldk/EzQwSfhlMYHVBDJBMouGLfe4Ho2I4Z0DnR30fnlLLAm02rUprBuMdnNpVaylUKqhtdZ9VsoMow0zR/FfuIXdmGntzhiLdquZ4JjM/BaXQXqoWZWtnhF1mDPLTJb17oVAwlhObeKIdVSk1bCKmy0VOo9r05u/reZ718VfHs/ZHmvYPXRpfzjEgSua/B3ypNbZjAlmte/YCy66dBXjPFVQ37f4IKh5JGdA+TpkcDLFj3+QLds01TBnYKzrhhT2Ggv5OzvOMXXCSbCcCzIeeTK5hHlxk9DRljhDZU7FSRucSWT6OD2cpDSQX+9NloNig2yV1q1zLbYq4YkNgxRIOy/Txx01PwBAAA=
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: chart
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
    time: "2027-01-01T01:39:39Z"
  name: hubcap-chart-ledger-3329deb871
  namespace: released-charts
  uid: d435606b-c9fa-45fd-b9e0-e8061861ce44
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/1WQwW6EIBCGX2UzpzbZuICC4rWv0FuzTWZ1iCaoBLBpY3z3gmmzuycG5iP/N7OBG+cA7QahVJXqpFai0p02qoMWBrLT24A+nnjBCnZ6CQMKqdobkxyrnoumlKh7wUytsERW4Y0bZEYIrWRPUhrOTcOQRK1JN9I0WOm6aV5hP4OnbnSUo5cv8n7sKXl8XM8QKN3RQmvQBjpDpMlZjAcaHHX5NBS7IeHb3TE/zzglDMKwOMgJbgljXPxP7q3e5pFidO3lwkWdJyp4y7JLCgzjMqf+J4d9vz6G/mW83y0SsOdPaNfsvB21H3GOxyZ7MrjawyfSd/wHnuCj2p/qX2qvZVGLAQAA
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: chart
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
    time: "2027-01-01T01:39:38Z"
  name: hubcap-chart-revision-5a2ec69a9c
  namespace: released-charts
  uid: "6e7a8274-d15a-4a36-8b1b-3bbb829f5f21"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/12QS26EMAyG7+I1I5VhgMAJeodRF57glKghjvIYaTTi7nWo2HRn//5+v96w2pQ5vmB+g+biM8xtA+RztJRgvr/Bl+1B8ZC5ZM0bwQyfhC6vL2ggkY4kLljLQ2O48JOiw9cl0tMmy/6iTDdSb9SkK229Fn87Tmocxl59XCclKpdYZRAi2+0fMO5fDXwzLyLvDQRONkvjujGGEGWgVO7CYM60hb8LDFp36gFTOuLaX6PHWBcX5wJSPRc9bInxB2ZfnGtADrHGVmOOhfZKbvxEl45fOcJ4DljJSWSkRJKwWwT5qLym+tCKpJIC6Uwnt9fP1Qy6a9vdJhraR98N1LVGK+wWo9RtwaGfDOy/PW3jmaUBAAA=
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:40Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: overlay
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
    time: "2027-01-01T01:39:41Z"
  name: hubcap-overlay-ledger-26613e3d53
  namespace: released-charts
  uid: "5cc3872c-60e4-47a0-8454-6bcd28a300af"
type: Opaque
---
apiVersion: v1
data:
  format: MQ==
  json.gz: H4sIAAAAAAAA/1VQu27DMAz8FYOzk6Kr184FOnWJPRA2HRPWCxJtJDX076Xlpm0mHXUPibdBYJeg2XINkXoOpBj8SjHyQEpcuhoS6YwGmhFNohqEbDAoRZoC9fs5kvSTyjdgZ9gVLqBMezbg+Y5W/bC1gIE/KSb2roWmhfW1hbqFAQV1Vn5Fs1ChlMlKzeyGMr95N/L1HUNxWBL8c6FzXlA0NR0XExl7TtPL5P1c3CHSaQnXiAMduQ7t8U4i0gdyhhrmJYm3/FWSfj8dKfkl9pSa6nKs0tXVbv+INPKtqez9lDUgd/+70SoecXsbymYtuaz3U/iKkdFJqWigERcjOxS6yUPwJC4oP+Fv3rN/LcABAAA=
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:40Z"
  labels:
    clusterctl.cluster.x-k8s.io/move: ""
    hubcap.dev/state-of: overlay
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
    time: "2027-01-01T01:39:40Z"
  name: hubcap-overlay-revision-8f37e5f89c
  namespace: released-charts
  uid: a6a1698b-60de-4516-8c5a-d45da60ebed1
type: Opaque
---
apiVersion: v1
data:
  key: uv3U+piEAF62xPq9YZZtuDMdrEoS/l0M8wuR+kw5Mjg=
immutable: true
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:37Z"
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
    time: "2027-01-01T01:39:37Z"
  name: hubcap-sealing-key
  namespace: released-charts
  uid: "101e93e7-7d0d-48e4-a939-5383605db862"
type: Opaque
---
apiVersion: v1
data:
  value: "$PROD_KUBECONFIG"
kind: Secret
metadata:
  creationTimestamp: "2027-01-01T01:39:37Z"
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
    time: "2027-01-01T01:39:37Z"
  name: prod
  namespace: released-charts
  uid: "55a1a2ab-fa96-497e-aec6-b9f14077fbb0"
type: Opaque
---
apiVersion: hubcap.dev/v1alpha1
kind: AppSet
metadata:
  creationTimestamp: "2027-01-01T01:39:37Z"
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
    time: "2027-01-01T01:39:37Z"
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
            f:template: {}
    manager: sandbox
    operation: Apply
    time: "2027-01-01T01:39:37Z"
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
        f:ready: {}
        f:rollout:
          ".": {}
          f:phase: {}
          f:revision: {}
        f:stages: {}
        f:targets: {}
        f:unreachable: {}
        f:updated: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2027-01-01T01:39:42Z"
  name: chart
  namespace: released-charts
  uid: "710aa506-e5d8-485c-8b1a-2eaf75ba46f6"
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
    - name: prod
  template:
    spec:
      fetch:
      - helmChart:
          name: shop
          repository:
            url: http://127.0.0.1:0
          version: "^1"
      template:
      - helmTemplate: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: "2 of 2 targets are ready"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: "2 of 2 targets are ready"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  failed: 0
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: "helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)"
    time: "2027-01-01T01:39:38Z"
  observedGeneration: 1
  paused: 0
  pending: 0
  ready: 2
  rollout:
    phase: Complete
    revision: 1
  stages:
  - failed: 0
    name: canary
    pending: 0
    ready: 1
    targets: 1
    unreachable: 0
  - failed: 0
    name: prod
    pending: 0
    ready: 1
    targets: 1
    unreachable: 0
  targets: 2
  unreachable: 0
  updated: 2
---
apiVersion: hubcap.dev/v1alpha1
kind: AppSet
metadata:
  creationTimestamp: "2027-01-01T01:39:40Z"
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
    time: "2027-01-01T01:39:40Z"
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
            f:template: {}
    manager: sandbox
    operation: Apply
    time: "2027-01-01T01:39:40Z"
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
        f:ready: {}
        f:rollout:
          ".": {}
          f:phase: {}
          f:revision: {}
        f:stages: {}
        f:targets: {}
        f:unreachable: {}
        f:updated: {}
    manager: hubcap
    operation: Update
    subresource: status
    time: "2027-01-01T01:39:44Z"
  name: overlay
  namespace: released-charts
  uid: "6268ae01-4589-4b34-a5c7-e4147f72422e"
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
    - name: prod
  template:
    spec:
      fetch:
      - inline:
          paths:
            a.yaml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"annotations\":{\"helm.sh/hook\":\"pre-upgrade\"},\"name\":\"seed\"}}"
            kustomization.yaml: "{resources: [a.yaml], namePrefix: my-}"
      template:
      - kustomize: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:41Z"
    message: "2 of 2 targets are ready"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:41Z"
    message: "2 of 2 targets are ready"
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  failed: 0
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: ""
    time: "2027-01-01T01:39:40Z"
  observedGeneration: 1
  paused: 0
  pending: 0
  ready: 2
  rollout:
    phase: Complete
    revision: 1
  stages:
  - failed: 0
    name: canary
    pending: 0
    ready: 1
    targets: 1
    unreachable: 0
  - failed: 0
    name: prod
    pending: 0
    ready: 1
    targets: 1
    unreachable: 0
  targets: 2
  unreachable: 0
  updated: 2
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"chart\",\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released-charts\",\"secret\":{\"name\":\"dev\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"chart\",\"digest\":\"218d898f1f5687ee\",\"generation\":1798767578412,\"revision\":1,\"stage\":\"canary\",\"template\":\"b1c53e34dfddcb9d-1\",\"variant\":\"default\"}"
  creationTimestamp: "2027-01-01T01:39:38Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: chart
    hubcap.dev/cluster: dev
    hubcap.dev/namespace: released-charts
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
    time: "2027-01-01T01:39:38Z"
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
          "k:{\"uid\":\"710aa506-e5d8-485c-8b1a-2eaf75ba46f6\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:template: {}
    manager: hubcap-appset
    operation: Apply
    time: "2027-01-01T01:39:38Z"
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
    time: "2027-01-01T01:39:44Z"
  name: chart-dev-ac17f03a5b
  namespace: released-charts
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: chart
    uid: "710aa506-e5d8-485c-8b1a-2eaf75ba46f6"
  uid: "8acc0a09-b54a-4d52-8830-38122cdc0f64"
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - helmChart:
      name: shop
      repository:
        url: http://127.0.0.1:0
      version: "1.0.0"
  template:
  - helmTemplate: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2027-01-01T01:39:39Z"
    stdout: |-
      create  Secret released-charts/shop
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2027-01-01T01:39:39Z"
  fetch:
    exitCode: 0
    startedAt: "2027-01-01T01:39:38Z"
    updatedAt: "2027-01-01T01:39:39Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: "helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)"
    time: "2027-01-01T01:39:38Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       Secret released-charts/shop
      1 resources
    updatedAt: "2027-01-01T01:39:39Z"
  observedDigest: "218d898f1f5687ee"
  observedGeneration: 1
  revision: 1
  sources:
  - "helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)"
  template:
    exitCode: 0
    startedAt: "2027-01-01T01:39:38Z"
    updatedAt: "2027-01-01T01:39:39Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"chart\",\"cluster\":{\"server\":\"$PROD_SERVER\",\"uid\":\"$PROD_UID\"},\"namespace\":\"released-charts\",\"secret\":{\"name\":\"prod\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"chart\",\"digest\":\"e42db597ec2946a8\",\"generation\":1798767578412,\"revision\":1,\"stage\":\"prod\",\"template\":\"b1c53e34dfddcb9d-1\",\"variant\":\"default\"}"
  creationTimestamp: "2027-01-01T01:39:39Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: chart
    hubcap.dev/cluster: prod
    hubcap.dev/namespace: released-charts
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
    time: "2027-01-01T01:39:39Z"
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
          "k:{\"uid\":\"710aa506-e5d8-485c-8b1a-2eaf75ba46f6\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:template: {}
    manager: hubcap-appset
    operation: Apply
    time: "2027-01-01T01:39:39Z"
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
    time: "2027-01-01T01:39:44Z"
  name: chart-prod-3c7f88fc45
  namespace: released-charts
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: chart
    uid: "710aa506-e5d8-485c-8b1a-2eaf75ba46f6"
  uid: bbce108d-5874-4f59-90e1-1826e04a10d9
spec:
  cluster:
    kubeconfigSecretRef:
      name: prod
  fetch:
  - helmChart:
      name: shop
      repository:
        url: http://127.0.0.1:0
      version: "1.0.0"
  template:
  - helmTemplate: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:39Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2027-01-01T01:39:39Z"
    stdout: |-
      create  Secret released-charts/shop
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2027-01-01T01:39:39Z"
  fetch:
    exitCode: 0
    startedAt: "2027-01-01T01:39:39Z"
    updatedAt: "2027-01-01T01:39:39Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: "helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)"
    time: "2027-01-01T01:39:39Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       Secret released-charts/shop
      1 resources
    updatedAt: "2027-01-01T01:39:39Z"
  observedDigest: e42db597ec2946a8
  observedGeneration: 1
  revision: 1
  sources:
  - "helmChart 1.0.0 (sha256:b051a4d12835a9d20f76a3a04ab1fa0f22965de55f11f80ae279e985f8a49788)"
  template:
    exitCode: 0
    startedAt: "2027-01-01T01:39:39Z"
    updatedAt: "2027-01-01T01:39:39Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"overlay\",\"cluster\":{\"server\":\"$DEV_SERVER\",\"uid\":\"$DEV_UID\"},\"namespace\":\"released-charts\",\"secret\":{\"name\":\"dev\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"overlay\",\"digest\":\"8a7330365005ab35\",\"generation\":1798767580298,\"revision\":1,\"stage\":\"canary\",\"template\":\"1b2c9e60c8480765-1\",\"variant\":\"default\"}"
  creationTimestamp: "2027-01-01T01:39:40Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: overlay
    hubcap.dev/cluster: dev
    hubcap.dev/namespace: released-charts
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
    time: "2027-01-01T01:39:40Z"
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
          "k:{\"uid\":\"6268ae01-4589-4b34-a5c7-e4147f72422e\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:template: {}
    manager: hubcap-appset
    operation: Apply
    time: "2027-01-01T01:39:40Z"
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
    time: "2027-01-01T01:39:44Z"
  name: overlay-dev-90c0a86c30
  namespace: released-charts
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: overlay
    uid: "6268ae01-4589-4b34-a5c7-e4147f72422e"
  uid: f6be22ed-c92a-4dda-86e3-2c06864c25c7
spec:
  cluster:
    kubeconfigSecretRef:
      name: dev
  fetch:
  - inline:
      paths:
        a.yaml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"annotations\":{\"helm.sh/hook\":\"pre-upgrade\"},\"name\":\"seed\"}}"
        kustomization.yaml: "{resources: [a.yaml], namePrefix: my-}"
  template:
  - kustomize: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:40Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:40Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2027-01-01T01:39:40Z"
    stdout: |-
      create  ConfigMap released-charts/my-seed
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2027-01-01T01:39:40Z"
  fetch:
    exitCode: 0
    startedAt: "2027-01-01T01:39:40Z"
    updatedAt: "2027-01-01T01:39:40Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3
    time: "2027-01-01T01:39:40Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released-charts/my-seed
      1 resources
    updatedAt: "2027-01-01T01:39:40Z"
  observedDigest: "8a7330365005ab35"
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3
  template:
    exitCode: 0
    startedAt: "2027-01-01T01:39:40Z"
    updatedAt: "2027-01-01T01:39:40Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  annotations:
    hubcap.dev/deployed-to: "[{\"appSet\":\"overlay\",\"cluster\":{\"server\":\"$PROD_SERVER\",\"uid\":\"$PROD_UID\"},\"namespace\":\"released-charts\",\"secret\":{\"name\":\"prod\"},\"slot\":\"default\"}]"
    hubcap.dev/member: "{\"appSet\":\"overlay\",\"digest\":\"2dbda1cea0a2629f\",\"generation\":1798767580298,\"revision\":1,\"stage\":\"prod\",\"template\":\"1b2c9e60c8480765-1\",\"variant\":\"default\"}"
  creationTimestamp: "2027-01-01T01:39:41Z"
  finalizers:
  - hubcap.dev/uninstall
  generation: 1
  labels:
    hubcap.dev/appset: overlay
    hubcap.dev/cluster: prod
    hubcap.dev/namespace: released-charts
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
    time: "2027-01-01T01:39:41Z"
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
          "k:{\"uid\":\"6268ae01-4589-4b34-a5c7-e4147f72422e\"}": {}
      f:spec:
        f:cluster:
          f:kubeconfigSecretRef:
            f:name: {}
        f:fetch: {}
        f:template: {}
    manager: hubcap-appset
    operation: Apply
    time: "2027-01-01T01:39:41Z"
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
    time: "2027-01-01T01:39:45Z"
  name: overlay-prod-3f02c417c6
  namespace: released-charts
  ownerReferences:
  - apiVersion: hubcap.dev/v1alpha1
    blockOwnerDeletion: true
    controller: true
    kind: AppSet
    name: overlay
    uid: "6268ae01-4589-4b34-a5c7-e4147f72422e"
  uid: "9a79f08d-9bd6-4c8b-8d3c-47e3c0ffa0cf"
spec:
  cluster:
    kubeconfigSecretRef:
      name: prod
  fetch:
  - inline:
      paths:
        a.yaml: "{\"apiVersion\":\"v1\",\"data\":{\"value\":\"1\"},\"kind\":\"ConfigMap\",\"metadata\":{\"annotations\":{\"helm.sh/hook\":\"pre-upgrade\"},\"name\":\"seed\"}}"
        kustomization.yaml: "{resources: [a.yaml], namePrefix: my-}"
  template:
  - kustomize: {}
status:
  conditions:
  - lastTransitionTime: "2027-01-01T01:39:41Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: Ready
  - lastTransitionTime: "2027-01-01T01:39:41Z"
    message: revision 1 is deployed
    observedGeneration: 1
    reason: Succeeded
    status: "True"
    type: ReconcileSucceeded
  deploy:
    exitCode: 0
    startedAt: "2027-01-01T01:39:41Z"
    stdout: |-
      create  ConfigMap released-charts/my-seed
      Op: 1 create, 0 update, 0 delete, 0 orphan
    updatedAt: "2027-01-01T01:39:41Z"
  fetch:
    exitCode: 0
    startedAt: "2027-01-01T01:39:41Z"
    updatedAt: "2027-01-01T01:39:41Z"
  friendlyDescription: Reconcile succeeded
  history:
  - number: 1
    outcome: Healthy
    source: inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3
    time: "2027-01-01T01:39:41Z"
  inspect:
    exitCode: 0
    stdout: |-
      ok       ConfigMap released-charts/my-seed
      1 resources
    updatedAt: "2027-01-01T01:39:41Z"
  observedDigest: "2dbda1cea0a2629f"
  observedGeneration: 1
  revision: 1
  sources:
  - inline sha256:bbbb2f18b7d2342d0335b7e86136a18194c3d57fab82334538876a110b9d52f3
  template:
    exitCode: 0
    startedAt: "2027-01-01T01:39:41Z"
    updatedAt: "2027-01-01T01:39:41Z"
---
apiVersion: hubcap.dev/v1alpha1
kind: ClusterConnection
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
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
    time: "2027-01-01T01:39:38Z"
  name: dev
  namespace: released-charts
  uid: "62ccfd7e-65d2-47c0-863c-bacd58ab4e41"
spec:
  secretRef:
    key: value
    name: dev
status:
  clusterUID: "$DEV_UID"
  defaultNamespace: released-charts
  maxConcurrentRequests: 32
  protocol: HTTP/2.0
  reachable: true
  server: "$DEV_SERVER"
  serverVersion: v1.34.3
  since: "2027-01-01T01:39:38Z"
  state: Ready
---
apiVersion: hubcap.dev/v1alpha1
kind: ClusterConnection
metadata:
  creationTimestamp: "2027-01-01T01:39:38Z"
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
    time: "2027-01-01T01:39:38Z"
  name: prod
  namespace: released-charts
  uid: d77c2737-f8d5-4f06-8750-136afe323c61
spec:
  secretRef:
    key: value
    name: prod
status:
  clusterUID: "$PROD_UID"
  defaultNamespace: released-charts
  maxConcurrentRequests: 32
  protocol: HTTP/2.0
  reachable: true
  server: "$PROD_SERVER"
  serverVersion: v1.34.3
  since: "2027-01-01T01:39:38Z"
  state: Ready
