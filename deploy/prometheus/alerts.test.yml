# Each rule fires once. The series beside the one that fires come close, and must stay quiet.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="pawl"}', values: 0x70}
      - {series: 'up{job="pawl-globex"}', values: 1x70}
      - {series: 'pawl_calls_in_doubt{tenant="a"}', values: 1x70}
      - {series: 'pawl_calls_in_doubt{tenant="b"}', values: 0x67 1x2}
      - {series: 'pawl_oldest_unsealed_event_age_seconds{tenant="a"}', values: 0+60x70}
      - {series: 'pawl_oldest_unsealed_event_age_seconds{tenant="b"}', values: 3x70}
      - {series: 'pawl_runs_finished_total{tenant="a", agent="bad", status="failed"}', values: 0+1x70}
      - {series: 'pawl_runs_finished_total{tenant="a", agent="bad", status="succeeded"}', values: 0+2x70}
      - {series: 'pawl_runs_finished_total{tenant="a", agent="busy", status="failed"}', values: 0+1x70}
      - {series: 'pawl_runs_finished_total{tenant="a", agent="busy", status="succeeded"}', values: 0+50x70}
      - {series: 'pawl_runs_finished_total{tenant="a", agent="rare", status="failed"}', values: 0x60 1x10}
      - {series: 'pawl_model_requests_total{tenant="a", model="bad", outcome="unavailable"}', values: 0+1x70}
      - {series: 'pawl_model_requests_total{tenant="a", model="bad", outcome="ok"}', values: 0+1x70}
      - {series: 'pawl_model_requests_total{tenant="a", model="good", outcome="ok"}', values: 0+1x70}
      - {series: 'pawl_tool_calls_total{tenant="a", tool="bad", outcome="failed"}', values: 0+2x70}
      - {series: 'pawl_tool_calls_total{tenant="a", tool="good", outcome="failed"}', values: 0+2x70}
      - {series: 'pawl_tool_calls_total{tenant="a", tool="good", outcome="ok"}', values: 0+9x70}
      - {series: 'pawl_decisions_total{tenant="a", agent="bad", decision="deny"}', values: 0+2x70}
      - {series: 'pawl_decisions_total{tenant="a", agent="busy", decision="allow"}', values: 0+9x70}
      - {series: 'pawl_open_alerts{tenant="a", agent="bad"}', values: 1x70}
      - {series: 'pawl_oldest_approval_age_seconds{tenant="a"}', values: 0+60x70}
      - {series: 'pawl_oldest_approval_age_seconds{tenant="b"}', values: 0+30x70}
      - {series: 'pawl_runs_unfinished{tenant="a", status="queued"}', values: 80x70}
      - {series: 'pawl_runs_unfinished{tenant="a", status="running"}', values: 80x70}
      - {series: 'pawl_switches{tenant="a", mode="kill"}', values: 1x70}
      - {series: 'pawl_switches{tenant="a", mode="supervise"}', values: 1x70}
      - {series: 'pawl_undelivered_notices{tenant="a", state="given_up"}', values: 1x70}
      - {series: 'pawl_undelivered_notices{tenant="a", state="due"}', values: 1x70}
      - {series: 'pawl_span_export_lag_seconds{tenant="a"}', values: 0+60x70}
      - {series: 'pawl_spans_dropped_total{tenant="a"}', values: 0x65 9x5}
    promql_expr_test:
      - expr: count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PawlDown", job="pawl"}', value: 1}
          - {labels: '{alertname="PawlCallInDoubt", tenant="a"}', value: 1}
          - {labels: '{alertname="PawlJournalNotSealed", tenant="a"}', value: 1}
          - {labels: '{alertname="PawlRunsFailing", tenant="a", agent="bad"}', value: 1}
          - {labels: '{alertname="PawlModelFailing", tenant="a", model="bad"}', value: 1}
          - {labels: '{alertname="PawlToolFailing", tenant="a", tool="bad"}', value: 1}
          - {labels: '{alertname="PawlManyDenials", tenant="a", agent="bad"}', value: 1}
          - {labels: '{alertname="PawlAgentChanged", tenant="a", agent="bad"}', value: 1}
          - {labels: '{alertname="PawlApprovalOverdue", tenant="a"}', value: 1}
          - {labels: '{alertname="PawlRunsQueued", tenant="a", status="queued"}', value: 1}
          - {labels: '{alertname="PawlSwitchLeftOn", tenant="a", mode="kill"}', value: 1}
          - {labels: '{alertname="PawlNoticesGivenUp", tenant="a", state="given_up"}', value: 1}
          - {labels: '{alertname="PawlSpansHeldUp", tenant="a"}', value: 1}
          - {labels: '{alertname="PawlSpansDropped", tenant="a"}', value: 1}
