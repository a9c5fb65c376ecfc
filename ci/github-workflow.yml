# The gate for GitHub Actions. Copy it to .github/workflows/loaderproof.yml, and set the repository
# variable LOADERPROOF_GIT_URL to where you cloned loaderproof from, with @COMMIT to pin it.
name: loaderproof

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        env:
          GIT_URL: ${{ vars.LOADERPROOF_GIT_URL }}
        run: |
          pip install torch --index-url https://download.pytorch.org/whl/cpu
          pip install . "git+${GIT_URL:?set the repository variable LOADERPROOF_GIT_URL}"
      - name: Allow the namespaces that some faults need
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Check against the baseline
        run: loaderproof check --out loaderproof-out
      - name: Summarise
        if: ${{ !cancelled() && hashFiles('loaderproof-out/summary.md') != '' }}
        run: cat loaderproof-out/summary.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: loaderproof
          path: loaderproof-out
