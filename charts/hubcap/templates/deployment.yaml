{{- $args := list "run" "--listen=:8080" (print "--log-format=" .Values.log.format) }}
{{- range $flag, $values := dict "namespace" .Values.namespaces "admin-namespace" .Values.adminNamespaces "allow-image" .Values.containerTemplates.allowedImages "class" (compact (list .Values.class)) }}
{{- range $values }}
{{- $args = printf "--%s=%s" $flag . | append $args }}
{{- end }}
{{- end }}
{{- if .Values.containerTemplates.allowedImages }}
{{- $args = .Values.containerTemplates.busyboxImage | default (include "hubcap.image" .) | print "--busybox-image=" | append $args }}
{{- end }}
{{- if gt (int .Values.shards) 1 }}
{{- $args = printf "--shards=%d" (int .Values.shards) | append $args }}
{{- end }}
{{- with .Values.memoryBudget }}
{{- $args = print "--memory-budget=" . | append $args }}
{{- end }}
{{- if .Values.serveKappctrl }}
{{- $args = append $args "--serve-kappctrl" }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "hubcap.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "hubcap.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "hubcap.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "hubcap.name" . }}
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: hubcap
          image: {{ include "hubcap.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            {{- concat $args .Values.extraArgs | toYaml | nindent 12 }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with .Values.log.filter }}
            - name: RUST_LOG
              value: {{ quote . }}
            {{- end }}
            {{- if .Values.allowUnconfinedTools }}
            - name: HUBCAP_ALLOW_UNCONFINED_TOOLS
              value: "true"
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: scratch
          emptyDir:
            {{- toYaml .Values.scratch | nindent 12 }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "hubcap.selector" $ | nindent 20 }}
        {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
