# A CNI upgrade that cannot break the fleet. docs/guides/rollouts.md goes through it.
# The inline DaemonSet stands in for a CNI's own chart.
#
#   hubcap deploy -f examples/fleet/cni.yaml
#   hubcap deploy -f examples/fleet/cni.yaml --set version=1.17
#   hubcap approve appset/network
apiVersion: hubcap.dev/v1alpha1
kind: AppSet
metadata:
  name: network
spec:
  clusters:
    - secretSelector: {matchExpressions: [{key: env, operator: In, values: [dev, prod]}]}
  namespaces:
    names: [kube-system]
  values: {version: "1.16"}
  windows:
    - kind: Allow
      when: cluster.labels.env == 'prod'
      schedule: "0 2 * * SAT"
      duration: 4h
      timeZone: ${{ cluster.annotations['example.com/time-zone'] }}
  rollout:
    stages:
      - name: canary
        when: cluster.labels.env == 'dev'
        cover: [cluster.version, cluster.labels.region]
        maxConcurrent: 1
        soak: 10m
        checks:
          - name: drops
            prometheus:
              url: https://metrics.example.com
              query: max(cni_dropped_packets_ratio{cluster="${{ cluster.name }}"})
            pass: result < 0.01
      - {name: dev, when: "cluster.labels.env == 'dev'", optional: true, maxConcurrent: "25%"}
      - {name: prod, approval: true, maxConcurrent: "10%"}
    onFailure: Rollback
  template:
    spec:
      timeout: 15m
      fetch:
        - inline:
            paths:
              cni.yml: |
                apiVersion: apps/v1
                kind: DaemonSet
                metadata: {name: cni}
                spec:
                  selector: {matchLabels: {app: cni}}
                  template:
                    metadata: {labels: {app: cni}}
                    spec:
                      hostNetwork: true
                      tolerations: [{operator: Exists}]
                      containers: [{name: agent, image: "example.com/cni:${{ values.version }}"}]
