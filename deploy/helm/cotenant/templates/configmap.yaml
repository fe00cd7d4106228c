apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "cotenant.name" . }}
  labels: {{- include "cotenant.labels" . | nindent 4 }}
data:
  cotenant.toml: |
    {{- include "cotenant.file" (dict "root" . "secrets" dict) | nindent 4 }}
