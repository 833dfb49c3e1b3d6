apiVersion: v1
kind: Service
metadata:
  name: {{ include "warrenmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warrenmq.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "warrenmq.selector" . | nindent 4 }}
  ports:
    {{- range $name, $port := include "warrenmq.clientPorts" . | fromYaml }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ include "warrenmq.name" . }}-nodes
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "warrenmq.labels" . | nindent 4 }}
    app.kubernetes.io/component: nodes
spec:
  clusterIP: None
  # No pod is ready before it has found the others.
  publishNotReadyAddresses: true
  selector: {{- include "warrenmq.selector" . | nindent 4 }}
  ports:
    - {name: cluster, port: 25672, appProtocol: tcp}
    - {name: etcd, port: 25772, appProtocol: tcp}
    - {name: metrics, port: 15692}
