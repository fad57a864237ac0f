# A Jsonnet function that takes the values and gives a list of objects.
#
#   hubcap deploy -f examples/template/jsonnet.yaml
apiVersion: hubcap.dev/v1alpha1
kind: App
metadata:
  name: jsonnet
spec:
  cluster:
    kubeconfigSecretRef:
      name: cluster-1
  values:
    teams: [red, blue]
  fetch:
    - inline:
        paths:
          main.jsonnet: |
            function(values) [
              {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'jsonnet-' + team}, data: {team: team}}
              for team in values.teams
            ]
  template:
    - jsonnet: {}
