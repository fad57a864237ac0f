# It scrapes a hub, evaluates the alert rules and the dashboard's queries, and answers the checks of rollouts.
channels:
  - conda-forge
dependencies:
  - prometheus=2.34.0
