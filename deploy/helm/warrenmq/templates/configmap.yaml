apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "warrenmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warrenmq.labels" . | nindent 4 }}
data:
  rabbitmq.conf: |
    {{- include "warrenmq.settings" . | nindent 4 }}
  formation.conf: |
    {{- include "warrenmq.formation" . | nindent 4 }}
  extra.conf: {{ .Values.extraConfig | toJson }}
  enabled_plugins: {{ include "warrenmq.plugins" . | quote }}
  hooks.py: |
    {{- .Files.Get "files/hooks.py" | nindent 4 }}
