{{/*
The gateway's file. `.secrets` gets the keys that it refers to, by Secret.
Helm's own toToml would write 5000 as 5000.0, which is no whole number to the gateway.
*/}}
{{- define "cotenant.file" -}}
{{- $config := deepCopy .root.Values.config -}}
{{- if not $config.pools -}}
  {{- fail "config.pools is empty: name your Redis servers, as in ci/sentinel-values.yaml" -}}
{{- end -}}
{{- if not $config.admin.tenant_url -}}
  {{- $scheme := $config.tls | empty | ternary "redis" "rediss" -}}
  {{- $port := include "cotenant.port" (dig "tls" "listen" $config.listen $config) -}}
  {{- $host := printf "%s.%s.svc" (include "cotenant.name" .root) .root.Release.Namespace -}}
  {{- $_ := set $config.admin "tenant_url" (printf "%s://%s:%s" $scheme $host $port) -}}
{{- end -}}
{{- include "cotenant.section" (dict "path" list "value" $config "secrets" .secrets) | trim -}}
{{- end }}

{{/* A section's settings, and then the sections inside it. */}}
{{- define "cotenant.section" -}}
{{- $sections := dict -}}
{{- range $name, $value := .value -}}
  {{- if and (kindIs "map" $value) (not (and (hasSuffix "_file" $name) (hasKey $value "secret"))) -}}
    {{- $_ := set $sections $name $value -}}
  {{- else if not (kindIs "invalid" $value) -}}
    {{- print "\n" (include "cotenant.setting" (dict "name" $name "value" $value "secrets" $.secrets)) -}}
  {{- end -}}
{{- end -}}
{{- range $name, $value := $sections -}}
  {{- $path := append $.path (include "cotenant.key" $name) -}}
  {{- printf "\n\n[%s]" (join "." $path) -}}
  {{- include "cotenant.section" (dict "path" $path "value" $value "secrets" $.secrets) -}}
{{- end -}}
{{- end }}

{{- define "cotenant.key" -}}
{{- regexMatch "^[A-Za-z0-9_-]+$" . | ternary . (toJson .) -}}
{{- end }}

{{- define "cotenant.setting" -}}
{{- $isSecret := regexMatch "(password|^token|^webhook|jaas.config)$" .name -}}
{{- if or $isSecret (and (eq .name "url") (regexMatch "://[^/]*:[^/]*@" (toString .value))) -}}
  {{- fail (printf "`%s` would be in a ConfigMap in the clear: write %s_file: {secret: SECRET, key: KEY}" .name .name) -}}
{{- end -}}
{{- include "cotenant.key" .name }} = {{ include "cotenant.value" . -}}
{{- end }}

{{- define "cotenant.value" -}}
{{- $parts := list -}}
{{- if and (kindIs "map" .value) (hasSuffix "_file" .name) -}}
  {{- $secret := required (printf "`%s` needs a `secret`" .name) .value.secret | toString -}}
  {{- $key := required (printf "`%s` needs a `key`" .name) .value.key | toString -}}
  {{- $_ := set .secrets $secret (append (get .secrets $secret | default list) $key | uniq) -}}
  {{- printf "secrets/%s/%s" $secret $key | toJson -}}
{{- else if kindIs "map" .value -}}
  {{- range $name, $value := .value -}}
    {{- $parts = append $parts (include "cotenant.setting" (dict "name" $name "value" $value "secrets" $.secrets)) -}}
  {{- end -}}
  {{- printf "{ %s }" (join ", " $parts) -}}
{{- else if kindIs "slice" .value -}}
  {{- range .value -}}
    {{- $parts = append $parts (include "cotenant.value" (dict "name" "" "value" . "secrets" $.secrets)) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $parts) -}}
{{- else -}}
  {{- toJson .value -}}
{{- end -}}
{{- end }}
