# One Cloche server, with a volume for its cache and its saved sessions.
# docs/guides/container.md says how to use this, and how far it has been tried.
apiVersion: v1
kind: Service
metadata:
  name: cloche
spec:
  selector:
    app: cloche
  ports:
    - name: http
      port: 8092
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cloche
spec:
  serviceName: cloche
  replicas: 1  # A session lives on one server, and the Service would not send its calls there.
  selector:
    matchLabels:
      app: cloche
  template:
    metadata:
      labels:
        app: cloche
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 600  # For runs to finish, and sessions to be saved.
      containers:
        - name: cloche
          image: localhost/cloche:latest  # Replace this with the name in your registry.
          securityContext:
            privileged: true  # For writable cgroups and /dev/kvm. The server itself is not root.
            readOnlyRootFilesystem: true
          env:
            - name: CLOCHE_REQUIRE
              value: namespaces,cgroup
            - name: CLOCHE_API_KEY
              valueFrom:
                secretKeyRef:
                  name: cloche
                  key: api-key
          ports:
            - name: http
              containerPort: 8092
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 4
              memory: 8Gi
            limits:
              cpu: 4
              memory: 8Gi
          volumeMounts:
            - name: state
              mountPath: /var/lib/cloche
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 100Gi
