{{/* What the hub does in each namespace that it serves. */}}
{{- define "hubcap.rules.served" }}
# Watch them, hold them with a finalizer, and keep those that an AppSet, a `context` or an instance stands for.
- apiGroups: [hubcap.dev]
  resources: [apps, appsets]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [hubcap.dev]
  resources: [secretsets]
  verbs: [list, watch, patch]
- apiGroups: [hubcap.dev]
  resources: [apps/status, appsets/status, secretsets/status]
  verbs: [patch]
# Some clusters demand this of whoever makes an AppSet the owner of an App.
- apiGroups: [hubcap.dev]
  resources: [appsets/finalizers]
  verbs: [update]
# Show the state of each connection.
- apiGroups: [hubcap.dev]
  resources: [clusterconnections]
  verbs: [list, watch, create, patch, delete]
# Read kubeconfigs, credentials and values. Store the ledgers and revisions of sets, and the copies that those refer to.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create, update, delete]
# The same, and give a resource the dependent that shows a deletion with `--cascade=orphan`.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [get, list, watch, create, delete]
# Deploy to the hub cluster as an App's account, and hold that account with a finalizer meanwhile.
- apiGroups: [""]
  resources: [serviceaccounts]
  verbs: [get, list, watch, patch, impersonate]
# Log in to Vault and AWS as an App's account.
- apiGroups: [""]
  resources: [serviceaccounts/token]
  verbs: [create]
# Say what has happened.
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# See that a namespace is being deleted, so as not to block that. In a Role this covers its own namespace only.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get]
# See a hub that has another namespace of its own, and show this one to it, by a copy of its Lease.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create, update]
# Follow Cluster API's Clusters, for `clusterSelector`.
- apiGroups: [cluster.x-k8s.io]
  resources: [clusters]
  verbs: [list, watch]
{{- with .Values.appDefinitions.apiGroups }}
# Serve the instances of AppDefinitions, and write their status.
- apiGroups: {{ toJson . }}
  resources: ["*"]
  verbs: [get, list, watch, patch]
{{- end }}
{{- if .Values.serveKappctrl }}
# Serve kapp-controller's manifests.
- apiGroups: [kappctrl.k14s.io]
  resources: [apps, appsets]
  verbs: [get, list, watch, patch]
- apiGroups: [kappctrl.k14s.io]
  resources: [apps/status, appsets/status]
  verbs: [patch]
{{- end }}
{{- if .Values.containerTemplates.allowedImages }}
# Run `container` steps. A WebSocket counts as `get`, and from Kubernetes 1.35 also as `create`.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, create, delete]
- apiGroups: [""]
  resources: [pods/exec]
  verbs: [get, create]
{{- end }}
{{- end }}

{{/* What it does outside any namespace. A hub of some namespaces has none of it unless asked. */}}
{{- define "hubcap.rules.cluster" }}
{{- if not .Values.namespaces }}
# See that a deletion is older than its CRD, so as to uninstall nothing for it.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get]
{{- end }}
{{- if or (not .Values.namespaces) .Values.appDefinitions.apiGroups }}
# Watch AppDefinitions, hold them with a finalizer, and say how they fare.
- apiGroups: [hubcap.dev]
  resources: [appdefinitions]
  verbs: [get, list, watch, patch]
- apiGroups: [hubcap.dev]
  resources: [appdefinitions/status]
  verbs: [patch]
{{- if .Values.serveKappctrl }}
# Keep an AppDefinition for each of kapp-controller's.
- apiGroups: [hubcap.dev]
  resources: [appdefinitions]
  verbs: [create, delete]
- apiGroups: [kappctrl.k14s.io]
  resources: [appdefinitions]
  verbs: [get, list, watch, patch]
- apiGroups: [kappctrl.k14s.io]
  resources: [appdefinitions/status]
  verbs: [patch]
{{- end }}
{{- end }}
{{- with .Values.appDefinitions.apiGroups }}
# Keep the CRD of each AppDefinition, and look at every instance before changing or deleting it.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  verbs: [get, list, watch, create, update, delete]
- apiGroups: {{ toJson . }}
  resources: ["*"]
  verbs: [list]
{{- end }}
{{- if .Values.adminNamespaces }}
# Match `namespaceSelector` against the hub's namespaces.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{/* What it does in its own namespace. */}}
{{- define "hubcap.rules.own" }}
# Elect the leader, and share out shards.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create, update, delete]
# Make and read the sealing key, and follow the Secret hubcap-config.
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch, create]
{{- end }}

{{- define "hubcap.rules.view" }}
- apiGroups: [hubcap.dev]
  resources: [apps, appsets, secretsets, clusterconnections]
  verbs: [get, list, watch]
{{- end }}

{{/* Status, ClusterConnections and AppDefinitions are not a tenant's to write. */}}
{{- define "hubcap.rules.edit" }}
{{- include "hubcap.rules.view" . }}
- apiGroups: [hubcap.dev]
  resources: [apps, appsets, secretsets]
  verbs: [create, update, patch, delete, deletecollection]
{{- end }}

{{/* Takes what hubcap.metadata does, and `rules`. Without a namespace it is a ClusterRole. */}}
{{- define "hubcap.role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not .namespace }}Cluster{{ end }}Role
{{ include "hubcap.metadata" . }}
rules:
  {{- trim .rules | nindent 2 }}
{{- end }}

{{/* The same, bound to the hub. */}}
{{- define "hubcap.grant" }}
{{- include "hubcap.role" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not .namespace }}Cluster{{ end }}RoleBinding
{{ include "hubcap.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ if not .namespace }}Cluster{{ end }}Role
  name: {{ include "hubcap.name" .root }}{{ .suffix }}
subjects:
  - kind: ServiceAccount
    name: {{ include "hubcap.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}
