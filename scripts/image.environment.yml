# What the image holds besides hubcap, ytt, jsonnet and BusyBox. The versions are those that `hubcap version` calls pinned.
channels:
  - conda-forge
dependencies:
  - cue=0.16.1
  - git=2.56.0
  - gnupg=2.5.18
  - go-sops=3.13.1
  - kubernetes-helm=3.19.0
  - kustomize=5.8.1
  - openssh=10.5p1
  - tini=0.19.0
