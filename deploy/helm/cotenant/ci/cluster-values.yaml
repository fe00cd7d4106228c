# A Redis cluster, with TLS on every side, a tenant in the file, and Prometheus.
image:
  repository: registry.example.com/cotenant
config:
  tls:
    cert_file: { secret: cotenant-tls, key: tls.crt }
    key_file: { secret: cotenant-tls, key: tls.key }
  admin:
    tls:
      cert_file: { secret: cotenant-tls, key: tls.crt }
      key_file: { secret: cotenant-tls, key: tls.key }
    tokens:
      prometheus:
        role: read-only
        token_file: { secret: cotenant, key: prometheus-token }
  pools:
    main:
      cluster: ["redis-cluster.redis.svc:6379"]
      password_file: { secret: redis, key: password }
      tls_ca_file: { secret: redis, key: ca.crt }
      # The nodes announce their pods' addresses, which no certificate names.
      tls_server_name: redis-cluster.redis.svc
  tenants:
    acme:
      password_file: { secret: tenants, key: acme }
      listen: 0.0.0.0:6381
      placement: spread
      max_keys: 20000000
      ttl_rules:
        - { pattern: "session:*", default_ttl: 30m }
podMonitor:
  enabled: true
  tlsConfig:
    serverName: cotenant-admin
    ca:
      secret: { name: cotenant-tls, key: ca.crt }
