apiVersion: v2
name: cotenant
description: Gateways for many tenants, in front of Redis or Valkey servers that are managed elsewhere
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.25.0-0"
