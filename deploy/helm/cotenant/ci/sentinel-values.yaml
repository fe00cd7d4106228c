# Redis with Sentinel, as an operator runs it: one Service in front of the Sentinels.
image:
  repository: registry.example.com/cotenant
config:
  pools:
    main:
      sentinels: ["redis-sentinel.redis.svc:26379"]
      master: mymaster
      password_file: { secret: redis, key: password }
  tiers:
    standard:
      max_memory: 256mb
      max_ops: 5000
