groups:
  - name: neonrpc
    rules:
      - alert: NeonrpcBoardDown
        expr: up{job="neonrpc"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"

      # Set the threshold to your own deadline. Loads and benchmarks are slow by nature, and
      # models are watched one by one, so that a busy fast one hides no slow one.
      - alert: NeonrpcSlow
        expr: >
          histogram_quantile(0.99, sum by (instance, kernel, le)
          (rate(neonrpc_request_duration_seconds_bucket{phase="total", kernel!~"load|bench"}[5m]))) > 0.25
          unless (sum by (instance, kernel) (neonrpc_requests_total{kernel=~"model|stream"})
          and on (instance) neonrpc_model_requests_total)
          or histogram_quantile(0.99, sum by (instance, model, le)
          (rate(neonrpc_model_duration_seconds_bucket{phase="total"}[5m]))) > 0.25
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "p99 of {{ $labels.model }}{{ $labels.kernel }} on {{ $labels.instance }} is over 250 ms"

      - alert: NeonrpcErrors
        expr: >
          sum by (instance) (rate(neonrpc_requests_total{code!="OK"}[5m]))
          / sum by (instance) (rate(neonrpc_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the calls to {{ $labels.instance }} fail"

      # Throttling comes in bursts, which `for` would miss.
      - alert: NeonrpcThrottled
        expr: max_over_time(neonrpc_throttled[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is slowed down: {{ $labels.reason }}"

      # A Raspberry Pi starts to slow down at 80 °C. Jetsons take more: raise it for them.
      - alert: NeonrpcHot
        expr: max by (instance) (neonrpc_temperature_celsius) >= 80
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value }} °C"

      # A model's counter appears with its first call, so its first sample may be above zero, which
      # is no increase. After a restart it may even come back with the value that it had.
      - alert: NeonrpcNotFinite
        expr: >
          increase(neonrpc_model_nonfinite_results_total[5m]) > 0
          or (neonrpc_model_nonfinite_results_total > 0
          unless neonrpc_model_nonfinite_results_total offset 5m)
          or (neonrpc_model_nonfinite_results_total > 0
          and on (job, instance) changes(process_start_time_seconds[5m]) > 0)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} gives NaNs or infinities"

      # A file that is being copied fails until it is whole.
      - alert: NeonrpcModelFileFailed
        expr: neonrpc_model_file_failed == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} on {{ $labels.instance }} failed to load; its live page says why"
