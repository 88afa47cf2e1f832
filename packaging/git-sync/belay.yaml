# belay beside git-sync, which fetches the repository. belay pushes its record there itself, with a token that may write:
#   kubectl create secret generic belay-record --from-file token
# Change the three lines that say so, and apply this.
apiVersion: v1
kind: ServiceAccount
metadata: {name: belay}
---
# The namespace that this is applied to is the one that belay deploys to.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: belay}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: belay}]
---
apiVersion: v1
kind: Service
metadata: {name: belay}
spec:
  selector: {app.kubernetes.io/name: belay}
  ports: [{name: api, port: 7717}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: belay}
spec:
  serviceName: belay
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: belay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: belay}
    spec:
      serviceAccountName: belay
      enableServiceLinks: false
      securityContext:
        {runAsNonRoot: true, runAsUser: 65532, fsGroup: 65532, fsGroupChangePolicy: OnRootMismatch, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: git-sync
          image: registry.k8s.io/git-sync/git-sync:v4.4.0
          args:
            - --repo=https://git.example.com/shop/deploy.git # change this
            - --ref=main
            - --root=/git
            - --link=current
            - --period=10s
            # By default git-sync exits when a fetch fails, which takes the whole pod out of belay's Service.
            - --max-failures=-1
            # With all of the history, `self-approval: false` knows who wrote every change.
            - --depth=0
            # belay may still be reading a commit when the next one comes.
            - --stale-worktree-timeout=5m
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: git, mountPath: /git}]
        - name: belay
          image: registry.example.com/belay:0.2.0 # change this; the record needs the standard image
          env:
            - {name: BELAY_REPO, value: /git/current}
            - {name: BELAY_RECORD, value: "https://git.example.com/shop/deploy.git"} # change this
            - {name: BELAY_RECORD_TOKEN_FILE, value: /etc/belay/record/token}
            # The kubelet's probes come to the pod's address, so loopback would not do.
            - {name: BELAY_LISTEN, value: "0.0.0.0:7717"}
          livenessProbe: {httpGet: {path: /healthz, port: 7717}, initialDelaySeconds: 30, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: 7717}, periodSeconds: 5}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: git, mountPath: /git, readOnly: true}
            - {name: state, mountPath: /var/lib/belay}
            - {name: tmp, mountPath: /tmp}
            - {name: record, mountPath: /etc/belay/record, readOnly: true}
      volumes:
        - {name: git, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: record, secret: {secretName: belay-record, defaultMode: 288}}
  # If this volume is lost, belay rebuilds what is live from the record. Logs, past runs and its keys are only here.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 10Gi}}}
