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

  - interval: 1m
    input_series:
      - {series: 'neonrpc_model_duration_seconds_bucket{instance="bad", model="detector", phase="total", le="0.1"}', values: 0+0x12}
      - {series: 'neonrpc_model_duration_seconds_bucket{instance="bad", model="detector", phase="total", le="1"}', values: 0+5x12}
      - {series: 'neonrpc_model_duration_seconds_bucket{instance="bad", model="detector", phase="total", le="+Inf"}', values: 0+5x12}
      - {series: 'neonrpc_model_duration_seconds_bucket{instance="bad", model="voice", phase="total", le="0.1"}', values: 0+9000x12}
      - {series: 'neonrpc_model_duration_seconds_bucket{instance="bad", model="voice", phase="total", le="+Inf"}', values: 0+9000x12}
      - {series: 'neonrpc_model_requests_total{instance="bad", model="detector", code="OK"}', values: 0+5x12}
      - {series: 'neonrpc_requests_total{instance="bad", kernel="model", code="OK"}', values: 0+5x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="bad", kernel="model", phase="total", le="1"}', values: 0+5x12}
      - {series: 'neonrpc_request_duration_seconds_bucket{instance="bad", kernel="model", phase="total", le="+Inf"}', values: 0+5x12}
    alert_rule_test:
      - alertname: NeonrpcSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: detector}
            exp_annotations: {summary: p99 of detector on bad is over 250 ms}

  - interval: 1m
    input_series:
      - {series: 'neonrpc_temperature_celsius{instance="bad", zone="cpu"}', values: 70 82 86 86}
      - {series: 'neonrpc_temperature_celsius{instance="good", zone="cpu"}', values: 70 75 79 81}
      - {series: 'neonrpc_model_nonfinite_results_total{instance="bad", model="voice"}', values: 0 0 1 9}
      - {series: 'neonrpc_model_nonfinite_results_total{instance="good", model="voice"}', values: 0 0 0 0}
    alert_rule_test:
      - alertname: NeonrpcHot
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad is at 86 °C}
      - alertname: NeonrpcNotFinite
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: voice}
            exp_annotations: {summary: voice on bad gives NaNs or infinities}

  # "new" gave a NaN in its first call, and "restarted" in the first after a restart.
  - interval: 1m
    input_series:
      - {series: 'neonrpc_model_nonfinite_results_total{instance="new", model="voice"}', values: _x10 1x20}
      - {series: 'neonrpc_model_nonfinite_results_total{instance="restarted", model="voice"}', values: 1x30}
      - {series: 'process_start_time_seconds{instance="restarted"}', values: 5x9 600x20}
      - {series: 'neonrpc_model_nonfinite_results_total{instance="good", model="voice"}', values: 1x30}
      - {series: 'neonrpc_model_nonfinite_results_total{instance="good", model="new"}', values: _x10 0x20}
      - {series: 'process_start_time_seconds{instance="good"}', values: 5x30}
    alert_rule_test:
      - alertname: NeonrpcNotFinite
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: new, model: voice}
            exp_annotations: {summary: voice on new gives NaNs or infinities}
          - exp_labels: {severity: warning, instance: restarted, model: voice}
            exp_annotations: {summary: voice on restarted gives NaNs or infinities}
      - alertname: NeonrpcNotFinite
        eval_time: 20m
        exp_alerts: []

  # "good" is only in the middle of a copy.
  - interval: 1m
    input_series:
      - {series: 'neonrpc_model_file_failed{instance="bad", file="voice.neonrpc"}', values: _ 1 1 1 stale}
      - {series: 'neonrpc_model_file_failed{instance="good", file="voice.neonrpc"}', values: _ _ _ 1 stale}
    alert_rule_test:
      - alertname: NeonrpcModelFileFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, file: voice.neonrpc}
            exp_annotations: {summary: voice.neonrpc on bad failed to load; its live page says why}
      - alertname: NeonrpcModelFileFailed
        eval_time: 4m
        exp_alerts: []
