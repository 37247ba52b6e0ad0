# For `promtool test rules`.
rule_files: [../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: tokenwire_failed_requests_total{job="s", instance="a", process="scheduler", cause="encode"}
        values: 0+0x10 1+0x30
      - series: tokenwire_dropped_frames_total{job="s", instance="a", process="detokenizer", cause="decode"}
        values: 0+0x3 1+0x12 2+1x25
      - series: tokenwire_queued_bytes{job="s", instance="a", process="detokenizer"}
        values: 0 900000 0 0 900000+0x10
    alert_rule_test:
      - {alertname: TokenwireRequestsFail, eval_time: 10m}
      - alertname: TokenwireRequestsFail
        eval_time: 12m
        exp_alerts:
          - exp_labels: {job: s, instance: a, cause: encode, severity: warning}
            exp_annotations:
              summary: Requests fail in transport on a (encode)
              description: The server's log names the field, the class and the remedy.
      - {alertname: TokenwireRequestsFail, eval_time: 20m}

      - {alertname: TokenwireFramesDropped, eval_time: 15m} # one frame is no alarm
      - alertname: TokenwireFramesDropped
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: s, instance: a, cause: decode, severity: warning}
            exp_annotations:
              summary: Frames keep being dropped on a (decode)
              description: A peer is absent or of another release, or something sends junk to a socket.

      - {alertname: TokenwireQueueBacksUp, eval_time: 1m} # nor is a burst
      - alertname: TokenwireQueueBacksUp
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: s, instance: a, process: detokenizer, severity: critical}
            exp_annotations:
              summary: detokenizer on a has had a backlog for 2 minutes
              description: It does not keep up with its input, or, if it is a router, a peer is absent.
