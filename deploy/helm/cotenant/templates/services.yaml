{{- $config := .Values.config -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cotenant.name" . }}
  labels: {{- include "cotenant.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "cotenant.selector" . | nindent 4 }}
  ports:
    - { name: redis, port: {{ include "cotenant.port" $config.listen }} }
    {{- $others := list (dig "tls" "listen" "" $config) }}
    {{- range $config.tenants }}
    {{- $others = append $others .listen }}
    {{- end }}
    {{- range compact $others }}
    - { name: redis-{{ include "cotenant.port" . }}, port: {{ include "cotenant.port" . }} }
    {{- end }}
---
# Apart from the tenants' Service, so that a load balancer for them does not expose it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "cotenant.name" . }}-admin
  labels: {{- include "cotenant.labels" . | nindent 4 }}
spec:
  clusterIP: None
  # The dashboard is needed most when no pool is up.
  publishNotReadyAddresses: true
  selector: {{- include "cotenant.selector" . | nindent 4 }}
  ports:
    - { name: admin, port: {{ include "cotenant.port" $config.admin.listen }} }
