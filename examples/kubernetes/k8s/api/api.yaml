apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Values.name }}
data:
  {{- toYaml .Values.pages | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Values.name }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {app: "{{ .Values.name }}"}
  template:
    metadata:
      labels: {app: "{{ .Values.name }}"}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: server
          image: {{ .Values.image | quote }}
          command: [httpd, -f, -p, "8080", -h, /pages]
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: pages, mountPath: /pages}
      volumes:
        - name: pages
          configMap: {name: "{{ .Values.name }}"}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.name }}
spec:
  selector: {app: "{{ .Values.name }}"}
  ports:
    - {port: 80, targetPort: 8080}
