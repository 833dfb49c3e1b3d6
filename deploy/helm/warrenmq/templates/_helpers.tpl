{{/* A pod's revision label adds 11 characters to it, and may have 63. */}}
{{- define "warrenmq.name" -}}
{{- $own := ternary .Release.Name (printf "%s-warrenmq" .Release.Name) (contains "warrenmq" .Release.Name) -}}
{{- .Values.fullnameOverride | default $own | trunc 52 | trimSuffix "-" -}}
{{- end }}

{{/* The domain in which each pod has a name that outlasts its address. */}}
{{- define "warrenmq.domain" -}}
{{ include "warrenmq.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "warrenmq.secret" -}}
{{ .Values.auth.existingSecret | default (include "warrenmq.name" .) }}
{{- end }}

{{- define "warrenmq.image" -}}
{{- $repository := required "image.repository must name an image built from WarrenMQ's Dockerfile" .Values.image.repository -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "warrenmq.selector" -}}
app.kubernetes.io/name: warrenmq
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "warrenmq.labels" -}}
{{ include "warrenmq.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "warrenmq.clientPorts" -}}
{{- if not .Values.tls.only }}
amqp: 5672
http: 15672
{{- end }}
{{- if .Values.tls.secretName }}
amqps: 5671
https: 15671
{{- end }}
{{- range $name, $port := .Values.extraPorts }}
{{ $name }}: {{ int $port }}
{{- end }}
{{- end }}

{{/* Takes the root context and the route's last part. */}}
{{- define "warrenmq.probe" -}}
{{- $values := (first .).Values -}}
httpGet:
  path: {{ $values.management.pathPrefix }}/api/health/{{ last . }}
  port: {{ ternary "https" "http" $values.tls.only }}
  scheme: {{ ternary "HTTPS" "HTTP" $values.tls.only }}
timeoutSeconds: 5
{{- end }}

{{- define "warrenmq.plugins" -}}
[{{ concat (list "rabbitmq_management" "rabbitmq_prometheus") .Values.extraPlugins | uniq | join "," }}].
{{- end }}

{{- define "warrenmq.settings" -}}
{{- $tls := .Values.tls -}}
{{- if and (or $tls.only $tls.verifyClients) (not $tls.secretName) }}
{{- fail "tls.only and tls.verifyClients need tls.secretName" }}
{{- end }}
{{- if regexMatch "(?m)^\\s*management\\.path_prefix\\b" .Values.extraConfig }}
{{- fail "set the value management.pathPrefix, not management.path_prefix in extraConfig: the probes must follow it" }}
{{- end -}}
cluster_name = {{ include "warrenmq.name" . }}.{{ .Release.Namespace }}
cores = {{ .Values.cores }}
queue_leader_locator = balanced
disk_free_limit.absolute = {{ .Values.persistence.diskFreeLimit }}
prometheus.tcp.port = 15692
{{- with .Values.management.pathPrefix }}
management.path_prefix = {{ . }}
{{- end }}
{{- if $tls.only }}
listeners.tcp = none
{{- else }}
listeners.tcp.default = 5672
management.tcp.port = 15672
{{- end }}
{{- if $tls.secretName }}
listeners.ssl.default = 5671
management.ssl.port = 15671
{{- range list "ssl_options" "management.ssl" }}
{{ . }}.certfile = /etc/warrenmq-tls/tls.crt
{{ . }}.keyfile = /etc/warrenmq-tls/tls.key
{{- end }}
{{- end }}
{{- if $tls.verifyClients }}
ssl_options.cacertfile = /etc/warrenmq-tls/ca.crt
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
{{- end }}
{{- if eq .Values.zone.source "nodeLabel" }}
include /run/warrenmq/zone.conf
{{- else if eq .Values.zone.source "podLabel" }}
node_tags.zone = $(POD_ZONE)
{{- end }}
{{- end }}

{{- define "warrenmq.formation" -}}
{{- $name := include "warrenmq.name" . -}}
{{- $domain := include "warrenmq.domain" . -}}
cluster_formation.peer_discovery_backend = {{ .Values.peerDiscovery }}
cluster_formation.target_cluster_size_hint = {{ int .Values.replicaCount }}
{{- if eq .Values.peerDiscovery "dns" }}
cluster_formation.dns.hostname = {{ $domain }}
{{- else if eq .Values.peerDiscovery "k8s" }}
cluster_formation.k8s.host = $(KUBERNETES_SERVICE_HOST)
cluster_formation.k8s.port = $(KUBERNETES_SERVICE_PORT)
cluster_formation.k8s.service_name = {{ $name }}-nodes
cluster_formation.k8s.address_type = hostname
cluster_formation.k8s.hostname_suffix = .{{ $domain }}
{{- else }}
{{- range until (int .Values.replicaCount) }}
cluster_formation.classic_config.nodes.{{ add1 . }} = rabbit@{{ $name }}-{{ . }}.{{ $domain }}
{{- end }}
{{- end }}
{{- end }}
