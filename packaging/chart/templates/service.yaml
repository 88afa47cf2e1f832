{{- if eq .Values.mode "daemon" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "belay.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "belay.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  # While the repository cannot be read, the dashboard says why, and delegates still report.
  # Without a volume there can be a second pod, on a lost node or fenced off, which must get no requests.
  publishNotReadyAddresses: {{ .Values.persistence.enabled }}
  selector: {{- include "belay.selector" . | nindent 4 }}
  ports: [{name: api, port: {{ .Values.service.port }}, targetPort: api}]
{{- end }}
