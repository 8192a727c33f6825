# Plans on a pull request, and applies on merge. Copy it to .github/workflows/.
#
# It needs a runner that has `drover` and reaches the coordinator, and the secret DROVER_CREDENTIALS, which
# holds the file from `drover user add ci --role admin --ttl 1y`. Without --ttl it would end after 90 days,
# since the job cannot store a renewal. A plan needs an admin too, since it has each node's kubelet check
# the new flags. So whoever can push a branch can get root on every node, unless the secret is in
# environments that need a reviewer.
name: Nodes
on:
  pull_request:
    paths: [cluster.yaml]
  push:
    branches: [main]
    paths: [cluster.yaml]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  plan:
    if: github.event_name == 'pull_request' && !github.event.pull_request.head.repo.fork
    runs-on: self-hosted
    environment: nodes-plan
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - env:
          CREDENTIALS: ${{ secrets.DROVER_CREDENTIALS }}
        run: |
          export DROVER_CONFIG=$RUNNER_TEMP/drover.yaml
          (umask 077 && printenv CREDENTIALS >"$DROVER_CONFIG")
          drover plan -f cluster.yaml --all -o markdown | tee -a "$GITHUB_STEP_SUMMARY"

  apply:
    if: github.event_name == 'push'
    runs-on: self-hosted
    environment: nodes
    concurrency: nodes
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      # It fails if the change is rolled back, and refuses that spec until it is changed.
      - env:
          CREDENTIALS: ${{ secrets.DROVER_CREDENTIALS }}
        run: |
          export DROVER_CONFIG=$RUNNER_TEMP/drover.yaml
          (umask 077 && printenv CREDENTIALS >"$DROVER_CONFIG")
          drover apply -f cluster.yaml --yes
