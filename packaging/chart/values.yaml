# `daemon`, or `delegate` for a worker that connects to a daemon elsewhere.
mode: daemon

image:
  # Required: where you have pushed an image from packaging/Containerfile.
  repository: ""
  # The default is the chart's version. Scripts, Helm, Kustomize, ssh and a record need the standard image.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The repository that a daemon watches.
repo: ""

# Where a daemon keeps its record of what is live. It may be the watched repository.
record:
  url: ""
  # The default is belay/record.
  branch: ""
  # The name that goes with the record's token.
  user: ""

delegate:
  # The daemon's address, and the tags that pipelines choose this delegate by.
  server: ""
  tags: []
  replicas: 1

# The names of Secrets in the release's namespace.
existingSecrets:
  # Has the key `token`: for a daemon, its https token for Git; for a delegate, its own token.
  token: ""
  # Has the keys `ssh-privatekey` and `known_hosts`, for a repository over ssh.
  ssh: ""
  # Each key is a secret that pipelines may read.
  secrets: ""
  # For a daemon, `tls.crt` and `tls.key` to serve TLS with. For a delegate, the `ca.crt` to trust.
  tls: ""
  # Has the key `age.key`. Delegates that share a tag need the same one.
  ageKey: ""
  # Has the key `token`: the admin's token, of 32 characters or more. By default the daemon makes one up.
  adminToken: ""
  # As `token` and `ssh`, if the record has a login of its own. With `ssh` too, that Secret's known_hosts serves both.
  recordToken: ""
  recordSsh: ""

# More flags for `belay serve` or `belay delegate`, and more variables as in a pod's spec. Each flag has a variable,
# such as BELAY_PATH, and only those reach a `belay doctor` in the pod.
args: []
env: []

persistence:
  # Without a volume, each new pod rebuilds its state from the record, on any node. Logs and past runs are lost.
  # That needs `record.url`, `existingSecrets.ageKey` and `existingSecrets.adminToken`.
  enabled: true
  size: 10Gi
  # The default is the cluster's.
  storageClass: ""
  # In place of a new claim; for one replica only.
  existingClaim: ""
  # With a volume that has no state, wait for a backup: kubectl attach -i -c restore belay-0 < belay.tar
  restore: false

service:
  type: ClusterIP
  port: 7717

rbac:
  # The namespaces that belay may deploy to. They must exist. With none, it may do nothing in this cluster.
  namespaces: []
  # What it may manage there. Add the kinds that your manifests have, such as roles, custom resources, or pods for
  # Helm's hooks and tests.
  resources:
    "": [configmaps, persistentvolumeclaims, secrets, serviceaccounts, services]
    apps: [daemonsets, deployments, deployments/scale, statefulsets, statefulsets/scale]
    autoscaling: [horizontalpodautoscalers]
    batch: [cronjobs, jobs]
    networking.k8s.io: [ingresses, networkpolicies]
    policy: [poddisruptionbudgets]
  # The namespaces in which it may run steps as pods. The first is the default.
  podNamespaces: []
  # Rules for the whole cluster, as in a ClusterRole.
  clusterRules: []

serviceAccountAnnotations: {}
resources:
  requests: {cpu: 20m, memory: 128Mi}
# How long running steps have to finish when the pod is deleted.
graceSeconds: 120
# Without a volume: how long a node may be lost before the pod is started on another.
failoverSeconds: 60
podAnnotations: {}
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []
