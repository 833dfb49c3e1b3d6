{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "warrenmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warrenmq.labels" . | nindent 4 }}
spec:
  # However large the cluster: a queue with three copies can spare only one.
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "warrenmq.selector" . | nindent 6 }}
{{- end }}
