# Three pods, of which one runs the scheduler while the others wait their turn.
# The image is yours, with the baton command copied into it: see the Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scheduler
spec:
  replicas: 3
  selector:
    matchLabels:
      app: scheduler
  template:
    metadata:
      labels:
        app: scheduler
    spec:
      serviceAccountName: baton
      containers:
        - name: scheduler
          image: example.com/shop:1
          env:
            - name: BATON_STORE
              value: k8s://
          command: [baton, run, scheduler, --, /app/scheduler]
