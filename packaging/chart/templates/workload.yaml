{{- include "belay.checkState" . }}
{{- $hasVolume := .Values.persistence.enabled }}
{{- $isDaemon := eq .Values.mode "daemon" }}
{{- $secrets := .Values.existingSecrets }}
{{- $set := dict "GRACE" (printf "%ds" (max 1 (sub .Values.graceSeconds 5))) "LOG_FORMAT" "json" }}
{{- if $isDaemon }}
  {{- $_ := set $set "REPO" (required "set `repo` to the repository to watch" .Values.repo) }}
  {{- if $secrets.token }}{{ $_ = set $set "GIT_TOKEN_FILE" "/etc/belay/token/token" }}{{ end }}
  {{- if $secrets.ssh }}{{ $_ = merge $set (dict "SSH_KEY" "/etc/belay/ssh/ssh-privatekey" "SSH_KNOWN_HOSTS" "/etc/belay/ssh/known_hosts") }}{{ end }}
  {{- if $secrets.tls }}{{ $_ = merge $set (dict "TLS_CERT" "/etc/belay/tls/tls.crt" "TLS_KEY" "/etc/belay/tls/tls.key") }}{{ end }}
  {{- if $secrets.adminToken }}{{ $_ = set $set "ADMIN_TOKEN_FILE" "/etc/belay/admintoken/token" }}{{ end }}
  {{- with .Values.record.url }}{{ $_ = set $set "RECORD" . }}{{ end }}
  {{- with .Values.record.branch }}{{ $_ = set $set "RECORD_BRANCH" . }}{{ end }}
  {{- with .Values.record.user }}{{ $_ = set $set "RECORD_USER" . }}{{ end }}
  {{- if $secrets.recordToken }}{{ $_ = set $set "RECORD_TOKEN_FILE" "/etc/belay/recordtoken/token" }}{{ end }}
  {{- /* Where the source has known hosts too, `merge` keeps those. */}}
  {{- if $secrets.recordSsh }}{{ $_ = merge $set (dict "RECORD_SSH_KEY" "/etc/belay/recordssh/ssh-privatekey" "SSH_KNOWN_HOSTS" "/etc/belay/recordssh/known_hosts") }}{{ end }}
{{- else }}
  {{- $_ := required "set `existingSecrets.token` to a Secret with the delegate's token" $secrets.token }}
  {{- $_ = set $set "SERVER" (required "set `delegate.server` to the daemon's address" .Values.delegate.server) }}
  {{- $_ = merge $set (dict "TOKEN_FILE" "/etc/belay/token/token" "DELEGATE_TAGS" (join "," .Values.delegate.tags)) }}
  {{- if $secrets.tls }}{{ $_ = set $set "CA_CERT" "/etc/belay/tls/ca.crt" }}{{ end }}
{{- end }}
{{- if $secrets.secrets }}{{ $_ := set $set "SECRETS_DIR" "/etc/belay/secrets" }}{{ end }}
{{- if $secrets.ageKey }}{{ $_ := set $set "AGE_KEY" "/etc/belay/agekey/age.key" }}{{ end }}
{{- with .Values.rbac.podNamespaces }}{{ $_ := set $set "POD_NAMESPACE" (first .) }}{{ end }}
{{- $image := printf "%s:%s" (required "set `image.repository` to where belay's image is" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- if and .Values.persistence.existingClaim (not $isDaemon) (gt (int .Values.delegate.replicas) 1) }}{{ fail "replicas cannot share `persistence.existingClaim`" }}{{ end }}
apiVersion: apps/v1
{{- /* A StatefulSet's pod is not replaced while its node is lost. A Deployment's is, and the record fences off the old one. */}}
kind: {{ $hasVolume | ternary "StatefulSet" "Deployment" }}
metadata:
  name: {{ include "belay.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "belay.labels" . | nindent 4 }}
spec:
  # A state has one daemon.
  replicas: {{ $isDaemon | ternary 1 .Values.delegate.replicas }}
  {{- if $hasVolume }}
  serviceName: {{ include "belay.name" . }}
  # So that an upgrade can replace a pod that never became ready.
  podManagementPolicy: Parallel
  {{- else }}
  # In an upgrade, the old daemon finishes its steps and writes the record before the new one reads it.
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "belay.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "belay.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "belay.name" . }}
      terminationGracePeriodSeconds: {{ .Values.graceSeconds }}
      # A Service named belay would otherwise set variables that start with BELAY_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Otherwise each start would open the state's files to the group.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      {{- $tolerations := .Values.tolerations }}
      {{- if not $hasVolume }}
      {{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
      {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" (int $.Values.failoverSeconds)) }}
      {{- end }}
      {{- end }}
      tolerations: {{- toYaml $tolerations | nindent 8 }}
      {{- if .Values.persistence.restore }}
      initContainers:
        - name: restore
          image: {{ $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [restore, --if-empty, "-"]
          stdin: true
          stdinOnce: true
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: state, mountPath: /var/lib/belay}, {name: tmp, mountPath: /tmp}]
      {{- end }}
      containers:
        - name: belay
          image: {{ $image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{- toYaml (prepend .Values.args ($isDaemon | ternary "serve" "delegate")) | nindent 12 }}
          env:
            {{- range $name, $value := $set }}
            - {name: BELAY_{{ $name }}, value: {{ quote $value }}}
            {{- end }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- if $isDaemon }}
          {{- $scheme := empty $secrets.tls | ternary "HTTP" "HTTPS" }}
          ports: [{name: api, containerPort: 7717}]
          startupProbe: {httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}, periodSeconds: 2, failureThreshold: 300}
          livenessProbe: {httpGet: {path: /healthz, port: api, scheme: {{ $scheme }}}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: api, scheme: {{ $scheme }}}, timeoutSeconds: 5, periodSeconds: 5}
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/belay}
            - {name: tmp, mountPath: /tmp}
            {{- range $purpose, $name := $secrets }}{{ if $name }}
            - {name: {{ lower $purpose }}, mountPath: /etc/belay/{{ lower $purpose }}, readOnly: true}
            {{- end }}{{ end }}
            {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $purpose, $name := $secrets }}{{ if $name }}
        - {name: {{ lower $purpose }}, secret: {secretName: {{ quote $name }}, defaultMode: 288}}
        {{- end }}{{ end }}
        {{- if not $hasVolume }}
        - {name: state, emptyDir: {}}
        {{- end }}
        {{- with .Values.persistence.existingClaim }}
        - {name: state, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
  {{- if and $hasVolume (not .Values.persistence.existingClaim) }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ .Values.persistence.size }}}}
  {{- end }}
