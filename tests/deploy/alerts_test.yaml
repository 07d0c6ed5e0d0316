# For `promtool test rules`. In each test, board "bad" must alert and board "good" must not.
rule_files: [../../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="neonrpc", instance="bad"}', values: 1 1 0 0 0 0}
      - {series: 'up{job="neonrpc", instance="good"}', values: 1 1 1 1 0 1}
    alert_rule_test:
      - alertname: NeonrpcBoardDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: neonrpc, instance: bad}
            exp_annotations: {summary: bad does not answer}

  - interval: 1m
    input_series:
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="bad", kernel="model", phase="total", le="0.1"}', values: 0+95x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="bad", kernel="model", phase="total", le="1"}', values: 0+100x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="bad", kernel="model", phase="total", le="+Inf"}', values: 0+100x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="good", kernel="model", phase="total", le="0.1"}', values: 0+100x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="good", kernel="model", phase="total", le="+Inf"}', values: 0+100x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="good", kernel="load", phase="total", le="1"}', values: 0+0x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="good", kernel="load", phase="total", le="+Inf"}', values: 0+1x12}
    alert_rule_test:
      - alertname: NeonrpcSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, kernel: model}
            exp_annotations: {summary: p99 of model on bad is over 250 ms}

  - interval: 1m
    input_series:
      - {series: 'neonrpc_requests_total{instance="bad", code="OK"}', values: 0+90x12}
      - {series: 'neonrpc_requests_total{instance="bad", code="RESOURCE_EXHAUSTED"}', values: 0+10x12}
      - {series: 'neonrpc_requests_total{instance="good", code="OK"}', values: 0+99x12}
      - {series: 'neonrpc_requests_total{instance="good", code="INVALID_ARGUMENT"}', values: 0+1x12}
    alert_rule_test:
      - alertname: NeonrpcErrors
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Over 5% of the calls to bad fail}

  - interval: 1m
    input_series:
      - {series: 'neonrpc_throttled{instance="bad", reason="under_voltage"}', values: 0 0 1 0 0}
      - {series: 'neonrpc_throttled{instance="good", reason="under_voltage"}', values: 0 0 0 0 0}
    alert_rule_test:
      - alertname: NeonrpcThrottled
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: under_voltage}
            exp_annotations: {summary: "bad is slowed down: under_voltage"}
