apiVersion: v1
kind: ConfigMap
metadata:
  name: checkout
data:
  index.html: ${{ serviceVariables.GREETING }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      terminationGracePeriodSeconds: 2
      containers:
        - name: server
          image: ${{ artifacts.primary.image }}
          command: [httpd, -f, -p, "8080", -h, /pages]
          readinessProbe:
            httpGet: {path: /, port: 8080}
            periodSeconds: 2
          volumeMounts:
            - {name: pages, mountPath: /pages}
      volumes:
        - name: pages
          configMap: {name: checkout}
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
spec:
  selector: {app: checkout}
  ports:
    - {port: 80, targetPort: 8080}
