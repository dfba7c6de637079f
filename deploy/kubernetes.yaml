# Two replicas that share a Redis. Push the image, and put its name and your routes below. Write
# CI_KEY, PROMETHEUS_KEY, UPSTREAM_KEY and REDIS_URL to keys.env, and then run:
#
#     kubectl create secret generic deltawire --from-env-file keys.env
#     kubectl apply -f deploy/kubernetes.yaml
#
# After a change, run `kubectl rollout restart deployment/deltawire`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: deltawire
data:
  gateway.toml: |
    store_env = "REDIS_URL"

    [clients]
    ci = { key_env = "CI_KEY", requests_per_minute = 60, tokens_per_day = 5_000_000 }
    prometheus = { key_env = "PROMETHEUS_KEY", models = [], monitoring = true }

    [[routes]]
    model = "*"

    [[routes.upstreams]]
    url = "https://api.anthropic.com"
    protocol = "messages"
    key_env = "UPSTREAM_KEY"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: deltawire
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: deltawire }
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: deltawire }
    spec:
      automountServiceAccountToken: false
      # The service's variables would begin with DELTAWIRE_, as the gateway's own do.
      enableServiceLinks: false
      # This covers the sleep below, the drain of 30 s, and up to 9 s for the exit.
      terminationGracePeriodSeconds: 50
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: deltawire }
      containers:
        - name: gateway
          image: registry.example.com/deltawire:1 # built from deploy/Containerfile
          args: [--config, /etc/deltawire/gateway.toml]
          envFrom:
            - secretRef: { name: deltawire }
          ports:
            - { name: http, containerPort: 8080 }
          startupProbe:
            httpGet: { path: /health, port: http }
            periodSeconds: 1
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 2
          # A restart would not bring Redis back, so this does not ask /ready.
          livenessProbe:
            httpGet: { path: /health, port: http }
            timeoutSeconds: 5
          lifecycle:
            # The gateway stops listening on SIGTERM, so the service must drop the pod first.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 512Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: config, mountPath: /etc/deltawire, readOnly: true }
      volumes:
        - name: config
          configMap: { name: deltawire }
---
apiVersion: v1
kind: Service
metadata:
  name: deltawire
spec:
  selector: { app.kubernetes.io/name: deltawire }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: deltawire
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: deltawire }
