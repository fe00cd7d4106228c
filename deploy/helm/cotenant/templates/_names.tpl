{{- define "cotenant.name" -}}
{{- $name := contains "cotenant" .Release.Name | ternary .Release.Name (print .Release.Name "-cotenant") -}}
{{- $name | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{- define "cotenant.selector" -}}
app.kubernetes.io/name: cotenant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "cotenant.labels" -}}
{{ include "cotenant.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The port of a `listen`. */}}
{{- define "cotenant.port" -}}
{{- splitList ":" . | last -}}
{{- end }}
