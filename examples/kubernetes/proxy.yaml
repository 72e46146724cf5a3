# A service with baton proxy in front of it, in each pod. The secret "baton" has the store's URL.
# The images are yours: see the Dockerfile for baton's.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 3
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
    spec:
      # Above --drain-delay, --drain and five seconds together.
      terminationGracePeriodSeconds: 45
      # As a sidecar, the service starts before the proxy and is stopped after it.
      initContainers:
        - name: shop
          image: example.com/shop:1
          restartPolicy: Always
          startupProbe:
            tcpSocket: {port: 3000}
      containers:
        - name: proxy
          image: example.com/baton:1
          args: [proxy, --listen, ":8080", --upstream, "http://127.0.0.1:3000", --caller, "header:Authorization", --metrics, ":9090", --log, "-"]
          env:
            - name: BATON_STORE
              valueFrom:
                secretKeyRef: {name: baton, key: store}
          ports:
            - containerPort: 8080
          # Neither probe asks the store: its outage must not take every pod out.
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: 9090}
            failureThreshold: 6
