# docs/guides/operations.md says how to install, upgrade and size the hub, and docs/guides/security.md what its rights mean.

image:
  # The repository that holds the image of a release, of the Dockerfile or of scripts/image.
  repository: hubcap
  # Default: the chart's appVersion.
  tag: ""
  # sha256:…, which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# One replica is the leader, and the others stand by.
replicas: 2
# Above 1, the target clusters are split into this many shards, and every replica works.
shards: 1

# Serve only these namespaces, through a Role in each. Empty: all of them, through a ClusterRole.
namespaces: []
# Serve only the resources whose annotation hubcap.dev/class has this value.
class: ""
# Namespaces whose resources may use the kubeconfigs of all others. This always takes a ClusterRole.
adminNamespaces: []
# Also serve the kinds of kappctrl.k14s.io, whose CRDs `hubcap crds --kappctrl` prints.
serveKappctrl: false
# On a node without Landlock, run git, helm and the other tools although they can read the hub's token.
allowUnconfinedTools: false

appDefinitions:
  # The API groups of the kinds that AppDefinitions offer. With any, the hub may also write CRDs, through a ClusterRole.
  apiGroups: []

containerTemplates:
  # Patterns of the images that `container` steps may run, such as registry.example.com/engines/*. Empty: none.
  allowedImages: []
  # An image with a static /bin/busybox, which every served namespace can pull. Default: the hub's own.
  busyboxImage: ""

crds:
  # Install and upgrade the CRDs. They stay when the chart is uninstalled.
  install: true

userRoles:
  # Create the roles NAME-view and NAME-edit, for people.
  create: true
  # Add their rules to Kubernetes' view, edit and admin. Only ClusterRoles can do that.
  aggregate: true

# For sources and template steps. Any of these makes the chart write the Secret hubcap-config.
proxy:
  http: ""
  https: ""
  noProxy: ""
# PEM certificates to trust besides the usual ones.
caCerts: ""

log:
  # text or json.
  format: text
  # As RUST_LOG, such as hubcap=debug.
  filter: ""

# Further flags of `hubcap run`, and further variables, volumes and mounts of its container.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 2Gi}
# The memory that the hub and its tools may use together, such as 1536Mi. Default: the memory limit.
memoryBudget: ""
# The volume for cached sources and the tools' folders.
scratch:
  sizeLimit: 4Gi

podAnnotations: {}
podLabels: {}
podSecurityContext:
  runAsNonRoot: true
  # Set these two to null where the platform assigns users.
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# Default: replicas prefer different nodes.
affinity: {}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

monitoring:
  # These two need the Prometheus operator's CRDs. `labels` are what your Prometheus selects them by.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
