# Prometheus rules for SGLang servers on tokenwire. docs/monitoring.md describes the metrics.
groups:
  - name: tokenwire
    rules:
      - alert: TokenwireRequestsFail
        expr: sum by (job, instance, cause) (increase(tokenwire_failed_requests_total[5m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Requests fail in transport on {{ $labels.instance }} ({{ $labels.cause }})"
          description: "The server's log names the field, the class and the remedy."

      - alert: TokenwireFramesDropped
        expr: sum by (job, instance, cause) (rate(tokenwire_dropped_frames_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Frames keep being dropped on {{ $labels.instance }} ({{ $labels.cause }})"
          description: "A peer is absent or of another release, or something sends junk to a socket."

      - alert: TokenwireQueueBacksUp
        expr: min_over_time(tokenwire_queued_bytes[2m]) > 256 * 1024
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has had a backlog for 2 minutes"
          description: "It does not keep up with its input, or, if it is a router, a peer is absent."

      # Each process is compared with the others of its server, so Prometheus's own clock plays no part.
      - alert: TokenwireProcessStalled
        expr: >
          max without (process) (tokenwire_heartbeat_timestamp_seconds)
          - ignoring (process) group_right () tokenwire_heartbeat_timestamp_seconds > 10
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.process }} on {{ $labels.instance }} has not run for 2 minutes"
          description: "It is stopped, or stuck in a call that holds Python's interpreter lock."

      - alert: TokenwirePartNotNative
        expr: tokenwire_native == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The part {{ $labels.part }} is not native on {{ $labels.instance }}"
          description: "The server works, but more slowly. Its log and `tokenwire top` give the reason."
