---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    clusterctl.cluster.x-k8s.io: ""
    clusterctl.cluster.x-k8s.io/move-hierarchy: ""
  name: apps.hubcap.dev
spec:
  group: hubcap.dev
  names:
    categories:
    - hubcap
    kind: App
    plural: apps
    singular: app
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: ".status.conditions[?(@.type==\"Ready\")].status"
      name: Ready
      type: string
    - jsonPath: ".spec.cluster.kubeconfigSecretRef.name"
      name: Cluster
      type: string
    - jsonPath: ".status.friendlyDescription"
      name: Description
      type: string
    - jsonPath: ".status.deploy.startedAt"
      name: Since-Deploy
      type: date
    - jsonPath: ".metadata.creationTimestamp"
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: An App keeps one piece of software deployed in one namespace of one cluster.
        properties:
          spec:
            description: "What to fetch, how to template it, and where to deploy it."
            properties:
              canceled:
                description: "Like `paused`, but also stops a running deploy or uninstall, so it blocks deletion."
                type: boolean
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
                  namespace:
                    description: "The default namespace, which also holds the App's record. It is created if missing, and an uninstall leaves it. Default: the kubeconfig's namespace, else `default`."
                    pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
                    type: string
                  serviceAccountName:
                    description: "Act as this ServiceAccount of that namespace. The kubeconfig's user must be allowed to impersonate it."
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - kubeconfigSecretRef
                type: object
              context:
                description: Deploy to the cluster of each of these Secrets. This is shorthand for an AppSet of the same name. The App owns that AppSet and shows its status.
                items:
                  description: "Selects kubeconfig Secrets. The fields may be written inside `secretRef` or beside it."
                  properties:
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: "The same as `secretRef.matchLabels`."
                      type: object
                    name:
                      description: "The same as `secretRef.name`."
                      type: string
                    secretRef:
                      description: The Secrets.
                      nullable: true
                      properties:
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: The labels of the Secrets.
                          type: object
                        name:
                          description: "One Secret's name."
                          type: string
                        subPath:
                          description: "The key that holds the kubeconfig. Default: the first present of `value`, `value.yaml`, `kubeconfig`, `config` and `admin.conf`."
                          type: string
                      type: object
                    subPath:
                      description: "The same as `secretRef.subPath`."
                      type: string
                  type: object
                maxItems: 1000
                type: array
              defaultNamespace:
                description: "The namespace for objects that name none. Changing it does not move the App's record. Default: the namespace of the record."
                pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
                type: string
              deleteData:
                description: "Let a prune, replacement or uninstall delete data objects: PersistentVolumeClaims, PersistentVolumes, snapshots, and objects that own one. The claims that a StatefulSet has made stay even then. Default: data objects stay."
                type: boolean
              dependsOn:
                description: "Apps of this namespace that must be ready before this one deploys, and that are uninstalled after it."
                items:
                  description: "An object of the App's namespace."
                  properties:
                    name:
                      description: "The object's name."
                      maxLength: 253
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
                            pattern: "^/"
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
                    enum:
                    - Correct
                    - Warn
                    - Ignore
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
                          format: uint32
                          maximum: 1000000.0
                          minimum: 0.0
                          type: integer
                        forceHTTPBasicAuth:
                          description: "Send the username and password with the first request, for servers that do not ask for them."
                          type: boolean
                        lfsSkipSmudge:
                          description: "Leave Git LFS pointers as they are, instead of downloading the files."
                          type: boolean
                        ref:
                          description: "A branch, `origin/BRANCH`, a tag, a full name such as `refs/pull/1/head`, or a commit, whole or shortened. Wins over `refSelection`."
                          maxLength: 1024
                          type: string
                        refSelection:
                          description: Takes the highest tag that matches.
                          properties:
                            semver:
                              description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                              properties:
                                constraints:
                                  description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                  maxLength: 256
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
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        subPath:
                          description: "The folder of the repository to take. Default: all of it."
                          maxLength: 1024
                          type: string
                        url:
                          description: "The repository: `https://`, `http://`, `ssh://`, `git://` or `user@host:path`."
                          maxLength: 2048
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
                                  maxLength: 253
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
                      x-kubernetes-validations:
                      - message: set ref or refSelection
                        rule: "has(self.ref) || has(self.refSelection)"
                    helmChart:
                      description: A Helm chart from a chart repository or an OCI registry.
                      properties:
                        name:
                          description: "The chart's name in the repository."
                          maxLength: 253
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
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              type: object
                            url:
                              description: "`https://` or `http://` for a folder with an `index.yaml`, or `oci://` for a registry path that holds the chart."
                              maxLength: 2048
                              minLength: 1
                              type: string
                          required:
                          - url
                          type: object
                        sha256:
                          description: "The SHA-256 of the chart's archive in hexadecimal, or of its manifest in a registry. Other content is refused."
                          pattern: "^([0-9a-fA-F]{64})?$"
                          type: string
                        version:
                          description: "A version, or a range as Helm reads it, such as `^1.2` or `>=1.0 <3.0`. Default: the newest that is not a prerelease."
                          maxLength: 256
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
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        sha256:
                          description: "The download's SHA-256 in hexadecimal. Other content is refused, and the URL is not checked for change."
                          pattern: "^([0-9a-fA-F]{64})?$"
                          type: string
                        subPath:
                          description: "The folder of the archive to take. Default: all of it."
                          maxLength: 1024
                          type: string
                        url:
                          description: "A zip, tar or gzipped tar, which is unpacked, or any other file, which is named after the URL's last part."
                          maxLength: 4096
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
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        subPath:
                          description: "The folder of the image to take. Default: all of it."
                          maxLength: 1024
                          type: string
                        tagSelection:
                          description: "Takes the highest tag that matches. `url` must then have no tag or digest."
                          properties:
                            semver:
                              description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                              properties:
                                constraints:
                                  description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                  maxLength: 256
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
                          maxLength: 1024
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
                          maxLength: 1024
                          minLength: 1
                          type: string
                        secretRef:
                          description: "A Secret with `username` and `password`, `token`, `identity-token` or `.dockerconfigjson`, and optionally `hostname` and `ca.crt`."
                          properties:
                            name:
                              description: "The object's name."
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        subPath:
                          description: "The folder of the bundle to take. Default: all of it."
                          maxLength: 1024
                          type: string
                        tagSelection:
                          description: "Takes the highest tag that matches. `image` must then have no tag or digest."
                          properties:
                            semver:
                              description: "Takes the highest semantic version that matches. A leading `v` is allowed, and other names are skipped."
                              properties:
                                constraints:
                                  description: "Such as `>=1.2.0 <2.0.0`, `1.x` or `1.2.3 || 2.x`. Default: any version."
                                  maxLength: 256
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
                          maxLength: 1024
                          minLength: 1
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of image and url
                        rule: "has(self.image) != has(self.url)"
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
                                    maxLength: 1024
                                    type: string
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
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
                                    maxLength: 1024
                                    type: string
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                            type: object
                            x-kubernetes-validations:
                            - message: set exactly one of secretRef and configMapRef
                              rule: "has(self.secretRef) != has(self.configMapRef)"
                          maxItems: 64
                          type: array
                      type: object
                    path:
                      description: "The folder that receives the source's files. Default: the root if there is one entry, else the entry's position, counted from 0."
                      maxLength: 1024
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: "set exactly one of inline, git, http, image, imgpkgBundle and helmChart"
                    rule: "[has(self.inline), has(self.git), has(self.http), has(self.image), has(self.imgpkgBundle), has(self.helmChart)].exists_one(set, set)"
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
              instance:
                description: "Set by an AppDefinition. Expressions see it as the variable `instance`. Its content is never evaluated."
                type: object
                x-kubernetes-preserve-unknown-fields: true
              noopDelete:
                description: Deleting the App leaves its objects and its record on the target.
                type: boolean
              paused:
                description: "Start no new deploy and correct no drift. A running deploy finishes, and deletion still works."
                type: boolean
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
                    format: uint32
                    maximum: 50.0
                    minimum: 1.0
                    type: integer
                  onFailure:
                    description: "When a new revision fails, return to the last healthy one until the inputs change."
                    type: boolean
                  to:
                    description: "Deploy this stored revision and stop checking the sources. `status.history` lists the numbers."
                    format: uint32
                    minimum: 1.0
                    type: integer
                type: object
              serviceAccountName:
                description: "Deploy to the hub with only the rights of this ServiceAccount of the App's namespace. Default: `default`."
                maxLength: 253
                minLength: 1
                type: string
              syncPeriod:
                description: "How often the sources are checked for change. Default: 30s. At least 1s."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: "must be a duration such as 30s, 5m or 1h30m"
                  rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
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
                              maxLength: 253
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                              maxLength: 253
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                          type: boolean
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
                          maxLength: 53
                          minLength: 1
                          type: string
                        namespace:
                          description: "What the chart sees as `.Release.Namespace`. Default: the App's default namespace on the target."
                          pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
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
                                maxLength: 253
                                minLength: 1
                                type: string
                              secretRef:
                                description: "A Secret with the keys that a `fetch` entry for this URL would take."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              url:
                                description: The entry applies to this URL and to those below it.
                                maxLength: 2048
                                minLength: 1
                                type: string
                            required:
                            - url
                            type: object
                          maxItems: 32
                          type: array
                        storageNamespace:
                          description: "The namespace of the release's Secrets, as in Flux. Default: where the release was found, else the release's namespace."
                          pattern: "^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$"
                          type: string
                        storeRelease:
                          description: "Whether Helm's release Secrets are written, so that helm's commands show the App. Default: true if a release was taken over, else false."
                          type: boolean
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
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
                              maxLength: 253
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
                                    type: boolean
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
                                    format: uint32
                                    minimum: 0.0
                                    type: integer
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
                          type: boolean
                        repositories:
                          description: "Credentials for remote bases, remote files and the repositories of `helmCharts`."
                          items:
                            description: A server that dependencies come from.
                            properties:
                              name:
                                description: "The name that a chart writes as `@NAME` or `alias:NAME` in place of the URL."
                                maxLength: 253
                                minLength: 1
                                type: string
                              secretRef:
                                description: "A Secret with the keys that a `fetch` entry for this URL would take."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              url:
                                description: The entry applies to this URL and to those below it.
                                maxLength: 2048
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
                                  maxLength: 253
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
                                  maxLength: 253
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
                          x-kubernetes-validations:
                          - message: aws needs exactly one of credentialsSecretRef and roleArn
                            rule: "has(self.credentialsSecretRef) != has(self.roleArn)"
                        azure:
                          description: "Decrypt with Azure Key Vault. The Secret has `AZURE_TENANT_ID`, `AZURE_CLIENT_ID` and `AZURE_CLIENT_SECRET`."
                          properties:
                            credentialsSecretRef:
                              description: The Secret that holds the credentials.
                              properties:
                                name:
                                  description: "The object's name."
                                  maxLength: 253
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
                                  maxLength: 253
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
                                  maxLength: 253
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
                                  maxLength: 253
                                  minLength: 1
                                  type: string
                              required:
                              - name
                              type: object
                          required:
                          - privateKeysSecretRef
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: "sops needs at least one of age, pgp, aws, azure and gcp"
                        rule: "has(self.age) || has(self.pgp) || has(self.aws) || has(self.azure) || has(self.gcp)"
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
                              maxLength: 253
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
                              maxLength: 253
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                      required:
                      - address
                      - key
                      type: object
                      x-kubernetes-validations:
                      - message: vault needs exactly one of tokenSecretRef and kubernetes
                        rule: "has(self.tokenSecretRef) != has(self.kubernetes)"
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
                          type: boolean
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
                                        maxLength: 1024
                                        type: string
                                      name:
                                        description: "The object's name."
                                        maxLength: 253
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
                                        maxLength: 1024
                                        type: string
                                      name:
                                        description: "The object's name."
                                        maxLength: 253
                                        minLength: 1
                                        type: string
                                    required:
                                    - name
                                    type: object
                                type: object
                                x-kubernetes-validations:
                                - message: set exactly one of secretRef and configMapRef
                                  rule: "has(self.secretRef) != has(self.configMapRef)"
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
                          type: boolean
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
                                    maxLength: 253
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
                                      x-kubernetes-validations:
                                      - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                                        rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                                type: boolean
                              path:
                                description: "A fetched values file. In a step, `-` is the previous step's output."
                                type: string
                              rollout:
                                description: "How a change to some values reaches an AppSet's targets."
                                enum:
                                - Staged
                                - Immediate
                                type: string
                              secretRef:
                                description: "A Secret. Each key is a values file, in the order of their names."
                                properties:
                                  name:
                                    description: "The object's name."
                                    maxLength: 253
                                    minLength: 1
                                    type: string
                                required:
                                - name
                                type: object
                              targetPath:
                                description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                                type: string
                            type: object
                            x-kubernetes-validations:
                            - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                              rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                            - message: key needs secretRef or configMapRef
                              rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                            - message: "targetPath needs key, path or fileRef"
                              rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
                          maxItems: 64
                          type: array
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: "a step names exactly one of expand, ytt, helmTemplate, kustomize, cue, jsonnet, kbld, container, docker, sops, vault and forbid"
                    rule: "[has(self.expand), has(self.ytt), has(self.helmTemplate), has(self.kustomize), has(self.cue), has(self.jsonnet), has(self.kbld), has(self.container), has(self.docker), has(self.sops), has(self.vault), has(self.forbid)].exists_one(x, x)"
                maxItems: 16
                type: array
              timeout:
                description: "How long applying and becoming ready may take. Default: 5m."
                maxLength: 64
                type: string
                x-kubernetes-validations:
                - message: "must be a duration such as 30s, 5m or 1h30m"
                  rule: "self.matches('^([0-9]+([.][0-9]+)?(ns|us|µs|ms|s|m|h))+$')"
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
                          maxLength: 253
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
                            x-kubernetes-validations:
                            - message: "an item names exactly one of fieldPath, kubernetesVersion, kappControllerVersion and kubernetesAPIs"
                              rule: "[has(self.fieldPath), has(self.kubernetesVersion), has(self.kappControllerVersion), has(self.kubernetesAPIs)].exists_one(x, x)"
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
                      type: boolean
                    path:
                      description: "A fetched values file. In a step, `-` is the previous step's output."
                      type: string
                    rollout:
                      description: "How a change to some values reaches an AppSet's targets."
                      enum:
                      - Staged
                      - Immediate
                      type: string
                    secretRef:
                      description: "A Secret. Each key is a values file, in the order of their names."
                      properties:
                        name:
                          description: "The object's name."
                          maxLength: 253
                          minLength: 1
                          type: string
                      required:
                      - name
                      type: object
                    targetPath:
                      description: "Take the key or file as one string, and put it at this dotted path. `\\.` is a literal dot."
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: "an entry names exactly one of secretRef, configMapRef, path, fileRef and downwardAPI"
                    rule: "[has(self.secretRef), has(self.configMapRef), has(self.path), has(self.fileRef), has(self.downwardAPI)].exists_one(x, x)"
                  - message: key needs secretRef or configMapRef
                    rule: "!has(self.key) || has(self.secretRef) || has(self.configMapRef)"
                  - message: "targetPath needs key, path or fileRef"
                    rule: "!has(self.targetPath) || has(self.key) || has(self.path) || has(self.fileRef)"
                maxItems: 64
                type: array
              wait:
                description: "Whether the App waits for its objects to be ready before it is ready itself. Default: true."
                type: boolean
              windows:
                description: "When a new revision may begin. A first install, drift repair, an `Immediate` value, a rollback and a deletion never wait. Omitted: at any time."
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
            - fetch
            type: object
            x-kubernetes-validations:
            - message: "set cluster or serviceAccountName, not both; cluster.serviceAccountName acts as an account on the target"
              rule: "!(has(self.cluster) && has(self.serviceAccountName))"
            - message: context excludes cluster and serviceAccountName
              rule: "!has(self.context) || !(has(self.cluster) || has(self.serviceAccountName))"
            - message: syncPeriod must be at least 1s
              rule: "!has(self.syncPeriod) || duration(self.syncPeriod) >= duration('1s')"
          status:
            description: "What an App's last run did, and how its objects are now."
            properties:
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
              consecutiveReconcileFailures:
                description: How many attempts in a row have failed.
                format: uint32
                minimum: 0.0
                type: integer
              deploy:
                description: "The deploy stage, or the uninstall, if it ran."
                properties:
                  error:
                    description: Why the stage failed.
                    type: string
                  exitCode:
                    description: "0 for success, 1 for failure. Absent while a deploy is under way."
                    format: int32
                    type: integer
                  startedAt:
                    description: "When the work that gave this result began. For `template`, that is when the fetch began."
                    format: date-time
                    type: string
                  stdout:
                    description: "For `deploy`, what deploying the revision has changed. For `inspect`, the objects."
                    type: string
                  updatedAt:
                    description: When this result was produced.
                    format: date-time
                    type: string
                type: object
              fetch:
                description: "The fetch stage, if it ran."
                properties:
                  error:
                    description: Why the stage failed.
                    type: string
                  exitCode:
                    description: "0 for success, 1 for failure. Absent while a deploy is under way."
                    format: int32
                    type: integer
                  startedAt:
                    description: "When the work that gave this result began. For `template`, that is when the fetch began."
                    format: date-time
                    type: string
                  stdout:
                    description: "For `deploy`, what deploying the revision has changed. For `inspect`, the objects."
                    type: string
                  updatedAt:
                    description: When this result was produced.
                    format: date-time
                    type: string
                type: object
              friendlyDescription:
                description: The state in one line.
                type: string
              history:
                description: "The revisions that the target keeps, oldest first."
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
              inspect:
                description: The deployed objects and their state.
                properties:
                  error:
                    description: Why the stage failed.
                    type: string
                  exitCode:
                    description: "0 for success, 1 for failure. Absent while a deploy is under way."
                    format: int32
                    type: integer
                  startedAt:
                    description: "When the work that gave this result began. For `template`, that is when the fetch began."
                    format: date-time
                    type: string
                  stdout:
                    description: "For `deploy`, what deploying the revision has changed. For `inspect`, the objects."
                    type: string
                  updatedAt:
                    description: When this result was produced.
                    format: date-time
                    type: string
                type: object
              kept:
                description: "The objects that the App no longer renders and keeps to protect data, each with the reason. At most 20."
                items:
                  type: string
                type: array
              nextWindow:
                description: "While a change waits for a window, when the next one opens, if that is known."
                format: date-time
                type: string
              objectsDigest:
                description: "A digest of the names of the App's objects. Two Apps with the same digest deploy the same objects."
                type: string
              observedDigest:
                description: "For a generated App, the digest of the AppSet's output that this status describes."
                type: string
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              observedSync:
                description: "The last value of the annotation `hubcap.dev/sync` that has been handled: the sources were checked, or the App has failed or is held."
                type: string
              pendingApproval:
                description: "The token that approves a held change of CRDs or, for an App without an AppSet, its held prune or move."
                type: string
              pendingRemoval:
                description: "A prune, a move or a change of CRDs that is held. A generated App holds it until its AppSet allows it, and an instance's App until its AppDefinition does."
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
              revision:
                description: "The number of the revision that is deployed, or being deployed."
                format: uint32
                minimum: 0.0
                type: integer
              setRevision:
                description: "Under an AppSet's `rollout` or `rollback.to`, the revision of the AppSet that the target has, or has a part of."
                format: uint32
                minimum: 0.0
                type: integer
              shard:
                description: "Under `hubcap run --shards`, the shard that reconciles the App. If it is absent, the leader does."
                format: uint32
                minimum: 0.0
                type: integer
              sources:
                description: "What each `fetch` entry, and then each dependency of a chart or kustomization, resolved to: a commit, digest or version."
                items:
                  type: string
                type: array
              template:
                description: "The template stage, if it ran."
                properties:
                  error:
                    description: Why the stage failed.
                    type: string
                  exitCode:
                    description: "0 for success, 1 for failure. Absent while a deploy is under way."
                    format: int32
                    type: integer
                  startedAt:
                    description: "When the work that gave this result began. For `template`, that is when the fetch began."
                    format: date-time
                    type: string
                  stdout:
                    description: "For `deploy`, what deploying the revision has changed. For `inspect`, the objects."
                    type: string
                  updatedAt:
                    description: When this result was produced.
                    format: date-time
                    type: string
                type: object
              unpinnedImages:
                description: "The images of `kbld` steps that a generated App waits for its AppSet to pin. They are encrypted, because a reference may hold a secret value."
                type: string
              usefulErrorMessage:
                description: "The current error, if there is one. A set's error is cut to 1,500 characters."
                type: string
              warnings:
                description: What the user should know although nothing has failed.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: App
        type: object
    served: true
    storage: true
    subresources:
      status: {}
