apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "belay.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "belay.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.serviceAccountAnnotations | nindent 4 }}

{{- $read := list "get" "list" "watch" }}
{{- $write := concat $read (list "create" "patch" "update" "delete") }}
{{- $name := include "belay.wideName" . }}

{{- /* Health is judged from pods, their logs and events. A StatefulSet's stuck pod is deleted in a rollback. */}}
{{- $deploy := list
  (dict "apiGroups" (list "") "resources" (list "pods") "verbs" (append $read "delete"))
  (dict "apiGroups" (list "") "resources" (list "pods/log" "events") "verbs" $read)
  (dict "apiGroups" (list "apps") "resources" (list "replicasets" "controllerrevisions") "verbs" $read)
}}
{{- range $group, $resources := .Values.rbac.resources }}
{{- $deploy = append $deploy (dict "apiGroups" (list $group) "resources" $resources "verbs" $write) }}
{{- end }}
{{- range .Values.rbac.namespaces }}
{{- include "belay.grant" (dict "root" $ "kind" "Role" "name" $name "namespace" . "rules" $deploy) }}
{{- end }}

{{- $own := list "get" "create" "patch" "delete" }}
{{- $pods := list
  (dict "apiGroups" (list "") "resources" (list "pods" "secrets") "verbs" $own)
  (dict "apiGroups" (list "batch") "resources" (list "jobs") "verbs" $own)
  (dict "apiGroups" (list "") "resources" (list "pods/exec") "verbs" (list "get" "create"))
  (dict "apiGroups" (list "") "resources" (list "pods/log") "verbs" (list "get"))
}}
{{- range .Values.rbac.podNamespaces }}
{{- include "belay.grant" (dict "root" $ "kind" "Role" "name" (print $name ".pods") "namespace" . "rules" $pods) }}
{{- end }}

{{- with .Values.rbac.clusterRules }}
{{- include "belay.grant" (dict "root" $ "kind" "ClusterRole" "name" $name "rules" .) }}
{{- end }}
