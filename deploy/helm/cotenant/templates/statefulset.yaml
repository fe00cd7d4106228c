{{- $name := include "cotenant.name" . }}
{{- $secrets := dict }}
{{- $file := include "cotenant.file" (dict "root" . "secrets" $secrets) }}
{{- $scheme := .Values.config.admin.tls | empty | ternary "HTTP" "HTTPS" -}}
# A StatefulSet, because each gateway keeps a copy of the state on a volume of its own.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "cotenant.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-admin
  # They start together, and are replaced one at a time.
  podManagementPolicy: Parallel
  updateStrategy: { type: RollingUpdate }
  minReadySeconds: 5
  selector:
    matchLabels: {{- include "cotenant.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "cotenant.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum $file)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.termination.gracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- with .Values.spreadOver }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "cotenant.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: gateway
          image: "{{ required "image.repository is empty: build deploy/Dockerfile, push it, and name it here" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --log-format, json, --log-level, {{ .Values.logLevel | quote }}]
          env:
            - { name: COTENANT_CONFIG, value: /etc/cotenant/cotenant.toml }
          ports:
            - { name: redis, containerPort: {{ include "cotenant.port" .Values.config.listen }} }
            - { name: admin, containerPort: {{ include "cotenant.port" .Values.config.admin.listen }} }
          startupProbe:
            httpGet: { path: /healthz, port: admin, scheme: {{ $scheme }} }
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: 60
          # It asks no server, so an outage of Redis restarts nothing. A stuck thread is reported after 5 s.
          livenessProbe:
            httpGet: { path: /healthz, port: admin, scheme: {{ $scheme }} }
            periodSeconds: 10
            timeoutSeconds: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin, scheme: {{ $scheme }} }
            periodSeconds: 3
            timeoutSeconds: 2
          lifecycle:
            # SIGTERM closes the port at once, which is sooner than the Service stops using it.
            preStop:
              exec:
                command: [sleep, {{ .Values.termination.delaySeconds | quote }}]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/cotenant, readOnly: true }
            - { name: state, mountPath: {{ .Values.config.state_dir | quote }} }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: config
          projected:
            defaultMode: 288 # 0440
            sources:
              - configMap: { name: {{ $name }} }
              {{- range $secret, $keys := $secrets }}
              - secret:
                  name: {{ quote $secret }}
                  items:
                    {{- range $keys }}
                    - { key: {{ quote . }}, path: "secrets/{{ $secret }}/{{ . }}" }
                    {{- end }}
              {{- end }}
        - { name: tmp, emptyDir: {} }
  {{- if not .Values.persistence.enabled }}
        - { name: state, emptyDir: {} }
  {{- else }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.persistence.size }} }
  {{- end }}
