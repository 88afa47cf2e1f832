{{/* Refuses values under which state would be lost without a word. */}}
{{- define "belay.checkState" }}
{{- $record := .Values.record }}
{{- $secrets := .Values.existingSecrets }}
{{- $persistence := .Values.persistence }}
{{- if and (ne .Values.mode "daemon") (or $record.url (not $persistence.enabled)) }}
  {{- fail "a delegate has no record, and needs its volume: leave out `record` and `persistence.enabled`" }}
{{- end }}
{{- if and (not $record.url) (or $record.branch $record.user $secrets.recordToken $secrets.recordSsh) }}
  {{- fail "set `record.url` to the repository that keeps the record" }}
{{- end }}

{{- if not $persistence.enabled }}
  {{- $_ := required "without a volume, set `record.url`: all state would be lost with the pod" $record.url }}
  {{- $_ = required "without a volume, set `existingSecrets.ageKey`: tokens and applied Secrets would be lost with the pod" $secrets.ageKey }}
  {{- $_ = required "without a volume, set `existingSecrets.adminToken`: each pod would have another admin token" $secrets.adminToken }}
  {{- if or $persistence.existingClaim $persistence.restore }}
    {{- fail "`persistence.existingClaim` and `persistence.restore` need `persistence.enabled`" }}
  {{- end }}
  {{- include "belay.checkRecordOutlivesPod" . }}
{{- end }}
{{- if eq .Values.mode "daemon" }}{{ include "belay.checkRecordHasState" . }}{{ end }}
{{- end }}

{{- define "belay.checkRecordOutlivesPod" }}
{{- $path := trimPrefix "file://" .Values.record.url }}
{{- if not (regexMatch "^[^/]+:" $path) }}
  {{- $lasting := dict }}
  {{- range .Values.extraVolumes }}
    {{- $_ := set $lasting .name (not (or (hasKey . "emptyDir") (hasKey . "ephemeral"))) }}
  {{- end }}
  {{- $isMounted := false }}
  {{- range .Values.extraVolumeMounts }}
    {{- if and (get $lasting .name) (hasPrefix (print (clean .mountPath) "/") (print (clean $path) "/")) }}{{ $isMounted = true }}{{ end }}
  {{- end }}
  {{- if not $isMounted }}
    {{- fail "`record.url` is a folder that would be lost with the pod: give a URL, or mount a lasting volume there" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The daemon that an upgrade replaces must have been writing to the record that the next one starts from. */}}
{{- define "belay.checkRecordHasState" }}
{{- $record := .Values.record }}
{{- $losingState := .Values.persistence.enabled | ternary (list "Deployment") (list "StatefulSet" "Deployment") }}
{{- range $kind := $losingState }}
  {{- with lookup "apps/v1" $kind $.Release.Namespace (include "belay.name" $) }}
    {{- $old := dict }}
    {{- range (first .spec.template.spec.containers).env }}{{ $_ := set $old .name .value }}{{ end }}
    {{- $isSameBranch := eq (get $old "BELAY_RECORD_BRANCH" | default "belay/record") ($record.branch | default "belay/record") }}
    {{- if not (and (eq (get $old "BELAY_RECORD") $record.url) $isSameBranch (get $old "BELAY_AGE_KEY")) }}
      {{- if eq $kind "StatefulSet" }}
        {{- fail "the state is only on the volume: first upgrade with `record` and `existingSecrets.ageKey`, and drop the volume once the record is written" }}
      {{- else }}
        {{- fail "the state is only in the old record: keep `record` as it is; or push its branch to the new place, then uninstall this release and install it again" }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
