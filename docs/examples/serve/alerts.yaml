# Example alert rules for Prometheus. They expect two jobs:
#   muster-serve  the view-listen of the service; with replicas, of the one that the machines reach
#   muster-node   each node's status-listen
# Either group works without the other.
groups:
  - name: muster-serve
    rules:
      - alert: MusterServeDown
        expr: up{job="muster-serve"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The config service does not answer, so no machine can join through it"}
      - alert: MusterNoToken
        expr: muster_token_available == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The config service has no token to give; see `muster-agent fleet`"}
      - alert: MusterFilesBroken
        expr: muster_files_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "An edit is not in force; see `muster-agent serve --check`"}
      - alert: MusterMachinesDown
        expr: muster_role_machines{state=~"failed|silent"} > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} machines of the role '{{ $labels.role }}' are {{ $labels.state }}"}
      - alert: MusterMachinesRefused
        expr: muster_machines{state="refused"} > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} machines are not admitted; see `muster-agent fleet --state refused`"}
      - alert: MusterMachinesFlapping
        expr: muster_flapping_machines > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} machines of the role '{{ $labels.role }}' keep falling from ready"}
      - alert: MusterChangeFailed
        expr: muster_failed_changes > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "A change failed in the role '{{ $labels.role }}'; see `muster-agent fleet`"}
      # A rollout that was paused on purpose counts too, hence the long wait.
      - alert: MusterRolloutHalted
        expr: muster_rollout_halted == 1 unless muster_failed_changes > 0
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "The rollout to the role '{{ $labels.role }}' is halted; see `muster-agent fleet`"}
      - alert: MusterSettingsPending
        expr: muster_pending_machines > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "The role '{{ $labels.role }}' has had pending settings for a day"}
      - alert: MusterMachinesPaused
        expr: muster_paused_machines > 0
        for: 1d
        labels: {severity: info}
        annotations: {summary: "The role '{{ $labels.role }}' has had paused agents for a day"}

  - name: muster-node
    rules:
      - alert: MusterAgentDown
        expr: up{job="muster-node"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The agent on {{ $labels.instance }} does not answer"}
      - alert: MusterNodeNotReady
        expr: muster_node_ready == 0 unless ignoring (reason) muster_node_reason{reason=~"Left|Paused"} == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is not ready; see `muster-agent status`"}
      - alert: MusterNodeWaitsForConditions
        expr: muster_node_reason{reason="WaitingForConditions"} == 1
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} takes no pods, since its ready-when does not hold"}
      - alert: MusterNodeChangeStuck
        expr: muster_node_change{state=~"failed|blocked"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The change on {{ $labels.instance }} is {{ $labels.state }}; see `muster-agent status`"}
