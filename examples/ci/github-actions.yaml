# Plans on a pull request. After the merge it plans again, and applies exactly that plan once a reviewer has approved it.
# Copy it to .github/workflows/.
#
# It needs a runner that has `drover` and reaches the coordinator, and two secrets. Each holds the file that its command
# writes. Without --ttl they would end after 90 days, since a job cannot store a renewal.
#
#   DROVER_PLANNER  drover user add ci-plan --role planner --ttl 1y   It changes nothing, and runs nothing on a node.
#   DROVER_ADMIN    drover user add ci-apply --role admin --ttl 1y    It is root on every node. Keep it in the environment
#                                                                     `nodes`, which needs a reviewer and the branch main.
name: Nodes
on:
  pull_request:
  push:
    branches: [main]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  plan:
    if: ${{ !github.event.pull_request.head.repo.fork }}
    runs-on: self-hosted
    outputs:
      digest: ${{ steps.plan.outputs.digest }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - id: plan
        env:
          CREDENTIALS: ${{ secrets.DROVER_PLANNER }}
        run: |
          export DROVER_CONFIG=$RUNNER_TEMP/drover.yaml
          (umask 077 && printenv CREDENTIALS >"$DROVER_CONFIG")
          drover plan -f cluster.yaml --all -o markdown | tee "$RUNNER_TEMP/plan.md" | tee -a "$GITHUB_STEP_SUMMARY"
          sed -n 's/^Digest: /digest=/p' "$RUNNER_TEMP/plan.md" >>"$GITHUB_OUTPUT"

  apply:
    needs: plan
    # A plan with no changes has no digest.
    if: github.event_name == 'push' && needs.plan.outputs.digest != ''
    runs-on: self-hosted
    environment: nodes
    concurrency: nodes
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      # It fails if the nodes' checks call for more than the plan showed, or if the change is rolled back.
      - env:
          CREDENTIALS: ${{ secrets.DROVER_ADMIN }}
          DIGEST: ${{ needs.plan.outputs.digest }}
        run: |
          export DROVER_CONFIG=$RUNNER_TEMP/drover.yaml
          (umask 077 && printenv CREDENTIALS >"$DROVER_CONFIG")
          drover apply -f cluster.yaml --expect "$DIGEST"
