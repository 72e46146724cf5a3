# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a first loss and a later one both fire, and an old one does not
    interval: 1m
    input_series:
      - series: baton_losses_total{instance="web-1"}
        values: _x20 1x30 2x30
    alert_rule_test:
      - {alertname: BatonLockLost, eval_time: 15m}
      - alertname: BatonLockLost
        eval_time: 22m
        exp_alerts: &lost
          - exp_labels: {severity: warning, instance: web-1}
            exp_annotations: {summary: web-1 lost a lock while it was at work. Its log has the name and the cause.}
      - {alertname: BatonLockLost, eval_time: 45m}
      - {alertname: BatonLockLost, eval_time: 55m, exp_alerts: *lost}

  - name: an old hold fires, and neither a leader nor short holds do
    interval: 1m
    input_series:
      - {series: 'baton_lock_oldest_hold_seconds{group="deploy"}', values: 0+60x90}
      - {series: 'baton_lock_oldest_hold_seconds{group="leader"}', values: 0+60x90}
      - {series: 'baton_lock_oldest_hold_seconds{group="stock"}', values: 2x90}
    alert_rule_test:
      - {alertname: BatonHolderStuck, eval_time: 59m}
      - alertname: BatonHolderStuck
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, group: deploy}
            exp_annotations: {summary: A lock in deploy has been held for over an hour. Run baton status.}

  - name: a growing queue fires, and a steady or shrinking one does not
    interval: 1m
    input_series:
      - {series: 'baton_lock_longest_queue{group="builds"}', values: 0+1x40}
      - {series: 'baton_lock_longest_queue{group="steady"}', values: 50x40}
      - {series: 'baton_lock_longest_queue{group="shrinking"}', values: 90-1x40}
    alert_rule_test:
      - {alertname: BatonQueueGrowing, eval_time: 15m}
      - alertname: BatonQueueGrowing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, group: builds}
            exp_annotations: {summary: The queue of a lock in builds keeps growing. Run baton status.}

  - name: a job that missed a night fires, and one that ran does not
    interval: 4m
    input_series:
      - {series: 'baton_job_last_success_timestamp_seconds{name="report"}', values: 60x420}
      - {series: 'baton_job_last_success_timestamp_seconds{name="backup"}', values: 60x360 86460x60}
    alert_rule_test:
      - {alertname: BatonJobNotSucceeded, eval_time: 25h}
      - alertname: BatonJobNotSucceeded
        eval_time: 27h
        exp_alerts:
          - exp_labels: {severity: critical, name: report}
            exp_annotations: {summary: report has not succeeded for 26 hours. Run baton status with its name.}

  - name: an outage fires, and one failed scrape does not
    interval: 1m
    input_series:
      - {series: 'baton_store_up{instance="ops-1"}', values: 1 0 1 1 0 0 0 0}
    alert_rule_test:
      - {alertname: BatonStoreDown, eval_time: 1m}
      - alertname: BatonStoreDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, instance: ops-1}
            exp_annotations: {summary: ops-1 cannot read the store. Run baton doctor.}
