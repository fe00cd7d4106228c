image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 3

# The gateway's file, with the same settings as in docs/configuration.md. A change replaces the pods.
# Give each secret or certificate as `NAME_file: {secret: SECRET, key: KEY}`. One in the clear is refused.
config:
  listen: 0.0.0.0:6380
  workers: 2
  state_dir: /var/lib/cotenant
  admin:
    listen: 0.0.0.0:9380
    token_file: { secret: cotenant, key: admin-token }
    # tenant_url is the Service's unless you give one.
  # Required. The files in ci/ have a Sentinel pool and a cluster.
  pools: {}

logLevel: info

# Each gateway's `state_dir`. Without it, placements, added tenants and revocations are lost if the
# state pool loses its data while no gateway runs.
persistence:
  enabled: true
  size: 2Gi
  storageClass: ""

# For tenants. It has a port for each `listen` in `config`, except the admin's.
service:
  type: ClusterIP
  annotations: {}

# The gateway stays near `total_buffer`, 320 MiB, plus its caches: see docs/sizing.md.
# A CPU limit would stall every tenant whenever it is reached.
resources:
  requests: { cpu: "2", memory: 512Mi }
  limits: { memory: 1Gi }

termination:
  # A pod goes on accepting for this long, while load balancers take it out.
  delaySeconds: 10
  # More than that delay and `limits.drain_timeout`, 20 s, together.
  gracePeriodSeconds: 40

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# For the Prometheus operator. It uses the token `config.admin.tokens.prometheus.token_file`.
podMonitor:
  enabled: false
  interval: 15s
  labels: {}
  tlsConfig: {}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
# The gateways are spread over each of these, as far as they can be.
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
