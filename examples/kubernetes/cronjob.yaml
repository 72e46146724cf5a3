# A nightly job that never overlaps itself, nor a run that someone starts by hand.
# The image is yours, with the baton command copied into it: see the Dockerfile.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: report
spec:
  schedule: "0 3 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          serviceAccountName: baton
          restartPolicy: Never
          containers:
            - name: report
              image: example.com/shop:1
              env:
                - name: BATON_STORE
                  value: k8s://
              command: [baton, run, --wait, 10m, report, --, /app/report]
