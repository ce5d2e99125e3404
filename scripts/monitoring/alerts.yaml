# Prometheus rules for nssup. docs/guides/alerts.md says how to load them, and what to do.
groups:
  - name: nssup
    rules:
      # Outlasts the supervisor by an hour, so that the alert for one that is down can name it.
      - record: instance:nssup_instance_info:last
        expr: >-
          nssup_instance_info
          or on (job, instance) topk by (job, instance) (1, last_over_time(nssup_instance_info[1h]))

      - alert: NssupDown
        expr: >-
          (up == 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            nssup of {{ $labels.driver }} on {{ or $labels.node $labels.instance }} does not answer.
          command: &status >-
            {{ if $labels.pod -}}
              kubectl exec -n {{ $labels.namespace }} {{ $labels.pod }}
              {{- with $labels.container }} -c {{ . }}{{ end }} -- /nssup/bundle/nssup status
            {{- else if $labels.allocation -}}
              nomad alloc exec -task plugin {{ $labels.allocation }} /alloc/nssup/nssup status
            {{- else if eq $labels.orchestrator "swarm" -}}
              docker plugin ls -q -f capability=csinode | xargs -n 1 nssup status --docker-plugin
            {{- else -}}
              nssup status --state-dir '{{ reReplaceAll "'" "'\\''" $labels.state_dir }}'
            {{- end }}
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupdown

      - alert: NssupPluginDown
        expr: >-
          (nssup_plugin_up == 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.driver }} on {{ or $labels.node $labels.instance }} is not ready.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupplugindown

      - alert: NssupPluginRestarting
        expr: >-
          (increase(nssup_plugin_restarts_total[15m]) > 3)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.driver }} on {{ or $labels.node $labels.instance }} keeps exiting.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssuppluginrestarting

      - alert: NssupNotRegistered
        expr: >-
          (nssup_registered == 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            kubelet has not registered {{ $labels.driver }} on {{ or $labels.node $labels.instance }}.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupnotregistered

      - alert: NssupStateDiskFailing
        expr: >-
          (nssup_checkpoint_writable == 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The state disk of {{ $labels.driver }} on {{ or $labels.node $labels.instance }}
            takes no writes, so new volumes are refused.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupstatediskfailing

      - alert: NssupVolumeUnhealthy
        expr: >-
          (nssup_volumes_needing_attention > 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            Volumes of {{ $labels.driver }} on {{ or $labels.node $labels.instance }}
            that need attention: {{ $value }}.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupvolumeunhealthy

      - alert: NssupCallsFailing
        expr: >-
          (sum without (code) (rate(nssup_calls_total{method=~"Node.*(tage|ublish)Volume", code!="OK"}[10m])) > 0
          unless sum without (code) (rate(nssup_calls_total{code="OK"}[10m])) > 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Every {{ $labels.method }} to {{ $labels.driver }} on {{ or $labels.node $labels.instance }}
            fails.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupcallsfailing

      - alert: NssupOwnershipPending
        expr: >-
          (nssup_ownership_pending > 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Targets of {{ $labels.driver }} on {{ or $labels.node $labels.instance }}
            that still wait for their ownership: {{ $value }}.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupownershippending

      # A loss usually comes with a new nssup, whose counter may never be scraped at 0.
      - alert: NssupFilesLost
        expr: >-
          (increase(nssup_keeper_failed_files_total[1h]) > 0
          or nssup_kept_targets_with_failed_files > 0)
          * on (job, instance) group_left (driver, orchestrator, state_dir, allocation)
          instance:nssup_instance_info:last
        labels: {severity: warning}
        annotations:
          summary: >-
            Open files in volumes of {{ $labels.driver }} on {{ or $labels.node $labels.instance }}
            have not outlived their FUSE daemon, and may have lost data.
          command: *status
          runbook_url: >-
            {{ or $externalLabels.nssup_docs "file:///usr/share/doc/nssup/docs" }}/guides/alerts.md#nssupfileslost
