---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move-hierarchy: ""
  name: appsets.hubcap.dev
spec:
  group: hubcap.dev
  names:
    categories:
    - hubcap
    kind: AppSet
    plural: appsets
    shortNames:
    - aset
    singular: appset
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.targets"
      name: Targets
      type: integer
    - jsonPath: ".status.ready"
      name: Ready
      type: integer
    - jsonPath: ".status.updated"
      name: Updated
      type: integer
    - jsonPath: ".status.failed"
      name: Failed
      type: integer
    - jsonPath: ".status.unreachable"
      name: Unreachable
      type: integer
    - jsonPath: ".status.friendlyDescription"
      name: Description
      type: string
    - jsonPath: ".metadata.creationTimestamp"
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An AppSet keeps an App deployed in each of its namespaces on each of its clusters.
        properties:
          spec:
            description: "The targets, and the App to deploy to each."
            properties:
              clusters:
                description: "The target clusters: every cluster that any entry selects. Omitted: the hub itself, as the template's ServiceAccount."
                items:
                  description: "Clusters, by their kubeconfig Secrets or their Cluster API objects."
                  properties:
                    clusterSelector:
                      description: "Every Cluster API Cluster with these labels, once its control plane is initialized."
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: "The label's key."
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: "The values for `In` and `NotIn`."
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: "In and NotIn need values; Exists and DoesNotExist take none"
                              rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                    key:
                      description: "The key that holds the kubeconfig. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`."
                      type: string
                    namespaceSelector:
                      description: "Look in the hub namespaces with these labels, instead of the set's own. Allowed only if the hub lists the set's namespace with `--admin-namespace`."
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: "The label's key."
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: "The values for `In` and `NotIn`."
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: "In and NotIn need values; Exists and DoesNotExist take none"
                              rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                    secretRef:
                      description: "One Secret, by name."
                      properties:
                        key:
                          description: "The key. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`."
                          type: string
                        name:
                          description: "The Secret's name."
                          maxLength: 253
                          minLength: 1
                          type: string
                        namespace:
                          description: "The Secret's namespace, if it is not this resource's own. Allowed only if the hub lists this resource's namespace with `--admin-namespace`."
                          pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
                          type: string
                      required:
                      - name
                      type: object
                    secretSelector:
                      description: Every Secret with these labels.
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: "The label's key."
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: "The values for `In` and `NotIn`."
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: "In and NotIn need values; Exists and DoesNotExist take none"
                              rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: "set exactly one of secretRef, secretSelector and clusterSelector"
                    rule: "(has(self.secretRef) ? 1 : 0) + (has(self.secretSelector) ? 1 : 0) + (has(self.clusterSelector) ? 1 : 0) == 1"
                  - message: namespaceSelector needs secretSelector or clusterSelector
                    rule: "!(has(self.secretRef) && has(self.namespaceSelector))"
                maxItems: 1000
                minItems: 1
                type: array
              dependsOn:
                description: "Sets of this namespace that this AppSet waits for. On each cluster, a listed AppSet's Apps must be ready before this AppSet's Apps deploy, and are uninstalled after them. For a SecretSet, each App waits for the copy in its own namespace."
                items:
                  description: A set of the same namespace.
                  properties:
                    kind:
                      description: A kind that covers many clusters.
                      enum:
                      - AppSet
                      - SecretSet
                      type: string
                    name:
                      description: "The set's name."
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - name
                  type: object
                maxItems: 64
                type: array
              instance:
                description: "Set by an AppDefinition. Expressions see it as the variable `instance`. Its content is never evaluated."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              namespaces:
                description: "The target namespaces on each cluster: every namespace that any field selects. Omitted: the template's namespace, else the kubeconfig's."
                properties:
                  exclude:
                    description: "Names to leave out. `*` matches any text."
                    items:
                      maxLength: 128
                      type: string
                    maxItems: 256
                    type: array
                  names:
                    description: "Namespaces by name, created if missing. They may hold `${{ }}` expressions."
                    items:
                      type: string
                    minItems: 1
                    type: array
                  selector:
                    description: "Every namespace with these labels, watched on each cluster. A namespace whose label `hubcap.dev/ignore` is `true` or `apps` is left out."
                    properties:
                      matchExpressions:
                        description: Further requirements.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: "The label's key."
                              type: string
                            operator:
                              description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: "The values for `In` and `NotIn`."
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: "In and NotIn need values; Exists and DoesNotExist take none"
                            rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have exactly these values.
                        type: object
                    type: object
                  serviceAccountSelector:
                    description: "The namespace of every ServiceAccount with these labels, watched on each cluster. The App acts as that account."
                    properties:
                      matchExpressions:
                        description: Further requirements.
                        items:
                          description: A requirement on one label.
                          properties:
                            key:
                              description: "The label's key."
                              type: string
                            operator:
                              description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              description: "The values for `In` and `NotIn`."
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                          x-kubernetes-validations:
                          - message: "In and NotIn need values; Exists and DoesNotExist take none"
                            rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                        maxItems: 32
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must have exactly these values.
                        type: object
                    type: object
                type: object
                x-kubernetes-validations:
                - message: "set names, selector or serviceAccountSelector"
                  rule: "has(self.names) || has(self.selector) || has(self.serviceAccountSelector)"
              overrides:
                description: "Changes for some targets. Settings apply in this order, and later ones win: the template, `values`, the variant, then each matching override."
                items:
                  description: A change for some targets.
                  properties:
                    patch:
                      description: "A JSON merge patch on the App's spec. It may not change a namespace that `namespaces` or the template has chosen."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    values:
                      description: "Merged over the values of the AppSet, the variant and earlier overrides."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    vars:
                      description: "Merged over the vars of the AppSet, the variant and earlier overrides."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    when:
                      description: "CEL over `cluster`, `ns`, `variant` and `vars`. A missing key means no match."
                      type: string
                  required:
                  - when
                  type: object
                maxItems: 1000
                type: array
              paused:
                description: "Roll out no change, add and remove no target, and pause every App. Deletion still works."
                type: boolean
              removal:
                description: What happens to targets that are no longer selected.
                properties:
                  after:
                    description: "How long to wait for more targets to stop matching, so that a burst of changes is judged as one. Default: 10s."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a duration such as 30s, 5m or 1h30m"
                      rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
                  forgetAfter:
                    description: "How long the Apps or copies of a cluster stay after its kubeconfig Secret is deleted. They are then dropped and the cluster is left untouched. Default: 10m."
                    maxLength: 64
                    type: string
                    x-kubernetes-validations:
                    - message: "must be a duration such as 30s, 5m or 1h30m"
                      rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
                  limit:
                    description: "More uninstalls than this within ten minutes wait for approval: a number, or a percentage of the targets. Default: 5."
                    minimum: 0.0
                    pattern: "^(100|[0-9]{1,2})%$"
                    x-kubernetes-int-or-string: true
                  policy:
                    description: What becomes of a target that stops matching.
                    enum:
                    - Delete
                    - Orphan
                    type: string
                type: object
              rollback:
                description: "How many revisions of the whole set are stored, and which one to roll back to."
                properties:
                  history:
                    description: "How many revisions are kept. Default: 3. The last good revision is always kept, unless this is 0 and there is no `rollout`."
                    format: uint32
                    maximum: 20.0
                    minimum: 0.0
                    type: integer
                  to:
                    description: "Deploy this revision to every target at once. `status.history` lists the numbers."
                    format: uint32
                    minimum: 1.0
                    type: integer
                type: object
              rollout:
                description: "Roll out every change in stages, including a new commit or a changed Secret. Omitted: all targets are updated at once."
                properties:
                  maxFailures:
                    description: "How many targets may fail at a new revision: a number, or a percentage of all targets. Default: 0."
                    minimum: 0.0
                    pattern: "^(100|[0-9]{1,2})%$"
                    x-kubernetes-int-or-string: true
                  onFailure:
                    description: What a failed rollout does.
                    enum:
                    - Pause
                    - Rollback
                    type: string
                  stages:
                    description: "A target joins the first stage that matches it. The others form a last stage, `rest`."
                    items:
                      description: Targets that get a change together.
                      properties:
                        approval:
                          description: "The stage starts only when the AppSet's annotation `hubcap.dev/approve` has the token in `status.pendingApproval`."
                          type: boolean
                        checks:
                          description: "What is measured on each of the stage's targets, from when it is ready until the soak ends, and at least once."
                          items:
                            description: "A Prometheus query or an HTTP request, and the condition that its answer must meet."
                            properties:
                              failureLimit:
                                description: "How many measurements may fail before the target does. Errors and missing data do not count. Default: 0."
                                format: uint32
                                minimum: 0.0
                                type: integer
                              http:
                                description: A GET request.
                                properties:
                                  secretRef:
                                    description: "With `url`: a Secret with `token`, or `username` and `password`, and optionally `ca.crt` and `hosts`."
                                    properties:
                                      name:
                                        description: "The object's name."
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  service:
                                    description: "Instead of `url`: a Service of the target cluster, reached through its API server."
                                    properties:
                                      name:
                                        description: "The Service's name. It may hold `${{ }}` expressions."
                                        type: string
                                      namespace:
                                        description: "The Service's namespace. It may hold `${{ }}` expressions. Default: the target's namespace."
                                        type: string
                                      path:
                                        description: "The path and query of a request, or the prefix of Prometheus' API. It may hold `${{ }}` expressions. Default: `/`."
                                        maxLength: 2048
                                        type: string
                                      port:
                                        description: "The number or the name of one of the Service's ports."
                                        x-kubernetes-int-or-string: true
                                      scheme:
                                        description: How the API server speaks to a Service.
                                        enum:
                                        - http
                                        - https
                                        type: string
                                    required:
                                    - name
                                    - port
                                    type: object
                                  url:
                                    description: "The address. It may hold `${{ }}` expressions, whose values are escaped."
                                    maxLength: 2048
                                    type: string
                                type: object
                              interval:
                                description: "The time between two measurements of one target. Default: 1m. At least 1s."
                                maxLength: 64
                                type: string
                                x-kubernetes-validations:
                                - message: "must be a duration such as 30s, 5m or 1h30m"
                                  rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
                              name:
                                description: "The check's name in status."
                                maxLength: 63
                                minLength: 1
                                type: string
                              pass:
                                description: "CEL over `result` and `labels` for a query, or `response` for a request. It also sees `cluster`, `ns`, `variant` and `vars`."
                                type: string
                              prometheus:
                                description: "An instant query. `pass` must hold for each series of its result."
                                properties:
                                  query:
                                    description: "PromQL. It may hold `${{ }}` expressions, whose values are escaped."
                                    maxLength: 8192
                                    minLength: 1
                                    type: string
                                  secretRef:
                                    description: "With `url`: a Secret with `token`, or `username` and `password`, and optionally `ca.crt` and `hosts`."
                                    properties:
                                      name:
                                        description: "The object's name."
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  service:
                                    description: "Instead of `url`: a Service of the target cluster, reached through its API server."
                                    properties:
                                      name:
                                        description: "The Service's name. It may hold `${{ }}` expressions."
                                        type: string
                                      namespace:
                                        description: "The Service's namespace. It may hold `${{ }}` expressions. Default: the target's namespace."
                                        type: string
                                      path:
                                        description: "The path and query of a request, or the prefix of Prometheus' API. It may hold `${{ }}` expressions. Default: `/`."
                                        maxLength: 2048
                                        type: string
                                      port:
                                        description: "The number or the name of one of the Service's ports."
                                        x-kubernetes-int-or-string: true
                                      scheme:
                                        description: How the API server speaks to a Service.
                                        enum:
                                        - http
                                        - https
                                        type: string
                                    required:
                                    - name
                                    - port
                                    type: object
                                  url:
                                    description: "The server's address, without `/api/v1/query`. It may hold `${{ }}` expressions."
                                    maxLength: 2048
                                    type: string
                                required:
                                - query
                                type: object
                            required:
                            - name
                            - pass
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of prometheus and http
                              rule: "has(self.prometheus) != has(self.http)"
                          maxItems: 10
                          type: array
                        cover:
                          description: "CEL over the same variables. Of the targets that match, the stage takes only enough to have every value of each expression."
                          items:
                            type: string
                          maxItems: 16
                          type: array
                        ignoreRestarts:
                          description: Containers that keep restarting during the soak do not fail their target.
                          type: boolean
                        maxConcurrent:
                          description: "How many of the stage's targets may be updating at once: a number, or a percentage of the stage. Default: all."
                          minimum: 0.0
                          pattern: "^(100|[0-9]{1,2})%$"
                          x-kubernetes-int-or-string: true
                        name:
                          description: "The stage's name."
                          maxLength: 63
                          minLength: 1
                          type: string
                        optional:
                          description: "The stage may match no target. Otherwise such a stage waits for approval, once there is a last good revision."
                          type: boolean
                        soak:
                          description: "How long all of the stage's targets must stay ready before the next stage starts."
                          maxLength: 64
                          type: string
                          x-kubernetes-validations:
                          - message: "must be a duration such as 30s, 5m or 1h30m"
                            rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
                        when:
                          description: "CEL over `cluster`, `ns`, `variant` and `vars`. A missing key means no match. Omitted: every remaining target."
                          type: string
                      required:
                      - name
                      type: object
                    maxItems: 32
                    type: array
                type: object
              template:
                description: The App to make for each target.
                properties:
                  metadata:
                    description: Labels and annotations for each App.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        description: "Annotations. Their values may hold `${{ }}` expressions."
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        description: "Labels. Their values may hold `${{ }}` expressions."
                        type: object
                    type: object
                  spec:
                    description: "An App's spec. Any field may hold `${{ }}` expressions, except the bodies of inline files."
                    properties:
                      canceled:
                        description: "Like `paused`, but also stops a running deploy or uninstall, so it blocks deletion."
                        x-kubernetes-preserve-unknown-fields: true
                      cluster:
                        description: "The target cluster. Omitted: the hub itself, as `serviceAccountName`."
                        properties:
                          kubeconfigSecretRef:
                            description: "The Secret that holds the kubeconfig, or that is an Argo CD cluster Secret."
                            properties:
                              key:
                                description: "The key. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`."
                                type: string
                              name:
                                description: "The Secret's name."
                                minLength: 1
                                type: string
                              namespace:
                                description: "The Secret's namespace, if it is not this resource's own. Allowed only if the hub lists this resource's namespace with `--admin-namespace`."
                                type: string
                            required:
                            - name
                            type: object
                          namespace:
                            description: "The default namespace, which also holds the App's record. It is created if missing, and an uninstall leaves it. Default: the kubeconfig's namespace, else `default`."
                            type: string
                          serviceAccountName:
                            description: "Act as this ServiceAccount of that namespace. The kubeconfig's user must be allowed to impersonate it."
                            minLength: 1
                            type: string
                        type: object
                      defaultNamespace:
                        description: "The namespace for objects that name none. Changing it does not move the App's record. Default: the namespace of the record."
                        type: string
                      deleteData:
                        description: "Let a prune, replacement or uninstall delete data objects: PersistentVolumeClaims, PersistentVolumes, snapshots, and objects that own one. The claims that a StatefulSet has made stay even then. Default: data objects stay."
                        x-kubernetes-preserve-unknown-fields: true
                      dependsOn:
                        description: "Apps of this namespace that must be ready before this one deploys, and that are uninstalled after it."
                        items:
                          description: "An object of the App's namespace."
                          properties:
                            name:
                              description: "The object's name."
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 64
                        type: array
                      deploy:
                        description: "Options for hubcap's deploy engine, in kapp's terms."
                        items:
                          description: The deploy step.
                          properties:
                            kapp:
                              description: "kapp's options, served by hubcap's own engine."
                              properties:
                                delete:
                                  description: "Options for the uninstall. There, `--wait-timeout` and `--apply-timeout` replace `timeout`."
                                  properties:
                                    rawOptions:
                                      description: "kapp's flags, as `--name=value`. A flag that has no effect gives a warning, and one that cannot be honoured gives an error."
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                inspect:
                                  description: "If present, even as `{}`, an App of `kappctrl.k14s.io` lists the deployed objects in `status.inspect`. An App of `hubcap.dev` always does."
                                  properties:
                                    rawOptions:
                                      description: "kapp's flags, as `--name=value`. A flag that has no effect gives a warning, and one that cannot be honoured gives an error."
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                intoNs:
                                  description: Put every namespaced object into this namespace.
                                  type: string
                                mapNs:
                                  description: "Move objects between namespaces, each entry as `from=to`. An object in an unmapped namespace is an error."
                                  items:
                                    type: string
                                  type: array
                                rawOptions:
                                  description: "kapp's flags, as `--name=value`. A flag that has no effect gives a warning, and one that cannot be honoured gives an error."
                                  items:
                                    type: string
                                  type: array
                              type: object
                          required:
                          - kapp
                          type: object
                        maxItems: 1
                        type: array
                      drift:
                        description: What happens when a deployed object is edited or deleted.
                        properties:
                          ignore:
                            description: "Fields that keep their live value, also during upgrades."
                            items:
                              description: Fields that keep their live value.
                              properties:
                                paths:
                                  description: "JSON pointers such as `/spec/replicas`. A `*` segment matches any key or index."
                                  items:
                                    type: string
                                  minItems: 1
                                  type: array
                                target:
                                  description: "The objects that this rule applies to. Omitted: all."
                                  properties:
                                    group:
                                      description: "The API group, empty for the core group."
                                      type: string
                                    kind:
                                      description: The kind.
                                      type: string
                                    name:
                                      description: The name.
                                      type: string
                                    namespace:
                                      description: The namespace on the target.
                                      type: string
                                  type: object
                              required:
                              - paths
                              type: object
                            type: array
                          mode:
                            description: How drift is handled.
                            type: string
                        type: object
                      fetch:
                        description: The sources of the files.
                        items:
                          description: One source.
                          properties:
                            git:
                              description: A commit of a git repository.
                              properties:
                                depth:
                                  description: "How many commits of history to download; 0 is all. Default: 1. Any commit can be fetched at any depth."
                                  x-kubernetes-preserve-unknown-fields: true
                                forceHTTPBasicAuth:
                                  description: "Send the username and password with the first request, for servers that do not ask for them."
                                  x-kubernetes-preserve-unknown-fields: true
                                lfsSkipSmudge:
                                  description: "Leave Git LFS pointers as they are, instead of downloading the files."
                                  x-kubernetes-preserve-unknown-fields: true
                                ref:
                                  description: "A branch, `origin/BRANCH`, a tag, a full name such as `refs/pull/1/head`, or a commit, whole or shortened. Wins over `refSelection`."
                                  type: string
                                refSelection:
                                  description: Takes the highest tag that matches.
                                  properties:
                                    semver:
                                      description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                                      properties:
                                        constraints:
                                          description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                          type: string
                                        prereleases:
                                          description: "Admits prereleases; `{}` admits all. Default: none."
                                          properties:
                                            identifiers:
                                              description: "Only prereleases with one of these as a dot-separated part, such as `rc` in `1.0.0-rc.1`. Default: all."
                                              items:
                                                type: string
                                              maxItems: 32
                                              type: array
                                          type: object
                                      type: object
                                  required:
                                  - semver
                                  type: object
                                secretRef:
                                  description: "A Secret with `username` and `password`, or `ssh-privatekey` and `ssh-knownhosts`, and optionally `ca.crt`."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                subPath:
                                  description: "The folder of the repository to take. Default: all of it."
                                  type: string
                                url:
                                  description: "The repository: `https://`, `http://`, `ssh://`, `git://` or `user@host:path`."
                                  minLength: 1
                                  type: string
                                verification:
                                  description: Refuse a commit or tag that no trusted key has signed.
                                  properties:
                                    publicKeysSecretRef:
                                      description: "A Secret whose values are OpenPGP public keys, SSH public keys or lines of an SSH allowed-signers file."
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - publicKeysSecretRef
                                  type: object
                              required:
                              - url
                              type: object
                            helmChart:
                              description: A Helm chart from a chart repository or an OCI registry.
                              properties:
                                name:
                                  description: "The chart's name in the repository."
                                  minLength: 1
                                  type: string
                                repository:
                                  description: Where the chart is.
                                  properties:
                                    secretRef:
                                      description: "A Secret with `username` and `password`, and optionally `ca.crt`. With `oci://`, it takes the same keys as `image.secretRef`."
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    url:
                                      description: "`https://` or `http://` for a folder with an `index.yaml`, or `oci://` for a registry path that holds the chart."
                                      minLength: 1
                                      type: string
                                  required:
                                  - url
                                  type: object
                                sha256:
                                  description: "The SHA-256 of the chart's archive in hexadecimal, or of its manifest in a registry. Other content is refused."
                                  type: string
                                version:
                                  description: "A version, or a range as Helm reads it, such as `^1.2` or `>=1.0 <3.0`. Default: the newest that is not a prerelease."
                                  type: string
                              required:
                              - name
                              - repository
                              type: object
                            http:
                              description: An archive or a single file at a URL.
                              properties:
                                secretRef:
                                  description: "A Secret with `username` and `password`, `ca.crt`, or both."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                sha256:
                                  description: "The download's SHA-256 in hexadecimal. Other content is refused, and the URL is not checked for change."
                                  type: string
                                subPath:
                                  description: "The folder of the archive to take. Default: all of it."
                                  type: string
                                url:
                                  description: "A zip, tar or gzipped tar, which is unpacked, or any other file, which is named after the URL's last part."
                                  minLength: 1
                                  type: string
                              required:
                              - url
                              type: object
                            image:
                              description: The files of an OCI image.
                              properties:
                                secretRef:
                                  description: "A Secret with `username` and `password`, `token`, `identity-token` or `.dockerconfigjson`, and optionally `hostname` and `ca.crt`."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                subPath:
                                  description: "The folder of the image to take. Default: all of it."
                                  type: string
                                tagSelection:
                                  description: "Takes the highest tag that matches. `url` must then have no tag or digest."
                                  properties:
                                    semver:
                                      description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                                      properties:
                                        constraints:
                                          description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                          type: string
                                        prereleases:
                                          description: "Admits prereleases; `{}` admits all. Default: none."
                                          properties:
                                            identifiers:
                                              description: "Only prereleases with one of these as a dot-separated part, such as `rc` in `1.0.0-rc.1`. Default: all."
                                              items:
                                                type: string
                                              maxItems: 32
                                              type: array
                                          type: object
                                      type: object
                                  required:
                                  - semver
                                  type: object
                                url:
                                  description: "The image, such as `registry.example.com/team/config:1.2.0`, by tag or by digest."
                                  minLength: 1
                                  type: string
                              required:
                              - url
                              type: object
                            imgpkgBundle:
                              description: The files of an imgpkg bundle.
                              properties:
                                image:
                                  description: "The bundle, such as `registry.example.com/team/bundle:1.2.0`, by tag or by digest."
                                  minLength: 1
                                  type: string
                                secretRef:
                                  description: "A Secret with `username` and `password`, `token`, `identity-token` or `.dockerconfigjson`, and optionally `hostname` and `ca.crt`."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                subPath:
                                  description: "The folder of the bundle to take. Default: all of it."
                                  type: string
                                tagSelection:
                                  description: "Takes the highest tag that matches. `image` must then have no tag or digest."
                                  properties:
                                    semver:
                                      description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                                      properties:
                                        constraints:
                                          description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                          type: string
                                        prereleases:
                                          description: "Admits prereleases; `{}` admits all. Default: none."
                                          properties:
                                            identifiers:
                                              description: "Only prereleases with one of these as a dot-separated part, such as `rc` in `1.0.0-rc.1`. Default: all."
                                              items:
                                                type: string
                                              maxItems: 32
                                              type: array
                                          type: object
                                      type: object
                                  required:
                                  - semver
                                  type: object
                                url:
                                  description: "Another name for `image`."
                                  minLength: 1
                                  type: string
                              type: object
                            inline:
                              description: "Files written in the App, or kept in Secrets and ConfigMaps."
                              properties:
                                paths:
                                  additionalProperties:
                                    type: string
                                  description: File names and their contents.
                                  type: object
                                pathsFrom:
                                  description: "Secrets and ConfigMaps whose keys become files, after `paths` and in order. A later file replaces an earlier one."
                                  items:
                                    description: A Secret or a ConfigMap whose keys become files.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap of the App's namespace."
                                        properties:
                                          directoryPath:
                                            description: "The folder that the files go in. Default: the top."
                                            type: string
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      secretRef:
                                        description: "A Secret of the App's namespace."
                                        properties:
                                          directoryPath:
                                            description: "The folder that the files go in. Default: the top."
                                            type: string
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                            path:
                              description: "The folder that receives the source's files. Default: the root if there is one entry, else the entry's position, counted from 0."
                              type: string
                          type: object
                        maxItems: 32
                        minItems: 1
                        type: array
                      healthChecks:
                        description: "Readiness rules for kinds, in CEL. They replace the built-in rules."
                        items:
                          description: A readiness rule for one kind.
                          properties:
                            apiVersion:
                              description: "The kind's API version, such as `example.com/v1`."
                              type: string
                            failed:
                              description: "CEL over `self`: true when the object has failed. It is checked before `ready`."
                              type: string
                            kind:
                              description: The kind.
                              type: string
                            ready:
                              description: "CEL over `self`, the live object: true when the object is ready. A missing key means not ready."
                              type: string
                          required:
                          - apiVersion
                          - kind
                          - ready
                          type: object
                        maxItems: 64
                        type: array
                      noopDelete:
                        description: Deleting the App leaves its objects and its record on the target.
                        x-kubernetes-preserve-unknown-fields: true
                      paused:
                        description: "Start no new deploy and correct no drift. A running deploy finishes, and deletion still works."
                        x-kubernetes-preserve-unknown-fields: true
                      pinnedDependencies:
                        additionalProperties:
                          type: string
                        description: What the dependencies of charts and kustomizations must resolve to. A rollout sets this. A dependency that is not listed follows its range or branch.
                        type: object
                      rollback:
                        description: "How many revisions are stored, and when to roll back to one."
                        properties:
                          history:
                            description: "How many rendered revisions the target keeps. Default: 3. The last healthy one is always kept."
                            x-kubernetes-preserve-unknown-fields: true
                          onFailure:
                            description: "When a new revision fails, return to the last healthy one until the inputs change."
                            x-kubernetes-preserve-unknown-fields: true
                          to:
                            description: "Deploy this stored revision and stop checking the sources. `status.history` lists the numbers."
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                      serviceAccountName:
                        description: "Deploy to the hub with only the rights of this ServiceAccount of the App's namespace. Default: `default`."
                        minLength: 1
                        type: string
                      syncPeriod:
                        description: "How often the sources are checked for change. Default: 30s. At least 1s."
                        type: string
                      template:
                        description: "The steps that turn the files into objects, in order. Omitted: `[{expand: {}}]`."
                        items:
                          description: One template step. It names exactly one engine.
                          properties:
                            container:
                              description: "Run an image in a Pod on the hub, and take what it prints. The hub's operator must allow the image."
                              properties:
                                args:
                                  description: "Further arguments. Without `command`, they replace the image's own."
                                  items:
                                    type: string
                                  type: array
                                command:
                                  description: "The program and its first arguments. Default: the image's entrypoint, which is read from its registry."
                                  items:
                                    type: string
                                  type: array
                                image:
                                  description: "The image. Its command runs among the fetched files, and reads the previous step's output on stdin."
                                  minLength: 1
                                  type: string
                                secretRef:
                                  description: "A pull secret of type `kubernetes.io/dockerconfigjson`."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                values:
                                  description: "Values for this step, merged over the App's. The result is in `/hubcap/values.json`."
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                valuesFrom:
                                  description: "Further values, merged over `values` in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              required:
                              - image
                              type: object
                            cue:
                              description: Export a CUE package. No step that gives output may come before it.
                              properties:
                                inputExpression:
                                  description: "Where the values go, such as `config:`. Default: the top level."
                                  type: string
                                outputExpression:
                                  description: "The expression that gives an object or a list of objects. Default: the top level."
                                  type: string
                                paths:
                                  description: "Packages and files to export. Default: the root of the fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                valuesFrom:
                                  description: "Values for this step, merged over the App's in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                            docker:
                              description: "Another name for `container`."
                              properties:
                                args:
                                  description: "Further arguments. Without `command`, they replace the image's own."
                                  items:
                                    type: string
                                  type: array
                                command:
                                  description: "The program and its first arguments. Default: the image's entrypoint, which is read from its registry."
                                  items:
                                    type: string
                                  type: array
                                image:
                                  description: "The image. Its command runs among the fetched files, and reads the previous step's output on stdin."
                                  minLength: 1
                                  type: string
                                secretRef:
                                  description: "A pull secret of type `kubernetes.io/dockerconfigjson`."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                values:
                                  description: "Values for this step, merged over the App's. The result is in `/hubcap/values.json`."
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                                valuesFrom:
                                  description: "Further values, merged over `values` in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              required:
                              - image
                              type: object
                            expand:
                              description: "Evaluate `${{ }}` expressions in YAML and JSON manifests."
                              properties:
                                paths:
                                  description: "Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                valuesFrom:
                                  description: "Values for this step, merged over the App's in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                            forbid:
                              description: "Fail if certain files were fetched or certain kinds were rendered. Otherwise pass on the previous step's output."
                              properties:
                                kinds:
                                  description: "Kinds that the previous step's output must not have."
                                  items:
                                    description: "A kind, in any version."
                                    properties:
                                      group:
                                        description: "The API group. Default: the core group."
                                        type: string
                                      kind:
                                        description: "The kind, such as `Application`."
                                        type: string
                                    required:
                                    - kind
                                    type: object
                                  maxItems: 64
                                  type: array
                                message:
                                  description: What the error says after the name of the file or object.
                                  type: string
                                paths:
                                  description: "Files and folders that must not be among the fetched files. A `*` at the end stands for any rest of a path."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                              type: object
                            helmTemplate:
                              description: Render a Helm chart.
                              properties:
                                includeCRDs:
                                  description: "Whether the chart's `crds/` folder is deployed. Default: true."
                                  x-kubernetes-preserve-unknown-fields: true
                                integerValues:
                                  description: "Dotted paths of values that the chart gets as integers, as from Helm's `--set`. Any other number is a float, as from a values file."
                                  items:
                                    type: string
                                  maxItems: 256
                                  type: array
                                kubernetesAPIs:
                                  description: "The APIs that the chart sees. Default: the target's."
                                  properties:
                                    groupVersions:
                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                      items:
                                        type: string
                                      type: array
                                  type: object
                                kubernetesVersion:
                                  description: "The Kubernetes version that the chart sees. Default: the target's."
                                  properties:
                                    version:
                                      description: Use this version instead of the actual one.
                                      type: string
                                  type: object
                                name:
                                  description: "The release's name. Default: the AppSet's name, else the App's."
                                  minLength: 1
                                  type: string
                                namespace:
                                  description: "What the chart sees as `.Release.Namespace`. Default: the App's default namespace on the target."
                                  type: string
                                path:
                                  description: "The chart's folder or archive. Default: the root of the fetched files."
                                  type: string
                                rawOptions:
                                  description: "Helm flags from an allowed list, such as `--namespace x` or `--set a=b`. They win over the fields above."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                repositories:
                                  description: "Credentials and names for the repositories of the chart's dependencies."
                                  items:
                                    description: A server that dependencies come from.
                                    properties:
                                      name:
                                        description: "The name that a chart writes as `@NAME` or `alias:NAME` in place of the URL."
                                        minLength: 1
                                        type: string
                                      secretRef:
                                        description: "A Secret with the keys that a `fetch` entry for this URL would take."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      url:
                                        description: The entry applies to this URL and to those below it.
                                        minLength: 1
                                        type: string
                                    required:
                                    - url
                                    type: object
                                  maxItems: 32
                                  type: array
                                storageNamespace:
                                  description: "The namespace of the release's Secrets, as in Flux. Default: where the release was found, else the release's namespace."
                                  type: string
                                storeRelease:
                                  description: "Whether Helm's release Secrets are written, so that helm's commands show the App. Default: true if a release was taken over, else false."
                                  x-kubernetes-preserve-unknown-fields: true
                                valuesFrom:
                                  description: "Values for this step, merged over the App's in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                            jsonnet:
                              description: Evaluate Jsonnet. No step that gives output may come before it.
                              properties:
                                libraries:
                                  description: Folders in which imports are searched. A later one wins.
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                path:
                                  description: "The file to evaluate. A folder stands for its `main.jsonnet`, or else for each of its `*.jsonnet` files. Default: the root of the fetched files."
                                  type: string
                                valuesFrom:
                                  description: "Values for this step, merged over the App's in order. The result is the top-level argument `values`."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                            kbld:
                              description: Pin images to digests.
                              properties:
                                paths:
                                  description: "Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                secretRef:
                                  description: "Registry credentials for resolving tags. The Secret takes the same keys as that of an `image` source."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                              type: object
                            kustomize:
                              description: "Build a kustomization, or patch the previous step's output."
                              properties:
                                edit:
                                  description: "Changes to the folder's kustomization, made before it is built."
                                  properties:
                                    commonAnnotations:
                                      additionalProperties:
                                        type: string
                                      description: Annotations for objects and Pod templates.
                                      type: object
                                    commonLabels:
                                      additionalProperties:
                                        type: string
                                      description: "Labels for objects, Pod templates and selectors."
                                      type: object
                                    components:
                                      description: "The folders of components, relative to the step's `path`."
                                      items:
                                        type: string
                                      maxItems: 64
                                      type: array
                                    images:
                                      description: "Other names, tags or digests for images. An entry changes the kustomization's entry of the same name."
                                      items:
                                        description: A change to one image.
                                        properties:
                                          digest:
                                            description: The digest to use.
                                            type: string
                                          name:
                                            description: "The image's name in the manifests, without a tag."
                                            type: string
                                          newName:
                                            description: The name to use instead.
                                            type: string
                                          newTag:
                                            description: "The tag to use. Empty: the one in the manifests."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      maxItems: 256
                                      type: array
                                    labels:
                                      description: Labels that stay out of selectors.
                                      items:
                                        description: Labels for every object.
                                        properties:
                                          includeTemplates:
                                            description: Whether Pod templates get them too.
                                            x-kubernetes-preserve-unknown-fields: true
                                          pairs:
                                            additionalProperties:
                                              type: string
                                            description: The labels.
                                            type: object
                                        required:
                                        - pairs
                                        type: object
                                      maxItems: 16
                                      type: array
                                    namePrefix:
                                      description: "Text before every object's name."
                                      type: string
                                    nameSuffix:
                                      description: "Text after every object's name."
                                      type: string
                                    namespace:
                                      description: The namespace of every object.
                                      type: string
                                    patches:
                                      description: "Patches, which run after the kustomization's own, and before it changes names and images."
                                      items:
                                        description: One kustomize patch.
                                        properties:
                                          patch:
                                            description: "A strategic merge patch or a JSON patch, as YAML text."
                                            type: string
                                          target:
                                            description: "The objects to patch. Default: the one that a strategic merge patch names."
                                            properties:
                                              annotationSelector:
                                                description: "An annotation selector, with the syntax of a label selector."
                                                type: string
                                              group:
                                                description: The API group.
                                                type: string
                                              kind:
                                                description: The kind.
                                                type: string
                                              labelSelector:
                                                description: "A label selector, such as `app=web`."
                                                type: string
                                              name:
                                                description: "The name, as a regular expression."
                                                type: string
                                              namespace:
                                                description: "The namespace, as a regular expression."
                                                type: string
                                              version:
                                                description: "The API version, without the group."
                                                type: string
                                            type: object
                                        required:
                                        - patch
                                        type: object
                                      maxItems: 256
                                      type: array
                                    replicas:
                                      description: "Numbers of replicas. An entry replaces the kustomization's entry of the same name."
                                      items:
                                        description: The replicas of one workload.
                                        properties:
                                          count:
                                            description: How many replicas it has.
                                            x-kubernetes-preserve-unknown-fields: true
                                          name:
                                            description: "The workload's name."
                                            type: string
                                        required:
                                        - count
                                        - name
                                        type: object
                                      maxItems: 256
                                      type: array
                                  type: object
                                jsonnet:
                                  description: "If set, the `*.jsonnet` files of a folder without a kustomization are evaluated too, with the App's values."
                                  properties:
                                    libraries:
                                      description: Folders in which imports are searched. A later one wins.
                                      items:
                                        type: string
                                      maxItems: 64
                                      type: array
                                  type: object
                                patches:
                                  description: Patches to apply to the result.
                                  items:
                                    description: One kustomize patch.
                                    properties:
                                      patch:
                                        description: "A strategic merge patch or a JSON patch, as YAML text."
                                        type: string
                                      target:
                                        description: "The objects to patch. Default: the one that a strategic merge patch names."
                                        properties:
                                          annotationSelector:
                                            description: "An annotation selector, with the syntax of a label selector."
                                            type: string
                                          group:
                                            description: The API group.
                                            type: string
                                          kind:
                                            description: The kind.
                                            type: string
                                          labelSelector:
                                            description: "A label selector, such as `app=web`."
                                            type: string
                                          name:
                                            description: "The name, as a regular expression."
                                            type: string
                                          namespace:
                                            description: "The namespace, as a regular expression."
                                            type: string
                                          version:
                                            description: "The API version, without the group."
                                            type: string
                                        type: object
                                    required:
                                    - patch
                                    type: object
                                  maxItems: 256
                                  type: array
                                path:
                                  description: "The folder to build. Default: the previous step's output, else the root of the fetched files."
                                  type: string
                                recurse:
                                  description: "Whether a folder without a kustomization is read with its subfolders. Default: true."
                                  x-kubernetes-preserve-unknown-fields: true
                                repositories:
                                  description: "Credentials for remote bases, remote files and the repositories of `helmCharts`."
                                  items:
                                    description: A server that dependencies come from.
                                    properties:
                                      name:
                                        description: "The name that a chart writes as `@NAME` or `alias:NAME` in place of the URL."
                                        minLength: 1
                                        type: string
                                      secretRef:
                                        description: "A Secret with the keys that a `fetch` entry for this URL would take."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      url:
                                        description: The entry applies to this URL and to those below it.
                                        minLength: 1
                                        type: string
                                    required:
                                    - url
                                    type: object
                                  maxItems: 32
                                  type: array
                              type: object
                            sops:
                              description: "Decrypt `*.sops.yml` and `*.sops.yaml` files for later steps."
                              properties:
                                age:
                                  description: Decrypt with age keys.
                                  properties:
                                    privateKeysSecretRef:
                                      description: A Secret whose every value holds age identities.
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - privateKeysSecretRef
                                  type: object
                                aws:
                                  description: Decrypt with AWS KMS.
                                  properties:
                                    credentialsSecretRef:
                                      description: "A Secret with `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and, optionally, `AWS_SESSION_TOKEN`."
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    endpoint:
                                      description: "The URL of KMS and STS. Default: AWS's own."
                                      type: string
                                    roleArn:
                                      description: "A role to assume with a token of the App's ServiceAccount, for the audience `sts.amazonaws.com`."
                                      type: string
                                  type: object
                                azure:
                                  description: "Decrypt with Azure Key Vault. The Secret has `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`."
                                  properties:
                                    credentialsSecretRef:
                                      description: The Secret that holds the credentials.
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - credentialsSecretRef
                                  type: object
                                gcp:
                                  description: "Decrypt with Google Cloud KMS. The Secret has a service account's key in `credentials.json`."
                                  properties:
                                    credentialsSecretRef:
                                      description: The Secret that holds the credentials.
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - credentialsSecretRef
                                  type: object
                                paths:
                                  description: "Files and folders to decrypt. Default: all fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                pgp:
                                  description: Decrypt with PGP keys.
                                  properties:
                                    passphraseSecretRef:
                                      description: "A Secret whose key `passphrase` unlocks them."
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                    privateKeysSecretRef:
                                      description: "A Secret whose every value holds keys as `gpg --export-secret-keys` writes them."
                                      properties:
                                        name:
                                          description: "The object's name."
                                          minLength: 1
                                          type: string
                                      required:
                                      - name
                                      type: object
                                  required:
                                  - privateKeysSecretRef
                                  type: object
                              type: object
                            vault:
                              description: "Decrypt `*.vault` and `*.vault.*` files for later steps, with Vault's transit engine."
                              properties:
                                address:
                                  description: "Vault's URL."
                                  type: string
                                caSecretRef:
                                  description: "A Secret whose key `ca.crt` holds the CA of Vault's certificate."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                                key:
                                  description: "The transit key's name."
                                  type: string
                                kubernetes:
                                  description: "Log in with a token of the App's ServiceAccount, for the audience `vault:` followed by `address` without a closing slash."
                                  properties:
                                    mount:
                                      description: "Where the method is mounted. Default: `kubernetes`."
                                      type: string
                                    role:
                                      description: The Vault role.
                                      type: string
                                  required:
                                  - role
                                  type: object
                                mount:
                                  description: "Where the transit engine is mounted. Default: `transit`."
                                  type: string
                                namespace:
                                  description: The Vault namespace.
                                  type: string
                                paths:
                                  description: "Files and folders to decrypt. Default: all fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                tokenSecretRef:
                                  description: "A Secret whose key `token` holds a Vault token."
                                  properties:
                                    name:
                                      description: "The object's name."
                                      minLength: 1
                                      type: string
                                  required:
                                  - name
                                  type: object
                              required:
                              - address
                              - key
                              type: object
                            ytt:
                              description: Run ytt.
                              properties:
                                fileMarks:
                                  description: "ytt's file marks, each `glob:key=value`."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                ignoreUnknownComments:
                                  description: "Allow plain `#` comments in templated files."
                                  x-kubernetes-preserve-unknown-fields: true
                                inline:
                                  description: "More files, read last, and values."
                                  properties:
                                    paths:
                                      additionalProperties:
                                        type: string
                                      description: File names and their contents.
                                      type: object
                                    pathsFrom:
                                      description: Secrets and ConfigMaps whose keys are files.
                                      items:
                                        description: A Secret or a ConfigMap whose keys become files.
                                        properties:
                                          configMapRef:
                                            description: "A ConfigMap of the App's namespace."
                                            properties:
                                              directoryPath:
                                                description: "The folder that the files go in. Default: the top."
                                                type: string
                                              name:
                                                description: "The object's name."
                                                minLength: 1
                                                type: string
                                            required:
                                            - name
                                            type: object
                                          secretRef:
                                            description: "A Secret of the App's namespace."
                                            properties:
                                              directoryPath:
                                                description: "The folder that the files go in. Default: the top."
                                                type: string
                                              name:
                                                description: "The object's name."
                                                minLength: 1
                                                type: string
                                            required:
                                            - name
                                            type: object
                                        type: object
                                      maxItems: 64
                                      type: array
                                    values:
                                      description: "Data values, as a map or as a string of plain YAML. They come before the step's `valuesFrom`."
                                      x-kubernetes-preserve-unknown-fields: true
                                  type: object
                                optionalPaths:
                                  description: "More files and folders, read after `paths` if they exist."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                paths:
                                  description: "Files and folders to read; `-` is the previous step's output. Default: that output, else all fetched files."
                                  items:
                                    type: string
                                  maxItems: 64
                                  type: array
                                strict:
                                  description: "Accept only ytt's strict subset of YAML."
                                  x-kubernetes-preserve-unknown-fields: true
                                valuesFrom:
                                  description: "Values for this step, merged over the App's in order."
                                  items:
                                    description: One source of values.
                                    properties:
                                      configMapRef:
                                        description: "A ConfigMap. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      downwardAPI:
                                        description: Facts about the App and its target.
                                        properties:
                                          items:
                                            description: "The facts, and where each goes."
                                            items:
                                              description: One fact.
                                              properties:
                                                fieldPath:
                                                  description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                                  type: string
                                                kappControllerVersion:
                                                  description: "hubcap's version."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                kubernetesAPIs:
                                                  description: "The target's API groups and versions."
                                                  properties:
                                                    groupVersions:
                                                      description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                                      items:
                                                        type: string
                                                      type: array
                                                  type: object
                                                kubernetesVersion:
                                                  description: "The target's version, as `X.Y.Z`."
                                                  properties:
                                                    version:
                                                      description: Use this version instead of the actual one.
                                                      type: string
                                                  type: object
                                                name:
                                                  description: "The dotted path of the value. `\\.` is a literal dot."
                                                  type: string
                                              required:
                                              - name
                                              type: object
                                            maxItems: 32
                                            type: array
                                        type: object
                                      fileRef:
                                        description: "Another way to write `path`."
                                        properties:
                                          name:
                                            description: "The file's path among the fetched files."
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      key:
                                        description: Read only this key of the Secret or ConfigMap.
                                        type: string
                                      optional:
                                        description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                                        x-kubernetes-preserve-unknown-fields: true
                                      path:
                                        description: "A fetched values file. In a step, `-` is the previous step's output."
                                        type: string
                                      rollout:
                                        description: "How a change to some values reaches an AppSet's targets."
                                        type: string
                                      secretRef:
                                        description: "A Secret. Each key is a values file, in the order of their names."
                                        properties:
                                          name:
                                            description: "The object's name."
                                            minLength: 1
                                            type: string
                                        required:
                                        - name
                                        type: object
                                      targetPath:
                                        description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                        type: string
                                    type: object
                                  maxItems: 64
                                  type: array
                              type: object
                          type: object
                        maxItems: 16
                        type: array
                      timeout:
                        description: "How long applying and becoming ready may take. Default: 5m."
                        type: string
                      values:
                        description: "Values for every step that takes values, before the step's own."
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      valuesFrom:
                        description: "More values, merged over `values` in order. A change to one of these sources redeploys at once."
                        items:
                          description: One source of values.
                          properties:
                            configMapRef:
                              description: "A ConfigMap. Each key is a values file, in the order of their names."
                              properties:
                                name:
                                  description: "The object's name."
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              type: object
                            downwardAPI:
                              description: Facts about the App and its target.
                              properties:
                                items:
                                  description: "The facts, and where each goes."
                                  items:
                                    description: One fact.
                                    properties:
                                      fieldPath:
                                        description: "A path into the App's `metadata`: `name`, `namespace`, `uid`, `labels` or `annotations`."
                                        type: string
                                      kappControllerVersion:
                                        description: "hubcap's version."
                                        properties:
                                          version:
                                            description: Use this version instead of the actual one.
                                            type: string
                                        type: object
                                      kubernetesAPIs:
                                        description: "The target's API groups and versions."
                                        properties:
                                          groupVersions:
                                            description: "Use these APIs instead of the target's. Each is like `apps/v1` or `apps/v1/Deployment`."
                                            items:
                                              type: string
                                            type: array
                                        type: object
                                      kubernetesVersion:
                                        description: "The target's version, as `X.Y.Z`."
                                        properties:
                                          version:
                                            description: Use this version instead of the actual one.
                                            type: string
                                        type: object
                                      name:
                                        description: "The dotted path of the value. `\\.` is a literal dot."
                                        type: string
                                    required:
                                    - name
                                    type: object
                                  maxItems: 32
                                  type: array
                              type: object
                            fileRef:
                              description: "Another way to write `path`."
                              properties:
                                name:
                                  description: "The file's path among the fetched files."
                                  type: string
                              required:
                              - name
                              type: object
                            key:
                              description: Read only this key of the Secret or ConfigMap.
                              type: string
                            optional:
                              description: "Skip this entry if its Secret, ConfigMap, key or file does not exist."
                              x-kubernetes-preserve-unknown-fields: true
                            path:
                              description: "A fetched values file. In a step, `-` is the previous step's output."
                              type: string
                            rollout:
                              description: "How a change to some values reaches an AppSet's targets."
                              type: string
                            secretRef:
                              description: "A Secret. Each key is a values file, in the order of their names."
                              properties:
                                name:
                                  description: "The object's name."
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              type: object
                            targetPath:
                              description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                              type: string
                          type: object
                        maxItems: 64
                        type: array
                      wait:
                        description: "Whether the App waits for its objects to be ready before it is ready itself. Default: true."
                        x-kubernetes-preserve-unknown-fields: true
                      windows:
                        description: "When a new revision may begin. A first install, drift repair, an `Immediate` value, a rollback and a deletion never wait. Omitted: at any time."
                        items:
                          description: "A recurring time in which changes are allowed, or denied."
                          properties:
                            duration:
                              description: "How long the window lasts, on the clock of its time zone."
                              type: string
                            kind:
                              description: "`Allow` or `Deny`, which wins. If any `Allow` applies to a cluster, all other times are closed there."
                              type: string
                            schedule:
                              description: "When the window begins, as the five fields of cron, such as `0 2 * * SAT`."
                              minLength: 1
                              type: string
                            timeZone:
                              description: "An IANA name such as `Europe/Paris`. It may hold `${{ }}` expressions over `cluster`. Default: UTC."
                              minLength: 1
                              type: string
                            when:
                              description: "CEL over `cluster`. A missing key means no match. Omitted: the window applies to every cluster."
                              type: string
                          required:
                          - duration
                          - kind
                          - schedule
                          type: object
                        maxItems: 64
                        type: array
                    required:
                    - fetch
                    type: object
                required:
                - spec
                type: object
              values:
                description: "Values merged over the template's. Strings may hold `${{ }}` expressions."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              variants:
                description: "Several Apps in each namespace, each with its own vars and values. Omitted: one, named `default`."
                items:
                  description: "One named variant, or one variant for each selected ConfigMap."
                  properties:
                    configMapSelector:
                      description: "One variant for each ConfigMap of the AppSet's namespace with these labels. The variant has the ConfigMap's name, and the ConfigMap's keys are its values."
                      properties:
                        matchExpressions:
                          description: Further requirements.
                          items:
                            description: A requirement on one label.
                            properties:
                              key:
                                description: "The label's key."
                                type: string
                              operator:
                                description: "`In`, `NotIn`, `Exists` or `DoesNotExist`."
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: "The values for `In` and `NotIn`."
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                            x-kubernetes-validations:
                            - message: "In and NotIn need values; Exists and DoesNotExist take none"
                              rule: "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)"
                          maxItems: 32
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must have exactly these values.
                          type: object
                      type: object
                    name:
                      description: "The variant's name."
                      pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
                      type: string
                    values:
                      description: "Merged over the AppSet's `values`."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    vars:
                      description: "Merged over the AppSet's `vars`."
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of name and configMapSelector
                    rule: "has(self.name) != has(self.configMapSelector)"
                maxItems: 100
                minItems: 1
                type: array
              vars:
                description: "Like `values`, but for expressions only, so that a chart's schema never sees them."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              windows:
                description: "When a new revision or an uninstall may begin on each cluster. A first install, drift repair, an `Immediate` value, a rollback and a deletion never wait. Omitted: at any time."
                items:
                  description: "A recurring time in which changes are allowed, or denied."
                  properties:
                    duration:
                      description: "How long the window lasts, on the clock of its time zone."
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: "must be a duration such as 30s, 5m or 1h30m"
                        rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
                    kind:
                      description: "`Allow` or `Deny`, which wins. If any `Allow` applies to a cluster, all other times are closed there."
                      enum:
                      - Allow
                      - Deny
                      type: string
                    schedule:
                      description: "When the window begins, as the five fields of cron, such as `0 2 * * SAT`."
                      maxLength: 256
                      minLength: 1
                      type: string
                    timeZone:
                      description: "An IANA name such as `Europe/Paris`. It may hold `${{ }}` expressions over `cluster`. Default: UTC."
                      maxLength: 1024
                      minLength: 1
                      type: string
                    when:
                      description: "CEL over `cluster`. A missing key means no match. Omitted: the window applies to every cluster."
                      type: string
                  required:
                  - duration
                  - kind
                  - schedule
                  type: object
                maxItems: 64
                type: array
            required:
            - template
            type: object
          status:
            description: "Counts over an AppSet's targets."
            properties:
              checks:
                description: "The checks of the current stage, and those that a target has failed."
                items:
                  description: How one check stands over the targets that it measures.
                  properties:
                    cluster:
                      description: The cluster of the target that stands worst.
                      type: string
                    failed:
                      description: Targets that have failed the check.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    message:
                      description: "What was measured on that target, or why nothing was."
                      type: string
                    name:
                      description: "The check's name, or `restarts` for containers that keep restarting."
                      type: string
                    namespace:
                      description: "The namespace of that target, if it is known."
                      type: string
                    passed:
                      description: Targets whose last measurement has passed.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    waiting:
                      description: "Targets without a measurement that passes: there is none yet, no data, an error, or a failure within `failureLimit`."
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - cluster
                  - failed
                  - message
                  - name
                  - passed
                  - waiting
                  type: object
                type: array
              closed:
                description: Targets whose update or uninstall waits for a window.
                format: uint32
                minimum: 0.0
                type: integer
              conditions:
                description: "`Ready`, and whichever is true of `Reconciling`, `ReconcileSucceeded`, `ReconcileFailed`, `Deleting` and `DeleteFailed`. An App may add `Drifted` and `PersistentDrift`, and any kind `RemovalHeld`."
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: "lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable."
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: "observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance."
                      format: int64
                      type: integer
                    reason:
                      description: "reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty."
                      type: string
                    status:
                      description: "status of the condition, one of True, False, Unknown."
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              drifted:
                description: "Targets whose App has the condition `Drifted` or `PersistentDrift`."
                format: uint32
                minimum: 0.0
                type: integer
              failed:
                default: 0
                description: "Targets that have failed, other than by being unreachable."
                format: uint32
                minimum: 0.0
                type: integer
              failures:
                description: The first ten failed or unreachable targets.
                items:
                  description: A failed or unreachable target.
                  properties:
                    app:
                      description: "The App, where one exists."
                      type: string
                    cluster:
                      description: "The cluster: its Cluster's or Secret's name, or `hub`."
                      type: string
                    message:
                      description: "The cause, as a short message. The App's status has the whole message."
                      type: string
                    namespace:
                      description: "The namespace on the cluster, if it is known."
                      type: string
                    reason:
                      description: "The cause, as a stable CamelCase reason."
                      type: string
                  required:
                  - cluster
                  - message
                  - reason
                  type: object
                type: array
              friendlyDescription:
                description: The state in one line.
                type: string
              history:
                description: "The revisions that are kept, oldest first."
                items:
                  description: A stored revision.
                  properties:
                    number:
                      description: "The number, for `rollback.to`."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    outcome:
                      description: "`Pending`, `Healthy` or `Failed`."
                      enum:
                      - Pending
                      - Healthy
                      - Failed
                      type: string
                    source:
                      description: "The commits, digests or versions that the revision's sources resolved to."
                      type: string
                    time:
                      description: When the revision was rendered.
                      format: date-time
                      type: string
                  required:
                  - number
                  - outcome
                  - source
                  - time
                  type: object
                type: array
              nextWindow:
                description: "When the first of their windows opens, if that is known."
                format: date-time
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              observedSync:
                description: "The last value of the annotation `hubcap.dev/sync` for which the sources of every target have been checked."
                type: string
              paused:
                default: 0
                description: "Targets that are paused, or pinned by hand."
                format: uint32
                minimum: 0.0
                type: integer
              pending:
                default: 0
                description: "Targets that are being deployed or uninstalled, or that wait for the rollout to reach them."
                format: uint32
                minimum: 0.0
                type: integer
              pendingApproval:
                description: "The token of a stage or removal that awaits approval. `hubcap approve`, or the annotation `hubcap.dev/approve: TOKEN`, approves only that stage or removal."
                type: string
              pendingRemoval:
                description: "For an instance's AppSet, the removals that wait until its AppDefinition allows them."
                properties:
                  action:
                    description: What would be done.
                    type: string
                  id:
                    description: "Identifies this removal among the App's removals."
                    type: string
                required:
                - action
                - id
                type: object
              ready:
                default: 0
                description: Targets whose App is ready with the current template.
                format: uint32
                minimum: 0.0
                type: integer
              resolving:
                description: "The sources are being checked, so there may be a newer revision in a moment."
                type: boolean
              rollout:
                description: "The progress of the rollout, under `rollout` or `rollback.to`."
                properties:
                  phase:
                    description: "`Progressing`, `Soaking`, `AwaitingApproval`, `Paused`, `RollingBack`, `RolledBack`, `Pinned` or `Complete`."
                    enum:
                    - Progressing
                    - Soaking
                    - AwaitingApproval
                    - Paused
                    - RollingBack
                    - RolledBack
                    - Pinned
                    - Complete
                    type: string
                  revision:
                    description: The revision that is being rolled out.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  soakUntil:
                    description: "When the stage's soak ends."
                    format: date-time
                    type: string
                  stage:
                    description: "The current stage, while the rollout is under way."
                    type: string
                required:
                - phase
                - revision
                type: object
              stages:
                description: "The counts of each stage that has targets, under `rollout`."
                items:
                  description: Counts over the targets of one stage of a rollout.
                  properties:
                    closed:
                      description: Targets whose update waits for a window.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    cover:
                      description: "For a stage with `cover`, how many of the matching targets its own targets stand for."
                      type: string
                    failed:
                      description: "Targets that have failed, other than by being unreachable."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    name:
                      description: "The stage's name."
                      type: string
                    pending:
                      description: "Targets that are being updated, or that wait for the rollout to reach them."
                      format: uint32
                      minimum: 0.0
                      type: integer
                    ready:
                      description: Targets that are ready with the revision that is being rolled out.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    targets:
                      description: How many targets the stage has.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    unreachable:
                      description: Targets whose cluster cannot be reached.
                      format: uint32
                      minimum: 0.0
                      type: integer
                  required:
                  - failed
                  - name
                  - pending
                  - ready
                  - targets
                  - unreachable
                  type: object
                type: array
              targets:
                default: 0
                description: "How many targets there are: clusters times namespaces times variants."
                format: uint32
                minimum: 0.0
                type: integer
              unreachable:
                default: 0
                description: Targets whose cluster cannot be reached.
                format: uint32
                minimum: 0.0
                type: integer
              updated:
                default: 0
                description: "Targets that have the current template applied, ready or not."
                format: uint32
                minimum: 0.0
                type: integer
              usefulErrorMessage:
                description: "The current error, if there is one. A set's error is cut to 1,500 characters."
                type: string
              warnings:
                description: "What the user should know although nothing has failed, such as data that targets keep."
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: AppSet
        type: object
    served: true
    storage: true
    subresources:
      status: {}
