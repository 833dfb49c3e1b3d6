{{- define "warrenmq.monitoringMetadata" -}}
name: {{ include "warrenmq.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- merge (include "warrenmq.labels" . | fromYaml) .Values.metrics.labels | toYaml | nindent 2 }}
{{- end }}

{{/* A pod's address changes at each restart, and its series should not. */}}
{{- define "warrenmq.instanceLabel" -}}
sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
separator: /
targetLabel: instance
{{- end }}

{{- $monitor := .Values.metrics.serviceMonitor }}
{{- if $monitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "warrenmq.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "warrenmq.selector" . | nindent 6 }}
      app.kubernetes.io/component: nodes
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      relabelings:
        - {targetLabel: job, replacement: warrenmq}
        - {{- include "warrenmq.instanceLabel" . | nindent 10 }}
    {{- if $monitor.perQueue }}
    - port: metrics
      interval: {{ $monitor.interval }}
      path: /metrics/detailed
      params:
        family: [queue_coarse_metrics, queue_consumer_count]
      relabelings:
        - {targetLabel: job, replacement: warrenmq-queues}
        - {{- include "warrenmq.instanceLabel" . | nindent 10 }}
    {{- end }}
{{- end }}
{{- with .Values.metrics.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "warrenmq.monitoringMetadata" $ | nindent 2 }}
spec:
  groups: {{- required "metrics.rules must be the text of a Prometheus rule file" (fromYaml .).groups | toYaml | nindent 4 }}
{{- end }}
