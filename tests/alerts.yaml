# For `promtool test rules`: the example alerts fire when they should, and only then.
rule_files: [../docs/examples/serve/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a rollout that goes well, and a short outage, alert nobody
    interval: 1m
    input_series:
      - {series: 'up{job="muster-serve"}', values: 1 0x2 1x60}
      - {series: muster_token_available, values: 1 0x2 1x60}
      - {series: muster_files_valid, values: 1x60}
      - {series: 'muster_role_machines{role="web",state="ready"}', values: 3x60}
      - {series: 'muster_role_machines{role="web",state="failed"}', values: 0 1x4 0x60}
      - {series: 'muster_pending_machines{role="web"}', values: 3x9 2x9 1x9 0x30}
      - {series: 'muster_failed_changes{role="web"}', values: 0x60}
      - {series: 'muster_rollout_halted{role="web"}', values: 0x60}
      - {series: 'muster_node_change{instance="w1",state="draining"}', values: 1x9 0x60}
      - {series: 'muster_node_reason{instance="w1",reason="WaitingForConditions"}', values: 1x9 0x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: a service in trouble
    interval: 1m
    input_series:
      - {series: 'up{job="muster-serve"}', values: 0x20}
      - {series: 'up{job="another"}', values: 0x20}
      - {series: muster_token_available, values: 0x20}
      - {series: muster_files_valid, values: 0x20}
      - {series: 'muster_role_machines{role="web",state="silent"}', values: 2x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="MusterServeDown"}', value: 1}
          - {labels: '{alertname="MusterNoToken"}', value: 1}
          - {labels: '{alertname="MusterFilesBroken"}', value: 1}
          - {labels: '{alertname="MusterMachinesDown"}', value: 1}

  - name: a failed change alerts soon and once, and another halt late
    interval: 1m
    input_series:
      - {series: 'muster_failed_changes{role="web"}', values: 1x180}
      - {series: 'muster_rollout_halted{role="web"}', values: 1x180}
      - {series: 'muster_failed_changes{role="gpu"}', values: 0x180}
      - {series: 'muster_rollout_halted{role="gpu"}', values: 1x180}
    promql_expr_test:
      - expr: count by (alertname, role) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="MusterChangeFailed",role="web"}', value: 1}
      - expr: count by (alertname, role) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples:
          - {labels: '{alertname="MusterChangeFailed",role="web"}', value: 1}
          - {labels: '{alertname="MusterRolloutHalted",role="gpu"}', value: 1}

  - name: a node alerts unless it is paused or has left
    interval: 1m
    input_series:
      - {series: 'muster_node_ready{instance="broken"}', values: 0x40}
      - {series: 'muster_node_reason{instance="broken",reason="KubeletFailed"}', values: 1x40}
      - {series: 'muster_node_reason{instance="broken",reason="Paused"}', values: 0x40}
      - {series: 'muster_node_ready{instance="paused"}', values: 0x40}
      - {series: 'muster_node_reason{instance="paused",reason="Paused"}', values: 1x40}
      - {series: 'muster_node_ready{instance="left"}', values: 0x40}
      - {series: 'muster_node_reason{instance="left",reason="Left"}', values: 1x40}
      - {series: 'muster_node_ready{instance="waiting"}', values: 1x40}
      - {series: 'muster_node_reason{instance="waiting",reason="WaitingForConditions"}', values: 1x40}
      - {series: 'muster_node_change{instance="blocked",state="blocked"}', values: 1x40}
      - {series: 'muster_node_change{instance="held",state="held"}', values: 1x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="MusterNodeNotReady",instance="broken"}', value: 1}
          - {labels: '{alertname="MusterNodeWaitsForConditions",instance="waiting"}', value: 1}
          - {labels: '{alertname="MusterNodeChangeStuck",instance="blocked"}', value: 1}
