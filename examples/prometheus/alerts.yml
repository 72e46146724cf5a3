# Alerts for baton. docs/on-call.md says where each metric comes from, and what to do.
# The limits are a start: set them to what is normal for your locks and jobs.
groups:
  - name: baton
    rules:
      # The counter appears with the first loss, which increase() alone would miss.
      - alert: BatonLockLost
        expr: increase(baton_losses_total[10m]) > 0 or (baton_losses_total > 0 unless baton_losses_total offset 10m)
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} lost a lock while it was at work. Its log has the name and the cause."

      # A leader holds for as long as it lives, so its group is left out.
      - alert: BatonHolderStuck
        expr: baton_lock_oldest_hold_seconds{group!~".*leader.*"} > 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A lock in {{ $labels.group }} has been held for over an hour. Run baton status."

      - alert: BatonQueueGrowing
        expr: baton_lock_longest_queue > 10 and delta(baton_lock_longest_queue[10m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The queue of a lock in {{ $labels.group }} keeps growing. Run baton status."

      # This is for daily jobs. For another period, copy the rule and match on name.
      - alert: BatonJobNotSucceeded
        expr: time() - baton_job_last_success_timestamp_seconds > 26 * 3600
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.name }} has not succeeded for 26 hours. Run baton status with its name."

      # The three alerts above are blind meanwhile.
      - alert: BatonStoreDown
        expr: baton_store_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot read the store. Run baton doctor."
