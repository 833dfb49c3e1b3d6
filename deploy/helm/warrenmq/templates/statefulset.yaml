{{- $name := include "warrenmq.name" . }}
{{- $readsNode := eq .Values.zone.source "nodeLabel" }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warrenmq.labels" . | nindent 4 }}
spec:
  replicas: {{ int .Values.replicaCount }}
  serviceName: {{ $name }}-nodes
  podManagementPolicy: {{ .Values.podManagementPolicy }}
  selector:
    matchLabels: {{- include "warrenmq.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "warrenmq.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Without the list of nodes, so that scaling restarts no pod.
        checksum/config: {{ list (include "warrenmq.settings" .) (include "warrenmq.plugins" .) .Values.extraConfig | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service named "rabbitmq" would otherwise fill the environment with RABBITMQ_ variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $key, $rule := dict .Values.zone.label .Values.spread.zones "kubernetes.io/hostname" .Values.spread.machines }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $rule }}
          labelSelector:
            matchLabels: {{- include "warrenmq.selector" $ | nindent 14 }}
        {{- end }}
      {{- if $readsNode }}
      initContainers:
        - name: zone
          image: {{ include "warrenmq.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [python, /etc/rabbitmq/hooks.py, zone, $(NODE_NAME), {{ .Values.zone.label | quote }}, /run/warrenmq/zone.conf]
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/rabbitmq, readOnly: true}
            - {name: run, mountPath: /run/warrenmq}
      {{- end }}
      containers:
        - name: warrenmq
          image: {{ include "warrenmq.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [warrenmq, server]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if eq .Values.zone.source "podLabel" }}
            - name: POD_ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['{{ .Values.zone.label }}']"}}
            {{- end }}
            - name: RABBITMQ_NODENAME
              value: rabbit@$(POD_NAME).{{ include "warrenmq.domain" . }}
            - name: RABBITMQ_MNESIA_DIR
              value: /var/lib/warrenmq/data
            - name: RABBITMQ_DEFAULT_USER
              value: {{ .Values.auth.username | replace "$" "$$" | quote }}
            - name: RABBITMQ_DEFAULT_PASS
              valueFrom: {secretKeyRef: {name: {{ include "warrenmq.secret" . | quote }}, key: password}}
            - name: RABBITMQ_ERLANG_COOKIE
              valueFrom: {secretKeyRef: {name: {{ include "warrenmq.secret" . | quote }}, key: cookie}}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := include "warrenmq.clientPorts" . | fromYaml }}
            - {name: {{ $port }}, containerPort: {{ $number }}}
            {{- end }}
            - {name: metrics, containerPort: 15692}
            - {name: cluster, containerPort: 25672}
            - {name: etcd, containerPort: 25772}
          startupProbe:
            {{- include "warrenmq.probe" (list . "live") | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            {{- include "warrenmq.probe" (list . "live") | nindent 12 }}
            periodSeconds: 10
            failureThreshold: 6
          readinessProbe:
            {{- /* In order, the first pod would wait for a majority, and the second for the first. */}}
            {{- include "warrenmq.probe" (list . (ternary "ready" "live" (eq .Values.podManagementPolicy "Parallel"))) | nindent 12 }}
            periodSeconds: 3
            failureThreshold: 3
          lifecycle:
            preStop:
              exec:
                command: [python, /etc/rabbitmq/hooks.py, stop, {{ $name }}, {{ int .Values.terminationGracePeriodSeconds | quote }}]
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.containerSecurityContext | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/warrenmq}
            - {name: config, mountPath: /etc/rabbitmq, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $readsNode }}
            - {name: run, mountPath: /run/warrenmq, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/warrenmq-tls, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
            items:
              - {key: rabbitmq.conf, path: rabbitmq.conf}
              - {key: formation.conf, path: conf.d/10-formation.conf}
              - {key: extra.conf, path: conf.d/90-extra.conf}
              - {key: enabled_plugins, path: enabled_plugins}
              - {key: hooks.py, path: hooks.py}
        - {name: tmp, emptyDir: {}}
        {{- if $readsNode }}
        - {name: run, emptyDir: {}}
        {{- end }}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
