{{- if .Values.podMonitor.enabled -}}
{{- $token := dig "tokens" "prometheus" "token_file" nil .Values.config.admin | required "podMonitor needs config.admin.tokens.prometheus, as in ci/cluster-values.yaml" -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "cotenant.name" . }}
  labels: {{- merge (include "cotenant.labels" . | fromYaml) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "cotenant.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: admin
      interval: {{ .Values.podMonitor.interval }}
      scheme: {{ .Values.config.admin.tls | empty | ternary "http" "https" }}
      authorization:
        credentials: { name: {{ quote $token.secret }}, key: {{ quote $token.key }} }
      {{- with .Values.podMonitor.tlsConfig }}
      tlsConfig: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
