{{- $auth := .Values.auth }}
{{- if $auth.existingSecret }}
{{- if or $auth.password $auth.cookie }}
{{- fail "auth.existingSecret takes the place of auth.password and auth.cookie: set one or the others" }}
{{- end }}
{{- else }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "warrenmq.name" .)).data | default dict }}
{{- if and $auth.cookie $kept.cookie (ne (b64enc $auth.cookie) $kept.cookie) }}
{{- fail "auth.cookie differs from the cluster's, and a restarted pod would be shut out: scale to 0, delete the Secret, and upgrade again" }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "warrenmq.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "warrenmq.labels" . | nindent 4 }}
  annotations:
    # The volumes outlast an uninstall, and the user in them has this password.
    helm.sh/resource-policy: keep
data:
  password: {{ $auth.password | b64enc | default $kept.password | default (randAlphaNum 32 | b64enc) | quote }}
  cookie: {{ $auth.cookie | b64enc | default $kept.cookie | default (randAlphaNum 48 | b64enc) | quote }}
{{- end }}
